use kubeturn_api::{ClusterConfig, Component, KeyRef};
use kubeturn_core::files::{self, FILE_LIMIT, Fingerprint, Source, Sources};
use kubeturn_core::redact::Redactor;
use kubeturn_core::revision::Revision;
use kubeturn_core::salt::Salt;
use kubeturn_core::{list, yaml};
use serde_json::json;

use crate::spec;

fn with_secret(content: Result<&str, &str>) -> Sources {
    let source = Source::Secret(KeyRef { name: "s".into(), key: "k".into() });
    let found = content.map(|content| Fingerprint::of(content.as_bytes())).map_err(String::from);
    Sources { found: [(source, found)].into(), pki: "/pki".into(), salt: Some(Salt([1; 32])), ..Sources::default() }
}

#[test]
fn a_file_becomes_a_flag_and_a_volume_and_its_content_names_the_revision() {
    let file = "files: [{name: f, flag: --config, secretKeyRef: {name: s, key: k}}]";
    let spec = spec(&format!("{{scheduler: {{{file}}}, etcd: {{local: {{{file}}}}}}}"));
    let revision = Revision::freeze_with(&spec, &with_secret(Ok("hunter2"))).unwrap();
    let [scheduler, etcd] = [Component::Scheduler, Component::Etcd].map(|c| &revision.settings.control_plane[&c]);
    assert_eq!(
        json!(scheduler.extra_args),
        json!([{"name": "config", "value": "/etc/kubernetes/kubeturn/kube-scheduler/f"}])
    );
    assert_eq!(scheduler.extra_volumes[0].host_path, "/etc/kubernetes/kubeturn/kube-scheduler");
    assert_eq!(json!(etcd), json!({"extraArgs": [{"name": "config", "value": "/pki/etcd/kubeturn/f"}]}));
    assert!(!json!(revision).to_string().contains("hunter2"));
    assert_ne!(Revision::freeze_with(&spec, &with_secret(Ok("other"))).unwrap().id, revision.id);
    assert_eq!(
        files::missing(&spec, &with_secret(Err("it is gone"))).unwrap(),
        "etcd.local.files: f cannot be read: it is gone"
    );
}

#[test]
fn bad_files_are_refused_by_name() {
    let file = |name: &str, size: usize| json!({"name": name, "content": "x".repeat(size)});
    let cases = [
        (vec![file("../up", 1)], "'../up' is not a plain file name"),
        (vec![file("..", 1)], "'..' is not a plain file name"),
        (vec![file("a\nb", 1)], "is not a plain file name"),
        (vec![file("a", 1), file("a", 2)], "has a twice"),
        (vec![json!({"name": "a"})], "a needs exactly one of"),
        (
            vec![json!({"name": "a", "content": "", "secretKeyRef": {"name": "s", "key": "k"}})],
            "a needs exactly one of",
        ),
        (vec![file("a", FILE_LIMIT + 1)], "a has 262145 bytes; the limit is 262144"),
        (["a", "b", "c", "d"].map(|name| file(name, FILE_LIMIT)).into(), "with d, all files have 1048576 bytes"),
    ];
    for (files, words) in cases {
        let spec = serde_json::from_value(json!({"apiServer": {"files": files}})).unwrap();
        let error = Revision::freeze(&spec).unwrap_err();
        assert!(error.starts_with("apiServer.files") && error.contains(words), "{error}");
    }
}

#[test]
fn no_word_of_a_secret_survives_in_a_message() {
    let mut redactor = Redactor::default();
    redactor.add(b"token: 9f8e7d6c5b4a39281706\npassword: s3cr\nkey: c2VjcmV0+a2V5cw==\n");
    let cases = [
        ("bad value \"9f8e7d6c5b4a39281706\" in line 1", "bad value \"***\" in line 1"),
        ("near 9f8e7d6c5b...", "near ***..."),
        (r"cannot parse 'x\npassword: s3cr'", r"cannot parse 'x\***: ***'"),
        ("illegal base64 c2VjcmV0+a2V5cw==", "illegal base64 ***+***=="),
        ("no such file", "no such file"),
    ];
    for (message, expected) in cases {
        assert_eq!(redactor.redact(message), expected);
    }
}

#[test]
fn every_example_is_a_valid_spec_with_no_unknown_field() {
    let examples = [
        include_str!("../../../../config/examples/audit-logging.yaml"),
        include_str!("../../../../config/examples/certificates.yaml"),
        include_str!("../../../../config/examples/cis-benchmark.yaml"),
        include_str!("../../../../config/examples/event-ttl.yaml"),
        include_str!("../../../../config/examples/oidc-authentication.yaml"),
        include_str!("../../../../config/examples/pod-security.yaml"),
        include_str!("../../../../config/examples/prometheus-metrics.yaml"),
        include_str!("../../../../config/examples/scheduler-profile.yaml"),
    ];
    for text in examples {
        let written = yaml::parse(text).unwrap();
        let config: ClusterConfig = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(json!(config), written, "{}", list(text.lines().take(1)));
        assert!(!Revision::freeze(&config.spec).unwrap().is_empty());
    }
}
