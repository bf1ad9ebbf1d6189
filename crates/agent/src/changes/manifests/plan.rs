//! Plans each static pod from its live manifest and from what kubeadm renders with and without the spec.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use kubeturn_api::{Component, KubeadmConfigs, Outcome};
use kubeturn_core::manifest::{self, Manifest, Plan, Renders, carry};
use kubeturn_core::{kubeadm, variables};

use super::render::render;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::transaction::{FailedAttempt, Record};
use crate::work::OrderWithFiles;

pub struct Planned {
    pub plan: Plan,
    /// The live manifest's.
    pub text: String,
    /// What kubeadm renders without kubeturn's settings.
    pub found: Manifest,
    pub patches: carry::Files,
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
    let concerns = |c: &Component| {
        let is_named = order.settings.control_plane.contains_key(c);
        !inherited.is_empty() || also.contains(c) || is_named || committed.owned.contains_key(c)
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
    let render = |config| render(node, &order.node, config, &components);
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
        let plan =
            manifest::plan(&live, owned, &renders, &spec).map_err(|why| FailedAttempt::new(Outcome::Refused, why))?;
        let patches = carry::static_pod(&shared.first().unwrap_or(&wanted)[component], &renders.wanted, &spec);
        Ok(Planned { plan, text, found: renders.found, patches })
    };
    components.iter().map(plan).collect()
}
