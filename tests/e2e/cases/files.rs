use kubeturn_e2e::{Cluster, assert_mentions, until};
use serde_json::{Value, json};

const FOLDER: &str = "/etc/kubernetes/kubeturn/kube-apiserver";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const SECRET: &str = "hunter2swordfish";
const PROXY: &str = "http://user:open$$sesame@proxy.example";

fn store(cluster: &Cluster, kind: &str, key: &str, content: &str) {
    let data = if kind == "Secret" { "stringData" } else { "data" };
    let metadata = json!({"name": "source", "namespace": "kubeturn-system"});
    cluster.create(&json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, data: {key: content}}));
}

fn policy(level: &str) -> String {
    format!(
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: {level}\n  resources: [{{resources: [namespaces]}}]\n"
    )
}

fn spec() -> Value {
    let trusted =
        json!({"name": "clients.crt", "flag": "trusted-ca-file", "configMapKeyRef": {"name": "source", "key": "ca"}});
    json!({
        "apiServer": {
            "certSANs": ["api.example.com"],
            "extraEnvs": [{"name": "INHERITED", "value": "1"}],
            "extraArgs": [{"name": "audit-log-path", "value": "-"}],
            "files": [{"name": "policy.yaml", "flag": "audit-policy-file", "secretKeyRef": {"name": "source", "key": "policy"}}],
        },
        "etcd": {"local": {"files": [trusted]}},
        "scheduler": {"extraEnvs": [{"name": "FTP_PROXY", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}]},
    })
}

pub fn referenced_files_roll_stay_secret_and_reach_a_prepared_node(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    cluster.wait_healthy();
    let (manifest, pids) = (node.sh(&format!("cat {MANIFEST}")), node.pids());
    store(cluster, "ConfigMap", "ca", &node.sh("cat /etc/kubernetes/pki/etcd/ca.crt"));
    cluster.kubectl(&[
        "-n",
        "kubeturn-system",
        "create",
        "secret",
        "generic",
        "proxy",
        &format!("--from-literal=url={PROXY}"),
    ]);
    let stalls = |reason: &str, words: &str| {
        until(words, || {
            cluster.status().is_some_and(|s| s.state == "Stalled" && s.reason == reason && s.message.contains(words))
        });
    };

    let named = |name: &str| json!({"scheduler": {"files": [{"name": name, "content": ""}]}});
    for name in ["../escape", "a/b", ".hidden", "/etc/passwd"] {
        assert_mentions(&cluster.try_apply(&named(name)).unwrap_err(), &["files[0].name"]);
    }
    cluster.apply(&spec());
    stalls("MissingReference", "the Secret source does not exist in the namespace kubeturn-system");
    store(cluster, "Secret", "other", "");
    stalls("MissingReference", "the Secret source has no key policy");
    // The API server quotes the bad level.
    store(cluster, "Secret", "policy", &policy(SECRET));
    stalls("RehearsalFailed", "Unsupported value: \"***\"");
    assert_eq!(node.pids(), pids);
    assert!(node.try_sh(&format!("ls {FOLDER}/policy.yaml")).is_err());

    store(cluster, "Secret", "policy", &format!("# {SECRET}\n{}", policy("Metadata")));
    cluster.wait_past("Stalled");
    assert_mentions(&cluster.wait_ready().remarks(), &["kubeturn node prepare"]);
    assert!(node.runs("kube-apiserver", &format!("--audit-policy-file={FOLDER}/policy.yaml")));
    assert_eq!(node.sh(&format!("stat -c %a {FOLDER}/policy.yaml")), "600\n");

    let (pid, etcd) = (node.pid("kube-apiserver"), node.pid("etcd"));
    store(cluster, "Secret", "policy", &format!("# {SECRET}\n{}", policy("Request")));
    cluster.wait_past("Ready");
    cluster.wait_ready();
    assert!(node.pid("kube-apiserver") != pid && node.pid("etcd") == etcd);
    assert_mentions(
        &node.sh(&format!("cat {}", node.inside("kube-apiserver", &format!("{FOLDER}/policy.yaml")))),
        &["level: Request"],
    );
    assert_eq!(
        cluster
            .kubectl(&["-n", "kubeturn-system", "get", "secrets", "-l", "kubeturn.dev/revision", "-o", "name"])
            .lines()
            .count(),
        1
    );

    // An inspection's order has the content, in the moment before its unit takes it from `errand.json`.
    let visible = [
        cluster.kubectl(&["get", "-A", "-o", "yaml", "clusterconfigs,nodestates,events,configmaps,jobs,pods"]),
        cluster.kubeturn_logs(),
        node.sh("journalctl --no-pager; /opt/kubeturn/bin/kubeturn node status; find /var/lib/kubeturn /run/kubeturn -name '*.json' ! -name errand.json -exec cat {} +"),
    ];
    assert!(visible.iter().all(|text| text.contains("policy") && !text.contains(SECRET)));
    let digest = node.sh(&format!("sha256sum <{FOLDER}/policy.yaml"));
    assert!(visible[0].contains("salted-") && !visible[0].contains(&digest[..64]));
    assert_the_variable_stays_on_its_node(cluster);

    join_a_prepared_node(cluster);
    // It took over the cluster's record, so it can give back what it never set itself.
    cluster.roll(&json!({"etcd": spec()["etcd"]}));
    let second = cluster.node("cp2");
    assert!(["audit", "INHERITED", "FTP_PROXY"].iter().all(|word| !second.manifests().contains(word)));
    assert_eq!(second.sh(&format!("ls -A {FOLDER}")), "");
    assert!(!second.api_certificate().contains("api.example.com"));
    assert_eq!((node.sh(&format!("ls -A {FOLDER}")), node.sh(&format!("cat {MANIFEST}"))), (String::new(), manifest));
}

/// The mirror pod shows it, as it does the whole manifest.
fn assert_the_variable_stays_on_its_node(cluster: &Cluster) {
    let node = cluster.node("cp1");
    assert!(node.environment("kube-scheduler").contains(&format!("FTP_PROXY={PROXY}")));
    node.sh("grep -q sesame /etc/kubernetes/kubeturn/patches/kube-scheduler*");
    let kinds = "clusterconfigs,nodestates,events,configmaps,jobs,controllerrevisions";
    let objects =
        [cluster.kubectl(&["get", "-A", "-o", "yaml", kinds]), cluster.kubeturn("export").says(0, &[]).out.clone()];
    assert!(objects.iter().all(|text| text.contains("FTP_PROXY") && !text.contains("sesame")));
    assert!(
        !cluster.kubeturn_logs().contains("sesame")
            && !node.sh("journalctl --no-pager -u 'kubeturn-*'").contains("sesame")
    );
    assert!(!cluster.kubeadm_config().contains("FTP_PROXY"));
}

fn join_a_prepared_node(cluster: &Cluster) {
    assert_mentions(&cluster.prepare("cp2"), &["policy.yaml", "etcd/kubeturn/clients.crt"]);
    let second = cluster.join("cp2");

    let pid = second.pid("kube-apiserver");
    // kubeadm labels the Node last. Until then it counts as a worker with nothing to change, and so as updated.
    until("the new node's variable", || {
        second.try_sh("grep -q FTP_PROXY /etc/kubernetes/manifests/kube-scheduler.yaml").is_ok()
    });
    cluster.wait_updated("2/2");
    assert_eq!(second.pid("kube-apiserver"), pid);
    assert!(second.runs("kube-apiserver", &format!("--audit-policy-file={FOLDER}/policy.yaml")));
    assert!(second.environment("kube-apiserver").contains(&"INHERITED=1".into()));
    assert!(second.environment("kube-scheduler").contains(&format!("FTP_PROXY={PROXY}")));
    assert_mentions(&second.api_certificate(), &["api.example.com"]);
    assert!(second.runs("etcd", "--trusted-ca-file=/etc/kubernetes/pki/etcd/kubeturn/clients.crt"));
}
