use kubeturn_e2e::{Cluster, arg, until, with};
use serde_json::json;

const ROLE: &str = "kubeturn-controller-config";

pub fn an_addon_that_cannot_be_read_holds_up_no_other_work(cluster: &Cluster) {
    cluster.install();
    let spec = json!({"coreDNS": {"replicas": 2}});
    cluster.roll(&spec);

    let role = cluster.get(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/{ROLE}"));
    let set_rules = |rules| {
        let patch = json!({"rules": rules}).to_string();
        cluster.kubectl(&["patch", "role", ROLE, "-n", "kube-system", "--type=merge", "-p", &patch]);
    };
    let mut fewer = role["rules"].as_array().unwrap().clone();
    fewer.retain(|rule| rule["resources"] != json!(["services"]));
    set_rules(json!(fewer));
    cluster.wait_until("Reconciling", "cannot list the Services");

    cluster.apply(&with(spec, arg("scheduler", "v", "1")));
    until("the change to be published", || cluster.kubeadm_config().contains("name: v\n"));
    assert!(cluster.node("cp1").runs("kube-scheduler", "--v=1"));
    cluster.wait_until("Reconciling", "cannot list the Services");
    set_rules(role["rules"].clone());
    cluster.wait_ready();
}
