//! Events in words. The golden traces are made of these, so they use stored names and never a Rust type's.

use std::fmt::Write;

use kubeturn_api::{ClusterConfigStatus, Order};
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_core::revision::short_hash;
use kubeturn_core::rollout::job_name;
use kubeturn_core::text;
use serde_json::{Value, json};

use super::{Event, ledger};
use crate::cluster::START;
use crate::{Action, Fate, Misread, WorkerAction, specs};

/// Who did it, and what. That may take several lines.
pub(super) fn describe(event: &Event) -> (&'static str, String) {
    match event {
        Event::Applied(spec) => ("world", format!("the spec is now {spec}")),
        Event::Did(done) => ("world", action(done)),
        Event::Said(remark) => ("world", remark.clone()),
        Event::StaleRead(kind) => ("fault", format!("a stale read of the {kind}")),
        Event::WatchLags => ("fault", "a watch lags".into()),
        Event::Misread(what) => ("fault", misread(*what)),
        Event::Befell(Fate::Crash) => ("fault", "the controller crashes".into()),
        Event::Befell(Fate::LostReply) => ("fault", "the reply to the next write is lost".into()),
        Event::Befell(Fate::Delayed(seconds)) => ("fault", format!("a write is held up for {seconds}s")),
        Event::Conflict => ("fault", "a write meets a conflict".into()),
        Event::LedgerSaved { before, after } => ("ledger", ledger::changes(before, after)),
        Event::Cordoned(node) => ("effect", format!("cordon {node}")),
        Event::Released(node) => ("effect", format!("release {node}")),
        Event::Avoided(node, true) => ("effect", format!("steer pods away from {node}")),
        Event::Avoided(node, false) => ("effect", format!("let pods return to {node}")),
        Event::Evicted(node) => ("effect", format!("evict the pod on {node}")),
        Event::JobCreated(order) => ("effect", job(order)),
        Event::JobDeleted(name) => ("effect", format!("delete the Job {name}")),
        Event::Published(stored) => ("effect", format!("write kubeadm-config: {}", stored.config)),
        Event::PublishedKubelet(stored) => ("effect", format!("write kubelet-config: {}", stored.config)),
        Event::AddonWritten(written) => ("effect", request(written)),
        Event::Status(written) => ("status", status(written)),
        Event::Restarting(node, task) => ("node", format!("{node} restarts for {}", text(&json!(task)))),
        Event::Reported(node, outcome) => ("node", format!("{node} reports {}", text(&json!(outcome)))),
        Event::PodStarted { addon, node, crashes } => {
            ("node", format!("{} {} on {node}", addon.name(), if *crashes { "crashes" } else { "starts" }))
        }
    }
}

/// ` name=value` for each of these fields that is set.
pub(super) fn fields(object: &Value, names: &[&str]) -> String {
    let mut words = String::new();
    for name in names {
        let _ = match &object[name] {
            Value::Null | Value::Bool(false) => Ok(()),
            Value::Array(items) if items.is_empty() => Ok(()),
            Value::Bool(true) => write!(words, " {name}"),
            Value::String(value) => write!(words, " {name}={value}"),
            value => write!(words, " {name}={value}"),
        };
    }
    words
}

/// The hash stands for the whole order, which is too long to show.
fn job(order: &Order) -> String {
    let stored = json!(order);
    format!(
        "create the Job {} on {}:{}{} hash={:.6}",
        job_name(order.task, order.attempt),
        order.node,
        fields(&stored, &["revision", "restarts", "sparePods"]),
        fields(&stored["keys"], &["keyring", "drops", "chore"]),
        short_hash(stored.to_string().as_bytes()),
    )
}

fn request(request: &Request) -> String {
    let noun = |kind: &Kind| match kind {
        Kind::ConfigMap => "ConfigMap",
        Kind::Workload(_) => "workload",
        Kind::Pod | Kind::ProbePod => "pod",
        Kind::ProbeService => "Service",
        Kind::ProbeSlice => "EndpointSlice",
    };
    match request {
        Request::Create(kind, object) => {
            let name = text(&object["metadata"]["name"]);
            format!("create the {} {name}{}", noun(kind), fields(&object["spec"], &["nodeName"]))
        }
        Request::Patch(kind, name, patch) => {
            format!("patch the {} {name}:{}", noun(kind), fields(patch, &["data", "spec"]))
        }
        Request::Delete(kind, name, _) => format!("delete the {} {name}", noun(kind)),
    }
}

fn status(status: &ClusterConfigStatus) -> String {
    let holding = status.conditions.iter().filter(|condition| condition.status == "True");
    let (main, others): (Vec<_>, Vec<_>) =
        holding.partition(|condition| ["Ready", "Reconciling", "Stalled"].contains(&condition.type_.as_str()));
    let (state, ready) = (main.first().map_or("NotReady", |condition| &condition.type_), &status.conditions[0]);
    let updated = status.nodes.as_ref().map_or("-", |nodes| &nodes.summary);
    let mut words = format!("{state} {updated} {}: {}", ready.reason, ready.message);
    if let Some(deadline) = status.current.as_ref().and_then(|current| current.deadline.as_ref()) {
        let _ = write!(words, " [deadline {}s]", deadline.0.as_second() - START.as_second());
    }
    for condition in others {
        let _ = write!(words, "\n  {}: {}", condition.type_, condition.message);
    }
    if let Some(plan) = &status.plan {
        let _ = write!(words, "\n  plan: {}", json!(plan));
    }
    words
}

fn misread(misread: Misread) -> String {
    match misread {
        Misread::Fails => "a read fails".into(),
        Misread::TimesOut => "a read times out".into(),
        Misread::Hangs => "a read hangs until the pass times out".into(),
        Misread::Forbidden => "a read is forbidden".into(),
        Misread::SlowServer(host) => format!("the API server of host {host} misses one probe"),
        Misread::NoWorkers => "the workers cannot be read".into(),
        Misread::NoAddon(addon) => format!("{addon} cannot be read"),
        Misread::LostQueries => "one pass's DNS queries are lost".into(),
    }
}

fn action(action: &Action) -> String {
    let either = |is_on: &bool, on: &str, off: &str| if *is_on { on.into() } else { off.into() };
    match action {
        Action::DeleteResource => "the ClusterConfig is deleted".into(),
        Action::Retry => "a retry is asked for".into(),
        Action::RenewCertificates => "a renewal is asked for".into(),
        Action::ReleaseClaim => "the release of the claim is asked for".into(),
        Action::Pause(paused) => either(paused, "a pause is asked for", "the pause is lifted"),
        Action::Approve(revision) => format!("revision {revision} is approved"),
        Action::Cordon(host) => format!("someone cordons host {host}"),
        Action::PowerOff(host) => format!("host {host} loses power"),
        Action::PowerOn(host) => format!("host {host} boots"),
        Action::KillUnit(host) => format!("the unit on host {host} is killed"),
        Action::RestartKubelet(node) => format!("the kubelet on {node} restarts"),
        Action::Flap(node) => format!("{node} is not Ready for a moment"),
        Action::DeleteNode(host) => format!("the Node of host {host} is deleted"),
        Action::Register(host) => format!("host {host} registers a Node"),
        Action::Remove(host) => format!("host {host} leaves for good"),
        Action::Rejoin(host) => format!("host {host} is reset and joins again"),
        Action::Join(keyring) => format!("a host joins with the keyring {}", json!(keyring)),
        Action::DeleteJobs => "every Job is deleted".into(),
        Action::DeleteLedger => "the ledger is deleted".into(),
        Action::RestoreLedger(_) => "the ledger is restored from a backup".into(),
        Action::StrayWrite(key) => format!("a Secret is stored with the key {key}"),
        Action::ResetKubeadmConfig => "an old kubeadm-config is uploaded".into(),
        Action::SpendBudget(spent) => either(spent, "the disruption budget is spent", "the disruption budget recovers"),
        Action::EtcdAlarm(raised) => either(raised, "etcd raises an alarm", "etcd's alarm is cleared"),
        Action::Elect(host) => format!("host {host} leads etcd"),
        Action::DropPackets(drops) => either(drops, "DNS queries are lost", "DNS queries are answered again"),
        Action::Deploy(available) => format!("the Deployment {} has {available} of 2 pods", specs::AWAITED),
        Action::Worker(name, action) => format!("{name} {}", worker_action(*action)),
    }
}

fn worker_action(action: WorkerAction) -> String {
    match action {
        WorkerAction::Join => "joins".into(),
        WorkerAction::ReplaceMachine => "is another machine under the same Node".into(),
        WorkerAction::PowerOff => "loses power".into(),
        WorkerAction::PowerOn => "boots".into(),
        WorkerAction::KillUnit => "has its unit killed".into(),
        WorkerAction::DeleteNode => "has its Node deleted".into(),
        WorkerAction::Register => "registers a Node".into(),
        WorkerAction::Label(key, value) => format!("is labelled {key}={value}"),
        WorkerAction::EditMaxPods(pods) => format!("has maxPods set to {pods} by hand"),
        WorkerAction::SpendBudget(true) => "has a pod whose disruption budget is spent".into(),
        WorkerAction::SpendBudget(false) => "has a pod whose disruption budget recovers".into(),
    }
}
