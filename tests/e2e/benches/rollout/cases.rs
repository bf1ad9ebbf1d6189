//! What is changed, and the target for each.

use kubeturn_e2e::{Issuer, arg, with};
use serde_json::{Value, json};

use crate::report::Summary;

pub struct Case {
    pub name: &'static str,
    /// Control-plane nodes. There is also a worker.
    pub planes: usize,
    /// The section and flag for `by-hand`, if there is a baseline.
    pub by_hand: Option<(&'static str, &'static str)>,
    /// What the run of this number adds to the spec.
    pub spec: fn(u32, &Issuer) -> Value,
    pub ends: End,
    pub target: &'static str,
    /// Takes kubeturn's figures and the baseline's.
    pub is_met: fn(&Summary, &Summary) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Ready,
    /// Stalled, with nothing restarted.
    Refused,
    RolledBack,
    /// Every API server presents the new name.
    Served,
    /// Ready, with nothing restarted. A run that is not counted comes first, and sets the flag.
    Reloaded,
    /// Ready on the next minor version. The `upgrade` module has its spec and its baseline.
    Upgraded,
}

/// A value that suits each of the flags, and that no earlier run has used.
pub fn value(flag: &str, run: u32) -> String {
    match flag {
        "event-ttl" => format!("{}m", 100 + run),
        _ => (9000 + run).to_string(),
    }
}

pub fn san(run: u32) -> String {
    format!("run-{run}.example.com")
}

fn flag(section: &str, name: &str, run: u32) -> Value {
    arg(section, name, &value(name, run))
}

/// A rehearsal cannot see a memory limit.
fn crash(run: u32) -> Value {
    let container =
        json!({"name": "kube-apiserver", "resources": {"limits": {"memory": format!("{}Ki", 80_000 + run)}}});
    json!({"apiServer": {"patches": [{"patch": {"spec": {"containers": [container]}}}]}})
}

fn without_stand_in(spec: Value) -> Value {
    with(spec, json!({"rollout": {"controlPlane": {"standIn": false}}}))
}

fn drain_when_needed(spec: Value) -> Value {
    with(spec, json!({"rollout": {"controlPlane": {"drain": "WhenNeeded"}}}))
}

pub const CASES: [Case; 12] = [
    Case {
        name: "api",
        planes: 3,
        by_hand: Some(("apiServer", "event-ttl")),
        spec: |run, _| flag("apiServer", "event-ttl", run),
        ends: End::Ready,
        target: "0.40 of the time, no failed write, the slowest run within 1.2 of the fastest",
        is_met: |ours, theirs| {
            ours.seconds <= 0.40 * theirs.seconds && ours.failed == 0 && ours.slowest <= 1.2 * ours.fastest
        },
    },
    Case {
        name: "scheduler",
        planes: 3,
        by_hand: Some(("scheduler", "kube-api-burst")),
        spec: |run, _| flag("scheduler", "kube-api-burst", run),
        ends: End::Ready,
        target: "0.80 of the time",
        is_met: |ours, theirs| ours.seconds <= 0.80 * theirs.seconds,
    },
    Case {
        name: "etcd",
        planes: 3,
        by_hand: Some(("etcd", "snapshot-count")),
        spec: |run, _| flag("etcd.local", "snapshot-count", run),
        ends: End::Ready,
        target: "0.42 of the time, no failed write, no gap over 2 s",
        is_met: |ours, theirs| ours.seconds <= 0.42 * theirs.seconds && ours.failed == 0 && ours.worst_gap <= 2.0,
    },
    Case {
        name: "upgrade",
        planes: 3,
        by_hand: None,
        spec: |_, _| Value::Null,
        ends: End::Upgraded,
        target: "0.6 of the time",
        is_met: |ours, theirs| ours.seconds <= 0.6 * theirs.seconds,
    },
    Case {
        name: "san",
        planes: 3,
        by_hand: None,
        spec: |run, _| drain_when_needed(json!({"apiServer": {"certSANs": [san(run)]}})),
        ends: End::Served,
        target: "served in 20 s",
        is_met: |ours, _| ours.seconds <= 20.0,
    },
    Case {
        name: "authentication",
        planes: 3,
        by_hand: None,
        spec: |run, issuer| drain_when_needed(issuer.spec(&format!("run-{run}:"))),
        ends: End::Reloaded,
        target: "no restart, 25 s",
        is_met: |ours, _| ours.seconds <= 25.0,
    },
    Case {
        name: "misspelt",
        planes: 3,
        by_hand: None,
        spec: |run, _| flag("apiServer", "event-tll", run),
        ends: End::Refused,
        target: "Stalled in 10 s, nothing restarted",
        is_met: |ours, _| ours.seconds <= 10.0,
    },
    Case {
        name: "one-node",
        planes: 1,
        by_hand: Some(("apiServer", "event-ttl")),
        spec: |run, _| flag("apiServer", "event-ttl", run),
        ends: End::Ready,
        target: "no failed request, from outside or from a pod",
        is_met: |ours, _| ours.failed == 0 && ours.failed_calls == 0,
    },
    Case {
        name: "crash",
        planes: 1,
        by_hand: None,
        spec: |run, _| crash(run),
        ends: End::RolledBack,
        target: "no failed request",
        is_met: |ours, _| ours.failed == 0 && ours.failed_calls == 0,
    },
    Case {
        name: "one-etcd",
        planes: 1,
        by_hand: Some(("etcd", "snapshot-count")),
        spec: |run, _| flag("etcd.local", "snapshot-count", run),
        ends: End::Ready,
        target: "0.3 of the outage",
        is_met: |ours, theirs| ours.gap <= 0.3 * theirs.gap,
    },
    Case {
        name: "no-stand-in",
        planes: 1,
        by_hand: None,
        spec: |run, _| without_stand_in(flag("apiServer", "event-ttl", run)),
        ends: End::Ready,
        target: "the outage that a plan names, with a quarter to spare",
        is_met: |ours, _| ours.gap <= 12.5,
    },
    Case {
        name: "no-stand-in-crash",
        planes: 1,
        by_hand: None,
        spec: |run, _| without_stand_in(crash(run)),
        ends: End::RolledBack,
        target: "API back in 30 s",
        is_met: |ours, _| ours.gap <= 30.0,
    },
];
