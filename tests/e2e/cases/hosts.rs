//! Hosts that are in no state to be changed.

use kubeturn_e2e::{Cluster, arg, assert_mentions, until};
use serde_json::json;

use crate::bad_changes::waive;

pub fn an_unfit_host_stops_the_rollout_before_any_write(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    cluster.wait_healthy();
    let (pids, manifests) = (cluster.pids(), cluster.manifests());

    let folder = "/etc/kubernetes/manifests";
    let cases = [
        (
            format!("cp {folder}/kube-scheduler.yaml {folder}/old.bak"),
            format!("rm {folder}/old.bak"),
            "old.bak is a second manifest",
        ),
        (format!("mount --bind -o ro {folder} {folder}"), format!("umount -l {folder}"), "Read-only file system"),
        (
            "mount -t tmpfs -o size=1m tmpfs /var/lib/kubeturn".into(),
            "umount -l /var/lib/kubeturn".into(),
            "/var/lib/kubeturn is full",
        ),
        ("mv /usr/bin/kubeadm /root".into(), "mv /root/kubeadm /usr/bin".into(), "kubeadm is not installed"),
        (
            "mv /run/systemd/system /run/systemd/away".into(),
            "mv /run/systemd/away /run/systemd/system".into(),
            "does not run systemd",
        ),
    ];
    for (verbosity, (fault, repair, cause)) in cases.iter().enumerate() {
        node.sh(fault);
        let status = cluster.stall(&arg("scheduler", "v", &verbosity.to_string()));
        assert_eq!(status.reason, "HostUnfit");
        assert_mentions(&status.message, &["cp1", cause]);
        node.sh(repair);
        assert_eq!(cluster.manifests(), manifests);
    }
    assert_eq!(node.pid("kube-apiserver"), pids[0].lines().nth(1).unwrap());

    // The real kubeadm, waiting for its input.
    node.sh("systemd-run --quiet --unit upgrade sh -c 'sleep 3600 | kubeadm config validate --config /dev/stdin'");
    cluster.annotate("retry", "1");
    cluster.wait_past("Stalled");
    cluster.wait_for("a wait for kubeadm", |status| status.message.contains("cp1: kubeadm is running"));
    assert_eq!(cluster.manifests(), manifests);
    // An external CA, on a node without the first node's super-admin.conf, is no reason to refuse a flag.
    for path in ["/etc/kubernetes/pki/ca.key", "/etc/kubernetes/super-admin.conf"] {
        node.borrow(path);
        node.sh(&format!("rm {path}"));
    }
    node.sh("systemctl stop upgrade");
    cluster.wait_ready();
    assert!(node.runs("kube-scheduler", "--v=4"));

    // Without `ip` there is no sandbox, and a rehearsal that cannot run does not pass.
    node.sh("for ip in /usr/sbin/ip /usr/bin/ip; do mv $ip $ip.away; done");
    let status = cluster.stall(&json!({}));
    assert_eq!(status.reason, "RehearsalInconclusive");
    assert_mentions(&status.message, &["cannot run ip", "{guard: RehearsalInconclusive, field: scheduler}"]);
    cluster.roll(&waive("RehearsalInconclusive", "scheduler"));
    assert!(!node.runs("kube-scheduler", "--v=4"));
    node.sh("for ip in /usr/sbin/ip /usr/bin/ip; do mv $ip.away $ip; done");

    status_names_a_disk_that_fails_in_mid_change(cluster);
}

fn status_names_a_disk_that_fails_in_mid_change(cluster: &Cluster) {
    let (node, manifests) = (cluster.node("cp1"), cluster.manifests());
    cluster.apply(&arg("scheduler", "v", "5"));
    until("the new scheduler", || node.runs("kube-scheduler", "--v=5"));
    node.sh("mount --bind -o ro /var/lib/kubeturn /var/lib/kubeturn");
    let status = cluster.wait_for("the disk", |status| status.message.contains("Read-only file system"));
    assert_mentions(&status.message, &["cp1", "/var/lib/kubeturn"]);
    until("the undo", || !node.runs("kube-scheduler", "--v=5"));
    node.sh("umount -l /var/lib/kubeturn");
    cluster.roll(&json!({}));
    assert_eq!(cluster.manifests(), manifests);
}
