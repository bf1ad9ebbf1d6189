use kubeturn_api::Component;
use kubeturn_core::external_etcd::{lacks_only_its_server, only_a_leader_would_notice};
use kubeturn_core::manifest::Manifest;

use crate::{args, fixture, render, section, volume};

#[test]
fn only_giving_up_on_the_server_counts_as_getting_there() {
    let storage = "Error creating leases: error creating storage factory: ";
    let gave_up = format!("{storage}context deadline exceeded");
    assert!(lacks_only_its_server(Component::ApiServer, &gave_up));
    let from_1_37 = format!("{storage}etcd grpc connection not ready: context deadline exceeded");
    assert!(lacks_only_its_server(Component::ApiServer, &from_1_37));
    assert!(!lacks_only_its_server(Component::Scheduler, &gave_up));
    for words in [&format!("{storage}open /etc/ca.crt: no such file or directory"), "KMS: context deadline exceeded"] {
        assert!(!lacks_only_its_server(Component::ApiServer, words), "{words}");
    }
    let waited = "failed to wait for apiserver being healthy: timed out waiting for the condition";
    assert!(lacks_only_its_server(Component::ControllerManager, waited));
    assert!(!lacks_only_its_server(Component::ControllerManager, "\"jobs\" is not in the list of known controllers"));
}

#[test]
fn a_standby_controller_manager_does_not_vouch_for_files_and_ranges() {
    let is_hidden = |component, fields: &str| {
        let before = Manifest::parse(component, fixture(component)).unwrap();
        only_a_leader_would_notice(&before, &render(&before, &section(fields)))
    };
    for fields in [
        args("root-ca-file=ca.crt"),
        args("flex-volume-plugin-dir=/opt/flex"),
        args("node-cidr-mask-size=8"),
        volume("k8s-certs", "/srv/pki", "/etc/kubernetes/pki"),
    ] {
        assert!(is_hidden(Component::ControllerManager, &fields), "{fields}");
        assert!(!is_hidden(Component::ApiServer, &fields), "{fields}");
    }
    assert!(!is_hidden(Component::ControllerManager, &args("terminated-pod-gc-threshold=100 profiling=false")));
}
