//! Replacing the cluster's CA.

use std::collections::BTreeSet;

use kubeturn_e2e::{Cluster, assert_mentions, default_stand_in, eventually, pki, resource, until, with};
use serde_json::{Value, json};

use super::{Clients, approve, await_approval, join, no_key_is_left, reboot, update_kubeconfig};
use crate::upgrade;

const FIELD: &str = "certificates.authorities.kubernetes.keyVersion";
const NEW: &str = "kubernetes-key-1";

fn spec(version: u32) -> Value {
    with(json!({"certificates": {"authorities": {"kubernetes": {"keyVersion": version}}}}), default_stand_in())
}

/// Keeps the administrator's present certificate and key on `cp1`.
fn leak(cluster: &Cluster) {
    cluster.node("cp1").sh("cp /etc/kubernetes/admin.conf /root/leaked.conf");
}

/// On each API server. A thief would not mind whom the server's certificate is from.
fn use_leak(cluster: &Cluster) -> Vec<Result<String, String>> {
    let call = |address: String| {
        let flags =
            format!("--kubeconfig /root/leaked.conf --insecure-skip-tls-verify --server https://{address}:6443");
        cluster.node("cp1").try_sh(&format!("NO_PROXY='*' kubectl {flags} get --raw /api/v1/namespaces/default"))
    };
    cluster.planes().iter().map(|node| call(node.address())).collect()
}

fn assert_only(cluster: &Cluster, name: &str, nodes: &[&str]) {
    for node in nodes.iter().map(|name| cluster.node(name)) {
        let all = "openssl crl2pkcs7 -nocrl -certfile $(sed -n 's/ *clientCAFile: //p' /var/lib/kubelet/config.yaml)";
        let subjects = node.sh(&format!("{all} | openssl pkcs7 -print_certs -noout | grep ^subject | tr -d ' '"));
        assert_eq!(subjects.trim(), format!("subject=CN={name}"));
        let own =
            node.sh("openssl x509 -noout -issuer -in /var/lib/kubelet/pki/kubelet-client-current.pem | tr -d ' '");
        assert_eq!(own.trim(), format!("issuer=CN={name}"));
        node.sh("test -L /var/lib/kubelet/pki/kubelet-client-current.pem");
    }
    for node in cluster.planes() {
        node.sh(&format!("! grep -q CERTIFICATE {}/ca.key && kubeadm certs check-expiration", pki()));
        assert!(node.runs("kube-controller-manager", &format!("--cluster-signing-cert-file={}/ca.crt", pki())));
    }
    assert!(!cluster.kubeadm_config().contains("cluster-signing-cert-file"));
    for (name, key) in [("extension-apiserver-authentication", "client-ca-file"), ("kube-root-ca.crt", "ca.crt")] {
        let object = cluster.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"));
        assert_eq!(object["data"][key].as_str().unwrap().matches("BEGIN CERTIFICATE").count(), 1, "{name}");
    }
}

fn assert_revoked(cluster: &Cluster) {
    for answer in use_leak(cluster) {
        assert_mentions(&answer.unwrap_err(), &["logged in"]);
    }
}

/// The path of a kubeconfig with two groups, whose only right is to ask for certificates.
fn developer(cluster: &Cluster) -> String {
    let path = format!("{}.developer", cluster.lab(&["run", "printenv", "KUBECONFIG"]).trim());
    let made = cluster.node("cp1").sh("kubeadm kubeconfig user --client-name dev --org red --org blue");
    std::fs::write(&path, made).unwrap();
    cluster.kubectl(&["create", "clusterrolebinding", "dev", "--clusterrole=system:node-bootstrapper", "--user=dev"]);
    path
}

fn renew_with_help(cluster: &Cluster, kubeconfig: &str) {
    let command = cluster.kubeturn_command(&format!("kubeconfig --kubeconfig {kubeconfig}")).spawn().unwrap();
    let own = ["get", "csr", "-o", "jsonpath={.items[?(@.spec.username=='dev')].metadata.name}"];
    let request = eventually("the request", || Some(cluster.kubectl(&own)).filter(|name| !name.is_empty()));
    cluster.kubectl(&["certificate", "approve", &request]);
    let output = command.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

pub fn a_new_cluster_ca_revokes_a_leaked_admin_conf(cluster: &Cluster) {
    cluster.install();
    leak(cluster);
    let (plane, file) = (cluster.node("cp1"), resource(&spec(1)).to_string());
    plane.sh(&format!("mv {}/ca.key /root/ca.key", pki()));
    cluster.kubeturn_with("plan -f -", &file).says(3, &[FIELD, "the cluster CA is external"]);
    plane.sh(&format!("mv /root/ca.key {}/ca.key", pki()));
    let phases = ["cluster CA, phase 3 of 8: trust both keys", "waits for kubeturn approve", "the point of no return"];
    assert_mentions(&cluster.kubeturn_with("plan -f -", &file).out, &phases);

    let developer = developer(cluster);
    let clients = Clients::start(cluster);
    cluster.apply(&spec(1));
    assert_mentions(
        &await_approval(cluster, FIELD).message,
        &["phase 6 of 8: wait for approval", "kubeturn kubeconfig"],
    );
    cluster.kubeturn("status").says(4, &["would break", "until they restart: default/client\n"]);
    clients.had_no_failure();
    use_leak(cluster).remove(0).unwrap();

    update_kubeconfig(cluster, &["trusts the cluster's present CAs", "has a new key"]);
    renew_with_help(cluster, &developer);
    let clients = Clients::start(cluster);
    approve(cluster);
    assert_eq!(cluster.wait_ready().whole["rotation"]["keyVersions"][FIELD], 1);
    clients.had_no_failure();
    assert_revoked(cluster);
    assert_mentions(&cluster.kubectl(&["--kubeconfig", &developer, "auth", "whoami"]), &["dev", "red", "blue"]);
    assert_only(cluster, NEW, &["cp1", "w1"]);
    no_key_is_left(cluster);
    update_kubeconfig(cluster, &["trusts the cluster's present CAs"]);
    update_kubeconfig(cluster, &["up to date"]);

    let pids = cluster.pids();
    cluster.roll(&json!({}));
    cluster.roll(&spec(1));
    assert_eq!(cluster.pids(), pids);
}

/// Kills the controller once in each phase, until status has the reason `end`.
fn kill_in_each_phase(cluster: &Cluster, killed: &mut BTreeSet<String>, end: &str) {
    loop {
        let is_new = |phase: &str| !phase.is_empty() && !killed.contains(phase);
        let status = cluster.wait_for("the next phase", |status| status.reason == end || is_new(status.pass()));
        if status.pass().is_empty() || !killed.insert(status.pass().into()) {
            return;
        }
        for node in cluster.planes() {
            // It runs on one of them.
            drop(node.try_sh("pkill -KILL -f '^[^ ]*kubeturn controller'"));
        }
        // Kubernetes would wait longer after each restart of the same pod.
        let pods =
            ["-n", "kubeturn-system", "delete", "pods", "-l", "app.kubernetes.io/component=controller", "--wait=false"];
        cluster.kubectl_patiently(&pods, "");
    }
}

pub fn the_cluster_ca_is_replaced_although_the_controller_is_killed_in_every_phase(cluster: &Cluster) {
    cluster.install();
    leak(cluster);
    let (clients, mut killed) = (Clients::start(cluster), BTreeSet::new());
    cluster.apply(&spec(1));
    kill_in_each_phase(cluster, &mut killed, "AwaitingApproval");
    await_approval(cluster, FIELD);
    clients.had_no_failure();

    update_kubeconfig(cluster, &["has a new key"]);
    let clients = Clients::start(cluster);
    approve(cluster);
    kill_in_each_phase(cluster, &mut killed, "UpToDate");
    clients.had_no_failure();
    assert_eq!(killed.len(), 8, "{killed:?}");
    assert_revoked(cluster);
    no_key_is_left(cluster);

    reboot(cluster, &["cp1", "cp2", "cp3", "w1"]);
    join(cluster, &["w2", "cp4"], "6/6");
    assert_only(cluster, NEW, &["cp1", "cp2", "cp3", "cp4", "w1", "w2"]);
}

pub fn a_replacement_outlasts_an_upgrade_and_is_abandoned(cluster: &Cluster) {
    let serving = |version| with(spec(version), json!({"certificates": {"kubeletServing": true}}));
    let plane = cluster.node("cp1");
    let files = || plane.sh(&format!("cat {0}/ca.crt {0}/ca.key | sha256sum", pki()));
    let chain = || plane.sh(&format!("grep -c 'BEGIN CERT' {}/apiserver.crt || true", pki()));
    let before = files();
    cluster.install();
    cluster.apply(&serving(1));
    await_approval(cluster, FIELD);
    update_kubeconfig(cluster, &["has a new key"]);
    let served = "openssl x509 -noout -issuer -in /var/lib/kubelet/pki/kubelet-server-current.pem";
    assert_mentions(&cluster.node("w1").sh(served), &[NEW]);

    // kubeadm renews the certificates, and leaves out the chain and the second CA.
    cluster.lab(&["install", "w1", upgrade::NEW, "kubeadm"]);
    plane.upgrade(upgrade::NEW, true, &[]);
    plane.upgrade_kubelet(upgrade::NEW);
    until("the chain to be back", || cluster.status().is_some() && chain().trim() == "2");
    await_approval(cluster, FIELD);
    cluster.join("cp2");
    cluster.join("w2");
    until("the new nodes", || cluster.status().is_some_and(|status| status.whole["nodes"]["summary"] == "4/4"));
    await_approval(cluster, FIELD);

    cluster.apply(&serving(0));
    assert_mentions(&await_approval(cluster, FIELD).message, &["the new cluster CA is about to be taken out"]);
    update_kubeconfig(cluster, &["has a new key"]);
    approve(cluster);
    assert_eq!(cluster.wait_ready().whole["rotation"]["keyVersions"], Value::Null);
    assert_eq!(files(), before);
    assert_only(cluster, "kubernetes", &["cp1", "cp2", "w1", "w2"]);
    no_key_is_left(cluster);
    cluster.kubectl(&["-n", "kube-system", "logs", "-l", "k8s-app=kube-proxy", "--tail=1"]);
}
