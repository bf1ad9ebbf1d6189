//! The new static pod manifests.

use std::collections::BTreeSet;

use anyhow::Result;
use kubeturn_api::{Component, Order, Outcome, names};
use kubeturn_core::manifest::{self, Manifest, Plan, Renders, Slot, Step};
use kubeturn_core::{kubeadm, yaml};

use crate::host::node::{Node, read_manifest};
use crate::layout;
use crate::render::render;
use crate::transaction::{FileChange, FileKind, Record, Setback};

/// A plan, with the live manifest's text, for each component that kubeturn has or wants a say in.
pub async fn plans(
    node: &Node,
    order: &Order,
    committed: &Record,
    also: &BTreeSet<Component>,
) -> Result<Vec<(Plan, String)>, Setback> {
    let (stored, found) = (&order.kubeadm.stored, &order.kubeadm.found);
    let inherits = committed.node_uid != order.node_uid && stored != found;
    let concerns = |c: &Component| {
        inherits || also.contains(c) || order.settings.control_plane.contains_key(c) || committed.owned.contains_key(c)
    };
    let components: Vec<_> = node.components.iter().copied().filter(concerns).collect();

    let wanted = kubeadm::apply(found, &kubeadm::edits(&order.settings));
    let render = async |config| render(node, &order.node, config, &components).await;
    let (found, wanted, inherited) = tokio::join!(render(found), render(&wanted), async {
        if inherits { render(stored).await.map(Some) } else { Ok(None) }
    });
    let (found, inherited) = (found?, inherited?);
    let wanted = wanted.map_err(|error| Setback::new(Outcome::Refused, format!("{error:#}")))?;

    let plan = |component: &Component| {
        let (live, text) = read_manifest(*component)?;
        let renders = Renders {
            found: found[component].clone(),
            inherited: inherited.as_ref().map(|inherited| inherited[component].clone()),
            wanted: wanted[component].clone(),
        };
        let owned = committed.owned.get(component).map_or(&[][..], Vec::as_slice);
        let spec = order.settings.control_plane.get(component).cloned().unwrap_or_default();
        Ok((manifest::plan(&live, owned, &renders, &spec).map_err(|why| Setback::new(Outcome::Refused, why))?, text))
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
