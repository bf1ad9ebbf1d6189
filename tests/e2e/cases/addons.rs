//! CoreDNS and kube-proxy, while a pod resolves a name and calls a Service ten times a second.

use kubeturn_e2e::{Cluster, assert_mentions, until};
use serde_json::{Value, json};

/// With no second try. A call that goes to a pod which has gone fails however long it waits.
const CLIENT: &str = "while :; do (wget -q -T 8 -O /dev/null http://web.default.svc.cluster.local./ && echo ok || echo failed) & sleep 0.1; done";
const RESOLVER: &str = "10.77.0.101";

fn start_traffic(cluster: &Cluster) {
    let pod = |name: &str, node: &str, script: &str| {
        // Without a request it gets no CPU while its node starts other pods, and its calls time out.
        let resources = json!({"requests": {"cpu": "500m"}});
        let container = json!({"name": name, "image": "lab.local/busybox:1", "command": ["sh", "-c", script], "resources": resources});
        // Over TCP, since kube-proxy cuts off the UDP replies that are on their way whenever a pod leaves a Service.
        let once = json!({"options": [{"name": "timeout", "value": "8"}, {"name": "attempts", "value": "1"}, {"name": "use-vc"}]});
        cluster.create(&json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": node, "containers": [container], "dnsConfig": once},
        }));
        cluster.kubectl(&["wait", "--for=condition=Ready", &format!("pod/{name}"), "--timeout=5m"]);
    };
    pod("web", "cp1", "mkdir /www; echo ok >/www/index.html; exec httpd -f -h /www");
    cluster.kubectl(&["expose", "pod", "web", "--port=80"]);
    pod("client", "w1", CLIENT);
    until("the first call", || calls_work(cluster));
}

fn calls_work(cluster: &Cluster) -> bool {
    let log = cluster.try_text("/api/v1/namespaces/default/pods/client/log?tailLines=20");
    log == Some("ok\n".repeat(20))
}

/// The calls so far, and the failures among them.
fn calls(cluster: &Cluster) -> (usize, usize) {
    let log = cluster.kubectl(&["logs", "client"]);
    let ends = |word| log.lines().filter(|line| *line == word).count();
    (ends("ok") + ends("failed"), ends("failed"))
}

/// Returns the failures since `start`.
fn failures(cluster: &Cluster, what: &str, start: (usize, usize)) -> usize {
    let (all, failed) = calls(cluster);
    cluster.say(&format!("{what}: {} of {} calls failed", failed - start.1, all - start.0));
    let log = cluster.kubectl(&["logs", "client", "--timestamps"]);
    log.lines().filter(|line| line.contains("wget")).take(10).for_each(|line| cluster.say(line));
    assert!(all > start.0 + 50, "the client has stopped");
    failed - start.1
}

/// What kubeturn may change in an addon's objects.
fn objects(cluster: &Cluster, kind: &str, name: &str) -> [Value; 2] {
    let mut spec = cluster.get(&format!("/apis/apps/v1/namespaces/kube-system/{kind}/{name}"))["spec"].take();
    spec["template"]["metadata"].take();
    [cluster.get(&format!("/api/v1/namespaces/kube-system/configmaps/{name}"))["data"].take(), spec]
}

/// Each pod's node and container.
fn containers(cluster: &Cluster, app: &str) -> Vec<String> {
    let describe =
        |pod: &Value| format!("{} {}", pod["spec"]["nodeName"], pod["status"]["containerStatuses"][0]["containerID"]);
    let without_canary = format!("k8s-app={app},app.kubernetes.io/component!=canary");
    let mut all: Vec<_> = cluster.pods("kube-system", &without_canary).iter().map(describe).collect();
    all.sort();
    all
}

fn dns(fields: Value) -> Value {
    [("coreDNS", fields)].into_iter().collect()
}

/// A Corefile that only a pod with the canary's name can load, so only the real rollout shows its fault.
fn good_for_the_canary_alone(stock: &str) -> Value {
    let importing = stock.replace("loadbalance\n", "loadbalance\n    import {$HOSTNAME}\n");
    dns(json!({"corefile": format!("(kubeturn-canary-coredns) {{\n    log\n}}\n{importing}")}))
}

fn kube_proxy(fields: &Value) -> Value {
    json!({"kubeProxy": {"config": fields}})
}

/// Its two ports give different answers.
fn start_resolver(cluster: &Cluster) {
    let w1 = cluster.node("w1");
    let answer = |port, ip| {
        format!(".:{port} {{\ntemplate IN A {{\nanswer \"{{{{ .Name }}}} 5 IN A {ip}\"\n}}\ntemplate ANY ANY\n}}\n")
    };
    w1.write("/root/Corefile", &(answer(5301, "192.0.2.1") + &answer(5302, "192.0.2.2")));
    w1.serve("resolver", "/opt/k8s/coredns -conf /root/Corefile");
}

pub fn coredns_changes_and_is_undone_without_a_failed_lookup(cluster: &Cluster) {
    let w1 = cluster.node("w1");
    start_resolver(cluster);
    cluster.install();
    start_traffic(cluster);
    let (found, start) = (objects(cluster, "deployments", "coredns"), calls(cluster));

    let status = cluster.stall(&good_for_the_canary_alone(found[0]["Corefile"].as_str().unwrap_or_default()));
    assert_eq!(status.reason, "RolledBack");
    assert_mentions(&status.message, &["the pod coredns-", "exited", "import", "back on its previous"]);
    assert_eq!(objects(cluster, "deployments", "coredns"), found);

    let good = dns(json!({
        "upstreams": [format!("{RESOLVER}:5301")],
        "stubZones": [{"zone": "corp.example", "servers": [format!("{RESOLVER}:5302")]}],
        "hosts": [{"ip": "192.0.2.3", "names": ["registry.internal", "registry.corp.example"]}],
        "replicas": 3,
        "resources": {"limits": {"memory": "0.25Gi"}},
    }));
    cluster.roll(&good);
    let pods = cluster.pods("kube-system", "k8s-app=kube-dns");
    assert_eq!(pods.len(), 3);
    for pod in &pods {
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"], "256Mi");
        for (name, address) in [
            ("outside.test", "192.0.2.1"),
            ("a.corp.example", "192.0.2.2"),
            ("registry.internal", "192.0.2.3"),
            ("registry.corp.example", "192.0.2.3"),
        ] {
            let server = pod["status"]["podIP"].as_str().unwrap_or_default();
            assert_mentions(&w1.sh(&format!("busybox nslookup -type=a {name}. {server}")), &[address]);
        }
    }

    cluster.roll(&json!({}));
    assert_eq!(objects(cluster, "deployments", "coredns"), found);
    assert_eq!(failures(cluster, "CoreDNS", start), 0);
    until("the canary to go", || cluster.pods("kube-system", "app.kubernetes.io/name=kubeturn").is_empty());
}

pub fn a_bad_corefile_never_reaches_a_serving_pod_and_drift_is_named(cluster: &Cluster) {
    start_resolver(cluster);
    cluster.install();
    start_traffic(cluster);
    let (found, start) = (objects(cluster, "deployments", "coredns"), calls(cluster));
    // Outside names must resolve, or a silent upstream would be no loss.
    let good = dns(json!({"upstreams": [format!("{RESOLVER}:5301")], "replicas": 3}));
    cluster.roll(&good);

    let (serving, applied) = (containers(cluster, "kube-dns"), objects(cluster, "deployments", "coredns"));
    let stock = found[0]["Corefile"].as_str().unwrap_or_default();
    let edited = |from: &str, to: &str| dns(json!({"corefile": stock.replace(from, to)}));
    for (spec, words) in [
        (edited("loadbalance\n}", "loadbalance {\n"), &["fails in rehearsal", "Corefile:"][..]),
        (edited("loadbalance", "loadbalancer"), &["Unknown directive 'loadbalancer'"]),
        (edited("/etc/resolv.conf", "127.0.0.1"), &["plugin/loop: Loop"]),
        (edited("cluster.local", "other.local"), &["for kubernetes.default.svc.cluster.local"]),
        (edited("health {", "health :9999 {"), &["Keep the health plugin"]),
        (dns(json!({"upstreams": ["10.96.0.10"]})), &["CoreDNS itself"]),
        (dns(json!({"upstreams": [format!("{RESOLVER}:5309")]})), &["10.77.0.101:5309, which does not answer"]),
    ] {
        assert_mentions(&cluster.stall(&spec).message, words);
        assert_eq!(
            (containers(cluster, "kube-dns"), objects(cluster, "deployments", "coredns")),
            (serving.clone(), applied.clone())
        );
    }

    cluster.roll(&good);
    cluster.kubectl(&["-n", "kube-system", "patch", "deployment", "coredns", "-p", r#"{"spec":{"replicas":4}}"#]);
    cluster.wait_past("Ready");
    cluster.wait_until("Drifted", "coreDNS.replicas is 4 and should be 3 (kubectl-patch wrote it last)");
    cluster.annotate("retry", "1");
    cluster.wait_past("Drifted");
    cluster.wait_ready();

    assert_eq!(failures(cluster, "CoreDNS", start), 0);
}

pub fn kube_proxy_changes_mode_and_undoes_a_bad_configuration(cluster: &Cluster) {
    let nodes = ["cp1", "w1", "w2"].map(|name| cluster.node(name));
    cluster.install();
    start_traffic(cluster);
    let (found, running) = (objects(cluster, "daemonsets", "kube-proxy"), containers(cluster, "kube-proxy"));

    // Only a start on a node shows this.
    let status = cluster.stall(&kube_proxy(&json!({"clientConnection": {"kubeconfig": "/missing"}})));
    assert_eq!(status.reason, "RolledBack");
    assert_mentions(&status.message, &["on w1 it exited", "/missing", "back on its previous"]);
    let after = containers(cluster, "kube-proxy");
    assert_eq!(
        (&after[0], &after[2], objects(cluster, "daemonsets", "kube-proxy")),
        (&running[0], &running[2], found.clone())
    );

    let rules = || nodes.each_ref().map(|node| node.sh("nft list ruleset 2>/dev/null"));
    let start = calls(cluster);
    cluster.roll(&kube_proxy(&json!({"mode": "nftables"})));
    failures(cluster, "to nftables", start);
    assert!(rules().iter().all(|rules| rules.contains("table ip kube-proxy") && !rules.contains("KUBE-SVC")));
    let start = calls(cluster);
    cluster.roll(&json!({}));
    failures(cluster, "back to iptables", start);
    assert!(rules().iter().all(|rules| !rules.contains("table ip kube-proxy") && rules.contains("KUBE-SVC")));
    assert_eq!(objects(cluster, "daemonsets", "kube-proxy"), found);
    let left = cluster.kubectl(&["-n", "kubeturn-system", "get", "services,endpointslices", "-o", "name"]);
    assert!(left.lines().all(|name| name.contains("/kubeturn-metrics")), "a probe's Service is left: {left}");
    until("calls to work", || calls_work(cluster));
}

pub fn a_kube_proxy_that_would_not_work_is_stopped_or_undone(cluster: &Cluster) {
    cluster.install();
    let (found, running) = (objects(cluster, "daemonsets", "kube-proxy"), containers(cluster, "kube-proxy"));
    for (fields, words) in [
        (
            json!({"iptables": {"syncPerod": "1m"}}),
            &["iptables.syncPerod is not a field", "did you mean iptables.syncPeriod?"][..],
        ),
        (json!({"mode": "nftable"}), &["fails in rehearsal", "nftable"]),
        (json!({"mode": "ipvs"}), &["guard: StaleRules"]),
    ] {
        assert_mentions(&cluster.stall(&kube_proxy(&fields)).message, words);
        assert_eq!(
            (objects(cluster, "daemonsets", "kube-proxy"), containers(cluster, "kube-proxy")),
            (found.clone(), running.clone())
        );
    }

    // Only real use shows this: the process is healthy, and programs nothing new in time.
    let status = cluster.stall(&kube_proxy(&json!({"iptables": {"minSyncPeriod": "1h", "syncPeriod": "2h"}})));
    assert_mentions(&status.message, &["on w1 a pod cannot reach the new Service", "back on its previous"]);
    assert_eq!(containers(cluster, "kube-proxy")[2], running[2]);
}

pub fn broken_routing_on_the_controllers_node_is_undone_and_a_missing_addon_is_named(cluster: &Cluster) {
    cluster.install();
    let found = objects(cluster, "daemonsets", "kube-proxy");
    // It clears the iptables rules, and syncs only once. So without its table no Service works.
    let broken =
        json!({"kubeProxy": {"config": {"mode": "nftables", "nftables": {"minSyncPeriod": "1h", "syncPeriod": "2h"}}}});
    cluster.apply(&broken);
    let (node, call) = (cluster.node("cp1"), "curl -sk --max-time 2 https://10.96.0.1/livez");
    until("the first sync", || node.try_sh("nft list table ip kube-proxy | grep -q default/kubernetes").is_ok());
    node.sh("nft delete table ip kube-proxy");
    assert!(node.try_sh(call).is_err(), "Services still work");
    assert_eq!(cluster.wait_stalled().reason, "RolledBack");
    node.sh(call);
    assert_eq!(objects(cluster, "daemonsets", "kube-proxy"), found);

    cluster.kubectl(&["-n", "kube-system", "delete", "daemonset/kube-proxy", "configmap/kube-proxy"]);
    let status = cluster.stall(&json!({"kubeProxy": {"config": {"mode": "nftables"}}}));
    assert_mentions(&status.message, &["kubeProxy is set, but this cluster lacks"]);
    cluster.roll(&dns(json!({"replicas": 1})));
    assert_eq!(containers(cluster, "kube-dns").len(), 1);
}
