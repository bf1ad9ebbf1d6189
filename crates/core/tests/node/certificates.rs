use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Certificate, Component, KubeadmConfigs, NameChanges, ServingCertificate};
use kubeturn_core::certificates::expiry;
use kubeturn_core::certificates::names::{self, Names};
use kubeturn_core::kubeadm;
use kubeturn_core::revision::Revision;
use serde_json::json;

use crate::spec;

fn set(names: &str) -> Names {
    names.split_whitespace().map(String::from).collect()
}

fn changes(add: &str, remove: &str) -> NameChanges {
    NameChanges { add: set(add), remove: set(remove) }
}

#[test]
fn required_names_follow_the_cluster() {
    let cases = [
        ("10.96.0.0/12", "lb.example:6443", "10.96.0.1 lb.example"),
        ("10.96.5.7/16,fd00::/108", "192.0.2.1", "10.96.0.1 192.0.2.1"),
        ("fd00:1::/108", "[2001:DB8::1]:443", "fd00:1::1 2001:db8::1"),
        ("10.0.0.0/8", "2001:db8::1", "10.0.0.1 2001:db8::1"),
    ];
    for (subnet, endpoint, expected) in cases {
        let config =
            json!({"networking": {"serviceSubnet": subnet, "dnsDomain": "k8s"}, "controlPlaneEndpoint": endpoint});
        let required = names::required(ServingCertificate::ApiServer, &config, "cp1", [192, 0, 2, 9].into());
        let always =
            set("cp1 192.0.2.9 kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.k8s");
        assert_eq!(required, &always | &set(expected));
    }
}

#[test]
fn only_what_kubeturn_changed_is_reversed() {
    let (found, required) = (set("node hand old"), set("node service"));
    let untouched = names::plan(&found, &required, &changes("", ""), &changes("hand", "absent")).unwrap();
    assert_eq!((untouched.names, untouched.owned), (None, changes("", "")));

    let first = names::plan(&found, &required, &changes("", ""), &changes("new hand", "old")).unwrap();
    let issued = first.names.unwrap();
    assert_eq!((&issued, &first.owned), (&set("node service hand new"), &changes("new", "old")));
    assert_eq!(names::plan(&issued, &required, &first.owned, &changes("new hand", "old")).unwrap().names, None);

    let back = names::plan(&issued, &required, &first.owned, &changes("", "")).unwrap();
    assert_eq!((back.names, back.owned), (Some(set("node service hand old")), changes("", "")));
    assert_eq!(names::plan(&found, &required, &changes("", ""), &changes("", "node")), Err("node".into()));
}

#[test]
fn names_are_checked_and_have_one_spelling() {
    let freeze = |names: &str| Revision::freeze(&spec(&format!("apiServer: {{{names}}}")));
    let clean = freeze("certSANs: [a.example, '2001:db8::1', '*.b.example']").unwrap();
    assert_eq!(freeze("certSANs: ['*.B.example', '2001:DB8:0::1', A.example, a.example]").unwrap(), clean);
    for bad in
        ["https://a.example", "a.example:6443", "a..example", "a.*.example", "10.0.0.256", "10.0.0.0/8", "a b", ""]
    {
        let error = freeze(&format!("certSANs: ['{bad}']")).unwrap_err();
        assert!(error.starts_with(&format!("apiServer.certSANs: '{bad}' is not")), "{error}");
    }
    assert!(freeze("certSANs: [a], removeCertSANs: [A]").unwrap_err().contains("keep one of them"));
}

#[test]
fn published_names_can_be_taken_back_and_are_inherited() {
    let found = json!({"apiServer": {"certSANs": ["Old", "kept"]}, "etcd": {"local": {}}});
    let spec = spec("{apiServer: {certSANs: [new], removeCertSANs: [old]}, etcd: {local: {peerCertSANs: [peer]}}}");
    let edits = kubeadm::edits(&Revision::freeze(&spec).unwrap().settings);
    let stored = kubeadm::apply(&found, &edits);
    assert_eq!(
        stored,
        json!({"apiServer": {"certSANs": ["kept", "new"]}, "etcd": {"local": {"peerCertSANs": ["peer"]}}})
    );
    let earlier = Some(json!({"apiServer": {"certSANs": ["kept", "old", "gone"]}}));
    let configs = KubeadmConfigs { stored: stored.clone(), found: found.clone(), earlier, shared: None };
    assert_eq!(names::inherited(ServingCertificate::ApiServer, &configs), changes("gone new", "old"));
    let originals: Vec<_> = edits.iter().map(|edit| edit.read(&found)).collect();
    assert_eq!(
        kubeadm::apply(&stored, &originals),
        json!({"apiServer": {"certSANs": ["kept", "Old"]}, "etcd": {"local": {}}})
    );
}

fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

/// It lasts a year, and has `left` at the epoch.
fn certificate(name: &str, kind: &str, left: SignedDuration, obstacle: Option<&str>) -> Certificate {
    let end = Timestamp::UNIX_EPOCH + left;
    let fields = json!({"name": name, "kind": kind, "notBefore": end - days(365), "notAfter": end, "authority": "ca", "obstacle": obstacle});
    serde_json::from_value(fields).unwrap()
}

#[test]
fn what_is_due_and_what_is_warned_of() {
    let month = Some(days(30));
    let cases = [
        ("Leaf", 40, None, 900, month, false, ""),
        ("Leaf", 20, None, 900, month, true, ""),
        ("Leaf", 10, None, 900, month, true, "overdue"),
        ("Leaf", 20, None, 900, None, true, "set certificates.renewBefore"),
        ("Leaf", 20, Some("its CA is external"), 900, month, false, "its CA is external"),
        ("Leaf", 20, None, 20, month, false, "it ends with its CA"),
        ("Kubelet", 40, None, 900, month, false, ""),
        ("Kubelet", 20, None, 900, month, false, "has not rotated"),
        ("InMemory", 40, None, 900, month, false, ""),
        ("InMemory", 20, None, 900, month, true, ""),
        ("InMemory", 10, None, 900, month, true, "overdue"),
        ("InMemory", 20, None, 900, None, true, "set certificates.renewBefore"),
        ("SelfSigned", -5, None, 900, month, false, ""),
    ];
    for (kind, left, obstacle, ca_left, margin, is_due, words) in cases {
        let all = [certificate("it", kind, days(left), obstacle), certificate("ca", "Authority", days(ca_left), None)];
        assert_eq!(expiry::is_due(&all, days(30), Timestamp::UNIX_EPOCH), is_due, "{all:?}");
        let warnings =
            expiry::warnings(&all, expiry::Margins { leaves: margin, authorities: None }, Timestamp::UNIX_EPOCH)
                .join("; ");
        assert!(warnings.contains(words) && warnings.is_empty() == words.is_empty(), "{all:?}: {warnings}");
    }
}

#[test]
fn the_api_server_restarts_only_if_it_would_reload_too_late() {
    for (minutes, expected) in [(60, vec![Component::Scheduler]), (5, vec![Component::ApiServer, Component::Scheduler])]
    {
        let leaf = |name, obstacle| certificate(name, "Leaf", SignedDuration::from_mins(minutes), obstacle);
        let all = [
            leaf("apiserver", None),
            leaf("apiserver-kubelet-client", None),
            leaf("scheduler.conf", None),
            leaf("controller-manager.conf", Some("no")),
        ];
        assert_eq!(Vec::from_iter(expiry::restarts(&all, None, Timestamp::UNIX_EPOCH)), expected);
    }
}

#[test]
fn the_api_server_restarts_for_its_loopback_certificate_when_that_is_near_its_end() {
    // The last margin is longer than the certificate's life, as it may be where leaves last ten years.
    for (left, margin, restarts) in
        [(20, None, true), (50, Some(60), true), (50, Some(30), false), (360, Some(700), false)]
    {
        let all = [certificate("apiserver-loopback-client", "InMemory", days(left), None)];
        let restarted = expiry::restarts(&all, margin.map(days), Timestamp::UNIX_EPOCH);
        assert_eq!(restarted.contains(&Component::ApiServer), restarts, "{left} {margin:?}");
        assert_eq!(expiry::is_due(&all, days(margin.unwrap_or(30)), Timestamp::UNIX_EPOCH), restarts);
    }
}
