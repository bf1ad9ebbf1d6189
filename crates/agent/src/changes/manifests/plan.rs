//! Plans each static pod from its live manifest and from what kubeadm renders with and without the spec.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use futures::future::try_join_all;
use kubeturn_api::{Component, ComponentSpec, KubeadmConfigs, Outcome, UpgradeOrder, UpgradePhase, Version};
use kubeturn_core::manifest::{self, Manifest, Owned, PatchError, Plan, Renders, Slot, carry};
use kubeturn_core::upgrade::{self, pods};
use kubeturn_core::{kubeadm, variables};
use serde_json::Value;

use super::render::render;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::host::kubelet::running;
use crate::host::release;
use crate::transaction::{FailedAttempt, Record};
use crate::work::OrderWithFiles;

pub struct Planned {
    pub plan: Plan,
    /// The live manifest's.
    pub text: String,
    /// What kubeadm renders without kubeturn's settings.
    pub found: Manifest,
    pub patches: carry::Files,
    /// What an upgrade changes in it.
    pub versioned: Vec<Slot>,
}

/// One for each component that kubeturn has or wants a say in.
pub async fn plans(
    node: &ControlPlane,
    with_files: &OrderWithFiles,
    committed: &Record,
    also: &BTreeSet<Component>,
) -> Result<Vec<Planned>, FailedAttempt> {
    let order = &with_files.order;
    let KubeadmConfigs { stored, found, shared, earlier } = &order.kubeadm;
    // A node that is new to kubeturn joined with whatever had been published by then.
    let mut inherited = Vec::new();
    if committed.node_uid != order.node_uid {
        inherited.extend(earlier.iter().chain([stored]).filter(|config| *config != found));
    }
    let upgrade = order.upgrade.as_ref().filter(|upgrade| upgrade.changes_control_plane());
    let concerns = |c: &Component| {
        let is_named = order.settings.control_plane.contains_key(c);
        upgrade.is_some() || !inherited.is_empty() || also.contains(c) || is_named || committed.owned.contains_key(c)
    };
    let components: Vec<_> = node.components.iter().copied().filter(concerns).collect();

    let filled = variables::fill(&order.settings, |digest| Some(&with_files.contents.get(digest)?.0));
    let filled = filled.map_err(|why| FailedAttempt::new(Outcome::Refused, why))?;
    let [public, wanted] = [&order.settings, &filled].map(|settings| kubeadm::apply(found, &kubeadm::edits(settings)));
    // `kubeadm-config` lacks the variables from Secrets, so patches carry them through an upgrade.
    let shared = match shared {
        Some(shared) => Some(shared),
        None if public != wanted => Some(&public),
        None => None,
    };
    let new = match upgrade.filter(|upgrade| upgrade.phase != UpgradePhase::Return) {
        Some(upgrade) => render_new(node, &order.node, upgrade, [found, &wanted], &components).await?,
        None => BTreeMap::new(),
    };
    let own = running::kubeadm().context("kubeadm is not installed")?;
    let render = async |config: &Value| {
        // `kubeadm-config` gets the new version before the upgrade ends.
        let config = upgrade.map_or_else(|| config.clone(), |upgrade| at_version(config, upgrade.from));
        render(&own, node, &order.node, &config, &components).await
    };
    let (found, wanted, shared, inherited) = tokio::join!(
        render(found),
        render(&wanted),
        try_join_all(shared.map(render)),
        try_join_all(inherited.iter().copied().map(render))
    );
    let (found, inherited) = (found?, inherited?);
    let refuse = |error| FailedAttempt::new(Outcome::Refused, format!("{error:#}"));
    let (wanted, shared) = (wanted.map_err(refuse)?, shared.map_err(refuse)?);

    let plan = |component: &Component| {
        let (live, text) = read_manifest(*component)?;
        let renders = Renders {
            found: found[component].clone(),
            inherited: inherited.iter().map(|inherited| inherited[component].clone()).collect(),
            wanted: wanted[component].clone(),
        };
        let owned = committed.owned.get(component).map_or(&[][..], Vec::as_slice);
        let spec = order.settings.control_plane.get(component).cloned().unwrap_or_default();
        let new = new.get(component);
        let plan = plan_pod(&live, owned, &renders, upgrade.zip(new), &spec);
        let plan = plan.map_err(|why| FailedAttempt::new(Outcome::Refused, why))?;
        let mut versioned = new.map(|new| renders.wanted.differences(&new.wanted)).unwrap_or_default();
        versioned.extend(upgrade.map(|_| live.image_slot()));
        let is_final = upgrade.is_some_and(|upgrade| upgrade.phase >= UpgradePhase::ControlPlane);
        let found = new.filter(|_| is_final).unwrap_or(&renders).found.clone();
        let patches = carry::static_pod(&shared.first().unwrap_or(&wanted)[component], &renders.wanted, &spec);
        Ok(Planned { plan, text, found, patches, versioned })
    };
    components.iter().map(plan).collect()
}

/// `new` is what the upgrade's kubeadm renders.
fn plan_pod(
    live: &Manifest,
    owned: &[Owned],
    old: &Renders,
    new: Option<(&UpgradeOrder, &Renders)>,
    spec: &ComponentSpec,
) -> Result<Plan, PatchError> {
    match new {
        None => manifest::plan(live, owned, old, spec),
        Some((upgrade, new)) if upgrade.phase >= UpgradePhase::ControlPlane => pods::plan(live, owned, old, new, spec),
        Some((upgrade, new)) => manifest::plan(live, owned, &pods::for_trial(old, &new.wanted, upgrade.from), spec),
    }
}

fn at_version(config: &Value, version: Version) -> Value {
    let mut config = config.clone();
    config[upgrade::FIELD] = version.to_string().into();
    config
}

/// With the upgrade's own kubeadm, without kubeturn's settings and with them.
async fn render_new(
    node: &ControlPlane,
    name: &str,
    upgrade: &UpgradeOrder,
    configs: [&Value; 2],
    components: &[Component],
) -> Result<BTreeMap<Component, Renders>, FailedAttempt> {
    let (program, version) = (release::kubeadm(&upgrade.to).await?, upgrade.to.version);
    let [found, wanted] = configs.map(|config| at_version(config, version));
    let rendered = tokio::try_join!(
        render(&program, node, name, &found, components),
        render(&program, node, name, &wanted, components)
    );
    let refuse = |error| {
        FailedAttempt::new(
            Outcome::Refused,
            format!("kubeadm {version} does not take this cluster's configuration: {error:#}"),
        )
    };
    let (found, wanted) = rendered.map_err(refuse)?;
    let pair = |((component, found), wanted)| (component, Renders { found, inherited: Vec::new(), wanted });
    Ok(found.into_iter().zip(wanted.into_values()).map(pair).collect())
}
