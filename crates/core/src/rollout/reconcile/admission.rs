//! Checks the spec as far as that needs no node. A refusal is not remembered, so it clears as soon as its cause does.

use kubeturn_api::{ClusterConfigSpec, Component, Settings};

use super::half_step;
use crate::certificates::{authorities, expiry};
use crate::revision::Revision;
use crate::rollout::campaigns::Campaign;
use crate::rollout::cluster::Config;
use crate::rollout::context::Request;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::duties::drift;
use crate::rollout::ledger::Ledger;
use crate::rollout::policy::Policy;
use crate::rollout::reason::Reason;
use crate::rollout::shared::reads;
use crate::rollout::shared::windows::Schedule;
use crate::rollout::snapshot::{Read, Snapshot};
use crate::rollout::stages::addons;
use crate::{files, kubeadm};

pub fn read_request(seen: &Snapshot, ledger: &Ledger, campaigns: &[&dyn Campaign]) -> Request {
    let Some(config) = &seen.config else { return Request::Absent };
    if let Flow::Break(wait) = reads::require(seen, &Read::References) {
        return Request::Unknown(wait.progress);
    }
    let admitted = read_revision(seen, ledger, config)
        .and_then(|revision| check_cluster(seen, &revision.settings, campaigns).map(|()| revision));
    match admitted.map(|goal| half_step::next_towards(seen, ledger, goal)) {
        Err(refusal) => Request::Refused(refusal),
        Ok(revision) if is_current(seen, ledger, config, &revision) => Request::Current,
        Ok(revision) => Request::New(Box::new(revision)),
    }
}

/// Checks the sections that say how and when, which are no part of a revision. The error starts with the field.
pub fn check_pace(spec: &ClusterConfigSpec) -> Result<(), String> {
    Policy::new(&spec.rollout)?.check_times()?;
    Schedule::new(&spec.rollout.windows)?;
    drift::read_interval(&spec.drift)?;
    authorities::extend_before(&spec.certificates)?;
    Ok(())
}

fn invalid(why: impl AsRef<str>) -> Progress {
    Progress::stalled(Reason::InvalidSpec, why)
}

fn unsupported(why: impl AsRef<str>) -> Progress {
    Progress::stalled(Reason::UnsupportedCluster, why)
}

fn read_revision(seen: &Snapshot, ledger: &Ledger, config: &Config) -> Result<Revision, Progress> {
    if let Some(why) = files::missing(&config.spec, &config.sources) {
        return Err(Progress::stalled(Reason::MissingReference, why));
    }
    let revision = ledger.revision_of(config).map_err(invalid)?;
    expiry::renew_before(&config.spec.certificates, seen.lifetime()).map_err(invalid)?;
    check_pace(&config.spec).map_err(invalid)?;
    Ok(revision)
}

/// Whether the cluster has all that the settings are for.
fn check_cluster(seen: &Snapshot, settings: &Settings, campaigns: &[&dyn Campaign]) -> Result<(), Progress> {
    let stored = seen.kubeadm.as_ref().map_err(|why| unsupported(format!("kube-system/kubeadm-config: {why}")))?;
    if seen.control_plane().next().is_none() {
        return Err(unsupported("no Node has the label node-role.kubernetes.io/control-plane"));
    }
    if settings.concerns(Component::Etcd) && !kubeadm::has_stacked_etcd(&stored.config) {
        return Err(invalid("etcd.local is set, but this cluster's etcd is external"));
    }
    if let Some(why) = campaigns.iter().find_map(|campaign| campaign.refusal(seen, settings)) {
        return Err(Progress::stalled(Reason::Refused, why));
    }
    if !settings.kubelet.config.is_empty() && seen.workers.kubelet_config().is_none() {
        return Err(unsupported("kube-system/kubelet-config is missing, or its key kubelet is not valid YAML"));
    }
    match addons::missing(seen, settings) {
        Some(why) => Err(unsupported(why)),
        None => Ok(()),
    }
}

/// Whether the rollout in the ledger is the one that the user asks for.
fn is_current(seen: &Snapshot, ledger: &Ledger, config: &Config, revision: &Revision) -> bool {
    let rollout = &ledger.rollout;
    // A tool that drops the annotation does not ask for another try.
    let asks_for_retry = config.retry.is_some() && config.retry != rollout.retry;
    // A node that failed gets another try once other overrides match it.
    let is_relabelled = rollout.failure.as_ref().is_some_and(|failure| {
        let (Some(node), Some(matched)) = (seen.any_node(&failure.node), failure.overrides) else { return false };
        node.matched(revision) != matched
    });
    rollout.revision.id == revision.id
        && ledger.workers.target.id == revision.id
        && rollout.accept_risks == config.spec.accept_risks
        && !asks_for_retry
        && !is_relabelled
}
