//! `kubelet.files`: a credential provider for a registry that wants a login, and a seccomp profile.

use kubeturn_e2e::{Cluster, Node, assert_mentions, with};
use serde_json::{Value, json};

use crate::registries::on_workers;
use crate::workload::start_on_worker;

const REGISTRY: &str = "10.77.0.1:5445";

const PROVIDER: &str = r#"#!/bin/sh
cat >/dev/null
echo '{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
  "cacheKeyType": "Registry", "auth": {"10.77.0.1:5445": {"username": "lab", "password": "open"}}}'
"#;

const PROVIDERS: &str = "apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- {name: login, apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: ['10.77.0.1:5445'], defaultCacheDuration: 1m}
";

fn profile(action: &str) -> Value {
    let rules =
        json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": action}]});
    json!({"name": "no-mkdir.json", "type": "SeccompProfile", "content": rules.to_string()})
}

fn delivered(node: &Node) -> String {
    let folders = "/etc/kubeturn/kubelet-files /opt/kubeturn/kubelet-programs /var/lib/kubelet/seccomp/kubeturn";
    node.sh(&format!("find {folders} -mindepth 1 -printf '%f %m\n' 2>/dev/null || true"))
}

pub fn a_provider_and_a_profile_are_delivered_and_bad_ones_are_not(cluster: &Cluster) {
    let (worker, ca) = (cluster.node("w1"), cluster.lab(&["serve-registry", "5445", "lab:open"]));
    let url = cluster.try_lab(&["serve-file", "login"], PROVIDER).unwrap();
    let digest = cluster.try_lab(&["run", "sha256sum"], PROVIDER).unwrap()[..64].to_owned();
    cluster.install();
    cluster.kubectl(&["-n", "kubeturn-system", "create", "configmap", "c", &format!("--from-literal=k={PROVIDERS}")]);
    let program = |digest: &str| json!({"name": "login", "flag": "image-credential-provider-bin-dir", "url": url, "sha256": digest});
    let config = json!({"name": "providers.yaml", "flag": "image-credential-provider-config", "configMapKeyRef": {"name": "c", "key": "k"}});
    let spec = |files: &[&Value]| {
        let trust = json!({"containerRuntime": {"registries": [{"host": REGISTRY, "ca": ca}]}});
        on_workers(with(trust, json!({"kubelet": {"files": files}})))
    };
    let pull = |name: &str, more: Value| start_on_worker(cluster, name, &format!("{REGISTRY}/{name}:1"), more);

    let secret = json!({"name": "s", "secretKeyRef": {"name": "s", "key": "k"}});
    assert_mentions(&cluster.try_apply(&spec(&[&secret])).unwrap_err(), &["no Secret may reach"]);
    cluster.roll(&spec(&[]));
    assert_ne!(pull("refused", json!({})), "Running");
    cluster.kubectl(&["delete", "pod", "refused"]);

    let (good, strict) = (program(&digest), profile("SCMP_ACT_ERRNO"));
    let other = with(good.clone(), json!({"name": "other"}));
    let bad: [(&[&Value], &str); 3] = [
        (&[&program(&"0".repeat(64)), &config], "kubelet.files[login] does not match its sha256"),
        (&[&other, &config], "kubelet fails in rehearsal"),
        (&[&profile("SCMP_ACT_NONSENSE")], "does not let a test pod start"),
    ];
    for (files, cause) in bad {
        assert_mentions(&cluster.stall(&spec(files)).message, &["w1", cause]);
        assert_eq!(delivered(&worker), "");
    }

    cluster.roll(&spec(&[&good, &config, &strict]));
    assert_eq!(delivered(&worker), "providers.yaml 600\nlogin 700\nno-mkdir.json 600\n");
    let confined = json!({"securityContext": {"seccompProfile": {"type": "Localhost", "localhostProfile": "kubeturn/no-mkdir.json"}}});
    assert_eq!(pull("confined", confined), "Running");
    let denied = cluster.try_kubectl(&["exec", "confined", "--", "mkdir", "/new"], "").unwrap_err();
    assert_mentions(&denied, &["Operation not permitted"]);

    assert_mentions(&cluster.stall(&spec(&[&good, &config])).message, &["default/confined could not restart"]);
    cluster.kubectl(&["delete", "pod", "confined"]);
    cluster.roll(&json!({}));
    assert_eq!(delivered(&worker), "");
}
