//! `kubeturn plan`, and what the API makes of input as people type it.

use kubeturn_e2e::{Cluster, Ran, arg, assert_mentions, resource, until, with};
use serde_json::{Value, json};

use crate::workload;

fn plan(cluster: &Cluster, flags: &str, spec: &Value) -> Ran {
    cluster.kubeturn_with(&format!("plan -f - {flags}"), &resource(spec).to_string())
}

/// All that a plan must leave as it is.
fn state(cluster: &Cluster) -> (Vec<String>, Vec<String>, String, String) {
    let shared = ["-n", "kube-system", "get", "cm/kubeadm-config", "cm/kubelet-config", "cm/coredns", "deploy/coredns"];
    let versions = cluster.kubectl(&[&shared[..], &["-o", "jsonpath={.items[*].data} {.items[*].spec}"]].concat());
    (
        cluster.pids(),
        cluster.manifests(),
        versions,
        cluster.node("w1").sh("pidof kubelet; find /etc/kubernetes /etc/systemd/system -type f"),
    )
}

fn wait_until_cleared(cluster: &Cluster) {
    until("the plan's objects to go", || {
        let all = cluster.kubectl(&["get", "jobs,pods,configmaps,secrets", "-A", "-o", "name"]);
        !all.contains("kubeturn-plan") && !all.contains("-plan\n")
    });
}

pub fn a_plan_shows_everything_and_changes_nothing(cluster: &Cluster) {
    assert_mentions(&plan(cluster, "", &json!({})).says(1, &[]).error, &["not installed"]);
    cluster.install();
    workload::deploy(cluster, 1, 1);
    cluster.kubectl(&[
        "-n",
        "kubeturn-system",
        "create",
        "secret",
        "generic",
        "tokens",
        "--from-literal=csv=hunter2,me,1",
    ]);
    let before = state(cluster);

    let spec = with(
        arg("apiServer", "event-ttl", "2h"),
        json!({
            "apiServer": {
                "certSANs": ["api.example.com"],
                "files": [{"name": "tokens.csv", "flag": "token-auth-file", "secretKeyRef": {"name": "tokens", "key": "csv"}}],
            },
            "kubelet": {"config": {"maxPods": 150}},
            "coreDNS": {"hosts": [{"ip": "192.0.2.10", "names": ["registry.corp.example"]}]},
        }),
    );
    let planned = plan(cluster, "--detailed-exitcode", &spec);
    planned.says(
        4,
        &[
            "control plane: cp1\n",
            "+ apiServer.event-ttl: \"2h\"",
            "api.example.com",
            "apiServer.files[tokens.csv]",
            "restarts kube-apiserver, kubelet; each node is drained first",
            "workers: w1, w2\n",
            "kubelet.config.maxPods: 150",
            "restarts kubelet; no drain",
            "+++ coreDNS.corefile",
            "192.0.2.10 registry.corp.example",
            "No outage is expected.",
            "Would wait: cp1: ",
            "workload-budget",
            "The rehearsal passed.",
        ],
    );
    assert!(!format!("{planned:?}").contains("hunter2"));

    plan(cluster, "", &arg("apiServer", "event-tll", "2h")).says(3, &["RehearsalFailed", "did you mean event-ttl"]);
    plan(cluster, "", &arg("apiServer", "secure-port", "1"))
        .says(3, &["InvalidSpec", "cannot change on a running cluster"]);
    plan(cluster, "", &json!({"coreDNS": {"corefile": ".:53 {\n  forwerd . 192.0.2.1\n}\n"}})).says(3, &["forwerd"]);
    let nothing = plan(cluster, "--detailed-exitcode -o json", &json!({})).says(0, &[]).json();
    assert_eq!((&nothing["verdict"], &nothing["plan"]["groups"]), (&json!("Passed"), &Value::Null));

    // Ctrl-C in mid-rehearsal.
    let mut interrupted = cluster.kubeturn_command("plan -f config/examples/event-ttl.yaml").spawn().unwrap();
    until("its rehearsal", || !cluster.pods("kubeturn-system", "kubeturn.dev/preview").is_empty());
    cluster.lab(&["run", "kill", "-INT", &interrupted.id().to_string()]);
    assert_eq!(interrupted.wait().unwrap().code(), Some(1));
    wait_until_cleared(cluster);
    assert_eq!(state(cluster), before);
    assert!(cluster.status().is_none() && cluster.cordoned().is_empty());

    input_gets_a_message_that_names_the_field(cluster);
    assert_eq!(state(cluster), before);
}

fn input_gets_a_message_that_names_the_field(cluster: &Cluster) {
    let head = "apiVersion: kubeturn.dev/v1alpha1\nkind: ClusterConfig\nmetadata: {name: cluster}\nspec:\n";
    for (spec, field) in [
        ("  scheduler: {extraArgs: [{name: v, value: 2}]}", "spec.scheduler.extraArgs[0].value"),
        ("  scheduler: {extraArgs: [{name: profiling, value: no}]}", "spec.scheduler.extraArgs[0].value"),
        ("  scheduler: {extraArgs: {v: '2'}}", "spec.scheduler.extraArgs"),
        ("  scheduler: {extraArg: []}", "spec.scheduler.extraArg"),
    ] {
        let file = format!("{head}{spec}\n");
        assert_mentions(&cluster.try_kubectl(&["apply", "-f", "-"], &file).expect_err("it was taken"), &[field]);
        assert_mentions(
            &cluster.try_kubectl(&["apply", "--server-side", "-f", "-"], &file).expect_err("it was taken"),
            &["spec.scheduler.extraArg"],
        );
        cluster.kubeturn_with("validate -f -", &file).says(3, &["-:5:", field, "fix: "]);
    }

    let paused = json!({"kubelet": {"config": {"maxPods": 150}}, "rollout": {"paused": true}});
    cluster.apply(&with(arg("scheduler", "v", "2"), paused));
    let clean = cluster.wait_for("a pause", |status| status.reason == "Paused").whole["targetRevision"].take();
    let typed = format!(
        "\u{feff}# ours\n---\n{head}  scheduler:\n    extraArgs: [{{name: --v, value: '2'}}] # louder\n  rollout: &a {{paused: true}}\n  \
         kubelet:\n    config: {{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, maxPods: 150}}\n---\n"
    );
    cluster.try_kubectl(&["apply", "-f", "-"], &typed.replace('\n', "\r\n")).expect("it was refused");
    assert_eq!(cluster.wait_for("a pause", |status| status.reason == "Paused").whole["targetRevision"], clean);

    // Too deep for this test's JSON reader too.
    let deep = format!("{head}  kubelet: {{config: {}1{}}}\n", "{a: ".repeat(200), "}".repeat(200));
    cluster.try_kubectl(&["apply", "-f", "-"], &deep).expect("it was refused");
    until("the refusal", || cluster.kubectl(&["get", "clusterconfig"]).contains("nested more than 32 levels"));
    cluster.kubectl(&["delete", "clusterconfig", "cluster"]);
}
