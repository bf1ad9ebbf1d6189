//! Works out what an order means on this node, and whether it may go ahead. Writes nothing.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use kubeturn_api::{Component, Order, Outcome, Task};
use kubeturn_core::guards::{self, Facts};
use kubeturn_core::manifest::{self, Plan, Renders};
use kubeturn_core::{kubeadm, yaml};

use crate::host::etcd::Cluster;
use crate::host::node::{Node, read_manifest};
use crate::render::render;
use crate::transaction::{FileChange, Record, Setback};
use crate::{layout, preflight};

pub struct Prepared {
    /// Only those that restart their component.
    pub plans: Vec<Plan>,
    pub files: Vec<FileChange>,
    /// What to commit.
    pub record: Record,
    pub etcd: Option<Cluster>,
}

impl Prepared {
    pub fn restarts(&self) -> BTreeSet<Component> {
        self.files.iter().map(|file| file.component).collect()
    }
}

pub async fn prepare(node: &Node, order: &Order, committed: &Record) -> Result<Prepared, Setback> {
    preflight::host().await?;
    let record = Record { node_uid: order.node_uid.clone(), revision: order.revision.clone(), ..Record::default() };
    let mut prepared = Prepared { plans: Vec::new(), files: Vec::new(), record, etcd: node.etcd_cluster().await };

    for (plan, text) in plans(node, order, committed).await? {
        let component = plan.after.component;
        preflight::manifest_is_alone(Path::new(layout::MANIFESTS), component)?;
        if !plan.owned.is_empty() {
            prepared.record.owned.insert(component, plan.owned.clone());
        }
        // An undo returns to what ran before, which a guard could only get in the way of.
        if order.task != Task::Undo {
            let facts = Facts { etcd_database_bytes: prepared.etcd.as_ref().map(|etcd| etcd.database_bytes) };
            let findings = guards::check(&plan, facts);
            if let Some(finding) = findings.iter().find(|finding| !finding.is_waived(&order.accept_risks)) {
                return Err(Setback::new(Outcome::Refused, finding.to_string()));
            }
        }
        if plan.restarts() {
            prepared.files.push(file_change(&plan, text)?);
            prepared.plans.push(plan);
        }
    }
    if let Some(etcd) = prepared.etcd.as_ref().filter(|_| order.task != Task::Undo)
        && prepared.restarts().contains(&Component::Etcd)
    {
        preflight::has_room(Path::new(layout::STATE), etcd.database_bytes)?;
    }
    Ok(prepared)
}

/// A plan, with the live manifest's text, for each component that kubeturn has or wants a say in.
async fn plans(node: &Node, order: &Order, committed: &Record) -> Result<Vec<(Plan, String)>, Setback> {
    let (stored, found) = (&order.kubeadm.stored, &order.kubeadm.found);
    let inherits = committed.node_uid != order.node_uid && stored != found;
    let concerns =
        |c: &Component| inherits || order.settings.control_plane.contains_key(c) || committed.owned.contains_key(c);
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

fn file_change(plan: &Plan, old: String) -> Result<FileChange> {
    let component = plan.after.component;
    let path = layout::manifest(component);
    let mode = path.metadata()?.permissions().mode() & 0o7777;
    Ok(FileChange { component, path, mode, new: yaml::rewrite(&old, &plan.after.pod)?, old })
}
