use kubeturn_e2e::{Cluster, Monitor, Node, arg, assert_mentions, eventually, until, with};
use serde_json::{Value, json};

const PKI: &str = "/etc/kubernetes/pki";

/// With full verification, against the cluster's CA.
fn answers_to(node: &Node, port: u16, name: &str) -> bool {
    let (address, etcd) =
        (node.address(), format!("--cacert {PKI}/etcd/ca.crt --cert {PKI}/etcd/peer.crt --key {PKI}/etcd/peer.key"));
    let trust = if port == 6443 { format!("--cacert {PKI}/ca.crt") } else { etcd };
    node.try_sh(&format!("curl -fsS --http1.1 {trust} --connect-to ::{address}: 'https://{name}:{port}/version'"))
        .is_ok()
}

fn warning(cluster: &Cluster, words: &str) -> String {
    eventually(words, || {
        let conditions = cluster.status()?.whole["conditions"].as_array()?.clone();
        let warning = conditions.iter().find(|condition| condition["type"] == "CertificateWarning")?;
        warning["message"].as_str().filter(|message| message.contains(words)).map(String::from)
    })
}

fn listed(cluster: &Cluster, node: &str) -> Vec<Value> {
    let path = format!("/apis/kubeturn.dev/v1alpha1/nodestates/{node}");
    eventually("the certificates", || {
        cluster.try_get(&path)?["status"]["certificates"].as_array().filter(|all| !all.is_empty()).cloned()
    })
}

/// Runs `command` on each of kubeadm's leaves, with `$crt` as the certificate and `$ca` as its issuer's.
fn each_leaf(node: &Node, command: &str) -> String {
    node.sh(&format!(
        r"cd /etc/kubernetes
        for file in pki/apiserver*.crt pki/front-proxy-client.crt pki/etcd/[hps]*.crt *admin.conf controller-manager.conf scheduler.conf; do
          case $file in *etcd*) ca=pki/etcd/ca.crt;; *front*) ca=pki/front-proxy-ca.crt;; *) ca=pki/ca.crt;; esac
          crt=$file
          case $file in *.conf) crt=/tmp/leaf; awk '/client-certificate-data/ {{print $2}}' $file | base64 -d >$crt;; esac
          stat -c '%n %a' $file; {command}
        done"
    ))
}

fn identities(node: &Node) -> String {
    each_leaf(
        node,
        "openssl x509 -in $crt -noout -subject -issuer -pubkey -ext keyUsage,extendedKeyUsage,basicConstraints",
    )
}

fn serials(node: &Node) -> Vec<String> {
    each_leaf(node, "openssl x509 -in $crt -noout -serial")
        .lines()
        .filter(|line| line.starts_with("serial"))
        .map(String::from)
        .collect()
}

/// The cluster was made with the name `old.example.com`.
pub fn new_names_are_served_and_renewal_restarts_only_what_it_must(cluster: &Cluster) {
    cluster.node("cp2").borrow(&format!("{PKI}/apiserver.crt"));
    // By hand: one name more, and the Service's address missing.
    cluster.node("cp2").sh(&format!(
        "cd {PKI}; names=$(openssl x509 -in apiserver.crt -noout -ext subjectAltName | tail -1 | sed 's/ Address//g; s/ //g; s/,IP:10.96.0.1//')
         printf 'extendedKeyUsage=serverAuth\\nsubjectAltName=%s,DNS:hand.example.com' $names >/tmp/ext
         openssl req -new -key apiserver.key -subj /CN=kube-apiserver | openssl x509 -req -CA ca.crt -CAkey ca.key -days 300 -extfile /tmp/ext -out new.crt
         mv new.crt apiserver.crt"
    ));
    cluster.install();
    cluster.wait_healthy();
    let (pids, stored) = (cluster.pids(), cluster.kubeadm_config());
    cluster.roll(&json!({}));
    warning(cluster, "cp2: apiserver lacks 10.96.0.1");
    let names: Vec<_> = listed(cluster, "cp1").iter().map(|certificate| certificate["name"].to_string()).collect();
    assert_eq!(names.len(), 17, "{names:?}");
    assert_mentions(&names.concat(), &["apiserver-loopback-client"]);
    let earliest = cluster.wait_ready().whole["earliestExpiry"].clone();
    assert_eq!((&earliest["node"], &earliest["name"]), (&json!("cp2"), &json!("apiserver")));

    let refused = cluster.stall(&json!({"apiServer": {"removeCertSANs": ["kubernetes.default"]}}));
    assert_mentions(&refused.message, &["apiServer.removeCertSANs", "kubeadm requires kubernetes.default"]);
    let monitor = Monitor::start(cluster);
    cluster.roll(&json!({
        "apiServer": {"certSANs": ["API.example.com", "*.k8s.example.com", "192.0.2.7", "2001:db8::7"], "removeCertSANs": ["old.example.com"]},
        "etcd": {"local": {"serverCertSANs": ["etcd.example.com"], "peerCertSANs": ["peer.example.com"]}},
    }));
    for node in cluster.planes() {
        for name in ["api.example.com", "a.k8s.example.com", "192.0.2.7", "[2001:db8::7]", "10.96.0.1"] {
            assert!(answers_to(&node, 6443, name), "{name} on {}", node.name);
        }
        assert!(answers_to(&node, 2379, "etcd.example.com") && answers_to(&node, 2380, "peer.example.com"));
        assert!(!answers_to(&node, 6443, "old.example.com") && !answers_to(&node, 2379, "peer.example.com"));
    }
    assert_mentions(&cluster.kubeadm_config(), &["api.example.com", "peerCertSANs"]);
    cluster.roll(&json!({}));
    assert!(
        cluster
            .planes()
            .iter()
            .all(|node| answers_to(node, 6443, "old.example.com") && !answers_to(node, 6443, "api.example.com"))
    );
    monitor.finish();
    assert!(answers_to(&cluster.node("cp2"), 6443, "hand.example.com"));
    assert_eq!((cluster.pids(), cluster.kubeadm_config()), (pids.clone(), stored));

    cluster.borrow_renewed_manifests();
    let first = cluster.node("cp1");
    first.borrow(&format!("{PKI}/etcd/ca.key"));
    first.sh(&format!("rm {PKI}/etcd/ca.key"));
    let before: Vec<_> = cluster.planes().iter().map(|node| (identities(node), serials(node))).collect();
    let monitor = Monitor::start(cluster);
    cluster.kubeturn("renew").says(0, &["renewal"]);
    cluster.wait_past("Ready");
    cluster.wait_ready();
    assert_eq!(monitor.finish().order.len(), 2);
    for ((node, (identity, old)), pids) in cluster.planes().iter().zip(before).zip(pids) {
        assert_eq!(identities(node), identity);
        let kept = serials(node).iter().filter(|serial| old.contains(serial)).count();
        assert_eq!(kept, if node.name == "cp1" { 4 } else { 0 });
        let same: Vec<_> = node.pids().lines().zip(pids.lines()).map(|(now, then)| now == then).collect();
        assert_eq!(same, [true, true, false, false], "etcd and the API server reload");
    }
    assert_mentions(
        &warning(cluster, "cp1: the last renewal left out"),
        &["etcd-server", "apiserver-etcd-client", "ca.key is absent"],
    );
    let refused = cluster.stall(&json!({"etcd": {"local": {"serverCertSANs": ["etcd.example.com"]}}}));
    assert_mentions(&refused.message, &["cp1", "etcd.local.serverCertSANs", "its CA is external"]);
}

fn outlives_its_certificates(cluster: &Cluster, minutes: u32) {
    let node = cluster.node("cp1");
    node.sh(&format!("cp {PKI}/apiserver-kubelet-client.crt /root/old.crt"));
    let (identity, old) = (identities(&node), serials(&node));

    let stored = cluster.kubeadm_config().replace(&format!("Period: {minutes}m0s"), "Period: 48h");
    cluster.kubectl(&[
        "-n",
        "kube-system",
        "patch",
        "configmap",
        "kubeadm-config",
        "-p",
        &json!({"data": {"ClusterConfiguration": stored}}).to_string(),
    ]);
    // Renewal goes ahead although the rest of the spec never will.
    cluster.apply(&with(arg("scheduler", "no-such-flag", "1"), json!({"certificates": {"renewBefore": "1h"}})));
    until("the renewal", || serials(&node).iter().all(|serial| !old.contains(serial)));
    cluster.use_kubeconfig(&node.sh("cat /etc/kubernetes/admin.conf"));
    until("the end of the renewal", || {
        cluster.status().is_some_and(|status| status.state == "Stalled") && cluster.cordoned().is_empty()
    });
    assert_eq!(identities(&node), identity);
    assert_eq!(each_leaf(&node, "openssl verify -CAfile $ca $crt").matches(": OK").count(), 11);

    let kubeadm: Value =
        serde_json::from_str(&node.sh("kubeadm certs check-expiration -o json | sed -n '/^{/,$p'")).expect("no JSON");
    let ours = listed(cluster, "cp1");
    for theirs in kubeadm["certificates"].as_array().expect("kubeadm lists nothing") {
        let same = ours.iter().find(|certificate| certificate["name"] == theirs["name"]).expect("not listed");
        assert_eq!(same["notAfter"], theirs["expirationDate"]);
        assert!(
            theirs["residualTime"].as_i64().is_some_and(|seconds| (47 * 3600..=48 * 3600).contains(&seconds)),
            "{theirs}"
        );
    }

    node.sh("while openssl x509 -in /root/old.crt -checkend 0 >/dev/null; do sleep 3; done");
    assert_mentions(&cluster.kubectl(&["-n", "kube-system", "logs", "kube-scheduler-cp1"]), &["Serving securely"]);
    // A new pod needs the controller manager, the scheduler and etcd.
    crate::workload::deploy(cluster, 1, 0);
    let looping = cluster.stall(&json!({"certificates": {"renewBefore": "48h"}}));
    assert_mentions(&looping.message, &["certificates.renewBefore is 48h", "renewal would never end"]);
}

/// Long enough that the API server is left to reload its client certificate.
pub const RSA: &str = "encryptionAlgorithm: RSA-2048\ncertificateValidityPeriod: 13m";

pub fn an_rsa_cluster_outlives_its_certificates(cluster: &Cluster) {
    cluster.install();
    outlives_its_certificates(cluster, 13);
}

/// So short that the API server is restarted for it.
pub const ECDSA: &str = "encryptionAlgorithm: ECDSA-P256\ncertificateValidityPeriod: 6m";

pub fn an_ecdsa_cluster_outlives_its_certificates(cluster: &Cluster) {
    // So that one real change is made with the kustomize base.
    cluster.install_with_kustomize();
    outlives_its_certificates(cluster, 6);
}
