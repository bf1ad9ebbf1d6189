//! The kubelet's configuration, on workers and control-plane nodes, and overrides.

use kubeturn_e2e::{Cluster, Node, arg, assert_mentions, resource, until, with};
use serde_json::{Value, json};

const UNIT_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/zz-kubeturn.conf";
const HEADER: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

fn config(fields: &Value) -> Value {
    json!({"kubelet": {"config": fields}})
}

/// `sections` for the nodes with a label.
fn only(label: &str, value: &str, sections: Value) -> Value {
    json!({"overrides": [with(json!({"name": value, "nodeSelector": {"matchLabels": {label: value}}}), sections)]})
}

fn published(cluster: &Cluster) -> String {
    cluster.kubectl(&["-n", "kube-system", "get", "configmap", "kubelet-config", "-o", "jsonpath={.data.kubelet}"])
}

/// Changes with each start of the kubelet.
fn run(node: &Node) -> String {
    node.sh("systemctl show --property=InvocationID kubelet")
}

/// Gives the kubelet a drop-in and flags of the administrator's own, until the test is over.
fn restart_with(cluster: &Cluster, node: &Node, (drop_in, fields): (&str, &str), extra_args: &str) {
    node.afterwards("systemctl restart kubelet");
    node.borrow("/etc/own.d");
    node.write(&format!("/etc/own.d/{drop_in}"), &format!("{HEADER}{fields}"));
    node.borrow("/etc/default/kubelet");
    node.write("/etc/default/kubelet", &format!("KUBELET_EXTRA_ARGS=\"{extra_args}\"\n"));
    node.sh("systemctl restart kubelet");
    cluster.kubelet_config(&node.name);
}

/// A pod that gets a CPU of its own under the static policy.
fn deploy_guaranteed(cluster: &Cluster) {
    let (labels, resources) = (json!({"app": "pinned"}), json!({"limits": {"cpu": "1", "memory": "32Mi"}}));
    let container = json!({"name": "idle", "image": "lab.local/busybox:1", "resources": resources});
    let pod = json!({"containers": [container], "nodeSelector": {"size": "large"}, "terminationGracePeriodSeconds": 1});
    cluster.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "pinned"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }));
}

/// Its container's ID, once it runs.
fn pinned(cluster: &Cluster) -> Value {
    cluster.kubectl(&["rollout", "status", "deployment/pinned", "--timeout=5m"]);
    cluster.pods("default", "app=pinned")[0]["status"]["containerStatuses"][0]["containerID"].clone()
}

pub fn two_pools_take_their_settings_and_give_them_back(cluster: &Cluster) {
    let [cp1, w1, w2, w3] = ["cp1", "w1", "w2", "w3"].map(|name| cluster.node(name));
    restart_with(
        cluster,
        &w2,
        ("10-own.conf", "maxPods: 90\neventBurst: 77\n"),
        "--config-dir /etc/own.d --registry-burst=33",
    );
    cluster.kubectl(&["label", "node", "w2", "size=large"]);
    deploy_guaranteed(cluster);
    cluster.install();
    let (found, stored) = (["cp1", "w1", "w2"].map(|node| cluster.kubelet_config(node)), published(cluster));
    let (container, pids, main_file) = (pinned(cluster), cp1.pids(), w1.sh("cat /var/lib/kubelet/config.yaml"));

    let shared = with(
        config(&json!({
            "maxPods": 150, "evictionHard": {"memory.available": "200Mi"}, "imageMinimumGCAge": "5m",
            "kubeReserved": {"cpu": "100m", "memory": "100Mi"}, "imageGCLowThresholdPercent": 70,
        })),
        arg("kubelet", "event-qps", "42"),
    );
    let large = |fields: Value| only("size", "large", json!({"kubelet": {"config": fields}}));
    let spec = with(shared.clone(), large(json!({"maxPods": 250, "kubeReserved": {"memory": "300Mi"}})));
    let status = cluster.roll(&spec);
    assert_mentions(&status.remarks(), &["use kubelet.config.eventRecordQPS instead"]);
    for (node, pods, memory) in [("cp1", 150, "100Mi"), ("w1", 150, "100Mi"), ("w2", 250, "300Mi")] {
        let shown = cluster.kubelet_config(node);
        assert_eq!((&shown["maxPods"], &shown["eventRecordQPS"]), (&json!(pods), &json!(42)), "{node}");
        assert_eq!(shown["kubeReserved"], json!({"cpu": "100m", "memory": memory}));
        assert_eq!(shown["evictionHard"], with(found[0]["evictionHard"].clone(), json!({"memory.available": "200Mi"})));
        assert_eq!((&shown["imageGCLowThresholdPercent"], &shown["imageMinimumGCAge"]), (&json!(70), &json!("5m0s")));
    }
    let shown = cluster.kubelet_config("w2");
    assert_eq!((&shown["eventBurst"], &shown["registryBurst"]), (&json!(77), &json!(33)));
    assert_eq!((pinned(cluster), cp1.pids()), (container.clone(), pids.clone()));
    assert_mentions(&published(cluster), &["maxPods: 150", "memory.available: 200Mi", "nodefs.available"]);

    // A join and an upgrade both copy what was published into config.yaml.
    cluster.join("w3");
    cluster.wait_updated("4/4");
    assert_eq!(cluster.kubelet_config("w3")["eventRecordQPS"], 42);
    assert_mentions(
        &w1.sh("kubeadm upgrade node phase kubelet-config; cat /var/lib/kubelet/config.yaml"),
        &["maxPods: 150"],
    );
    w1.sh("systemctl restart kubelet");
    assert_eq!(cluster.kubelet_config("w1")["eventRecordQPS"], 42);

    cluster.kubectl(&["label", "node", "cp1", "size=large"]);
    until("the relabelled node", || cluster.kubelet_config("cp1")["maxPods"] == 250);
    cluster.kubectl(&["label", "node", "cp1", "size-"]);
    until("the relabelled node", || cluster.kubelet_config("cp1")["maxPods"] == 150);
    cluster.wait_updated("4/4");

    let others = [&cp1, &w1, &w3].map(run);
    cluster.roll(&with(shared, large(json!({"cpuManagerPolicy": "static"}))));
    let moved = pinned(cluster);
    assert_ne!(moved, container, "w2 was not drained");
    assert_mentions(&w2.sh("cat /var/lib/kubelet/cpu_manager_state"), &["\"static\"", "\"idle\""]);
    assert_eq!([&cp1, &w1, &w3].map(run), others);

    cluster.roll(&config(&json!({})));
    assert_ne!(pinned(cluster), moved, "w2 was not drained on the way back");
    assert_eq!(["cp1", "w1", "w2"].map(|node| cluster.kubelet_config(node)), found);
    assert_eq!(cluster.kubelet_config("w3"), found[1]);
    assert_eq!((published(cluster), w1.sh("cat /var/lib/kubelet/config.yaml")), (stored, main_file));
    assert_eq!(w2.sh(&format!("test ! -e {UNIT_DROP_IN}; ls -A /etc/own.d")), "10-own.conf\n");
    assert_eq!((cluster.cordoned(), cp1.pids()), (vec![], pids));
    until("the workers' Jobs to go", || cluster.pods("kubeturn-system", "kubeturn.dev/worker").is_empty());
}

pub fn a_bad_kubelet_change_is_stopped(cluster: &Cluster) {
    let nodes @ [_, w1, _] = &["cp1", "w1", "w2"].map(|name| cluster.node(name));
    restart_with(cluster, w1, ("99-own.conf", "eventBurst: 77\n"), "--config-dir=/etc/own.d --registry-burst=33");
    cluster.install();
    let runs = nodes.each_ref().map(run);

    let refused = cluster.try_apply(&arg("kubelet", "cgroup-driver", "systemd")).expect_err("a locked flag was taken");
    assert_mentions(&refused, &["cgroup-driver cannot change on a running cluster"]);
    for (spec, words) in [
        (config(&json!({"staticPodPath": "/tmp"})), &["kubelet.config.staticPodPath cannot change"][..]),
        (config(&json!({"maxPod": 1})), &["kubelet.config.maxPod is not a field", "did you mean maxPods?"]),
        (config(&json!({"logging": {"verbosty": 1}})), &["did you mean logging.verbosity?"]),
        (config(&json!({"maxPods": "many"})), &["fails in rehearsal", "maxPods", "int32"]),
        (config(&json!({"featureGates": {"Nope": true}})), &["unrecognized feature gate: Nope"]),
        (config(&json!({"evictionHard": {"memory.free": "1Mi"}})), &["unsupported eviction signal memory.free"]),
        (config(&json!({"cpuManagerPolicy": "static"})), &["fails in rehearsal", "reserved CPU"]),
        (
            with(config(&json!({"cpuManagerPolicy": "static"})), arg("kubelet", "kube-reserved", "cpu=100m")),
            &["a node that joins", "reserved CPU"],
        ),
        (config(&json!({"systemReserved": {"cpu": "9999"}})), &["more than the node has"]),
        (arg("kubelet", "max-pod", "1"), &["unknown flag: --max-pod", "did you mean max-pods?"]),
        (config(&json!({"protectKernelDefaults": true})), &["next boot", "guard: NextBoot"]),
        (config(&json!({"evictionHard": {"memory.available": "99.9%"}})), &["guard: Eviction"]),
        (config(&json!({"eventBurst": 1})), &["w1: ", "shadowed by the drop-in /etc/own.d/99-own.conf"]),
        (config(&json!({"registryBurst": 1})), &["w1: ", "--registry-burst=33 in /etc/default/kubelet"]),
    ] {
        assert_mentions(&cluster.stall(&spec).message, words);
    }
    assert_eq!(nodes.each_ref().map(run), runs);
}

pub fn a_kubelet_that_crashes_is_undone_and_a_good_change_reaches_every_node(cluster: &Cluster) {
    let nodes @ [cp1, w1, w2] = &["cp1", "w1", "w2"].map(|name| cluster.node(name));
    cluster.label(&["w1", "w2"], "pool", "workers");
    cluster.install();
    let (runs, found, stored) = (nodes.each_ref().map(run), cluster.kubelet_config("w1"), published(cluster));

    // A rehearsal has a network of its own, so only the real start can show a port that is in use.
    let clash = json!({"kubelet": {"config": {"readOnlyPort": 9101}}});
    let in_use = ["kubelet exited", "address already in use", "kubelet.config.readOnlyPort", "back on its previous"];
    w1.occupy(9101);
    let status = cluster.stall(&only("pool", "workers", clash.clone()));
    assert_eq!((&*status.reason, &status.message[..3]), ("RolledBack", "w1:"));
    assert_mentions(&status.message, &in_use);
    assert_eq!((cluster.kubelet_config("w1"), run(w2)), (found.clone(), runs[2].clone()));
    w2.sh("test ! -e /var/lib/kubeturn/journal.json");

    let workers = [w1, w2].map(run);
    cp1.occupy(9101);
    let status = cluster.stall(&clash);
    assert_eq!((&*status.reason, &status.message[..4]), ("RolledBack", "cp1:"));
    assert_mentions(&status.message, &in_use);
    cp1.sh(&format!("test ! -e {UNIT_DROP_IN}; systemctl is-active kubelet"));
    assert_eq!(([w1, w2].map(run), published(cluster), cluster.cordoned()), (workers, stored, vec![]));

    // The second worker fails, so the first is put back.
    w2.occupy(9102);
    let status = cluster.stall(&only("pool", "workers", json!({"kubelet": {"config": {"readOnlyPort": 9102}}})));
    assert_eq!((&status.message[..3], cluster.kubelet_config("w1")), ("w2:", found));

    cluster.roll(&config(&json!({"maxPods": 150})));
    assert_eq!(nodes.each_ref().map(|node| cluster.kubelet_config(&node.name)["maxPods"].take()), [150, 150, 150]);
    assert_mentions(&published(cluster), &["maxPods: 150"]);
}

pub fn a_worker_that_loses_power_catches_up(cluster: &Cluster) {
    let w1 = cluster.node("w1");
    cluster.label(&["w1", "w2"], "pool", "workers");
    cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "win1", "labels": {"kubernetes.io/os": "windows"}}}));
    cluster.install();

    cluster.apply(&with(
        only("pool", "workers", config(&json!({"maxPods": 120}))),
        json!({"rollout": {"minReady": "10s"}}),
    ));
    until("the new files", || w1.try_sh(&format!("test -e {UNIT_DROP_IN}")).is_ok());
    w1.cut_power();
    let status = cluster.wait_for("the undo", |status| status.reason == "Interrupted" || status.node == "w2");
    cluster.say(&status.message);
    assert_mentions(&w1.sh("journalctl -u 'kubeturn-*'"), &["the node restarted in mid-change"]);
    assert_mentions(&cluster.wait_ready().remarks(), &["do not run Linux: win1"]);
    assert_eq!(["w1", "w2"].map(|node| cluster.kubelet_config(node)["maxPods"].clone()), [120, 120]);
    cluster.kubectl(&["delete", "node", "win1"]);
}

/// Part of a test on a cluster whose only worker is `w1`.
pub fn the_only_workers_pods_are_not_ended_unasked(cluster: &Cluster) {
    let labels = json!({"app": "many"});
    let container = json!({"name": "idle", "image": "lab.local/busybox:1"});
    let pod = json!({"containers": [container], "nodeName": "w1", "terminationGracePeriodSeconds": 1});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    cluster.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "many"},
        "spec": {"replicas": 3, "selector": {"matchLabels": labels}, "template": template},
    }));
    cluster.kubectl(&["rollout", "status", "deployment/many", "--timeout=5m"]);
    let plan = |spec: &Value| cluster.kubeturn_with("plan -f -", &resource(spec).to_string());
    let few = |node: &str| only("kubernetes.io/hostname", node, config(&json!({"maxPods": 3})));
    plan(&few("w1")).says(3, &["w1: ", "room for 3 pods", "No drain empties this node", "guard: EndsPods"]);
    plan(&few("cp1")).says(3, &["cp1: ", "A drain leaves static pods"]);
    let waiver = json!({"acceptRisks": [{"guard": "EndsPods", "field": "kubelet.config.maxPods"}]});
    plan(&with(few("w1"), waiver)).says(0, &["kubelet.config.maxPods: 150 -> 3"]);
    cluster.kubectl(&["delete", "deployment", "many"]);
}
