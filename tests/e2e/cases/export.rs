//! `kubeturn export` on a cluster with years of hand edits.

use kubeturn_e2e::{Cluster, Node, arg, assert_mentions, until, with};
use serde_json::{Value, json};

const CONFIG: &str = "/var/lib/kubelet/config.yaml";

fn export(cluster: &Cluster, flags: &[&str]) -> String {
    cluster.lab(&[&["run", "target/dist/kubeturn", "export"], flags].concat())
}

/// As the API server reads it.
fn spec(cluster: &Cluster, export: &str) -> Value {
    let args = ["apply", "--dry-run=server", "-o", "json", "-f", "-"];
    serde_json::from_str::<Value>(&cluster.kubectl_patiently(&args, export)).expect("no JSON")["spec"].take()
}

/// Runs a sed script on a manifest, and waits for the new process.
fn edit(node: &Node, component: &str, script: &str) {
    let old = node.pid(component);
    node.write("/root/edit.sed", script);
    node.sh(&format!(
        "cd /etc/kubernetes/manifests; sed -f /root/edit.sed {component}.yaml >.edit; mv .edit {component}.yaml"
    ));
    let find = format!("pgrep --ns 1 --nslist net -f '^{component} '");
    until(component, || node.try_sh(&find).is_ok_and(|pid| !pid.lines().any(|pid| pid == old)));
}

fn edit_by_hand(cluster: &Cluster) {
    for node in cluster.planes() {
        // The probes stay where they were, and the mount and the quantity are not spelt as kubeadm would.
        let script = "s/--bind-address=127.0.0.1/--bind-address=0.0.0.0/\n\
            s/^        cpu: 100m/        cpu: 0.15\\n      limits:\\n        memory: 1024Mi/\n\
            s/^    volumeMounts:/    env:\\n    - {name: GOGC, value: \"80\"}\\n&\\n    - {name: srv, mountPath: \\/srv, readOnly: false}/\n\
            s/^  volumes:/&\\n  - {name: srv, hostPath: {path: \\/srv}}/\n";
        edit(&node, "kube-scheduler", script);
    }
    let script = "s/^    - --leader-elect=true/&\\n    - --terminated-pod-gc-threshold=100\\n    - --profiling/";
    edit(&cluster.node("cp2"), "kube-controller-manager", script);
    for name in ["cp1", "cp2", "w1"] {
        let node = cluster.node(name);
        node.sh(&format!(
            "echo 'containerLogMaxFiles: 7' >>{CONFIG}; sed -i 's/^syncFrequency.*/syncFrequency: 2m/' {CONFIG}"
        ));
        if name == "w1" {
            node.sh(&format!("echo 'podPidsLimit: 4096' >>{CONFIG}"));
            node.write(
                "/etc/default/kubelet",
                "KUBELET_EXTRA_ARGS=--max-pods 60 --cluster-dns=10.96.0.10,10.96.0.11\n",
            );
        }
        node.sh("systemctl restart kubelet");
        cluster.kubelet_config(name);
    }
    for (name, old, new) in [("coredns", "cache 30", "cache 45"), ("kube-proxy", "strictARP: false", "strictARP: true")]
    {
        let edited = cluster.kubectl(&["-n", "kube-system", "get", "configmap", name, "-o", "yaml"]).replace(old, new);
        cluster.kubectl_patiently(&["replace", "-f", "-"], &edited);
    }
    cluster.kubectl(&["-n", "kube-system", "scale", "deployment/coredns", "--replicas=3"]);
    cluster.kubectl(&["-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=5m"]);
    cluster.wait_healthy();
}

fn processes(cluster: &Cluster) -> Vec<String> {
    let others = |name| cluster.node(name).sh("pgrep -a --ns 1 --nslist pid kubelet; pgrep -a 'kube-proxy|coredns'");
    [cluster.pids(), ["cp1", "cp2", "w1"].map(others).into()].concat()
}

/// What the cluster is made with.
pub const KUBEADM: &str = "apiServer: {extraArgs: [{name: event-ttl, value: 2h}], certSANs: [old.example.com]}";

pub fn applying_an_export_restarts_nothing(cluster: &Cluster) {
    cluster.join("w1");
    edit_by_hand(cluster);
    let exported = export(cluster, &[]);
    cluster.say(&exported);
    assert_mentions(&exported, &["# left out controllerManager.profiling", "(on cp2)", r#""strictARP":true"#]);

    cluster.install();
    let first = spec(cluster, &exported);
    assert_eq!(
        first["apiServer"],
        with(arg("apiServer", "event-ttl", "2h")["apiServer"].take(), json!({"certSANs": ["old.example.com"]}))
    );
    let scheduler = &first["scheduler"];
    assert_eq!(scheduler["extraArgs"], json!([{"name": "bind-address", "value": "0.0.0.0"}]));
    assert_eq!(scheduler["extraEnvs"], json!([{"name": "GOGC", "value": "80"}]));
    assert_eq!(scheduler["extraVolumes"], json!([{"name": "srv", "hostPath": "/srv", "mountPath": "/srv"}]));
    assert_mentions(&scheduler["patches"].to_string(), &[r#""cpu":"150m""#, r#""memory":"1Gi""#, "127.0.0.1"]);
    assert_eq!(first["kubelet"]["config"]["containerLogMaxFiles"], 7);
    assert_eq!(first["coreDNS"]["replicas"], 3);
    assert_mentions(&first["coreDNS"]["corefile"].to_string(), &["cache 45"]);
    let [plane, worker] = [0, 1].map(|index| first["overrides"][index].to_string());
    assert_mentions(&plane, &["cp2", "terminated-pod-gc-threshold"]);
    assert_mentions(&worker, &["w1", r#""podPidsLimit":4096"#, r#"{"name":"max-pods","value":"60"}"#]);

    let before = processes(cluster);
    assert_mentions(&before.concat(), &["/kubelet ", "kube-proxy ", "coredns "]);
    cluster.kubectl_patiently(&["apply", "-f", "-"], &exported);
    cluster.wait_ready();
    assert_eq!(processes(cluster), before);
    assert_eq!(spec(cluster, &export(cluster, &[])), first, "a managed cluster has nothing more to export");

    let as_fields = spec(cluster, &export(cluster, &["--kubelet-flags-to-config"]));
    let fields = json!({"clusterDNS": ["10.96.0.10", "10.96.0.11"], "maxPods": 60, "podPidsLimit": 4096});
    assert_eq!(as_fields["overrides"][1]["kubelet"], json!({"config": fields}));
    cluster.roll(&as_fields);
    assert_eq!(processes(cluster), before);
}
