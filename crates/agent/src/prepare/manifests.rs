//! The new static pod manifests.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use kubeturn_api::{Component, KubeadmConfigs, Outcome, names};
use kubeturn_core::manifest::{self, Manifest, Plan, Renders, Slot, Step, carry};
use kubeturn_core::{kubeadm, variables, yaml};

use crate::delivery::parcel::Parcel;
use crate::host::node::{Node, read_manifest};
use crate::layout;
use crate::render::render;
use crate::transaction::{FileChange, FileKind, Record, Setback};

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
    node: &Node,
    parcel: &Parcel,
    committed: &Record,
    also: &BTreeSet<Component>,
) -> Result<Vec<Planned>, Setback> {
    let order = &parcel.order;
    let KubeadmConfigs { stored, found, shared, earlier } = &order.kubeadm;
    let published = earlier.iter().chain([stored]);
    let inherited: Vec<_> =
        published.filter(|config| committed.node_uid != order.node_uid && *config != found).collect();
    let concerns = |c: &Component| {
        let is_named = order.settings.control_plane.contains_key(c);
        !inherited.is_empty() || also.contains(c) || is_named || committed.owned.contains_key(c)
    };
    let components: Vec<_> = node.components.iter().copied().filter(concerns).collect();

    let filled = variables::fill(&order.settings, |digest| Some(&parcel.contents.get(digest)?.0));
    let filled = filled.map_err(|why| Setback::new(Outcome::Refused, why))?;
    let [public, wanted] = [&order.settings, &filled].map(|settings| kubeadm::apply(found, &kubeadm::edits(settings)));
    // `kubeadm-config` lacks the variables from Secrets, so patches carry them through an upgrade.
    let shared = shared.as_ref().or((public != wanted).then_some(&public));
    let render = |config| render(node, &order.node, config, &components);
    let (found, wanted, shared, inherited) = tokio::join!(
        render(found),
        render(&wanted),
        try_join_all(shared.map(render)),
        try_join_all(inherited.iter().copied().map(render))
    );
    let (found, inherited) = (found?, inherited?);
    let refuse = |error| Setback::new(Outcome::Refused, format!("{error:#}"));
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
        let plan = manifest::plan(&live, owned, &renders, &spec).map_err(|why| Setback::new(Outcome::Refused, why))?;
        let patches = carry::static_pod(&shared.first().unwrap_or(&wanted)[component], &renders.wanted, &spec);
        Ok(Planned { plan, text, found: renders.found, patches })
    };
    components.iter().map(plan).collect()
}

fn restart_mark() -> Slot {
    Slot::Field(["metadata", "annotations", names::RESTARTED].map(|key| Step::Key(key.into())).into())
}

/// The kubelet ignores an edit that means the same to it, such as a default spelt out. Only a flag is sure to count, so
/// any other change sets the mark, or removes it if it is set.
pub fn change(before: &Manifest, after: &Manifest, old: String, attempt: u64) -> Result<FileChange> {
    let alters_flag = before.differences(after).iter().any(|slot| matches!(slot, Slot::Flag(_)));
    let marks = !alters_flag && before.get(&restart_mark()).is_none();
    let mut manifest = after.clone();
    manifest.set(&restart_mark(), marks.then(|| attempt.to_string().into()));
    let new = yaml::rewrite(&old, &manifest.pod)?;
    FileChange::of(manifest.component, FileKind::Manifest, layout::manifest(manifest.component), old, new)
}

/// For a component that must read a file again.
pub fn restart(component: Component, attempt: u64) -> Result<FileChange> {
    let (manifest, text) = read_manifest(component)?;
    change(&manifest, &manifest, text, attempt)
}

/// For a component that must stop for a while, and then start as it is.
pub fn pause(component: Component) -> Result<FileChange> {
    let (_, text) = read_manifest(component)?;
    FileChange::of(component, FileKind::Manifest, layout::manifest(component), text.clone(), text)
}
