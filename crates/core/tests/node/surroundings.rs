//! Installers, DNS caches, floating addresses and webhooks.

use kubeturn_api::Component::{ApiServer, Etcd, Scheduler};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::dns_cache::DnsCache;
use kubeturn_core::addons::objects::canary;
use kubeturn_core::addons::view::View;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubeadm;
use kubeturn_core::surroundings::admission::{Backend, Webhook, can_stop_a_rollout};
use kubeturn_core::surroundings::outage::{self, FloatingAddress, Topology};
use serde_json::{Value, json};

use crate::spec;

/// The fields that a cache with these zones keeps from pods.
fn bypassed(zones: &[(&str, &str)]) -> Vec<String> {
    let block = |(zone, to): &(&str, &str)| {
        format!(
            "{zone}:53 {{\n    cache {{\n        denial 9984 5\n    }}\n    forward . {to} {{\n        force_tcp\n    }}\n}}\n"
        )
    };
    let cache =
        DnsCache { name: "nodelocaldns".into(), corefile: zones.iter().map(block).collect::<Vec<_>>().concat() };
    let all = "coreDNS: {upstreams: [192.0.2.1], stubZones: [{zone: corp.example, servers: [192.0.2.2]}], \
               hosts: [{ip: 192.0.2.3, names: [a.corp.example]}]}";
    let findings = cache.guard(&spec(all).core_dns, &["10.233.0.3".parse().unwrap()]);
    findings.into_iter().map(|finding| finding.field.replace("coreDNS.", "")).collect()
}

#[test]
fn a_dns_setting_is_guarded_unless_the_cache_asks_coredns_for_its_names() {
    let (cluster, all) = (("cluster.local", "10.233.0.3"), ["upstreams", "stubZones", "hosts"]);
    assert_eq!(bypassed(&[cluster, (".", "/etc/resolv.conf")]), all);
    assert_eq!(bypassed(&[cluster, (".", "__PILLAR__UPSTREAM__SERVERS__")]), all);
    assert_eq!(bypassed(&[cluster, (".", "10.233.0.3 192.0.2.9")]), all);
    assert_eq!(bypassed(&[]), all);
    assert_eq!(bypassed(&[("corp.example", "10.233.0.3"), (".", "/etc/resolv.conf")]), ["upstreams"]);
    assert_eq!(bypassed(&[("example", "192.0.2.9"), (".", "10.233.0.3")]), ["stubZones", "hosts"]);
    assert!(bypassed(&[cluster, (".", "__PILLAR__CLUSTER__DNS__")]).is_empty());
}

fn view_with(services: &[Value]) -> View {
    let template = json!({"metadata": {"labels": {"k8s-app": "kube-dns"}}, "spec": {"nodeSelector": {"a": "b"}}});
    let mut view = View { workload: json!({"spec": {"template": template}}), ..View::default() };
    view.take_services(services);
    view
}

fn service(app: &str, address: &str, serves_unready: bool) -> Value {
    json!({"spec": {"selector": {"k8s-app": app}, "clusterIPs": [address], "publishNotReadyAddresses": serves_unready}})
}

#[test]
fn corednss_services_are_found_by_what_they_select() {
    let others = [service("other", "10.96.0.7", true), service("kube-dns", "None", false), json!({"spec": {}})];
    let view = view_with(&[&others[..], &[service("kube-dns", "10.233.0.3", false)]].concat());
    assert_eq!((json!(view.service), view.serves_unready_pods), (json!(["10.233.0.3"]), false));
}

#[test]
fn a_canary_has_corednss_labels_only_where_no_service_would_send_it_queries() {
    let made = |addon, serves_unready, node| {
        let view = view_with(&[service("kube-dns", "10.96.0.10", serves_unready)]);
        canary(addon, &view, (&Tree::new(), view.template()), 1, node)
    };
    let labelled = made(Addon::CoreDns, false, None);
    assert_eq!(labelled["metadata"]["labels"]["k8s-app"], "kube-dns");
    assert!(labelled["spec"]["readinessGates"].is_array());
    assert!(made(Addon::CoreDns, true, None)["metadata"]["labels"]["k8s-app"].is_null());
    let pinned = made(Addon::KubeProxy, false, Some("cp1"));
    assert!(pinned["metadata"]["labels"]["k8s-app"].is_null() && pinned["spec"]["nodeSelector"].is_null());
    assert_eq!(pinned["spec"]["nodeName"], "cp1");
}

#[test]
fn an_outage_follows_from_how_clients_reach_the_servers() {
    let floating = FloatingAddress { holder: "cp1".into(), lease_seconds: 15 };
    for (nodes, floating_address, only_server, restarts, words) in [
        (3, None, None, Etcd, ""),
        (3, Some(&floating), None, Scheduler, ""),
        (3, Some(&floating), None, ApiServer, "floating address moves"),
        (3, Some(&floating), None, Etcd, "15 s if"),
        (3, None, Some("cp1"), ApiServer, "the server on cp1 restarts"),
        (2, Some(&floating), None, Etcd, "cannot spare a member"),
        (1, Some(&floating), None, ApiServer, "its only server"),
    ] {
        let topology = Topology { control_plane_nodes: nodes, floating_address, only_server, stand_in: Some(false) };
        let said = outage::expected(&topology, &[restarts].into(), None).unwrap_or_default();
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{nodes} {restarts}: {said}");
    }
}

#[test]
fn the_endpoints_host_is_read_with_or_without_a_port() {
    for (endpoint, host) in [
        ("a.example:6443", "a.example"),
        ("a.example", "a.example"),
        ("[fd00::1]:6443", "fd00::1"),
        ("fd00::1", "fd00::1"),
    ] {
        assert_eq!(kubeadm::endpoint_host(&json!({"controlPlaneEndpoint": endpoint})), Some(host));
    }
    assert_eq!(kubeadm::endpoint_host(&json!({"controlPlaneEndpoint": ""})), None);
}

#[test]
fn a_webhook_matters_if_it_fails_closed_on_what_a_rollout_writes() {
    for (policy, group, operation, resource, matters) in [
        ("Fail", "", "CREATE", "pods", true),
        ("Fail", "*", "*", "*", true),
        ("Fail", "", "CREATE", "*/eviction", true),
        ("Fail", "batch", "CREATE", "jobs", true),
        ("Ignore", "", "CREATE", "pods", false),
        ("Fail", "", "CONNECT", "pods/*", false),
        ("Fail", "", "CREATE", "pods/exec", false),
        ("Fail", "cert-manager.io", "CREATE", "*/*", false),
    ] {
        let rule = json!({"apiGroups": [group], "operations": [operation], "resources": [resource]});
        assert_eq!(can_stop_a_rollout(&json!({"failurePolicy": policy, "rules": [rule]})), matters, "{rule}");
    }
}

#[test]
fn a_webhook_depends_on_a_pod_unless_another_is_ready_on_a_node_that_stays() {
    let backend = |pod: &str, node: &str, is_ready| Backend {
        address: "192.0.2.1".into(),
        pod: Some(pod.into()),
        node: Some(node.into()),
        is_ready,
    };
    for (other, is_needed) in
        [(backend("b", "w3", true), false), (backend("b", "w3", false), true), (backend("b", "w2", true), true)]
    {
        let webhook = Webhook { name: "policy".into(), backends: vec![backend("a", "w1", true), other] };
        assert_eq!(webhook.depends_on("a", "", &["w1", "w2"].into()), is_needed, "{webhook:?}");
        assert!(!webhook.depends_on("c", "192.0.2.1", &["w1"].into()));
    }
    let by_url = Backend { address: "192.0.2.1".into(), is_ready: true, ..Backend::default() };
    assert!(Webhook { name: "policy".into(), backends: vec![by_url] }.depends_on("a", "192.0.2.1", &["w1"].into()));
}
