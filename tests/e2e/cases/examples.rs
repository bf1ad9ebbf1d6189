//! The files in `config/examples`, each checked by its real effect.

use kubeturn_e2e::{Cluster, Node, assert_mentions, eventually, until, with};
use serde_json::json;

use crate::workload;

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../../config/examples/", $name, ".yaml"))
    };
}

fn roll(cluster: &Cluster, example: &str) {
    cluster.kubectl_patiently(&["apply", "-f", "-"], example);
    cluster.wait_ready();
}

/// An OpenID Connect provider of two static files. Returns its certificate and a token from it.
fn start_issuer(node: &Node) -> (String, String) {
    let token = node.sh(r#"
        mkdir -p /srv/issuer/.well-known; cd /srv/issuer; url=https://127.0.0.1:8443
        b64() { basenc --base64url -w0 | tr -d =; }
        openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=issuer -addext subjectAltName=IP:127.0.0.1 2>/dev/null
        n=$(openssl rsa -in key -noout -modulus | cut -d= -f2 | basenc --base16 -d | b64)
        printf '{"keys":[{"kty":"RSA","alg":"RS256","kid":"k","e":"AQAB","n":"%s"}]}' "$n" >keys
        printf '{"issuer":"%s","jwks_uri":"%s/keys"}' $url $url >.well-known/openid-configuration
        claims=$(printf '{"iss":"%s","aud":"kubernetes","sub":"tester","groups":["admins"],"exp":%d}' $url $(($(date +%s) + 7200)))
        signed=$(printf '{"alg":"RS256","kid":"k"}' | b64).$(printf %s "$claims" | b64)
        printf %s.%s "$signed" "$(printf %s "$signed" | openssl dgst -sha256 -sign key | b64)""#);
    node.serve("issuer", "env -C /srv/issuer openssl s_server -WWW -accept 127.0.0.1:8443 -cert crt -key key");
    (node.sh("cat /srv/issuer/crt"), token)
}

pub fn api_server_examples_have_their_effect(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();

    roll(cluster, example!("audit-logging"));
    cluster.kubectl(&["create", "configmap", "audited"]);
    until("the audit event", || node.try_sh("grep -q '\"name\":\"audited\"' /var/log/kubernetes/audit.log").is_ok());

    let (certificate, token) = start_issuer(&node);
    let issuer = format!("url: https://127.0.0.1:8443\n            certificateAuthority: {}", json!(certificate));
    roll(cluster, &example!("oidc-authentication").replace("url: https://id.example.com", &issuer));
    let whoami = [
        "--kubeconfig=/dev/null",
        "--server=https://10.77.0.1:6443",
        "--insecure-skip-tls-verify",
        "--token",
        &token,
        "auth",
        "whoami",
    ];
    // The server fetches the issuer's keys in the background.
    assert_mentions(
        &eventually("the login", || cluster.try_kubectl(&whoami, "").ok()),
        &["oidc:tester", "oidc:admins"],
    );
    assert_eq!(node.sh("ls -A /etc/kubernetes/kubeturn/kube-apiserver"), "authentication.yaml\n");

    let privileged = ["run", "root", "--image=none", "--privileged", "--dry-run=server"];
    cluster.kubectl(&privileged);
    roll(cluster, example!("pod-security"));
    assert_mentions(&cluster.try_kubectl(&privileged, "").unwrap_err(), &["violates PodSecurity \"baseline"]);

    let profile = ["get", "--raw", "/debug/pprof/goroutine?debug=1"];
    cluster.kubectl(&profile);
    roll(cluster, example!("cis-benchmark"));
    assert_mentions(&cluster.try_kubectl(&profile, "").unwrap_err(), &["NotFound"]);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}});
    assert_mentions(
        &cluster.try_kubectl(&["create", "-f", "-"], &service.to_string()).unwrap_err(),
        &["external IPs is denied"],
    );
    let handshake =
        |cipher| node.try_sh(&format!("curl -sk --tls-max 1.2 --ciphers {cipher} https://127.0.0.1:6443/livez"));
    assert!(handshake("ECDHE-RSA-AES128-GCM-SHA256").is_ok() && handshake("ECDHE-RSA-CHACHA20-POLY1305").is_err());
    assert!(
        node.runs("kube-scheduler", "--profiling=false") && node.runs("kube-controller-manager", "--profiling=false")
    );
}

pub fn other_examples_have_their_effect(cluster: &Cluster) {
    cluster.install();

    roll(cluster, example!("scheduler-profile"));
    let pod = with(workload::pod(), json!({"schedulerName": "bin-packing"}));
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "packed"}, "spec": pod}));
    cluster.kubectl(&["wait", "--for=condition=PodScheduled", "pod/packed", "--timeout=5m"]);

    cluster.label(&["cp1"], "size", "large");
    roll(cluster, example!("kubelet-pools"));
    assert_eq!(cluster.kubelet_config("cp1")["maxPods"], 250);

    roll(cluster, example!("addons"));
    let lookup = "nft list table ip kube-proxy; busybox nslookup -type=a registry.corp.example. 10.96.0.10";
    assert_mentions(&cluster.node("cp1").sh(lookup), &["192.0.2.10"]);

    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "scrape",
        "--clusterrole=system:monitoring",
        "--serviceaccount=default:default",
    ]);
    cluster.afterwards("delete clusterrolebinding scrape");
    let bearer = format!("Authorization: Bearer {}", cluster.kubectl(&["create", "token", "default"]).trim());
    let scrape = |url: &str| cluster.try_lab(&["run", "curl", "-fsSk", "-H", &bearer, &format!("{url}/metrics")], "");
    let targets = [
        ("https://10.77.0.11:10257", "workqueue_depth"),
        ("https://10.77.0.11:10259", "scheduler_"),
        ("http://10.77.0.11:2381", "etcd_server_has_leader"),
    ];
    assert!(targets.iter().all(|(url, _)| scrape(url).is_err()));
    roll(cluster, example!("prometheus-metrics"));
    for (url, metric) in targets {
        assert!(scrape(url).unwrap().contains(metric), "{url}");
    }
}
