//! Moving `controlPlaneEndpoint`.

use kubeturn_e2e::{Cluster, assert_mentions};
use serde_json::{Value, json};

use super::{Clients, approve, await_approval, join, reboot, update_kubeconfig};

const FIELD: &str = "controlPlaneEndpoint";
const NEW: &str = "10.77.0.2";

fn spec(host: &str) -> Value {
    json!({FIELD: format!("{host}:6443")})
}

pub fn the_endpoint_moves_and_the_old_address_is_switched_off(cluster: &Cluster) {
    cluster.install();
    let stored = cluster.kubeadm_config();
    let old =
        stored.lines().find_map(|line| line.strip_prefix("controlPlaneEndpoint: ")?.strip_suffix(":6443")).unwrap();
    let copy = json!({"KUBERNETES_SERVICE_HOST": old});
    let metadata = json!({"name": "kubernetes-services-endpoint", "namespace": "kube-system"});
    cluster.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": copy}));
    let (clients, pids) = (Clients::start(cluster), cluster.pids());

    // Nothing has the new address yet.
    cluster.apply(&spec(NEW));
    cluster.wait_until("Reconciling", "this host cannot use the API at 10.77.0.2:6443");
    cluster.roll(&spec(old));
    assert_eq!((cluster.pids(), cluster.kubeadm_config()), (pids, stored.clone()));
    assert!(cluster.planes().iter().all(|node| !node.api_certificate().contains(NEW)));

    cluster.lab(&["run", "ip", "address", "add", &format!("{NEW}/32"), "dev", "br0"]);
    cluster.apply(&spec(NEW));
    assert_mentions(&await_approval(cluster, FIELD).whole.to_string(), &["kube-system/kubernetes-services-endpoint"]);
    clients.had_no_failure();
    update_kubeconfig(cluster, &["leads to https://10.77.0.2:6443"]);
    let clients = Clients::start(cluster);
    approve(cluster);
    cluster.wait_ready();
    clients.had_no_failure();

    // The old address is also the nodes' gateway, so only its port is closed.
    let close = "ip rule add pref 10 lookup local; ip rule del pref 0; ip rule add pref 5 to 10.77.0.1 ipproto tcp dport 6443 prohibit";
    cluster.lab(&["run", "sh", "-ec", close]);
    cluster.node("w1").sh("! curl -sk --noproxy '*' --max-time 3 https://10.77.0.1:6443/version");
    reboot(cluster, &["cp1", "cp2", "cp3", "w1"]);
    join(cluster, &["w2", "cp4"], "6/6");
    // The proofs of a change on the workers include a call to a Service, which needs kube-proxy.
    cluster.roll(&json!({"controlPlaneEndpoint": "10.77.0.2:6443", "kubelet": {"config": {"maxPods": 120}}}));
    assert!(!cluster.node("w1").sh("cat /var/lib/kubeturn/journal.json").contains("without the proofs"));

    let pids = cluster.pids();
    assert_mentions(&cluster.stall(&spec(old)).message, &["which the cluster has left", "FormerEndpoint"]);
    assert_eq!(cluster.pids(), pids);
}

pub fn a_cluster_without_an_endpoint_gets_one_and_grows(cluster: &Cluster) {
    cluster.install();
    let (clients, pids) = (Clients::start(cluster), cluster.pids());
    cluster.apply(&spec("10.77.0.1"));
    await_approval(cluster, FIELD);
    update_kubeconfig(cluster, &["leads to https://10.77.0.1:6443"]);
    approve(cluster);
    cluster.wait_ready();
    // The node's own address stays in its certificate, so not even a client that was never told fails.
    clients.had_no_failure();
    assert_eq!(cluster.pids(), pids);

    join(cluster, &["cp2", "cp3"], "4/4");
    cluster.lab(&["halt", "cp1"]);
    reboot_worker_without_the_first_node(cluster);
}

fn reboot_worker_without_the_first_node(cluster: &Cluster) {
    let worker = cluster.node("w1");
    worker.cut_power();
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", worker.registered_name());
    let renewed = || cluster.get(&lease)["spec"]["renewTime"].clone();
    let before = renewed();
    kubeturn_e2e::until("the worker to renew its Lease", || renewed() != before);
}
