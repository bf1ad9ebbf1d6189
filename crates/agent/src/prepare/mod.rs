//! Works out what an order means on this node, and whether it may go ahead. Writes nothing.

mod files;
pub mod manifests;

use std::collections::BTreeSet;
use std::path::Path;

use kubeturn_api::{Component, Difference, Order, Outcome, Task};
use kubeturn_core::drift;
use kubeturn_core::encryption::FLAG;
use kubeturn_core::guards::{self, Facts};
use kubeturn_core::manifest::{Plan, carry};
use kubeturn_core::redact::Redactor;

use crate::delivery::parcel::Parcel;
use crate::encryption::Rekeying;
use crate::host::etcd::Cluster;
use crate::host::node::Node;
use crate::transaction::{FileChange, FileKind, Record, Setback, restarted};
use crate::{certificates, encryption, kubelet, layout, preflight, stand_in, tenure};
use manifests::Planned;

pub use files::redactor;

pub struct Prepared {
    /// Those whose component restarts with another configuration.
    pub plans: Vec<Plan>,
    /// Manifests last, so that a component never starts before its files are there.
    pub files: Vec<FileChange>,
    /// What to commit.
    pub record: Record,
    pub etcd: Option<Cluster>,
    pub kubelet: Option<kubelet::Plan>,
    pub stand_in: bool,
    pub rekeying: Option<Rekeying>,
}

impl Prepared {
    pub fn restarts(&self) -> BTreeSet<Component> {
        restarted(&self.files)
    }

    pub fn changes(&self, order: &Order) -> Vec<Difference> {
        let manifests = self.plans.iter().flat_map(drift::in_manifest);
        let keys = |file: &FileChange| self.rekeying.as_ref().filter(|keys| keys.file.path == file.path);
        let files = self.files.iter().flat_map(|file| match file.kind {
            _ if let Some(keys) = keys(file) => vec![keys.difference.clone()],
            FileKind::Delivered => vec![files::describe(order, file)],
            FileKind::Certificate { .. } => certificates::describe(file),
            _ => Vec::new(),
        });
        manifests.chain(files).chain(self.kubelet.iter().flat_map(kubelet::Plan::changes)).collect()
    }

    pub fn disturbs_pods(&self) -> bool {
        self.kubelet.as_ref().is_some_and(|plan| plan.disturbs_pods)
    }
}

pub async fn prepare(node: &Node, parcel: &Parcel, committed: &Record) -> Result<Prepared, Setback> {
    let order = &parcel.order;
    preflight::control_plane().await?;
    let mut prepared = Prepared {
        plans: Vec::new(),
        files: Vec::new(),
        record: committed.clone(),
        etcd: node.etcd_cluster().await,
        kubelet: None,
        stand_in: false,
        rekeying: None,
    };
    if order.task == Task::Renew {
        prepared.files = certificates::renew(node, order);
        for &component in &order.restarts {
            prepared.files.push(manifests::restart(component, order.attempt)?);
        }
    } else {
        configure(node, parcel, &mut prepared).await?;
    }
    spare_clients(node, order, &mut prepared).await?;
    for component in prepared.restarts() {
        preflight::manifest_is_alone(Path::new(layout::MANIFESTS), component)?;
    }
    if let Some(etcd) = prepared.etcd.as_ref().filter(|_| order.task != Task::Undo)
        && prepared.restarts().contains(&Component::Etcd)
    {
        preflight::has_room_for_snapshot(etcd.database_bytes)?;
    }
    Ok(prepared)
}

/// Stops a healthy API server while its etcd restarts, or gives it a stand-in while it does so itself.
async fn spare_clients(node: &Node, order: &Order, prepared: &mut Prepared) -> Result<(), Setback> {
    let [etcd, server] = [Component::Etcd, Component::ApiServer].map(|c| prepared.restarts().contains(&c));
    if etcd == server || (server && !order.stand_in) || !node.healthy().await?.contains(&Component::ApiServer) {
        return Ok(());
    } else if etcd {
        prepared.files.push(manifests::pause(Component::ApiServer)?);
        return Ok(());
    }
    match (stand_in::check(node, &prepared.plans).await, order.task) {
        (Ok(()), _) => prepared.stand_in = true,
        (Err(error), Task::Rehearse) => return Err(error.into()),
        // It passed in the rehearsal, so the memory may be short only for a moment.
        (Err(error), Task::Apply) => return Err(Setback::new(Outcome::Deferred, format!("{error:#}"))),
        (Err(error), _) => tracing::warn!("{error:#}"),
    }
    Ok(())
}

async fn configure(node: &Node, parcel: &Parcel, prepared: &mut Prepared) -> Result<(), Setback> {
    let order = &parcel.order;
    let committed = prepared.record.clone();
    let (reissued, names) = certificates::rename(node, order, &committed)?;
    let delivered = files::changes(node, parcel)?;
    let (record, marker) = tenure::begin(order)?;
    prepared.record = Record { names, pki: (!order.settings.files.is_empty()).then(|| node.pki.clone()), ..record };
    let (mut manifests, mut carried) = (Vec::new(), carry::core_dns(&order.settings.core_dns));
    prepared.rekeying = encryption::plan(node, order).await?;
    let keys = prepared.rekeying.as_ref().map(|keys| keys.file.clone());
    let readers = delivered.iter().chain(&keys).map(|file| file.component).collect();
    for Planned { mut plan, text, patches, .. } in manifests::plans(node, parcel, &committed, &readers).await? {
        carried.extend(patches);
        let component = plan.after.component;
        if !plan.owned.is_empty() {
            prepared.record.owned.insert(component, plan.owned.clone());
        }
        let facts = Facts {
            etcd_database_bytes: prepared.etcd.as_ref().map(|etcd| etcd.database_bytes),
            rewrites_encryption: rewrites_encryption(&plan, &delivered),
        };
        encryption::protect(node, order, &mut plan)?;
        guard(order, &plan, facts)?;
        // After the guards, which are for a change of keys that nobody has planned.
        if let Some(keys) = keys.as_ref().filter(|keys| keys.component == component) {
            encryption::set_flag(&mut plan.after, keys.new.as_ref().map(|_| &keys.path));
        }
        if plan.restarts() {
            let change = manifests::change(&plan.before, &plan.after, text, order.attempt)?;
            let mode = if plan.secret_variables.is_empty() { change.mode } else { 0o600 };
            manifests.push(FileChange { mode, ..change });
        } else if readers.contains(&component) {
            manifests.push(manifests::restart(component, order.attempt)?);
        } else {
            continue;
        }
        prepared.plans.push(plan);
    }
    prepared.kubelet = kubelet::plan(order, &committed).await?;
    prepared.record.kubelet = prepared.kubelet.as_ref().map(|plan| plan.owned.clone());
    let drop_ins = prepared.kubelet.as_ref().map(|plan| plan.files.clone()).unwrap_or_default();
    prepared.files = [
        reissued,
        delivered,
        Vec::from_iter(keys),
        manifests,
        drop_ins,
        files::patches(carried)?,
        Vec::from_iter(marker),
    ]
    .concat();
    Ok(())
}

pub fn rewrites_encryption(plan: &Plan, files: &[FileChange]) -> bool {
    let path = plan.after.value(FLAG).and_then(|path| plan.after.host_path(Path::new(&path)));
    files.iter().any(|file| file.kind == FileKind::Delivered && Some(&file.path) == path.as_ref())
}

fn guard(order: &Order, plan: &Plan, facts: Facts) -> Result<(), Setback> {
    // An undo returns to what ran before, which a guard could only get in the way of.
    let findings = if order.task == Task::Undo { Vec::new() } else { guards::check(plan, facts) };
    let Some(finding) = findings.iter().find(|finding| !finding.is_waived(&order.accept_risks)) else { return Ok(()) };
    // A flag can take its value from a variable.
    let mut redactor = Redactor::default();
    let secrets = [&plan.before, &plan.after].map(|manifest| manifest.values_of(&plan.secret_variables));
    secrets.iter().flatten().for_each(|value| redactor.add(value.as_bytes()));
    Err(Setback::new(Outcome::Refused, redactor.redact(&finding.to_string())))
}
