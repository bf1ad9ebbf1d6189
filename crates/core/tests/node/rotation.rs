//! What a rotation does to files of keys, kubeconfigs and kubeadm's configuration.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_api::{Credential, RotationPhase, Stance, Subject};
use kubeturn_core::revision::Revision;
use kubeturn_core::rotation::{bundle, endpoint, published, survey};
use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};
use serde_json::json;

const CA: Subject = Subject::ClusterCa;
const SA: Subject = Subject::ServiceAccountKey;

fn key(subject: Subject, version: u32) -> Credential {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    if subject == SA {
        return bundle::public_key(&key.subject_public_key_info(), version);
    }
    let name = if version == 0 { "corp-key-9".into() } else { bundle::common_name(subject, version) };
    params.distinguished_name.push(DnType::CommonName, name);
    bundle::authority(params.self_signed(&key).unwrap().der())
}

fn stance(phase: RotationPhase, goal: &Credential, other: &Credential) -> Stance {
    Stance { phase, goal: goal.clone(), other: other.clone(), cross: None, pass: 1 }
}

#[test]
fn the_signer_comes_first_other_keys_stay_and_going_back_restores_the_file() {
    use RotationPhase::{Drop, Prepare, Sign, Trust};
    for subject in [CA, SA] {
        let [old, new, foreign] = [0, 3, 0].map(|version| key(subject, version));
        assert_eq!((old.version, new.version), (0, 3));
        let found = format!("{}{}", old.public, foreign.public);
        let mut file = found.clone();
        let phases = [(Prepare, vec![&old]), (Trust, vec![&old, &new]), (Sign, vec![&new, &old]), (Drop, vec![&new])];
        for (phase, mut keys) in phases {
            let forward = stance(phase, &new, &old);
            file = bundle::for_signer(subject, &file, &forward);
            keys.push(&foreign);
            assert_eq!(Vec::from_iter(&bundle::read(subject, &file)), keys, "{phase:?}");
            assert_eq!(bundle::for_signer(subject, &file, &forward), file);
            assert_eq!(bundle::for_signer(subject, &file, &stance(Drop, &old, &new)), found);
        }
    }
}

#[test]
fn a_verifier_is_not_rewritten_for_the_order_or_for_someone_elses_ca() {
    let [old, new, foreign] = [0, 1, 0].map(|version| key(CA, version));
    let signing = stance(RotationPhase::Sign, &new, &old);
    for file in [format!("{}{}", old.public, new.public).replace('\n', "\r\n"), foreign.public] {
        assert_eq!(bundle::for_verifier(CA, &file, &signing), file);
    }
    // kubeadm's renewal leaves only the first.
    assert_eq!(bundle::read(CA, &bundle::for_verifier(CA, &new.public, &signing)), [new, old]);
}

#[test]
fn two_clusters_with_one_ca_each_get_the_new_one_once() {
    let [old, new] = [0, 1].map(|version| key(CA, version));
    let entry =
        |pem: &str| format!("- cluster:\n    certificate-authority-data: {}\n  name: a\n", BASE64_STANDARD.encode(pem));
    let config = |pem: &str| format!("# mine\nclusters:\n{0}{0}", entry(pem));
    let edited = published::cluster_info(CA, &stance(RotationPhase::Trust, &new, &old), &config(&old.public));
    assert_eq!(edited.unwrap(), config(&format!("{}{}", old.public, new.public)));
}

#[test]
fn the_signing_flag_is_published_only_while_it_is_needed() {
    let (found, none) = (json!({"controllerManager": {}}), Credential::default());
    let during = published::kubeadm_config(CA, &stance(RotationPhase::Prepare, &none, &none), &found, true);
    assert_eq!(during["controllerManager"]["extraArgs"][0]["value"], "/etc/kubernetes/pki/ca.key");
    let dropping = stance(RotationPhase::Drop, &none, &none);
    assert_eq!(published::kubeadm_config(CA, &dropping, &during, true), found);
    assert_eq!(published::kubeadm_config(CA, &dropping, &during, false), during);
}

#[test]
fn an_endpoint_has_one_spelling_or_is_refused_with_the_cause() {
    let freeze = |given: &str| {
        let spec = json!({"controlPlaneEndpoint": given, "apiServer": {"removeCertSANs": ["gone.example"]}});
        Revision::freeze(&serde_json::from_value(spec).unwrap()).map(|revision| revision.settings.rotation.endpoint)
    };
    let good =
        [(" API.Example.com:6443", "api.example.com:6443"), ("[2001:DB8::0:1]:443", "[2001:db8::1]:443"), ("lb", "lb")];
    for (given, frozen) in good {
        assert_eq!(freeze(given), Ok(Some(frozen.into())));
    }
    assert_eq!(freeze(""), Ok(None));
    let bad = [
        ("https://api.example.com:6443", "no https://"),
        ("api.example.com:0", "from 1 to 65535"),
        ("api.example.com:", "from 1 to 65535"),
        ("*.example.com:6443", "a DNS name"),
        ("10.0.0:6443", "a DNS name"),
        ("a b:6443", "a DNS name"),
        ("0.0.0.0:6443", "no client"),
        ("gone.example:6443", "removeCertSANs"),
    ];
    for (given, cause) in bad {
        assert!(freeze(given).unwrap_err().contains(cause), "{given}");
    }
}

#[test]
fn only_a_server_at_the_old_endpoint_moves() {
    let config = |server: &str| format!("clusters:\n- cluster:\n    server: {server}\n  name: a\n");
    let moved = |server| endpoint::move_servers(&config(server), "old.example:443", "new.example:6443").unwrap();
    for old in ["https://old.example", "https://OLD.example:443/"] {
        assert!(moved(old).contains("https://new.example:6443"), "{old}");
    }
    for other in ["https://old.example:6443", "https://127.0.0.1:443", "https://old.example/k8s/clusters/a"] {
        assert_eq!(moved(other), config(other));
    }
}

#[test]
fn a_copy_of_the_endpoint_is_its_whole_host() {
    let pod = |value: &str| json!({"spec": {"containers": [{"env": [{"name": "address", "value": value}]}]}});
    let names = |value| survey::pod_names(&pod(value), "192.0.2.1:6443");
    assert!(["192.0.2.1", "https://192.0.2.1:6443", "--address=192.0.2.1"].into_iter().all(names));
    assert!(!names("192.0.2.10"));
}

#[test]
fn cluster_info_gets_the_endpoint_whatever_it_had_and_says_which_one_to_leave() {
    let [old, new] = ["old:1", "new:2"].map(|id| Credential { id: id.into(), ..Credential::default() });
    let (forward, back) = (stance(RotationPhase::Sign, &new, &old), stance(RotationPhase::Sign, &old, &new));
    let moved =
        published::cluster_info(Subject::Endpoint, &forward, "clusters:\n- cluster:\n    server: https://stale:3\n");
    assert!(moved.unwrap().contains("https://new:2"));
    assert_eq!(published::retired(Subject::Endpoint, &forward, "old:1 first:0"), "old:1 first:0");
    assert_eq!(published::retired(Subject::Endpoint, &back, "old:1 first:0"), "new:2 first:0");
    assert_eq!(published::retired(CA, &forward, ""), "");
}
