//! Watches a cluster from outside while a test changes it.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use crate::Cluster;
use crate::cluster::{items, lab, run, text};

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

pub struct Monitor {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Record>>,
}

impl Monitor {
    pub fn start(cluster: &Cluster) -> Self {
        let name = cluster.name().to_owned();
        let planes: Vec<_> = cluster.planes().iter().map(|node| (node.name.clone(), node.address())).collect();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            let mut record = Record::default();
            while !stopped.load(Ordering::Relaxed) {
                sample(&name, &planes, &mut record);
                std::thread::sleep(Duration::from_secs(1));
            }
            record
        });
        Self { stop, thread: Some(thread) }
    }

    /// Checks that at most one control-plane node was ever disturbed.
    #[track_caller]
    pub fn finish(mut self) -> Record {
        self.stop.store(true, Ordering::Relaxed);
        let record = self.thread.take().and_then(|thread| thread.join().ok()).expect("the monitor failed");
        assert!(record.samples > 0, "the monitor saw nothing");
        assert!(record.most_disturbed.len() <= 1, "disturbed together: {:?}", record.most_disturbed);
        record
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

fn sample(cluster: &str, planes: &[(String, String)], record: &mut Record) {
    let get = ["kubectl", "--request-timeout=3s", "get", "--ignore-not-found", "-o", "json", "-f", "-"];
    let nodes = planes.iter().map(|(name, _)| format!("{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}}}"));
    let others = [
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: workload, namespace: default}}".to_owned(),
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: kubeadm-config, namespace: kube-system}}".to_owned(),
    ];
    let wanted: String = nodes.chain(others).flat_map(|object| ["---\n".into(), object, "\n".into()]).collect();
    let read = || serde_json::from_str::<Value>(&run(lab(cluster).args(get), &wanted).ok()?).ok();
    let cordoned = |objects: &Value| -> BTreeSet<String> {
        let ours = items(objects)
            .iter()
            .filter(|node| node["metadata"]["annotations"]["kubeturn.dev/cordoned-for"].is_string());
        ours.map(|node| text(&node["metadata"]["name"])).collect()
    };
    let down = || -> BTreeSet<String> {
        let mut curl = lab(cluster);
        curl.args(["run", "sh", "-c", "curl -skZ -m 10 -w '%{url} %{http_code}\\n' \"$@\" || true", "sh"]);
        curl.args(
            planes
                .iter()
                .flat_map(|(_, address)| ["-o".into(), "/dev/null".into(), format!("https://{address}:6443/readyz")]),
        );
        let codes = run(&mut curl, "").unwrap_or_default();
        let is_up = |address| codes.contains(&format!("{address}:6443/readyz 200"));
        planes.iter().filter(|(_, address)| !is_up(address)).map(|(name, _)| name.clone()).collect()
    };

    let objects = read().unwrap_or_default();
    let mut disturbed = &cordoned(&objects) | &down();
    // The reads are not simultaneous, so an overlap counts only if a second look shows it too.
    if disturbed.len() > 1 {
        disturbed = &disturbed & &(&cordoned(&read().unwrap_or_default()) | &down());
    }
    record.samples += 1;
    for node in &disturbed {
        if record.order.last() != Some(node) && (cordoned(&objects).contains(node) || is_cordoned(&objects, node)) {
            record.order.push(node.clone());
        }
    }
    if disturbed.len() > record.most_disturbed.len() {
        record.most_disturbed = disturbed;
    }
    for object in items(&objects) {
        if object["kind"] == "Deployment" {
            let available = object["status"]["availableReplicas"].as_u64().unwrap_or(0);
            record.least_available = Some(record.least_available.map_or(available, |least| least.min(available)));
        } else if object["kind"] == "ConfigMap" {
            record.kubeadm_configs.insert(text(&object["data"]["ClusterConfiguration"]));
        }
    }
}

/// By anyone: kubeturn leaves no mark on a node that was cordoned before.
fn is_cordoned(objects: &Value, node: &str) -> bool {
    items(objects).iter().any(|object| object["metadata"]["name"] == node && object["spec"]["unschedulable"] == true)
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
