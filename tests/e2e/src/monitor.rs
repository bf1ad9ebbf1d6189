//! Watches a cluster with three control-plane nodes from outside while a test changes it.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use crate::cluster::{items, text};
use crate::proxy::Proxy;
use crate::{Cluster, Node, Shape};

#[derive(Debug, Default)]
pub struct Record {
    pub samples: usize,
    /// Control-plane nodes in the order in which kubeturn began to change them.
    pub order: Vec<String>,
    /// The largest set that was cordoned by kubeturn, or whose API server was down, at one time.
    pub most_disturbed: BTreeSet<String>,
    /// Of the Deployment `default/workload`.
    pub least_available: Option<u64>,
    pub kubeadm_configs: BTreeSet<String>,
}

/// Holds kubeturn to two promises: one control-plane node is disturbed at a time, and no write to the API fails,
/// except for one at a handover of etcd's leadership, and those in the moment that a floating address takes to move.
pub struct Monitor<'a> {
    cluster: &'a Cluster,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Record>>,
    writer: Option<Writer>,
}

impl<'a> Monitor<'a> {
    pub fn start(cluster: &'a Cluster) -> Self {
        let api = cluster.proxy();
        let direct = |node: &Node| (node.registered_name(), node.proxy());
        let planes: Vec<_> = cluster.planes().iter().map(direct).collect();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            let mut record = Record::default();
            while !stopped.load(Ordering::Relaxed) {
                sample(&api, &planes, &mut record);
                std::thread::sleep(Duration::from_secs(1));
            }
            record
        });
        Self { cluster, stop, thread: Some(thread), writer: Some(Writer::start(cluster)) }
    }

    /// For a fault of the test's own that cuts a server's connections. `fault` must also end it.
    #[track_caller]
    pub fn excuse_writes(&mut self, fault: impl FnOnce()) {
        self.check_writes();
        fault();
        self.writer = Some(Writer::start(self.cluster));
    }

    #[track_caller]
    fn check_writes(&mut self) {
        let writes = self.writer.take().expect("no writer").finish();
        self.cluster.say(&format!("writes: {writes}"));
        assert!(writes["writes"].as_u64() > Some(0), "the client wrote nothing: {writes}");
        if Shape::FloatingAddress.is_on() {
            // The Lease lasts 15 s, and a keeper that cannot renew it holds on for 10.
            assert!(writes["longest_gap_s"].as_f64().is_some_and(|gap| gap < 8.0), "{writes}");
            return;
        }
        let failures = writes["first_failures"].as_array().expect("the probe lists no failures");
        let handovers = if failures.is_empty() { Vec::new() } else { self.handovers() };
        let excused = handovers.iter().filter(|time| failures.iter().any(|write| was_lost_at(write, **time))).count();
        assert_eq!(writes["failed"], excused, "a write failed: {writes}; etcd's leader changed at {handovers:?}");
        assert!(writes["longest_gap_s"].as_f64().is_some_and(|gap| gap < 10.0), "{writes}");
    }

    /// When a node handed over etcd's leadership, in seconds since 1970.
    fn handovers(&self) -> Vec<f64> {
        let search = "journalctl -q -o short-unix -u kubeturn-change | grep \"handed etcd's leadership\"";
        let lines: String = self.cluster.planes().iter().filter_map(|node| node.try_sh(search).ok()).collect();
        lines.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
    }

    #[track_caller]
    pub fn finish(mut self) -> Record {
        self.check_writes();
        self.stop.store(true, Ordering::Relaxed);
        let record = self.thread.take().and_then(|thread| thread.join().ok()).expect("the monitor failed");
        assert!(record.samples > 0, "the monitor saw nothing");
        assert!(record.most_disturbed.len() <= 1, "disturbed together: {:?}", record.most_disturbed);
        record
    }
}

impl Drop for Monitor<'_> {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // After a failure, its count is a clue.
        if let Some(Ok(output)) = self.writer.take().map(|writer| writer.0.wait_with_output()) {
            self.cluster.say(&format!("writes: {}", String::from_utf8_lossy(&output.stdout)));
        }
    }
}

/// etcd takes no proposal while its leadership moves. The leader refuses one, and one that a follower passes on is lost.
fn was_lost_at(write: &Value, handover: f64) -> bool {
    let failure = text(&write["failure"]);
    let is_of_that_kind = failure.contains("raft proposal dropped") || failure == "TimeoutError";
    // The handover is logged once etcd has answered, which it does up to a second late.
    is_of_that_kind && write["began"].as_f64().is_some_and(|began| (handover - 3.0..handover + 0.5).contains(&began))
}

fn sample(api: &Proxy, planes: &[(String, Proxy)], record: &mut Record) {
    let nodes = || api.json("/api/v1/nodes").unwrap_or_default();
    let having = |nodes: &Value, field: &str| -> BTreeSet<String> {
        items(nodes)
            .iter()
            .filter(|node| node.pointer(field).is_some())
            .map(|node| text(&node["metadata"]["name"]))
            .collect()
    };
    let disturbed_in = |nodes: &Value| {
        let down = planes.iter().filter(|(_, server)| server.text("/readyz").is_none()).map(|(name, _)| name.clone());
        &having(nodes, "/metadata/annotations/kubeturn.dev~1cordoned-for") | &down.collect()
    };

    let seen = nodes();
    let mut disturbed = disturbed_in(&seen);
    // The reads are not simultaneous, so an overlap counts only if a second look shows it too.
    if disturbed.len() > 1 {
        disturbed = &disturbed & &disturbed_in(&nodes());
    }
    record.samples += 1;
    // Cordoned by anyone, since kubeturn leaves no mark on a node that was cordoned before.
    for node in &disturbed & &having(&seen, "/spec/unschedulable") {
        if record.order.last() != Some(&node) {
            record.order.push(node);
        }
    }
    if disturbed.len() > record.most_disturbed.len() {
        record.most_disturbed = disturbed;
    }
    if let Some(workload) = api.json("/apis/apps/v1/namespaces/default/deployments/workload") {
        let available = workload["status"]["availableReplicas"].as_u64().unwrap_or(0);
        record.least_available = Some(record.least_available.map_or(available, |least| least.min(available)));
    }
    let stored = api.json("/api/v1/namespaces/kube-system/configmaps/kubeadm-config");
    record.kubeadm_configs.extend(stored.map(|stored| text(&stored["data"]["ClusterConfiguration"])));
}

/// A client that writes through the load balancer ten times a second.
pub struct Writer(Child);

impl Writer {
    pub fn start(cluster: &Cluster) -> Self {
        let mut probe = cluster.command();
        probe.args(["run", "probe.py", "--until-eof"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(probe.spawn().expect("cannot start the probe"))
    }

    /// The probe's summary.
    pub fn finish(self) -> Value {
        let output = self.0.wait_with_output().expect("the probe failed");
        serde_json::from_slice(&output.stdout).expect("the probe printed no summary")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::was_lost_at;

    #[test]
    fn only_a_dropped_proposal_at_the_handover_is_excused() {
        let write = |failure: &str, began: f64| json!({"failure": failure, "began": began});
        assert!(was_lost_at(&write("HTTP 500: raft proposal dropped", 99.9), 100.0));
        assert!(was_lost_at(&write("TimeoutError", 99.5), 100.0));
        assert!(!was_lost_at(&write("TimeoutError", 103.0), 100.0));
        assert!(!was_lost_at(&write("ConnectionResetError", 99.9), 100.0));
    }
}
