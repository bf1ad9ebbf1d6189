//! Changes made behind kubeturn's back.

use std::time::Instant;

use kubeturn_e2e::{Cluster, Node, arg, assert_mentions, until, with};
use serde_json::{Value, json};

use crate::bad_changes::on_port;

const POLICY: &str = "/etc/kubernetes/kubeturn/kube-scheduler/note.txt";

fn spec(policy: &str) -> Value {
    let spec = json!({
        "apiServer": {"certSANs": ["api.example.com"]},
        "scheduler": {"files": [{"name": "note.txt", "content": "hello"}]},
        "kubelet": {"config": {"maxPods": 150}},
        "coreDNS": {"replicas": 1},
        "drift": {"policy": policy, "interval": "30s"},
    });
    with(spec, arg("scheduler", "v", "2"))
}

fn set_verbosity(node: &Node, value: u32) {
    edit_scheduler(node, "--v=2", &format!("--v={value}"));
}

fn edit_scheduler(node: &Node, old: &str, new: &str) {
    let edit =
        format!("sed 's/{old}/{new}/' kube-scheduler.yaml >.edit; chmod 600 .edit; mv .edit kube-scheduler.yaml");
    node.sh(&format!("cd /etc/kubernetes/manifests; {edit}"));
}

fn edit_config_map(cluster: &Cluster, name: &str, old: &str, new: &str) {
    let text = cluster.kubectl(&["-n", "kube-system", "get", "configmap", name, "-o", "yaml"]);
    assert_mentions(&text, &[old]);
    cluster.try_kubectl(&["replace", "-f", "-"], &text.replace(old, new)).expect("cannot edit the ConfigMap");
}

/// Waits until status lists this, and prints how long that took.
fn await_drift(cluster: &Cluster, place: &str, field: &str, found: &str) {
    let started = Instant::now();
    let is_it = |entry: &Value| entry["place"] == place && entry["field"] == field && entry["found"] == found;
    until(field, || {
        cluster.status().is_some_and(|s| s.whole["drift"].as_array().is_some_and(|all| all.iter().any(is_it)))
    });
    cluster.say(&format!("{field} on {place} showed after {} s", started.elapsed().as_secs()));
}

pub fn a_repair_that_fails_is_undone_and_a_retry_corrects_the_drift(cluster: &Cluster) {
    let node = cluster.node("cp1");
    let spec = |policy: &str| with(on_port("scheduler", "kube-scheduler", 9102), json!({"drift": {"policy": policy}}));
    cluster.install();
    cluster.roll(&spec("Report"));
    let managed = node.manifests();

    edit_scheduler(&node, "9102", "9103");
    await_drift(cluster, "cp1", "scheduler.secure-port", "\"9103\"");
    until("the hand edit", || node.runs("kube-scheduler", "--secure-port=9103"));
    cluster.wait_healthy();
    let edited = node.manifests();
    node.occupy(9102);
    cluster.apply(&spec("Correct"));
    let status = cluster.wait_until("Stalled", "RolledBack");
    assert_mentions(&status.message, &["cp1", "kube-scheduler exited", "address already in use"]);
    assert_eq!(node.manifests(), edited);

    node.sh("systemctl stop occupy-9102");
    cluster.annotate("retry", "1");
    cluster.wait_until("Ready", "");
    assert!(node.runs("kube-scheduler", "--secure-port=9102"));
    assert_eq!(node.manifests(), managed);
}

pub fn what_the_spec_names_is_reported_and_corrected_and_the_rest_is_left(cluster: &Cluster) {
    let (plane, worker) = (cluster.node("cp1"), cluster.node("w1"));
    cluster.install();
    // With the default interval, only what the API shows can bring an inspection.
    cluster.roll(&with(spec("Report"), json!({"drift": {"interval": "1h"}})));

    plane.add_flag_by_hand("kube-controller-manager", "--profiling=false");
    let status =
        cluster.wait_until("Ready", "would be lost at the next kubeadm upgrade: controllerManager.profiling on cp1");
    assert_eq!(status.whole["lostAtUpgrade"].as_array().unwrap().len(), 1, "{}", status.whole);
    set_verbosity(&plane, 4);
    await_drift(cluster, "cp1", "scheduler.v", "\"4\"");
    assert_mentions(&cluster.wait_until("Drifted", "").message, &[r#"cp1: scheduler.v is "4" and should be "2""#]);
    assert_mentions(&cluster.kubectl(&["get", "nodestate", "cp1"]), &["Drifted", "scheduler.v"]);
    edit_config_map(cluster, "kubeadm-config", "value: \"2\"", "value: \"5\"");
    await_drift(cluster, "kubeadm-config", "scheduler.extraArgs[v]", "\"5\"");
    edit_config_map(cluster, "kubelet-config", "maxPods: 150", "maxPods: 70");
    await_drift(cluster, "kubelet-config", "kubelet.config.maxPods", "70");
    cluster.kubectl(&["-n", "kube-system", "scale", "deployment/coredns", "--replicas=2"]);
    await_drift(cluster, "coredns", "coreDNS.replicas", "2");

    plane.sh(&format!(
        "rm {POLICY} /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/pki/apiserver.key
         kubeadm init phase certs apiserver --config /root/kubeadm.yaml"
    ));
    worker.afterwards("systemctl restart kubelet");
    worker.borrow("/var/lib/kubelet/config.yaml");
    worker.sh("rm -r /etc/kubeturn; echo 'podPidsLimit: 999' >>/var/lib/kubelet/config.yaml");
    cluster.apply(&spec("Report"));
    await_drift(cluster, "cp1", "scheduler.files[note.txt]", "missing");
    await_drift(cluster, "cp1", "apiServer.certSANs[api.example.com]", "absent");
    await_drift(cluster, "w1", "kubelet.config.maxPods", "unset");
    assert!(plane.runs("kube-scheduler", "--v=4"));

    let untouched = ["etcd", "kube-apiserver", "kube-controller-manager"];
    let pids = untouched.map(|component| plane.pid(component));
    cluster.apply(&spec("Correct"));
    cluster.wait_until("Ready", "kubelet.config.podPidsLimit on w1");
    assert!(plane.runs("kube-scheduler", "--v=2") && plane.runs("kube-controller-manager", "--profiling=false"));
    assert_eq!(untouched.map(|component| plane.pid(component)), pids);
    assert_eq!(plane.sh(&format!("cat {POLICY}")), "hello");
    assert_mentions(&plane.api_certificate(), &["api.example.com"]);
    assert_mentions(
        &worker.sh("cat /etc/kubeturn/*/*.conf /var/lib/kubelet/config.yaml"),
        &["maxPods: 150", "podPidsLimit"],
    );
    assert_mentions(&cluster.kubeadm_config(), &["value: \"2\""]);
}

/// Part of a test whose spec has given `w1` a `maxPods` of 150.
pub fn a_workers_restart_a_plan_and_a_retry_each_bring_an_inspection(cluster: &Cluster) {
    let worker = cluster.node("w1");
    let edit = |pods: u32| format!("sed -i 's/maxPods: .*/maxPods: {pods}/' /etc/kubeturn/kubelet.conf.d/*.conf");
    worker.sh(&format!("{}; systemctl restart kubelet", edit(90)));
    await_drift(cluster, "w1", "kubelet.config.maxPods", "90");

    worker.sh(&edit(80));
    cluster.kubeturn("plan --detailed-exitcode").says(4, &["has drifted", "w1", "kubelet.config.maxPods: 80 -> 150"]);
    cluster.annotate("retry", "worker");
    cluster.wait_until("Ready", "");
    assert_eq!(cluster.kubelet_config("w1")["maxPods"], 150);
}
