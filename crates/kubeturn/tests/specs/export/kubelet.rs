use kubeturn::export::{self, Node};
use kubeturn_core::items;
use serde_json::json;

use super::{TO_CONFIG, assert_export, cluster, describe, managed, only, parse, worker};

/// `fields` are as `/configz` shows them, so they include what the flags set.
fn running(name: &str, fields: &str, flags: &str) -> Node {
    let mut node = worker(name);
    let kubelet = node.kubelet.as_mut().unwrap();
    kubelet.config.extend(parse(&format!("{{{fields}}}")).as_object().cloned().unwrap());
    kubelet.command_line.as_mut().unwrap().extend(flags.split_whitespace().map(String::from));
    node
}

#[test]
fn one_kubelet() {
    let cases: [(&str, &str, &str, &[&str]); 9] = [
        ("", "--pod-infra-container-image=pause --config-dir=/etc/kubeturn/kubelet.conf.d", "{}", &[]),
        (
            "failSwapOn: false, featureGates: {A: false}",
            "",
            "kubelet: {config: {failSwapOn: false, featureGates: {A: false}}}",
            &[],
        ),
        ("maxPods: 60", "--max-pods 60 --max-pods=60", "kubelet: {extraArgs: [{name: max-pods, value: '60'}]}", &[]),
        (
            "evictionHard: {nodefs.available: 10%}",
            "",
            "kubelet: {config: {evictionHard: {nodefs.available: 10%}}}",
            &["does not name imagefs"],
        ),
        (
            "reservedSystemCPUs: '0', systemReserved: {cpu: '1'}",
            "",
            "kubelet: {config: {reservedSystemCPUs: '0'}}",
            &[],
        ),
        ("clusterDNS: [a, b]", "--cluster-dns=a --cluster-dns=b", "{}", &["it is repeated"]),
        ("cgroupDriver: cgroupfs", "--root-dir=/k --node-ip=192.0.2.1", "{}", &["cgroupDriver", "root-dir", "node-ip"]),
        ("staticPodURLHeader: {A: [x]}", "--manifest-url-header=A:x", "{}", &["may hold a secret"]),
        ("seccompDefault: true", "--seccomp-default", "{}", &["not written as --name=value"]),
    ];
    for (fields, flags, spec, notes) in cases {
        assert_export(&describe(&cluster(vec![running("w1", fields, flags)])), spec, notes);
    }
}

#[test]
fn flags_become_fields_even_with_a_default_value() {
    let node = running("w1", "clusterDNS: [a, b]", "--cluster-dns=a,b --max-pods=110 --node-labels=a=b");
    let spec = "kubelet: {config: {clusterDNS: [a, b], maxPods: 110}, extraArgs: [{name: node-labels, value: a=b}]}";
    let export = export::from_cluster(&cluster(vec![node]), TO_CONFIG).unwrap();
    assert_export(&export, spec, &["cluster-dns is now a field", "max-pods is now a field"]);
}

#[test]
fn like_nodes_share_an_override() {
    let pods = |name: &str, count: u32| running(name, &format!("maxPods: {count}, failSwapOn: false"), "");
    let mut nodes = vec![pods("a", 250), pods("b", 250), pods("c", 50), pods("d", 50), pods("e", 60), pods("f", 110)];
    for node in &mut nodes[..2] {
        node.labels.insert("size".into(), "large".into());
    }
    let spec = format!(
        "
kubelet: {{config: {{failSwapOn: false}}}}
overrides:
- {{name: large, nodeSelector: {{matchLabels: {{size: large}}}}, kubelet: {{config: {{maxPods: 250}}}}}}
- name: like-c
  nodeSelector: {{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [c, d]}}]}}
  kubelet: {{config: {{maxPods: 50}}}}
- {}",
        only("e", "kubelet: {config: {maxPods: 60}}")
    );
    assert_export(&describe(&cluster(nodes)), &spec, &[]);
}

#[test]
fn a_node_that_cannot_be_read_gets_nothing() {
    let mut nodes: Vec<_> = (0..5000).map(|number| running(&format!("w{number}"), "maxPods: 50", "")).collect();
    nodes[7].kubelet = Err("it is off".into());
    let selector = "{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [w7]}]}";
    let spec =
        format!("overrides: [{{name: most-nodes, nodeSelector: {selector}, kubelet: {{config: {{maxPods: 50}}}}}}]");
    assert_export(&describe(&cluster(nodes)), &spec, &["it is off (on w7)"]);
}

#[test]
fn groups_beyond_the_limit_are_named() {
    let nodes = (10..62).map(|number| running(&format!("w{number}"), &format!("maxPods: {number}"), ""));
    let export = describe(&cluster(nodes.collect()));
    assert_eq!(items(&export.resource["spec"]["overrides"]).len(), 50);
    assert_eq!(
        json!(export.notes),
        json!(["left out the settings that only some nodes have: a spec holds 50 overrides (on w60, w61)"])
    );
}

#[test]
fn what_runs_wins_over_the_present_spec() {
    let nodes = vec![running("w1", "maxPods: 50, syncFrequency: 2m0s", ""), running("w2", "syncFrequency: 2m0s", "")];
    let asked = "kubelet: {config: {maxPods: 50, syncFrequency: 2m}}";
    let spec = format!("{{{asked}, overrides: [{}]}}", only("w2", "kubelet: {config: {maxPods: 110}}"));
    assert_export(&describe(&managed(nodes, asked)), &spec, &["maxPods does not run as the spec says"]);
}
