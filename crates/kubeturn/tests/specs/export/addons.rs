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

/// `manager` has written the ConfigMap and the number of replicas.
fn export(addon: Addon, file: &str, (replicas, memory): (u32, &str), manager: &str, spec: &str) -> Export {
    let metadata = json!({"managedFields": [{"manager": manager, "fieldsV1": {"f:spec": {"f:replicas": {}}}}]});
    let resources = json!({"limits": {"memory": memory}, "requests": {"cpu": "100m", "memory": "70Mi"}});
    let pod = json!({"containers": [{"name": addon.name(), "resources": resources}]});
    let config_map = json!({"metadata": metadata, "data": {addon.file(): file}});
    let workload = json!({"metadata": metadata, "spec": {"replicas": replicas, "template": {"spec": pod}}});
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

#[test]
fn an_annotation_on_the_pods_is_named() {
    let annotations = json!({"prometheus.io/scrape": "true", "kubectl.kubernetes.io/restartedAt": "now"});
    let resources = json!({"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m", "memory": "70Mi"}});
    let template = json!({
        "metadata": {"labels": {"k8s-app": "kube-dns"}, "annotations": annotations},
        "spec": {"containers": [{"name": "coredns", "resources": resources}]},
    });
    let (config_map, workload) = (json!({"data": {"Corefile": COREFILE}}), json!({"spec": {"template": template}}));
    let mut cluster = managed(Vec::new(), "{}");
    cluster.addons.insert(Addon::CoreDns, View { config_map, workload, ..View::default() });
    assert_export(&describe(&cluster), "{}", &["the annotations of coredns's pods (prometheus.io/scrape)"]);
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
