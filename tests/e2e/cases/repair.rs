//! Nodes that are broken already, or that a restore does not mend.

use kubeturn_e2e::{Cluster, arg, args, assert_mentions, pki, until, with};
use serde_json::json;

pub fn a_broken_component_is_repaired_and_a_failed_restore_says_what_to_run(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();

    // With no process to borrow the binary from, the rehearsal has to mount the image.
    node.add_flag_by_hand("kube-scheduler", "--no-such-flag=1");
    until("the crash", || {
        cluster.kubectl(&["-n", "kube-system", "get", "pod", "kube-scheduler-cp1"]).contains("CrashLoopBackOff")
    });
    let repair = json!({"scheduler": {"removeArgs": ["no-such-flag"], "files": [{"name": "kept", "content": "x"}]}});
    cluster.roll(&repair);
    assert!(node.runs("kube-scheduler", "--leader-elect=true"));
    assert!(!node.manifests().contains("no-such-flag"));

    // The scheduler cannot come back on either configuration once its kubeconfig is ruined.
    let new_file = json!({"scheduler": {"files": [{"name": "new", "content": "x"}]}});
    let slow = with(new_file, json!({"rollout": {"minReady": "30s", "nodeTimeout": "45s"}}));
    let manifests = node.manifests();
    cluster.apply(&with(with(repair.clone(), arg("scheduler", "v", "1")), slow));
    until("the new scheduler", || node.runs("kube-scheduler", "--v=1"));
    // Only then has it read its kubeconfig, and is still there to be killed.
    until("its probe", || node.try_sh("curl -fsk https://127.0.0.1:10259/livez").is_ok());
    node.sh("cd /etc/kubernetes; cp scheduler.conf /root; echo ruined >scheduler.conf");
    node.sh(&format!("kill -9 {}", node.pid("kube-scheduler")));
    let status = cluster.wait_stalled();
    assert_eq!(status.reason, "RestoreFailed");
    assert_mentions(
        &status.message,
        &["cp1", "/opt/kubeturn/bin/kubeturn node status", "node restore", "scheduler.conf"],
    );
    assert_eq!(cluster.cordoned(), ["cp1"]);

    assert_mentions(
        &node.sh("/opt/kubeturn/bin/kubeturn node status"),
        &["RestoreFailed", "kube-scheduler.yaml: as before the change"],
    );
    node.sh("cat /root/scheduler.conf >/etc/kubernetes/scheduler.conf");
    assert_mentions(&node.sh("/opt/kubeturn/bin/kubeturn node restore"), &["No change is open"]);
    until("the release", || cluster.status().is_some_and(|status| status.reason == "RolledBack"));
    assert_eq!(node.manifests(), manifests);
    assert_eq!(node.sh("ls -A /etc/kubernetes/kubeturn/kube-scheduler"), "kept\n");
    assert!(cluster.cordoned().is_empty());
}

pub fn node_restore_brings_back_an_api_server_with_no_api(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    let manifests = node.manifests();

    // It starts and then serves nobody, so the node would wait out its whole hour.
    let waivers = json!({
        "acceptRisks": [{"guard": "Unreachable", "field": "apiServer.bind-address"}, {"guard": "RehearsalFailed", "field": "apiServer"}],
        "rollout": {"nodeTimeout": "1h"},
    });
    cluster.apply(&with(arg("apiServer", "bind-address", "127.0.0.1"), waivers));
    until("the new server", || node.runs("kube-apiserver", "--bind-address=127.0.0.1"));
    assert!(cluster.try_get("/version").is_none());

    assert_mentions(
        &node.sh("/opt/kubeturn/bin/kubeturn node status"),
        &["Open change", "kube-apiserver.yaml: changed"],
    );
    assert_mentions(&node.sh("/opt/kubeturn/bin/kubeturn node restore"), &["RolledBack", "No change is open"]);
    assert_eq!(node.manifests(), manifests);
    assert_mentions(&cluster.wait_stalled().message, &["cp1", "an administrator ran kubeturn node restore"]);
}

pub fn the_last_change_is_taken_back_with_no_api_and_stays_so(cluster: &Cluster) {
    const AGENT: &str = "/opt/kubeturn/bin/kubeturn node";
    let node = cluster.node("cp1");
    cluster.install();
    let (manifests, stored) = (node.manifests(), cluster.kubeadm_config());
    let policy = format!("{}/policy.yaml", pki());
    node.write(&policy, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n");
    let audit = args("apiServer", &[("audit-policy-file", &policy), ("audit-log-path", "-")]);
    cluster.roll(&with(audit, json!({"drift": {"policy": "Correct"}})));

    // The change comes to harm only later.
    node.sh(&format!("rm {policy}; kill -9 {}", node.pid("kube-apiserver")));
    until("the API to go", || cluster.try_get("/version").is_none());
    assert_mentions(&node.sh(&format!("{AGENT} status")), &["kube-apiserver.yaml", "node restore --last"]);
    assert_mentions(&node.sh(&format!("{AGENT} restore --last")), &["taken back", "No change is open"]);
    assert_eq!(node.manifests(), manifests);
    assert_mentions(&node.try_sh(&format!("{AGENT} restore --last")).unwrap_err(), &["no change to take back"]);

    let status = cluster.wait_until("Stalled", "TakenBack");
    assert_mentions(&status.message, &["node restore --last on cp1", "take it out of the spec"]);
    let server = node.pid("kube-apiserver");
    cluster.roll(&json!({}));
    assert_eq!((node.manifests(), cluster.kubeadm_config(), node.pid("kube-apiserver")), (manifests, stored, server));
}
