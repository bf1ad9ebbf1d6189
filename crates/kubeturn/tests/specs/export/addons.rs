use kubeturn::export::Export;
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::View;
use serde_json::{Value, json};

use super::{assert_export, describe, managed, parse};

const COREFILE: &str = "\
.:53 {
    errors
    health {
       lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    cache 30 {
       disable success cluster.local
       disable denial cluster.local
    }
    loop
    reload
    loadbalance
}
";

const CORE_DNS_POD: &str = "
metadata: {labels: {k8s-app: kube-dns, kubeturn.dev/change: '7'}}
spec:
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          labelSelector: {matchExpressions: [{key: k8s-app, operator: In, values: [kube-dns]}]}
          topologyKey: kubernetes.io/hostname
  containers: [{name: coredns, resources: {requests: {cpu: 100m, memory: 70Mi}}}]
  nodeSelector: {kubernetes.io/os: linux}
  priorityClassName: system-cluster-critical
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}, {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
";
const KUBE_PROXY_POD: &str = "
metadata: {labels: {k8s-app: kube-proxy}}
spec:
  containers: [{name: kube-proxy, resources: {}}]
  nodeSelector: {kubernetes.io/os: linux}
  priorityClassName: system-node-critical
  tolerations: [{operator: Exists}]
";

/// `memory` is CoreDNS's limit.
fn stock_template(addon: Addon, memory: &str) -> Value {
    if addon == Addon::KubeProxy {
        return parse(KUBE_PROXY_POD);
    }
    let mut template = parse(CORE_DNS_POD);
    template["spec"]["containers"][0]["resources"]["limits"] = json!({"memory": memory});
    template
}

/// `manager` has written the ConfigMap and the number of replicas.
fn export(addon: Addon, file: &str, (replicas, memory): (u32, &str), manager: &str, spec: &str) -> Export {
    let metadata = json!({"managedFields": [{"manager": manager, "fieldsV1": {"f:spec": {"f:replicas": {}}}}]});
    let config_map = json!({"metadata": metadata, "data": {addon.file(): file}});
    let workload =
        json!({"metadata": metadata, "spec": {"replicas": replicas, "template": stock_template(addon, memory)}});
    let mut cluster = managed(Vec::new(), spec);
    cluster.addons.insert(addon, View { config_map, workload, ..View::default() });
    describe(&cluster)
}

#[test]
fn core_dns() {
    let (stock, edited) = ((2, "170Mi"), COREFILE.replace("errors", "errors\n    log"));
    let dns = |file, size, manager, spec| export(Addon::CoreDns, file, size, manager, spec);
    assert_export(&dns(COREFILE, stock, "kubeadm", "{}"), "{}", &[]);
    let all = json!({"coreDNS": {"corefile": edited, "replicas": 3, "resources": {"limits": {"memory": "1Gi"}}}});
    assert_export(&dns(&edited, (3, "1Gi"), "kubectl-edit", "{}"), &all.to_string(), &[]);
    assert_export(&dns(COREFILE, (9, "170Mi"), "autoscaler", "{}"), "{}", &["replicas: autoscaler sets it"]);
    let upstreams = "coreDNS: {upstreams: [192.0.2.53]}";
    let forward = "    forward . /etc/resolv.conf {\n";
    let marked =
        edited.replace(forward, &format!("    forward . 192.0.2.53 {{ # kubeturn\n# before kubeturn: {forward}"));
    let both = json!({"coreDNS": {"upstreams": ["192.0.2.53"], "corefile": edited}});
    assert_export(&dns(&marked, stock, "kubectl", upstreams), &both.to_string(), &[]);
    assert_export(&dns(". { log }", stock, "kubectl", upstreams), upstreams, &["line 1 of the Corefile"]);
}

/// An addon as kubeadm installs it, but for a merge patch of its pod template and the fields that kubectl has written.
fn export_pods(addon: Addon, edit: &str, written: &Value, spec: &str) -> Export {
    let mut template = stock_template(addon, "170Mi");
    json_patch::merge(&mut template, &parse(edit));
    let file = if addon == Addon::CoreDns { COREFILE } else { "mode: ''" };
    let entry = json!({"manager": "kubectl", "fieldsV1": {"f:spec": {"f:template": {"f:spec": written}}}});
    let workload = json!({"metadata": {"managedFields": [entry]}, "spec": {"template": template}});
    let mut cluster = managed(Vec::new(), spec);
    cluster
        .addons
        .insert(addon, View { config_map: json!({"data": {addon.file(): file}}), workload, ..View::default() });
    describe(&cluster)
}

#[test]
fn an_edit_of_the_pods_becomes_a_patch_once() {
    for (addon, edit) in [
        (Addon::CoreDns, "{metadata: {annotations: {prometheus.io/scrape: 'true'}}, spec: {nodeSelector: {a: b}}}"),
        (Addon::CoreDns, "spec: {tolerations: [{key: a}], topologySpreadConstraints: [{maxSkew: 1}]}"),
        (Addon::KubeProxy, "spec: {containers: [{name: kube-proxy, resources: {requests: {cpu: 100m}}}]}"),
    ] {
        let spec = json!({addon.section(): {"patches": [{"patch": {"spec": {"template": parse(edit)}}}]}}).to_string();
        for present in ["{}", &spec, &spec.replace("\"100m\"", "0.1")] {
            let expected = if present == "{}" { &spec } else { present };
            assert_export(&export_pods(addon, edit, &json!({"f:nodeSelector": {}}), present), expected, &[]);
        }
    }
}

#[test]
fn a_deletion_is_written_as_text() {
    let export = export_pods(Addon::CoreDns, "spec: {affinity: null}", &json!({}), "{}");
    let patch = export.resource["spec"]["coreDNS"]["patches"][0]["patch"].as_str().unwrap();
    assert_eq!(parse(patch), json!({"spec": {"template": {"spec": {"affinity": null}}}}));
}

#[test]
fn what_is_not_exported_of_the_pods_is_named() {
    let edit = "metadata: {annotations: {kubectl.kubernetes.io/restartedAt: now, example.com/password: a}}";
    let written =
        json!({"f:dnsConfig": {}, "f:containers": {r#"k:{"name":"coredns"}"#: {"f:args": {}, "f:resources": {}}}});
    let notes = [
        "example.com/password of coredns's pods",
        "args, dnsConfig in the pod template of coredns: written by kubectl",
    ];
    assert_export(&export_pods(Addon::CoreDns, edit, &written, "{}"), "{}", &notes);
}

#[test]
fn kube_proxy() {
    let file = "{kind: KubeProxyConfiguration, bindAddress: 0.0.0.0, clusterCIDR: 10.244.0.0/16, mode: ipvs, \
                configSyncPeriod: 0s, conntrack: {maxPerCore: 0, min: null, tcpBeLiberal: false}}";
    let proxy = |manager, spec| export(Addon::KubeProxy, file, (0, ""), manager, spec);
    let all = "kubeProxy: {config: {mode: ipvs, conntrack: {maxPerCore: 0}}}";
    assert_export(&proxy("kubeadm", "{}"), all, &[]);
    assert_export(&proxy("kubectl-edit", all), all, &[]);
    let settings: Value = parse(all)["kubeProxy"]["config"].take();
    assert_export(&proxy("kubectl-edit", "{}"), "{}", &[&format!("left out kubeProxy.config {settings}")]);
}
