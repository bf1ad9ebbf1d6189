//! `export --from` on the forms in which people hold a kubeadm configuration.

use kubeturn::export::{Export, Options, from_file};
use serde_json::json;

use super::assert_export;

const CLUSTER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
                       scheduler: {extraArgs: [{name: v, value: '2'}]}\n";
const KUBELET: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const SCHEDULER: &str = "scheduler: {extraArgs: [{name: v, value: '2'}]}";

fn convert(file: &impl ToString) -> Export {
    from_file(&file.to_string(), Options::default()).unwrap()
}

#[test]
fn config_maps_alone_or_in_a_list() {
    let config_map = |key: &str, text: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {key: text}});
    let kubeadm = config_map("ClusterConfiguration", CLUSTER);
    assert_export(&convert(&kubeadm), SCHEDULER, &[]);
    let list = json!({"kind": "List", "items": [kubeadm, config_map("kubelet", &format!("{KUBELET}maxPods: 9"))]});
    assert_export(&convert(&list), &format!("{{{SCHEDULER}, kubelet: {{config: {{maxPods: 9}}}}}}"), &[]);

    let broken = from_file(&config_map("kubelet", "a: [").to_string(), Options::default());
    assert!(broken.unwrap_err().starts_with("in its ConfigMap, data.kubelet is not valid YAML"));
}

#[test]
fn a_kind_file() {
    let file = json!({
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "featureGates": {"A": true},
        "kubeadmConfigPatches": ["kind: ClusterConfiguration\nscheduler: {extraArgs: {v: '2'}}", "{kind: KubeletConfiguration, maxPods: 9}"],
        "nodes": [{"role": "control-plane", "kubeadmConfigPatches": ["{kind: ClusterConfiguration, apiServer: {certSANs: [a.test]}}"]}],
    });
    let spec = format!("{{{SCHEDULER}, apiServer: {{certSANs: [a.test]}}, kubelet: {{config: {{maxPods: 9}}}}}}");
    assert_export(&convert(&file), &spec, &["left out of the Cluster: featureGates"]);
}

#[test]
fn a_kubeadm_control_plane() {
    let registration = json!({"nodeRegistration": {
        "name": "{{ ds.meta_data.hostname }}",
        "kubeletExtraArgs": {"v": "3", "node-labels": "id={{ds.meta_data.id}}"},
    }});
    let section = json!({
        "clusterConfiguration": {"scheduler": {"extraArgs": {"v": "2"}}},
        "initConfiguration": registration,
        "joinConfiguration": registration,
        "files": [{"content": "hunter2"}],
    });
    let export = convert(&json!({"kind": "KubeadmControlPlane", "spec": {"kubeadmConfigSpec": section}}));
    let selector = "{matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]}";
    let flags =
        format!("{{name: control-plane, nodeSelector: {selector}, kubelet: {{extraArgs: [{{name: v, value: '3'}}]}}}}");
    let notes =
        ["KubeadmControlPlane: files, initConfiguration.nodeRegistration.name", "a template", "all of its role"];
    assert_export(&export, &format!("{{{SCHEDULER}, overrides: [{flags}]}}"), &notes);
}

#[test]
fn slips_are_mended_or_named_and_the_rest_is_converted() {
    let with = |more: &str| convert(&format!("{CLUSTER}{more}"));
    let misfiled = with("---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: KubeletConfiguration\nmaxPods: 9");
    assert_export(&misfiled, SCHEDULER, &["left out document 2: KubeletConfiguration has apiVersion"]);

    let own_address = with(
        "etcd: {local: {extraArgs: [{name: listen-client-urls, value: 'https://127.0.0.1:2379,https://10.0.0.5:2379'}]}}",
    );
    assert_eq!(own_address.resource["spec"]["etcd"]["local"]["extraArgs"], json!(null));
    assert!(own_address.notes[0].starts_with("left out etcd.local.listen-client-urls: it "), "{:?}", own_address.notes);

    let proxy = with(
        "---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\niptables: {masqueradeAll: False}",
    );
    assert_export(&proxy, SCHEDULER, &["only the default: iptables.masqueradeAll"]);

    let quoted = with(&format!("---\n{KUBELET}maxPods: \"150\"\npodPidsLimit: many\nmaxPod: 1"));
    let notes = ["maxPods has lost its quotes", "podPidsLimit: it is text", "did you mean maxPods?"];
    assert_export(&quoted, &format!("{{{SCHEDULER}, kubelet: {{config: {{maxPods: 150}}}}}}"), &notes);
}

#[test]
fn what_a_thing_is_comes_first() {
    let file = "{apiVersion: kubeadm.k8s.io/v1beta3, kind: JoinConfiguration, nodeRegistration: {name: w1, kubeletExtraArgs: {v: '2'}}}";
    assert!(convert(&file).to_yaml().unwrap().contains("  overrides:\n  - name: w1\n    nodeSelector:\n"));
}
