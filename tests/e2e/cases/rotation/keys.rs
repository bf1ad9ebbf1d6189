//! Replacing the keys that no worker holds.

use kubeturn_e2e::{Cluster, assert_mentions, pki};
use serde_json::json;

use super::{Clients, approve, await_approval, join, no_key_is_left, reboot};

const CURL: &str = "curl -sk --noproxy '*' -o /dev/null -w '%{http_code}'";

/// The HTTP status that each control-plane node gives, or `000` for a handshake that fails.
fn answers(cluster: &Cluster, flags: &str, port_and_path: &str) -> Vec<String> {
    let call = |address| {
        cluster.node("cp1").sh(&format!("cd /root/old; {CURL} {flags} https://{address}:{port_and_path} || true"))
    };
    cluster.planes().iter().map(|node| call(node.address())).collect()
}

/// With an old etcd client certificate, an old front-proxy certificate and an old token.
fn old_credentials(cluster: &Cluster) -> [Vec<String>; 3] {
    [
        answers(cluster, "--cert apiserver-etcd-client.crt --key apiserver-etcd-client.key", "2379/version"),
        answers(
            cluster,
            "--cert front-proxy-client.crt --key front-proxy-client.key -H 'X-Remote-User: someone'",
            "6443/api",
        ),
        answers(cluster, "-H \"Authorization: Bearer $(cat token)\"", "6443/api"),
    ]
}

pub fn the_etcd_ca_the_front_proxy_ca_and_the_service_account_key_are_replaced(cluster: &Cluster) {
    cluster.install();
    cluster.node("cp1").sh(&format!("cp -rL {} /root/old", pki()));
    cluster.node("cp1").write("/root/old/token", &cluster.kubectl(&["create", "token", "default", "--duration=5h"]));
    let metadata = json!({"name": "legacy", "annotations": {"kubernetes.io/service-account.name": "default"}});
    cluster.create(&json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata}));

    let clients = Clients::start(cluster);
    let one = json!({"keyVersion": 1});
    cluster
        .apply(&json!({"certificates": {"authorities": {"etcd": one, "frontProxy": one}}, "serviceAccountKey": one}));
    let fields = ["certificates.authorities.etcd", "certificates.authorities.frontProxy", "serviceAccountKey"];
    for (index, field) in fields.iter().enumerate() {
        let status = await_approval(cluster, &format!("{field}.keyVersion"));
        assert_eq!(old_credentials(cluster)[index], ["200"; 3]);
        if *field == "serviceAccountKey" {
            assert_mentions(
                &status.whole["rotation"].to_string(),
                &["phase 5 of 7", "default/legacy", "default/client"],
            );
        }
        approve(cluster);
    }
    cluster.wait_ready();
    clients.had_no_failure();
    assert_eq!(old_credentials(cluster), [["000"; 3], ["401"; 3], ["401"; 3]]);
    let extension = cluster.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication");
    assert_eq!(extension["data"]["requestheader-client-ca-file"].as_str().unwrap().matches("BEGIN").count(), 1);
    no_key_is_left(cluster);

    reboot(cluster, &["cp1", "cp2", "cp3", "w1"]);
    join(cluster, &["w2", "cp4"], "6/6");
    assert_mentions(&cluster.node("cp4").sh("kubeadm certs check-expiration"), &["etcd-ca"]);
}
