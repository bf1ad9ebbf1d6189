use kubeturn_api::Component;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::{bypass, stand_in};
use serde_json::{Value, json};

use crate::fixture;

#[test]
fn it_differs_from_the_real_server_only_where_the_two_would_clash() {
    let real = Manifest::parse(Component::ApiServer, fixture(Component::ApiServer)).unwrap();
    let copy = Manifest::new(Component::ApiServer, stand_in::pod(&real, false)).unwrap();
    let differing: Vec<_> =
        copy.flag_names().into_iter().filter(|flag| copy.values(flag) != real.values(flag)).collect();
    assert_eq!(differing, ["endpoint-reconciler-type", "secure-port"]);
    assert_eq!(copy.mounts(), real.mounts());
    assert_eq!(copy.container()["resources"]["requests"]["cpu"], "0");
    assert!(copy.probes().is_empty() && copy.container().get("ports").is_none());
    assert!(
        copy.pod["metadata"]["labels"].get("component").is_none() && copy.pod["metadata"].get("annotations").is_none()
    );
}

#[test]
fn the_service_is_redirected_in_the_nodes_own_family() {
    let mut real = Manifest::parse(Component::ApiServer, fixture(Component::ApiServer)).unwrap();
    real.set_flag("service-cluster-ip-range", &["--service-cluster-ip-range=fd00:1::/112,10.96.0.0/16".into()]);
    let rules = |endpoint: &str| stand_in::rules(&real, endpoint.parse().unwrap());
    assert!(rules("[fd00::5]:443").contains("ip6 daddr fd00:1::1 tcp dport 443 dnat ip6 to [fd00::5]:26443"));
    assert!(rules("[fd00::5]:443").contains("tcp dport 26444 dnat to :443\n"));
    assert!(!rules("192.0.2.5:6443").contains("fd00"));
}

#[test]
fn it_asks_for_cpu_only_where_that_evicts_no_pod() {
    let real = Manifest::parse(Component::ApiServer, fixture(Component::ApiServer)).unwrap();
    let node = json!({"status": {"allocatable": {"cpu": "2", "pods": "3"}}});
    let pod = |cpu: &&str| json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}, {}]}});
    let room = |requests: &[&str]| {
        let room = stand_in::room(&real, &node, &requests.iter().map(pod).collect::<Vec<_>>());
        (room.for_a_pod, room.for_its_cpu)
    };
    assert_eq!(
        [room(&["1", "700m"]), room(&["1", "800m"]), room(&["0"; 3])],
        [(true, true), (true, false), (false, true)]
    );
    let requests = &stand_in::pod(&real, true)["spec"]["containers"][0]["resources"]["requests"];
    assert_eq!(*requests, json!({"cpu": "250m", "memory": "0"}));
}

#[test]
fn the_caller_comes_from_outside_the_hosts_network() {
    let job = json!({"spec": {"template": {"spec": {"nodeName": "cp1", "containers": [{"image": "it:1"}]}}}});
    let caller = |from| stand_in::caller(&job, from, "[fd00::5]:6443".parse().unwrap())["spec"].take();
    assert_eq!(
        [&caller("w1")["hostNetwork"], &caller("cp1")["hostNetwork"]],
        [&Value::Bool(true), &Value::Bool(false)]
    );
    assert_eq!(caller("w1")["containers"][0]["args"], json!(["call", "[fd00::5]:6443"]));
}

#[test]
fn the_bypass_finds_the_open_socket_behind_a_connection() {
    let table = "\
  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0B004D0A:9C40 0B004D0A:192B 06 00000000:00000000 03:00000A2B 00000000     0        0 0 3 0
   1: 0B004D0A:9C40 0B004D0A:094B 01 00000000:00000000 02:00000A2B 00000000     0        0 41 2 0
   2: 0B004D0A:9C40 0B004D0A:192B 01 00000000:00000000 02:00000A2B 00000000     0        0 42 2 0";
    assert_eq!([40000, 40001].map(|port| bypass::socket_inode(table, port, 6443)), [Some("42"), None]);
    let rules = bypass::rules("[fd00::5]:6443".parse().unwrap(), "[::1]:40000".parse().unwrap());
    assert!(rules.contains("ip6 daddr fd00::5 tcp dport 6443 meta skuid 0 dnat ip6 to [::1]:40000"));
}

#[test]
fn a_firewalls_rule_for_a_port_is_told_from_a_services() {
    for (rule, is_one) in [
        ("tcp dport 6443 counter packets 3 bytes 180 accept", true),
        ("ip saddr != 192.0.2.0/24 tcp dport { 22, 6443 } drop", true),
        ("-A INPUT -p tcp -m multiport --dports 22,6443,10250 -j ACCEPT", true),
        ("tcp dport 26443 accept", false),
        ("ip daddr 10.96.0.1 tcp dport 443 dnat to 192.0.2.5:6443", false),
        (
            "tcp dport 443 counter packets 1 bytes 64430 goto endpoint-default/kubernetes/tcp/https__192.0.2.5/6443",
            false,
        ),
    ] {
        assert_eq!(stand_in::has_rule_for(rule, 6443), is_one, "{rule}");
    }
}
