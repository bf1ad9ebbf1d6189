//! `containerRuntime.registries`, with a registry on the lab's network that a private CA vouches for.

use kubeturn_e2e::{Cluster, Node, assert_mentions, with};
use serde_json::{Value, json};

use crate::workload::start_on_worker;

/// No such host exists.
const HOST: &str = "only-mirrored.invalid";
const MIRROR: &str = "https://10.77.0.1:5443";
const CONFIG: &str = "/etc/containerd/config.toml";
const HOME: &str = "/etc/containerd/certs.d";

fn mirrored(url: &str, ca: Option<&str>) -> Value {
    json!({"containerRuntime": {"registries": [{"host": HOST, "mirrors": [{"url": url, "ca": ca}]}]}})
}

pub fn on_workers(section: Value) -> Value {
    let selector =
        json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]});
    json!({"overrides": [with(json!({"name": "workers", "nodeSelector": selector}), section)]})
}

fn files(node: &Node) -> String {
    node.sh("find /etc/containerd -printf '%p %m\n' | sort; find /etc/containerd -type f | sort | xargs cat")
}

fn containerd(node: &Node) -> String {
    node.sh("systemctl show --property=MainPID containerd")
}

fn pull(cluster: &Cluster, name: &str) -> String {
    start_on_worker(cluster, name, &format!("{HOST}/{name}:1"), json!({}))
}

pub fn an_image_is_pulled_through_a_mirror_and_a_dead_one_is_stopped(cluster: &Cluster) {
    let (worker, ca) = (cluster.node("w1"), cluster.lab(&["serve-registry", "5443"]));
    cluster.install();
    assert_ne!(pull(cluster, "before"), "Running");
    cluster.kubectl(&["delete", "pod", "before"]);
    assert_eq!(start_on_worker(cluster, "bystander", "lab.local/busybox:1", json!({})), "Running");
    let (found, pids, first) = (files(&worker), cluster.pids(), containerd(&worker));

    for (spec, cause) in [(mirrored("https://10.77.0.1:5444", Some(&ca)), "refused"), (mirrored(MIRROR, None), "")] {
        let status = cluster.stall(&on_workers(spec));
        assert_eq!(status.reason, "RehearsalFailed");
        assert_mentions(&status.message, &["w1", "does not answer as a registry", cause]);
        assert_eq!(files(&worker), found);
    }

    let spec = with(mirrored(MIRROR, Some(&ca)), json!({"drift": {"policy": "Correct"}}));
    cluster.roll(&spec);
    assert_eq!(pull(cluster, "after"), "Running");
    let restarted = containerd(&worker);
    assert_ne!(restarted, first);
    assert_eq!(cluster.pids(), pids);
    let bystander = cluster.get("/api/v1/namespaces/default/pods/bystander");
    assert_eq!(bystander["status"]["containerStatuses"][0]["restartCount"], 0);
    assert_eq!(worker.sh(&format!("stat -c %a {HOME}/{HOST}/* | uniq")), "600\n");

    let written = files(&worker);
    worker.sh(&format!("echo '# by hand' >{HOME}/{HOST}/hosts.toml"));
    cluster.annotate("retry", "1");
    kubeturn_e2e::until("the repair", || worker.try_sh(&format!("grep -q 5443 {HOME}/{HOST}/hosts.toml")).is_ok());
    cluster.wait_until("Ready", "every node");
    assert_eq!((files(&worker), containerd(&worker)), (written, restarted));

    cluster.roll(&json!({}));
    assert_eq!(files(&worker), found);
}

pub fn what_containerd_has_already_is_kept_or_named(cluster: &Cluster) {
    let (worker, ca) = (cluster.node("w1"), cluster.lab(&["serve-registry", "5443"]));
    cluster.install();
    worker.afterwards(&format!("rm -rf {HOME}; systemctl restart containerd"));
    worker.borrow(CONFIG);
    let (stock, section) = (worker.sh(&format!("cat {CONFIG}")), r#"plugins."io.containerd.grpc.v1.cri".registry"#);
    let spec = on_workers(mirrored(MIRROR, Some(&ca)));
    let refusal = || cluster.kubeturn_with("plan -f -", &kubeturn_e2e::resource(&spec).to_string());

    worker.write(CONFIG, &format!("{stock}\n[{section}.mirrors.\"quay.io\"]\nendpoint = [\"https://m.invalid\"]\n"));
    refusal().says(3, &["w1", "registry.mirrors.\"quay.io\"", "cannot combine"]);
    worker.write(CONFIG, &stock);
    let (other, own) = (format!("{HOME}/other.invalid/hosts.toml"), format!("{HOME}/{HOST}/hosts.toml"));
    worker.write(&other, "[host.\"https://m.invalid\"]\n");
    refusal().says(3, &["w1", "would change whether containerd reads", "other.invalid"]);

    // Set by hand, with no restart.
    worker.write(CONFIG, &format!("{stock}\n[{section}]\nconfig_path = \"{HOME}\"\n"));
    worker.write(&own, "# mine\n[host.\"https://m.invalid\"]\n");
    let found = files(&worker);
    assert_mentions(&cluster.roll(&spec).remarks(), &["replaces", &own]);
    assert_eq!(pull(cluster, "by-hand"), "Running");
    assert_eq!(worker.sh(&format!("cat {other}")), "[host.\"https://m.invalid\"]\n");

    let running = containerd(&worker);
    cluster.roll(&json!({}));
    assert_eq!((files(&worker), containerd(&worker)), (found, running));
}
