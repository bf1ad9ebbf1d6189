//! What a rollout leaves out to save time: a second rehearsal, a restart and Jobs.

use kubeturn_e2e::{Cluster, Issuer, Node, Shape, arg, assert_mentions, eventually, with};
use serde_json::{Value, json};

fn report(cluster: &Cluster, node: &Node) -> Value {
    let state = format!("/apis/kubeturn.dev/v1alpha1/nodestates/{}", node.registered_name());
    cluster.get(&state)["status"]["report"].take()
}

fn assert_logs_in(cluster: &Cluster, issuer: &Issuer, name: &str) {
    for node in cluster.planes() {
        // A server that has just started fetches the issuer's keys in the background.
        assert_mentions(&eventually("the login", || issuer.whoami(cluster, &node).ok()), &[name]);
    }
}

pub fn nodes_share_a_rehearsal_and_a_file_is_reloaded(cluster: &Cluster) {
    let issuer = Issuer::start(&cluster.node("cp1"));
    cluster.install();
    cluster.wait_healthy();
    let schedulers = || cluster.planes().iter().map(|node| node.pid("kube-scheduler")).collect::<Vec<_>>();
    let before = schedulers();

    cluster.apply(&with(issuer.spec("first:"), json!({"rollout": {"approval": "Manual"}})));
    cluster.wait_for("the rehearsals", |status| status.reason == "AwaitingApproval");
    let inputs: Vec<_> = cluster.planes().iter().map(|node| report(cluster, node)["inputs"].take()).collect();
    // An installer leaves each node with files of its own.
    if !Shape::Installer.is_on() {
        assert_eq!(inputs[0]["hash"], inputs[1]["hash"]);
        assert_eq!(inputs.iter().filter(|inputs| inputs["isRehearsed"] == true).count(), 1, "{inputs:?}");
    }
    cluster.roll(&issuer.spec("first:"));
    assert_logs_in(cluster, &issuer, "first:tester");
    assert_eq!(schedulers(), before);
    for node in cluster.planes() {
        assert_mentions(&node.sh("journalctl -u kubeturn-change"), &["the node's own components use"]);
        let refusals = node.sh("cat /var/log/pods/kube-system_kube-scheduler*/*/*.log | tail -n 20");
        assert!(!refusals.contains("connection refused") && !refusals.contains("x509"), "{refusals}");
        assert!(!node.sh("nft list tables").contains("kubeturn"));
    }

    let pids = cluster.pids();
    cluster.roll(&issuer.spec("second:"));
    assert_logs_in(cluster, &issuer, "second:tester");
    assert_eq!(cluster.pids(), pids);

    let revisions = || cluster.planes().iter().map(|node| node.journal()["report"].take()).collect::<Vec<_>>();
    let before = revisions();
    let status = cluster.roll(&with(issuer.spec("second:"), json!({"coreDNS": {"replicas": 1}})));
    assert_eq!(revisions(), before);
    let jobs = format!("kubeturn.dev/revision={}", status.whole["appliedRevision"].as_str().unwrap());
    let jobs = cluster.kubectl(&["-n", "kubeturn-system", "get", "jobs", "-o", "name", "-l", &jobs]);
    assert!(jobs.lines().all(|job| job.contains("inspect")), "{jobs}");
}

pub fn a_node_that_differs_rehearses_alone_and_a_failed_reload_is_undone(cluster: &Cluster) {
    let (first, second) = (cluster.node("cp1"), cluster.node("cp2"));
    let policy = "/etc/kubernetes/pki/audit-policy.yaml";
    first.borrow(policy);
    first.write(policy, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n");
    let issuer = Issuer::start(&first);
    cluster.install();
    cluster.wait_healthy();

    let pids = cluster.pids();
    let status = cluster.stall(&arg("apiServer", "audit-policy-file", policy));
    assert_eq!(status.reason, "RehearsalFailed");
    assert_mentions(&status.message, &[&second.registered_name(), "no such file"]);
    assert_eq!(cluster.pids(), pids);

    cluster.roll(&issuer.spec("first:"));
    let pids = cluster.pids();
    let certificate = first.sh("cat /etc/kubernetes/pki/ca.crt");
    let distrusted = Issuer { certificate, url: issuer.url.clone(), token: String::new() };
    let status = cluster.stall(&distrusted.spec("second:"));
    assert_eq!(status.reason, "RolledBack");
    assert_mentions(&status.message, &["refuses to reload its authentication-config", "unknown authority"]);
    assert_logs_in(cluster, &issuer, "first:tester");
    assert_eq!(cluster.pids(), pids);
}

pub fn what_a_drain_or_a_restart_of_etcd_does_is_not_blamed_on_the_change(cluster: &Cluster) {
    let issuer = Issuer::start(&cluster.node("cp1"));
    let pin = |selector: Value| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}}).to_string();
        cluster.kubectl(&["-n", "kube-system", "patch", "deployment/coredns", "-p", &patch]);
        cluster.kubectl(&["-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=5m"]);
    };
    cluster.install();
    // CoreDNS answers in the rehearsal, and has nowhere to go in the drain.
    pin(json!({"node-role.kubernetes.io/control-plane": ""}));
    cluster.roll(&with(issuer.spec("first:"), json!({"rollout": {"controlPlane": {"drain": "Always"}}})));
    assert_mentions(&cluster.node("cp1").sh("journalctl -u kubeturn-change"), &["dns is not required of this change"]);

    // The server starts with its new file, and so records no reload.
    cluster.roll(&with(issuer.spec("second:"), arg("etcd.local", "snapshot-count", "9000")));
    assert_logs_in(cluster, &issuer, "second:tester");
}
