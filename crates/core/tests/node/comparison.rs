//! Where nodes differ from each other.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::Component;
use kubeturn_core::comparison::{self, Inspected, NodeSettings};
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::manifest::Manifest;
use serde_json::json;

use crate::fixture;
use crate::kubelet::tree;

fn kubelet(fields: &str) -> NodeSettings {
    comparison::of_kubelet(&Layers { main: tree(fields), ..Layers::default() })
}

fn plane(name: &str, address: &str, flag: &str) -> (String, NodeSettings) {
    let mut settings = kubelet("maxPods: 110");
    for component in Component::ALL {
        let text = fixture(component).replace("cp1", name).replace("10.77.0.11", address);
        let text = text.replace("- kube-scheduler\n", &format!("- kube-scheduler\n    - {flag}\n"));
        settings.extend(comparison::of_pod(&Manifest::parse(component, &text).unwrap(), &BTreeSet::new()));
    }
    (name.into(), comparison::generalise(settings, name, &[address.into()]))
}

#[test]
fn only_real_differences_show() {
    let nodes = BTreeMap::from([
        plane("cp1", "10.77.0.11", "--v=2"),
        plane("cp2", "10.77.0.1", "--v=2"),
        plane("cp3", "10.77.0.13", "--db-password=hunter2"),
        ("w1".into(), kubelet("maxPods: 60")),
    ]);
    let mut found = Inspected::default();
    found.compare(&nodes);
    let expected = json!({
        "scheduler.v": {"\"2\"": ["cp1", "cp2"], "unset": ["cp3"]},
        "scheduler.db-password": {"\"***\"": ["cp3"], "unset": ["cp1", "cp2"]},
        "kubelet.config.maxPods": {"110": ["cp1", "cp2", "cp3"], "60": ["w1"]},
    });
    assert_eq!(json!(found.unlike), expected);
}

#[test]
fn two_nodes_pods_are_alike_unless_one_names_the_others_address() {
    let pod = |name: &str, address: &str, flags: &str| {
        let text = format!(
            "spec: {{containers: [{{name: etcd, command: [etcd, --name={name}, '--listen-peer-urls=https://{address}:2380', {flags}]}}]}}"
        );
        let pod = Manifest::parse(Component::Etcd, &text).unwrap();
        kubeturn_core::comparison::pod_without_node(&pod, name, address, &[address.into()])
    };
    assert_eq!(pod("cp1", "10.0.0.1", "--initial-cluster=a"), pod("cp2", "10.0.0.12", "--initial-cluster=b"));
    let shared = "'--listen-metrics-urls=http://10.0.0.1:2381'";
    assert_ne!(pod("cp1", "10.0.0.1", shared), pod("cp2", "10.0.0.12", shared));
}
