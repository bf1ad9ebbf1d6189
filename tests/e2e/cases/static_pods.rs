//! The spine: static pods, with their files and certificates, under the real defaults.
//!
//! `cargo xtask matrix` runs these on other versions and [`Shape`]s too.

use kubeturn_e2e::{Cluster, Monitor, Node, Shape, arg, assert_mentions, until, with};
use serde_json::{Value, json};

use crate::{faults, workload};

const FLAGS: [(&str, &str, &str, &str); 4] = [
    ("etcd.local", "etcd", "snapshot-count", "9000"),
    ("apiServer", "kube-apiserver", "event-ttl", "2h"),
    ("controllerManager", "kube-controller-manager", "terminated-pod-gc-threshold", "100"),
    ("scheduler", "kube-scheduler", "profiling", "false"),
];

const NOTE: &str = "/etc/kubernetes/kubeturn/kube-apiserver/note.txt";

fn a_file_and_a_name() -> Value {
    json!({"apiServer": {"files": [{"name": "note.txt", "content": "hello"}], "certSANs": ["api.example.com"]}})
}

fn flags() -> impl Iterator<Item = (&'static str, &'static str, &'static str, &'static str)> {
    FLAGS.into_iter().filter(|(_, component, ..)| *component != "etcd" || !Shape::ExternalEtcd.is_on())
}

fn every_component() -> Value {
    flags().fold(json!({}), |spec, (section, _, name, value)| with(spec, arg(section, name, value)))
}

/// An etcd flag and a file that differ from node to node.
fn overrides(cluster: &Cluster) -> Value {
    let own = |node: &Node| {
        let selector = json!({"matchLabels": {"kubernetes.io/hostname": node.name}});
        let file = json!({"files": [{"name": "note", "content": node.name}]});
        let own = json!({"name": node.name, "nodeSelector": selector, "scheduler": file});
        let urls = format!("http://127.0.0.1:2381,http://{}:2381", node.address());
        if Shape::ExternalEtcd.is_on() { own } else { with(own, arg("etcd.local", "listen-metrics-urls", &urls)) }
    };
    json!({"overrides": cluster.planes().iter().map(own).collect::<Vec<_>>()})
}

fn assert_overridden(cluster: &Cluster) {
    for node in cluster.planes() {
        assert_eq!(node.sh("cat /etc/kubernetes/kubeturn/kube-scheduler/note"), node.name);
        if !Shape::ExternalEtcd.is_on() {
            let metrics = cluster.node("cp1").sh(&format!("curl -s {}:2381/metrics", node.address()));
            assert_mentions(&metrics, &["etcd_server_is_leader"]);
        }
    }
    let stored = cluster.kubeadm_config();
    assert!(!stored.contains("listen-metrics-urls") && !stored.contains("kubeturn"), "an override is in {stored}");
}

/// Returns the order of the nodes, and who led etcd when the first was chosen, unless etcd is external.
fn roll_watched<'a>(cluster: &'a Cluster, spec: &Value) -> (Vec<String>, Option<Node<'a>>) {
    let monitor = Monitor::start(cluster);
    cluster.apply(spec);
    cluster.wait_for("the first node", |status| ["Draining", "Applying"].contains(&status.reason.as_str()));
    let leader = (!Shape::ExternalEtcd.is_on())
        .then(|| cluster.planes().into_iter().find(Node::leads_etcd).expect("no etcd leader"));
    cluster.wait_ready();

    let record = monitor.finish();
    assert!(record.least_available >= Some(2), "the workload fell to {:?}", record.least_available);
    (record.order, leader)
}

pub fn three_nodes_take_a_change_and_give_it_back(cluster: &Cluster) {
    cluster.use_real_defaults();
    let [cp1, cp2, cp3] = ["cp1", "cp2", "cp3"].map(|node| cluster.node(node).registered_name());
    assert_eq!(cp1.len() > 63, Shape::LongNames.is_on(), "{cp1}");
    cluster.node("cp2").add_flag_by_hand("kube-scheduler", "--v=1");
    cluster.install();
    workload::deploy(cluster, 3, 2);
    // Against the order of the names, so that the zones have to decide.
    for (node, zone) in [(&cp1, "c"), (&cp2, "b"), (&cp3, "a")] {
        cluster.label(&[node], "topology.kubernetes.io/zone", zone);
    }
    until("the hand edit", || cluster.node("cp2").runs("kube-scheduler", "--v=1"));
    let (manifests, stored) = (cluster.manifests(), cluster.kubeadm_config());
    let pods = workload::uids(cluster, "default", "app=workload");
    let proxies = workload::uids(cluster, "kube-system", "k8s-app=kube-proxy");
    let own = cluster.controller_node();
    let expected = |leader: Option<&Node>, holder: Option<String>| {
        let leader = leader.map(Node::registered_name);
        let mut nodes = [&cp3, &cp2, &cp1].map(String::as_str);
        nodes.sort_by_key(|node| (Some(*node) == holder.as_deref(), Some(*node) == leader.as_deref(), *node == own));
        nodes
    };

    let holder = cluster.address_holder();
    let (order, leader) = roll_watched(cluster, &with(every_component(), overrides(cluster)));
    assert_eq!(order, expected(leader.as_ref(), holder), "the controller is on {own}");
    for node in cluster.planes() {
        for (_, component, name, value) in flags() {
            assert!(node.runs(component, &format!("--{name}={value}")), "{component} on {}", node.name);
        }
    }
    assert_overridden(cluster);
    if let Some(leader) = leader {
        for node in cluster.planes() {
            node.etcdctl("snapshot status /var/lib/kubeturn/snapshots/etcd-*.db");
        }
        assert_mentions(&leader.sh("journalctl -u kubeturn-change"), &["handed etcd's leadership"]);
    }
    assert!(cluster.node("cp2").runs("kube-scheduler", "--v=1"));
    assert_mentions(&cluster.kubeadm_config(), &flags().map(|(_, _, name, _)| name).collect::<Vec<_>>());
    assert!(
        workload::uids(cluster, "default", "app=workload").iter().all(|uid| !pods.contains(uid)),
        "not all were evicted"
    );
    assert_eq!(workload::uids(cluster, "kube-system", "k8s-app=kube-proxy"), proxies);
    assert!(cluster.cordoned().is_empty());
    assert_eq!(cluster.kubectl(&["get", "nodestates"]).matches("UpToDate").count(), 4);
    assert_mentions(&cluster.kubectl(&["get", "clusterconfig"]), &["True", "4/4"]);
    let events = cluster.kubectl(&["get", "events", "--field-selector=involvedObject.kind=ClusterConfig"]);
    assert_mentions(
        &events,
        &["Rehearsing", &format!("{cp1}: "), &format!("{cp2}: "), &format!("{cp3}: "), "UpToDate"],
    );

    cluster.kubectl(&["cordon", &cp2]);
    cluster.afterwards(&format!("uncordon {cp2}"));
    let holder = cluster.address_holder();
    let (order, leader) = roll_watched(cluster, &json!({}));
    assert_eq!(order, expected(leader.as_ref(), holder), "the controller is on {own}");
    assert_eq!(cluster.manifests(), manifests);
    assert_eq!(cluster.kubeadm_config(), stored);
    assert!(cluster.node("cp2").runs("kube-scheduler", "--v=1"));
    assert!(cluster.planes().iter().all(|node| !node.runs("kube-apiserver", "--event-ttl=2h")));
    assert_eq!(cluster.cordoned(), [cp2]);
}

pub fn one_node_undoes_a_crash_and_a_power_cut_and_restarts_only_when_it_must(cluster: &Cluster) {
    cluster.use_real_defaults();
    let node = cluster.node("cp1");
    let name = node.registered_name();
    assert_eq!(cluster.kubeadm_config().contains("controlPlaneEndpoint"), !Shape::NoEndpoint.is_on());
    cluster.kubectl(&["create", "configmap", "precious"]);
    cluster.wait_healthy();
    let (pids, manifests, stored) = (cluster.pids(), cluster.manifests(), cluster.kubeadm_config());
    cluster.install();
    cluster.roll(&json!({}));
    assert_eq!((cluster.pids(), cluster.kubeadm_config()), (pids.clone(), stored.clone()));

    let status = cluster.stall(&arg("apiServer", "event-tll", "2h"));
    assert_mentions(&status.message, &[&name, "apiServer", "unknown flag: --event-tll", "did you mean event-ttl"]);
    assert_eq!(cluster.pids(), pids);

    // A rehearsal never reaches the real etcd, so only the real restart can show this.
    let certificate = node.api_certificate();
    let status = cluster.stall(&with(arg("apiServer", "etcd-servers", "https://127.0.0.1:1"), a_file_and_a_name()));
    assert_eq!(status.reason, "RolledBack");
    assert_mentions(
        &status.message,
        &[&name, "kube-apiserver exited", "context deadline exceeded", "apiServer.etcd-servers"],
    );
    assert_eq!((cluster.manifests(), cluster.kubeadm_config()), (manifests.clone(), stored));
    assert!(cluster.cordoned().is_empty());
    assert!(node.try_sh(&format!("test -e {NOTE}")).is_err(), "the new file was not taken back");
    assert_eq!(node.api_certificate(), certificate);

    let spec = json!({"apiServer": {
        "extraArgs": [{"name": "--event-ttl", "value": "2h"}],
        "extraEnvs": [{"name": "GOMEMLIMIT", "value": "6GiB"}],
        "extraVolumes": [{"name": "logs", "hostPath": "/var/log/k8s", "mountPath": "/logs", "pathType": "DirectoryOrCreate"}],
        "patches": [{"patch": {"spec": {"containers": [{"name": "kube-apiserver", "resources": {"requests": {"memory": "200Mi"}}}]}}}],
    }});
    let spec = with(spec, a_file_and_a_name());
    cluster.apply(&spec);
    faults::cut_power_in_mid_change(cluster, &manifests);
    // kubectl gives up if the API goes away under it.
    until("kubectl wait", || {
        cluster.try_kubectl(&["wait", "--for=condition=Ready", "clusterconfig/cluster", "--timeout=10s"], "").is_ok()
    });
    faults::assert_converged(cluster);
    assert!(node.environment("kube-apiserver").contains(&"GOMEMLIMIT=6GiB".into()));
    node.sh(&format!("touch /var/log/k8s/marker; ls {}", node.inside("kube-apiserver", "/logs/marker")));
    assert_eq!(node.sh(&format!("cat {}", node.inside("kube-apiserver", NOTE))), "hello");
    node.sh(
        "curl -fsS --cacert /etc/kubernetes/pki/ca.crt --connect-to ::127.0.0.1: https://api.example.com:6443/livez",
    );
    // The kubelet replaces the mirror pod only when it next probes the new one.
    until("the mirror pod", || {
        let requests = |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"].clone();
        cluster
            .pods("kube-system", "component=kube-apiserver")
            .iter()
            .map(requests)
            .eq([json!({"cpu": "250m", "memory": "200Mi"})])
    });
    // kubeadm must be able to use what was published.
    node.write("/root/stored.yaml", &cluster.kubeadm_config());
    node.sh("mkdir /root/dry; KUBEADM_INIT_DRYRUN_DIR=/root/dry kubeadm init phase control-plane all --config /root/stored.yaml --dry-run");
    assert_mentions(
        &node.sh("cat $(find /root/dry -name kube-apiserver.yaml)"),
        &["--event-ttl=2h", "GOMEMLIMIT", "/var/log/k8s"],
    );

    let (pids, manifests) = (cluster.pids(), cluster.manifests());
    cluster.roll(&spec);
    cluster.roll(&with(spec.clone(), json!({"rollout": {"minReady": "20s"}})));
    cluster.kubectl(&["delete", "clusterconfig", "cluster"]);
    cluster.lab(&["helm", "uninstall", "kubeturn", "-n", "kubeturn-system", "--wait"]);
    cluster.install();
    // Ready again shows that the controller has seen all of the above.
    let status = cluster.roll(&spec);
    assert_eq!((cluster.pids(), cluster.manifests()), (pids, manifests));
    let outcomes: Vec<_> = status.whole["history"].as_array().unwrap().iter().map(|entry| &entry["outcome"]).collect();
    assert_eq!(outcomes, ["Applied", "RolledBack", "RehearsalFailed"]);

    if Shape::ExternalEtcd.is_on() {
        rehearsals_without_etcd_still_stop_bad_changes(cluster, &spec);
    }
}

/// Each of these has flags that parse.
fn rehearsals_without_etcd_still_stop_bad_changes(cluster: &Cluster, applied: &Value) {
    let pids = cluster.pids();
    let file = |section: &str, flag: &str| json!({section: {"files": [{"name": "bad.yaml", "flag": flag, "content": "kind: Nonsense"}]}});
    for (change, reason, words) in [
        (file("apiServer", "admission-control-config-file"), "RehearsalFailed", "admission"),
        (file("scheduler", "config"), "RehearsalFailed", "Nonsense"),
        (arg("controllerManager", "controllers", "*,bootstrapsigner,tokencleaner,jobs"), "RehearsalFailed", "jobs"),
        (arg("controllerManager", "pv-recycler-pod-template-filepath-nfs", "/none"), "RehearsalInconclusive", "leader"),
        (arg("etcd.local", "snapshot-count", "9000"), "InvalidSpec", "etcd is external"),
    ] {
        let status = cluster.stall(&with(applied.clone(), change));
        assert_eq!(status.reason, reason, "{}", status.message);
        assert_mentions(&status.message, &[words]);
    }
    assert_eq!(cluster.pids(), pids);
}
