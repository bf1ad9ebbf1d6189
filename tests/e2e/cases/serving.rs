//! `certificates.kubeletServing`, and the one view of every certificate.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kubeturn_e2e::{Cluster, Node, assert_mentions, default_stand_in, eventually, pki, resource, until, with};
use serde_json::{Value, json};

const FLAG: &str = "--kubelet-certificate-authority";

fn serving() -> Value {
    json!({"certificates": {"kubeletServing": true}})
}

fn read_log(cluster: &Cluster, node: &str) -> Result<String, String> {
    let on_node = format!("k8s-app=kube-proxy&fieldSelector=spec.nodeName={}", cluster.node(node).registered_name());
    let pod =
        eventually("kube-proxy", || Some(cluster.pods("kube-system", &on_node).pop()?["metadata"]["name"].take()));
    cluster.try_kubectl(&["-n", "kube-system", "logs", pod.as_str().unwrap(), "--tail=1", "--request-timeout=5s"], "")
}

/// A kubelet that restarts answers nobody for a moment, but none may ever lack a certificate that the server trusts.
fn with_logs_working(cluster: &Cluster, nodes: &[&str], change: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    let (reads, failures) = std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let (mut reads, mut failures) = (0, Vec::new());
            while !is_over.load(Ordering::Relaxed) {
                reads += nodes.len();
                failures.extend(nodes.iter().filter_map(|node| read_log(cluster, node).err()));
                std::thread::sleep(Duration::from_secs(1));
            }
            (reads, failures)
        });
        let changed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(change));
        is_over.store(true, Ordering::Relaxed);
        changed.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        reader.join().unwrap()
    });
    cluster.say(&format!("{} of {reads} reads of a log failed: {failures:?}", failures.len()));
    let is_about_tls = |failure: &String| failure.contains("x509") || failure.contains("tls:");
    assert!(reads > failures.len() * 2 && !failures.iter().any(is_about_tls), "{failures:?}");
    for node in nodes {
        read_log(cluster, node).unwrap();
    }
}

/// As a client that trusts only the cluster's CA.
fn is_verified(cluster: &Cluster, node: &str) -> bool {
    let (address, pki) = (cluster.node(node).address(), pki());
    cluster.node("cp1").try_sh(&format!("curl -s --cacert {pki}/ca.crt https://{address}:10250/healthz")).is_ok()
}

/// With its own credentials, as anyone who has broken into the node could.
fn ask_as_kubelet(node: &Node, request: &str, names: &str) {
    let subject = format!("/O=system:nodes/CN=system:node:{}", node.registered_name());
    let pem = node.sh(&format!(
        "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /tmp/key -subj {subject} \
         -addext subjectAltName={names} 2>/dev/null | base64 -w0"
    ));
    let spec = json!({"request": pem, "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"]});
    let object = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": request}, "spec": spec});
    node.write("/tmp/request.json", &object.to_string());
    node.sh("kubectl --kubeconfig /etc/kubernetes/kubelet.conf create --validate=false -f /tmp/request.json");
}

fn is_approved(cluster: &Cluster, request: &str) -> bool {
    let request = cluster.get(&format!("/apis/certificates.k8s.io/v1/certificatesigningrequests/{request}"));
    request["status"]["conditions"][0]["type"] == "Approved"
}

fn only_sound_requests_are_approved(cluster: &Cluster) {
    let (worker, other) = (cluster.node("w1"), cluster.node("cp1").address());
    ask_as_kubelet(&worker, "api-name", "DNS:kubernetes.default.svc");
    ask_as_kubelet(&worker, "other-address", &format!("IP:{other}"));
    ask_as_kubelet(&worker, "renewal", &format!("IP:{}", worker.address()));
    until("the approval of a renewal", || is_approved(cluster, "renewal"));
    let status = cluster.wait_until("Ready", "other-address");
    assert_mentions(&status.remarks(), &["kubernetes.default.svc, which belongs to the API server", &other]);
    assert!(!is_approved(cluster, "api-name") && !is_approved(cluster, "other-address"));
    cluster.kubectl(&["delete", "csr", "api-name", "other-address"]);
}

fn listed(cluster: &Cluster, node: &str, name: &str) -> Value {
    eventually(name, || {
        let all = cluster.kubeturn("certificates -o json").json()["certificates"].take();
        let node = cluster.node(node).registered_name();
        all.as_array()?.iter().find(|entry| entry["node"] == node.as_str() && entry["name"] == name).cloned()
    })
}

pub fn kubelets_are_verified_from_one_field_and_logs_work_on_the_way_there_and_back(cluster: &Cluster) {
    let plane = cluster.node("cp1");
    cluster.install();
    cluster.roll(&json!({}));
    assert_eq!(listed(cluster, "w1", "kubelet-server")["renewedBy"], "nobody");
    assert_eq!(listed(cluster, "w1", "kubelet.conf")["issuer"], "kubernetes");
    assert_eq!(listed(cluster, "cp1", "apiserver")["issuer"], "kubernetes");
    cluster.kubeturn("certificates").says(0, &["apiserver-loopback-client", "set certificates.renewBefore"]);
    let (manifests, stored) = (plane.manifests(), cluster.kubeadm_config());
    assert!(!is_verified(cluster, "w1"));

    with_logs_working(cluster, &["cp1", "w1"], || drop(cluster.roll(&with(serving(), default_stand_in()))));
    assert!(plane.runs("kube-apiserver", &format!("{FLAG}={}/ca.crt", pki())));
    assert!(is_verified(cluster, "cp1") && is_verified(cluster, "w1"));
    assert_eq!(listed(cluster, "w1", "kubelet-server")["renewedBy"], "kubelet");
    only_sound_requests_are_approved(cluster);

    cluster.join("w2");
    cluster.wait_updated("3/3");
    until("the new node's log", || read_log(cluster, "w2").is_ok());
    assert!(is_verified(cluster, "w2"));

    with_logs_working(cluster, &["cp1", "w1", "w2"], || drop(cluster.roll(&default_stand_in())));
    assert_eq!((plane.manifests(), cluster.kubeadm_config()), (manifests, stored));
    assert!(["cp1", "w1", "w2"].iter().all(|node| !is_verified(cluster, node)));
}

pub fn a_kubelet_with_a_certificate_of_its_own_stops_the_second_step(cluster: &Cluster) {
    cluster.install();
    let server = cluster.node("cp1").pid("kube-apiserver");
    let pair = json!({"tlsCertFile": "/var/lib/kubelet/pki/kubelet.crt", "tlsPrivateKeyFile": "/var/lib/kubelet/pki/kubelet.key"});
    let own = json!({"name": "own", "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "w1"}}, "kubelet": {"config": pair}});
    let spec = with(serving(), json!({"overrides": [own]}));
    let plan = cluster.kubeturn_with("plan -f -", &resource(&spec).to_string());
    plan.says(0, &["serverTLSBootstrap", "takes two steps", "kube-apiserver"]);

    let status = cluster.stall(&spec);
    assert_eq!(status.reason, "RehearsalFailed");
    assert_mentions(&status.message, &["certificates.kubeletServing would break kubectl logs", "w1 at 10.77.0.101"]);
    assert_eq!(cluster.node("cp1").pid("kube-apiserver"), server);
    read_log(cluster, "w1").unwrap();
    cluster.roll(&serving());
    assert!(is_verified(cluster, "w1"));
}
