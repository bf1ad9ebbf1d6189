//! What a person does every day: adopt, review, follow, go back and compare.

use kubeturn_e2e::{Cluster, Ran, Shape, arg, assert_mentions, resource, until, with};
use serde_json::{Value, json};

use crate::bad_changes::on_port;

const SCHEDULER: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";

fn plan(cluster: &Cluster, flags: &str, spec: &Value) -> Ran {
    cluster.kubeturn_with(&format!("plan -f - {flags}"), &resource(spec).to_string())
}

/// Returns the worker's own file of flags.
fn edit_by_hand(cluster: &Cluster) -> &'static str {
    let (plane, worker) = (cluster.node("cp1"), cluster.node("w1"));
    let script = "s/^        cpu: 100m/&\\n        memory: 64Mi/\n\
        s/^    volumeMounts:/    env:\\n    - {name: GOGC, value: \"80\"}\\n&\\n    - {name: srv, mountPath: \\/srv}/\n\
        s/^  volumes:/&\\n  - {name: srv, hostPath: {path: \\/srv}}/\n";
    plane.write("/root/edit.sed", script);
    plane
        .sh(&format!("sed -f /root/edit.sed {SCHEDULER} >/etc/kubernetes/.edit; mv /etc/kubernetes/.edit {SCHEDULER}"));

    let (file, variable) = if Shape::Installer.is_on() {
        ("/etc/kubernetes/kubelet.env", "KUBELET_ADDRESS")
    } else {
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS")
    };
    worker
        .sh(&format!("echo '{variable}=--max-pods=60 --node-labels=pool=general' >>{file}; systemctl restart kubelet"));
    until("the worker's flag", || cluster.kubelet_config("w1")["maxPods"] == 60);
    let has_edit = |pod: &Value| pod.to_string().contains("GOGC");
    until("the scheduler's edit", || cluster.pods("kube-system", "component=kube-scheduler").iter().any(has_edit));
    cluster.wait_healthy();
    file
}

fn adopt(cluster: &Cluster) -> Value {
    assert_mentions(&cluster.kubeturn("status").says(1, &[]).error, &["no ClusterConfig yet", "kubeturn export"]);
    let exported = cluster.kubeturn("export -o json").says(0, &[]).json();
    cluster.kubeturn_with("validate -f -", &exported.to_string()).says(0, &["valid"]);
    let planned = plan(cluster, "--detailed-exitcode", &exported["spec"]);
    assert_eq!(planned.says(0, &["would change nothing."]).out.lines().count(), 1);

    let pids = cluster.pids();
    let status = cluster.roll(&exported["spec"]);
    assert_eq!(cluster.pids(), pids);
    assert_eq!(status.remarks().lines().count(), usize::from(Shape::Installer.is_on()), "{}", status.remarks());
    let found = cluster.kubeturn("inspect");
    found.says(0, &["All that the spec names is in place.", "kubelet.max-pods\n", "w1: \"60\""]);
    assert!(!found.out.contains("would be lost"));
    exported["spec"].clone()
}

pub fn a_cluster_is_adopted_changed_and_rolled_back(cluster: &Cluster) {
    let (plane, worker) = (cluster.node("cp1"), cluster.node("w1"));
    let file = edit_by_hand(cluster);
    let own_flags = worker.sh(&format!("cat {file}"));
    cluster.install();
    let adopted = adopt(cluster);

    let mut changed: Value = serde_json::from_str(&adopted.to_string().replace("\"60\"", "\"200\"")).unwrap();
    let patches = changed["scheduler"]["patches"].take();
    changed["scheduler"] = json!({"patches": patches, "removeVolumes": ["srv"], "removeEnvs": ["GOGC"]});
    assert_mentions(&cluster.roll(&changed).remarks(), &["use kubelet.config.maxPods instead"]);
    assert_eq!(cluster.kubelet_config("w1")["maxPods"], 200);
    assert!(!plane.manifests().contains("/srv") && !plane.manifests().contains("GOGC"));
    cluster.kubeturn("logs w1").says(0, &["w1: applying revision", "Succeeded: verified"]);

    plane.occupy(9102);
    assert_eq!(cluster.stall(&with(changed, on_port("scheduler", "kube-scheduler", 9102))).reason, "RolledBack");
    cluster.kubectl(&["-n", "kubeturn-system", "delete", "jobs", "--all"]);
    let steps = ["cp1: applying revision", "restarting kube-scheduler", "RolledBack", "last lines:\n  | "];
    cluster.kubeturn("logs").says(0, &steps);
    let history = cluster.kubeturn("history");
    history.says(0, &["RolledBack", "kubectl", "changed: scheduler.patches, scheduler.secure-port", "already in use"]);
    cluster.kubeturn("diff").says(0, &["+++ the present spec", "+  - name: secure-port"]);

    let first = cluster.kubeturn("history -o json").json()[2]["revision"].take();
    cluster.kubeturn(&format!("rollback {}", first.as_str().unwrap())).says(0, &["The spec is back"]);
    assert_eq!(cluster.wait_ready().whole["appliedRevision"], first);
    assert_eq!(cluster.kubelet_config("w1")["maxPods"], 60);
    assert_eq!(worker.sh(&format!("cat {file}")), own_flags);
    assert_mentions(&plane.manifests(), &["/srv", "GOGC"]);
}

fn audit_policy(rule: &str) -> Value {
    let content = format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n  {rule}\n");
    json!({"apiServer": {"files": [{"name": "audit.yaml", "flag": "audit-policy-file", "content": content}]}})
}

pub fn a_plan_needs_no_logs_and_a_wait_is_explained(cluster: &Cluster) {
    let nodes = ["cp1", "w1"].map(|name| cluster.node(name));
    cluster.install();
    cluster.roll(&audit_policy("verbs: [create]"));

    let firewall = |action: &str| {
        for node in &nodes {
            node.sh(&format!("iptables {action} INPUT -p tcp --dport 10250 -j REJECT --reject-with tcp-reset"));
        }
    };
    firewall("-I");
    assert!(cluster.try_kubectl(&["-n", "kubeturn-system", "logs", "deployment/kubeturn"], "").is_err());
    let issuer = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\njwt:\n\
        - issuer: {url: 'https://10.77.0.1:9443', audiences: [a]}\n  claimMappings: {username: {claim: sub, prefix: ''}}\n";
    let memory = json!({"name": "kube-apiserver", "resources": {"requests": {"memory": "300Mi"}}});
    let more = json!({
        "apiServer": {
            "files": [{"name": "authentication.yaml", "flag": "authentication-config", "content": issuer}],
            "patches": [{"patch": {"spec": {"containers": [memory]}}}],
        },
        "kubelet": {"extraArgs": [{"name": "pod-infra-container-image", "value": "lab.local/other:1"}]},
        "kubeProxy": {"config": {"conntrack": {"maxPerCore": 0}, "iptables": {"minSyncPeriod": "2s"}}},
        "overrides": [{"name": "pool", "nodeSelector": {"matchLabels": {"pool": "genral"}}, "kubelet": {"config": {"maxPods": 9}}}],
    });
    plan(cluster, "-o markdown", &with(audit_policy("verbs: [delete]"), more)).says(
        0,
        &[
            " - level: Metadata\n-  verbs: [create]\n+  verbs: [delete]\n",
            "+kind: AuthenticationConfiguration",
            "+        memory: 300Mi",
            "minSyncPeriod",
            "matches no node",
            "kubelet.pod-infra-container-image is deprecated",
            "the token issuer at 10.77.0.1:9443 does not answer",
        ],
    );
    plan(cluster, "", &json!({"kubeProxy": {"config": {"mdoe": "nftables"}}})).says(3, &["did you mean mode?"]);
    firewall("-D");
    plan(cluster, "", &audit_policy("resource: [{group: ''}]"))
        .says(3, &["rules[0].resource", "did you mean resources?"]);

    let config = "/etc/credentials.yaml";
    let provider = json!({"name": "absent", "matchImages": ["a.test"], "defaultCacheDuration": "1h", "apiVersion": "credentialprovider.kubelet.k8s.io/v1"});
    let providers =
        json!({"apiVersion": "kubelet.config.k8s.io/v1", "kind": "CredentialProviderConfig", "providers": [provider]});
    for node in &nodes {
        node.write(config, &providers.to_string());
    }
    let flags = with(
        arg("kubelet", "image-credential-provider-config", config),
        arg("kubelet", "image-credential-provider-bin-dir", "/opt"),
    );
    let status = cluster.stall(&with(audit_policy("verbs: [create]"), flags));
    assert!(status.message.contains("Put what is missing") && !status.message.contains("acceptRisks"));
    assert_mentions(&cluster.kubectl(&["get", "nodestates"]), &["Refused"]);
    cluster.kubeturn("logs").says(0, &["RehearsalFailed", "last lines:"]);

    let only_the_worker = json!({"matchLabels": {"kubernetes.io/hostname": "w1"}});
    let serving =
        json!({"name": "tls", "nodeSelector": only_the_worker, "kubelet": {"config": {"serverTLSBootstrap": true}}});
    cluster.apply(&with(audit_policy("verbs: [create]"), json!({"overrides": [serving]})));
    cluster.wait_for("the pending request", |status| status.message.contains("kubectl certificate approve"));
    assert_mentions(&cluster.status().unwrap().remarks(), &["of w1", "certificates.kubeletServing: true"]);
    let agents = cluster.pods("kubeturn-system", "kubeturn.dev/node=w1");
    let revision = cluster.status().unwrap().whole["targetRevision"].take();
    assert!(agents.iter().any(|pod| pod["metadata"]["labels"]["kubeturn.dev/revision"] == revision));
    for request in cluster.kubectl(&["get", "csr", "-o", "name"]).lines() {
        cluster.kubectl(&["certificate", "approve", request]);
    }
    cluster.wait_ready();
}
