//! Hand edits that a spec has adopted can be changed, removed and given back.

use kubeturn_api::Component::Scheduler;
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::{self, Revision};
use kubeturn_core::{drift, kubeadm, warnings};
use serde_json::json;

use crate::{Node, args, container_patch, section, spec, volume};

fn hand_edited() -> Node {
    Node::new(Scheduler)
        .edit(
            "    volumeMounts:\n",
            "    env: [{name: A, value: a}]\n    volumeMounts:\n    - {name: srv, mountPath: /srv}\n",
        )
        .edit("  volumes:\n", "  volumes:\n  - {name: srv, hostPath: {path: /srv}}\n")
}

#[test]
fn a_volume_and_a_variable_go_by_name_and_come_back() {
    let (node, stock) = (hand_edited(), Node::new(Scheduler).live());
    let removed = node.apply("removeVolumes: [srv], removeEnvs: [A]");
    assert_eq!(removed.live().differences(&stock), []);
    assert_eq!(removed.apply("").live().differences(&node.live()), []);

    let moved = Node::new(Scheduler).edit("- mountPath: /etc/kubernetes/scheduler.conf", "- mountPath: /elsewhere");
    assert_eq!(moved.apply("removeVolumes: [kubeconfig]").live().differences(&stock), []);
}

#[test]
fn a_removal_reaches_kubeadms_configuration_and_an_override_can_undo_it() {
    let lists = format!("{}, extraEnvs: [{{name: A, value: a}}]", volume("srv", "/srv", "/srv"));
    let removal = "removeVolumes: [srv], removeEnvs: [A]";
    let resolved = |lower: &str, upper: &str| {
        let all =
            format!("{{scheduler: {{{lower}}}, overrides: [{{name: a, nodeSelector: {{}}, scheduler: {{{upper}}}}}]}}");
        Matched::only(0).resolve(&Revision::freeze(&spec(&all)).unwrap().settings)
    };
    assert_eq!(resolved(removal, &lists).control_plane[&Scheduler], section(&lists));
    let removed = resolved(&lists, removal);
    assert_eq!(removed.control_plane[&Scheduler], section(removal));
    let stored = json!({"scheduler": section(&lists)});
    assert_eq!(kubeadm::apply(&stored, &kubeadm::edits(&removed)), json!({"scheduler": {}}));

    let both = Revision::freeze(&spec(&format!("scheduler: {{{lists}, {removal}}}")));
    assert_eq!(both.unwrap_err(), "scheduler.removeEnvs names A, which extraEnvs sets; keep one of them");
}

#[test]
fn deleting_an_adopted_entry_warns_that_it_stays() {
    let adopted = hand_edited().apply(&format!("{}, {}", volume("srv", "/srv", "/srv"), args("v=2")));
    let warning = warnings::left_on_pod(&adopted.plan("").unwrap(), &adopted.owned).unwrap();
    assert!(warning.contains("kubeturn: scheduler.spec.volumes[srv]. To take one away"), "{warning}");
    assert_eq!(warnings::left_on_pod(&adopted.plan("removeVolumes: [srv]").unwrap(), &adopted.owned), None);
}

#[test]
fn a_hand_edit_that_a_patch_repeats_is_in_the_spec() {
    let node = Node::new(Scheduler).edit("cpu: 100m", "cpu: 100m\n        memory: 512Mi");
    let lost = |fields: &str| {
        drift::unowned_in_manifest(&node.plan(fields).unwrap(), &node.found, &section(fields).patches).len()
    };
    let patch = |memory: &str| container_patch(Scheduler, &format!("resources: {{requests: {{memory: {memory}}}}}"));
    assert_eq!([lost(""), lost(&patch("512Mi")), lost(&patch("0.5Gi"))], [1, 0, 0]);
}

#[test]
fn the_history_names_what_changed() {
    let settings = |text: &str| Revision::freeze(&spec(text)).unwrap().settings;
    let old = "{scheduler: {extraArgs: [{name: v, value: '1'}, {name: x, value: z}]}, kubelet: {config: {maxPods: 1}}}";
    let new = "{scheduler: {extraArgs: [{name: x, value: z}], files: [{name: f, content: a}], removeEnvs: [A]}, \
               coreDNS: {replicas: 3}, overrides: [{name: big, nodeSelector: {}, kubelet: {removeArgs: [v]}}]}";
    let expected = "coreDNS.replicas kubelet.config.maxPods overrides[big] overrides[big].kubelet.v scheduler.files[f] \
                    scheduler.removeEnvs[A] scheduler.v";
    assert_eq!(revision::changed(&settings(old), &settings(new)).join(" "), expected);
    assert_eq!(revision::changed(&settings(new), &settings(new)), [""; 0]);
}
