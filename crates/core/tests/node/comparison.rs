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
