use std::collections::BTreeSet;

use kubeturn_api::{Component, KeyOrder, Keyring};
use kubeturn_core::encryption::file::File;
use kubeturn_core::encryption::{self, key_name, storage};
use kubeturn_core::manifest::Manifest;
use kubeturn_core::revision::Revision;
use kubeturn_core::yaml;
use serde_json::json;

use crate::fixture;

fn file(writes: Option<u32>) -> File {
    let secrets = [(1, "b2xk"), (2, "bmV3")].map(|(version, secret)| (key_name(version, secret), secret.to_owned()));
    let writes = secrets.iter().map(|(name, _)| name).find(|name| encryption::version(name) == writes).cloned();
    File { writes, secrets: secrets.into() }
}

#[test]
fn the_key_that_writes_comes_first_and_the_clear_is_always_read() {
    for (writes, first) in [(None, None), (Some(1), Some("b2xk")), (Some(2), Some("bmV3"))] {
        let text = file(writes).render().unwrap();
        let providers = &yaml::parse(&text).unwrap()["resources"][0]["providers"];
        assert_eq!(providers[0]["secretbox"]["keys"][0]["secret"].as_str(), first);
        assert_eq!(providers[usize::from(writes.is_some())], json!({"identity": {}}));
        assert!(File::parse(text.as_bytes()) == Some(file(writes)));
    }
}

#[test]
fn a_name_that_a_release_gave_a_key_stays_its_name() {
    assert_eq!(key_name(3, "b2xk"), "v3-91437134bb05");
}

#[test]
fn an_edited_file_is_not_kubeturns() {
    let text = file(Some(1)).render().unwrap();
    for (old, new) in
        [("secrets", "configmaps"), ("b2xk", "b2xl"), ("identity", "kms"), ("secretbox", "aescbc"), ("kind", "[")]
    {
        assert!(File::parse(text.replace(old, new).as_bytes()).is_none(), "{new}");
    }
    assert!(File::parse(b"").is_none() && File::parse(b"\xff").is_none());
    assert!(File::parse(format!("# a note\n{text}").as_bytes()).is_some());
}

#[test]
fn a_node_gives_up_only_a_key_that_is_dropped_unused_and_not_its_own_writer() {
    let set = |names: &str| names.chars().map(String::from).collect::<BTreeSet<_>>();
    let keyring = |writes: &str, reads| Keyring { writes: Some(writes.into()), reads: set(reads) };
    for (writes, drops, in_use, expected) in
        [("n", "o", "n", "n"), ("n", "", "", "no"), ("n", "o", "no", "no"), ("o", "o", "", "no")]
    {
        let order = KeyOrder { keyring: keyring("n", "n"), drops: set(drops), ..KeyOrder::default() };
        assert_eq!(encryption::merge(&keyring(writes, "no"), &order, &set(in_use)), keyring("n", expected));
    }
}

#[test]
fn a_stored_value_names_its_key() {
    for (value, key) in [
        (&b"k8s\0\n"[..], None),
        (b"k8s:enc:secretbox:v1:v1-abc:\xff:\0", Some("v1-abc")),
        (b"k8s:enc:aescbc:v1:v1-abc:x", Some("aescbc:v1-abc")),
    ] {
        assert_eq!(storage::key_of(value).as_deref(), key);
    }
}

#[test]
fn secrets_are_looked_for_where_the_api_server_keeps_them() {
    let mut server = Manifest::parse(Component::ApiServer, fixture(Component::ApiServer)).unwrap();
    assert_eq!(storage::prefix(&server), "/registry");
    let overrides = "/events#https://e:1,/secrets#https://a:1;b:1";
    for (flag, value) in [("etcd-prefix", "a//b/"), ("etcd-servers-overrides", overrides)] {
        server.set_flag(flag, &[format!("--{flag}={value}")]);
    }
    assert_eq!(storage::prefix(&server), "/a/b");
    assert_eq!(storage::servers(&server, "secrets"), ["https://a:1", "https://b:1"]);
    assert_eq!(storage::servers(&server, "masterleases"), ["https://127.0.0.1:2379"]);
}

#[test]
fn a_refusal_names_who_refused_and_quotes_nothing() {
    for (who, reasons) in [
        (r#"admission webhook "a.example" denied the request"#, ": hunter2 denied the request"),
        (r#"secrets "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request"#, ": hunter2"),
        (r#"Internal error occurred: failed calling webhook "a.example""#, ": hunter2"),
        (r#"Secret "a" is invalid"#, ": data: hunter2"),
    ] {
        assert_eq!(storage::refuser(&format!("{who}{reasons}")), who);
    }
}

#[test]
fn the_flag_has_one_owner() {
    let freeze = |spec: &str| Revision::freeze(&serde_json::from_value(yaml::parse(spec).unwrap()).unwrap());
    let flag = |file| format!("apiServer: {{extraArgs: [{{name: --encryption_provider_config, value: {file}}}]}}");
    let section = "secretsEncryption: {enabled: true}";
    for (spec, words) in [
        (format!("{section}\n{}", flag("/a")), "keep one of them"),
        (format!("{section}\noverrides: [{{name: a, nodeSelector: {{}}, {}}}]", flag("/a")), "keep one of them"),
        (format!("{section}\napiServer: {{removeArgs: [encryption-provider-config]}}"), "keep one of them"),
        (flag("/etc/kubernetes/pki/kubeturn/encryption.yaml"), "use secretsEncryption instead"),
    ] {
        assert!(freeze(&spec).unwrap_err().contains(words), "{spec}");
    }
    assert!(freeze(&flag("/a")).is_ok());
    assert_eq!(
        freeze("secretsEncryption: {enabled: false, keyVersion: 4}"),
        freeze("secretsEncryption: {enabled: false}")
    );
}

#[test]
fn only_an_etcd_with_the_fix_is_defragmented() {
    let is_safe = kubeturn_core::encryption::storage::is_safe_to_defragment;
    assert!(["3.5.23", "3.5.24", "3.6.5", "3.6.10", "3.7.0", "4.0.0"].into_iter().all(is_safe));
    assert!(!["3.4.37", "3.5.16", "3.5.22", "3.6.0", "3.6.4", "3.6.5-rc.0", ""].into_iter().any(is_safe));
}
