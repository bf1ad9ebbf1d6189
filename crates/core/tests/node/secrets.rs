//! Variables from Secrets, and credentials that someone wrote into a manifest.

use kubeturn_api::{Component, Difference, KeyRef, Settings};
use kubeturn_core::files::{self, Fingerprint, Source, Sources};
use kubeturn_core::manifest::{self, Plan, Renders};
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::Revision;
use kubeturn_core::salt::Salt;
use kubeturn_core::{credential, drift, kubeadm, variables, yaml};
use serde_json::json;

use crate::{Node, render, spec};

const FROM_SECRET: &str = "extraEnvs: [{name: X, valueFrom: {secretKeyRef: {name: s, key: k}}}]";

fn sources(content: Result<&[u8], &str>) -> Sources {
    let source = Source::Secret(KeyRef { name: "s".into(), key: "k".into() });
    let found = content.map(Fingerprint::of).map_err(String::from);
    Sources { found: [(source, found)].into(), pki: "/pki".into(), salt: Some(Salt([1; 32])), ..Sources::default() }
}

fn freeze(text: &str, content: &[u8]) -> Result<Settings, String> {
    Revision::freeze_with(&spec(text), &sources(Ok(content))).map(|revision| revision.settings)
}

/// As a node does it.
fn take(node: &mut Node, fields: &str, content: &str) -> Plan {
    let settings = freeze(&format!("scheduler: {{{fields}}}"), content.as_bytes()).unwrap();
    let filled = variables::fill(&settings, |_| Some(content.as_bytes())).unwrap();
    let [asked, filled] =
        [settings, filled].map(|mut all| all.control_plane.remove(&Component::Scheduler).unwrap_or_default());
    let renders = Renders { found: node.found.clone(), inherited: Vec::new(), wanted: render(&node.found, &filled) };
    let plan = manifest::plan(&node.live(), &node.owned, &renders, &asked).unwrap();
    (node.text, node.owned) = (yaml::rewrite(&node.text, &plan.after.pod).unwrap(), plan.owned.clone());
    plan
}

fn shown(differences: &[Difference]) -> Vec<String> {
    differences.iter().map(|one| format!("{}: {} -> {}", one.field, one.found, one.expected)).collect()
}

#[test]
fn a_variable_from_a_secret_reaches_the_process_as_it_is_and_no_diff() {
    let mut node = Node::new(Component::Scheduler);
    let with_flag = format!("{FROM_SECRET}, extraArgs: [{{name: x, value: 'a-$(X)'}}]");
    let steps: [(&str, &str, &[&str]); 5] = [
        (FROM_SECRET, "hunter2", &["scheduler.env[X]: unset -> ***"]),
        (FROM_SECRET, "hunter2", &[]),
        (FROM_SECRET, "a$$b$(X)$", &["scheduler.env[X]: *** -> another ***"]),
        (&with_flag, "a$$b$(X)$", &["scheduler.x: unset -> \"a-***\""]),
        ("", "", &["scheduler.x: \"a-***\" -> unset", "scheduler.env[X]: *** -> unset"]),
    ];
    for (fields, content, expected) in steps {
        assert_eq!(shown(&drift::in_manifest(&take(&mut node, fields, content))), expected);
        assert_eq!(node.live().environment().remove("X").unwrap_or_default(), content);
    }
    assert_eq!(node.live(), node.found);
}

#[test]
fn it_is_taken_out_of_kubeadms_configuration() {
    let settings = freeze(&format!("scheduler: {{{FROM_SECRET}}}"), b"hunter2").unwrap();
    let stored = json!({"scheduler": {"extraEnvs": [{"name": "X", "value": "hunter2"}, {"name": "Y", "value": "1"}]}});
    let edits = kubeadm::publishable(&settings, &[]);
    assert_eq!(kubeadm::apply(&stored, &edits), json!({"scheduler": {"extraEnvs": [{"name": "Y", "value": "1"}]}}));
    assert_eq!(shown(&drift::in_kubeadm_config(&edits, &stored)), ["scheduler.extraEnvs[X]: *** -> unset"]);
}

#[test]
fn an_override_replaces_it_and_is_replaced_by_it() {
    let plain = "extraEnvs: [{name: X, value: plain}]";
    for (shared, own, expected) in [(FROM_SECRET, plain, "plain"), (plain, FROM_SECRET, "hunter2")] {
        let text =
            format!("{{scheduler: {{{shared}}}, overrides: [{{name: o, nodeSelector: {{}}, scheduler: {{{own}}}}}]}}");
        let settings = freeze(&text, b"hunter2").unwrap();
        assert!(!json!(settings).to_string().contains(&Fingerprint::of(b"hunter2").digest));
        let resolved = Matched::of(&settings, &[].into()).resolve(&settings);
        let filled = variables::fill(&resolved, |_| Some(b"hunter2")).unwrap();
        assert_eq!(
            json!(filled.control_plane[&Component::Scheduler].extra_envs),
            json!([{"name": "X", "value": expected}])
        );
    }
}

#[test]
fn a_bad_variable_is_refused_by_name() {
    let text = format!("scheduler: {{{FROM_SECRET}}}");
    assert_eq!(
        files::missing(&spec(&text), &sources(Err("gone"))).unwrap(),
        "scheduler.extraEnvs: X cannot be read: gone"
    );
    assert_eq!(freeze(&text, &[b'x'; 8193]).unwrap_err(), "scheduler.extraEnvs: X has 8193 bytes; the limit is 8192");
    assert!(freeze(&text.replace("name: X", "name: X, value: a"), b"").unwrap_err().contains("X needs exactly one of"));
    for content in [&b"a\0b"[..], b"\xff"] {
        let error = variables::fill(&freeze(&text, content).unwrap(), |_| Some(content)).unwrap_err();
        assert_eq!(error, "scheduler.extraEnvs: X must be UTF-8 text with no NUL");
    }
}

#[test]
fn a_credential_in_a_hand_edit_is_named_without_its_value() {
    let edit = "    - --leader-elect=true\n    - --db-password=hunter2\n    env: [{name: HTTPS_PROXY, value: 'http://u:hunter2@p'}]\n";
    let node = Node::new(Component::Scheduler).edit("    - --leader-elect=true\n", edit);
    let lost = drift::unowned_in_manifest(&node.plan("").unwrap(), &node.found, &[]);
    assert_eq!(shown(&lost), ["scheduler.db-password: \"***\" -> unset", "scheduler.env[HTTPS_PROXY]: *** -> unset"]);
}

#[test]
fn credentials_are_told_from_ordinary_settings() {
    let credentials = [
        "HTTPS_PROXY=http://user:password@proxy.example",
        "https_proxy=user:p%40ss@proxy.example:3128",
        "ALL_PROXY=socks5://user:a/b#c@[::1]:1080",
        "etcd-servers=https://a:2379,https://token@b:2379",
        "url=https://hooks.example/x?a=1&access_token=abc",
        "PGPASSWORD=abc",
        "AWS_SECRET_ACCESS_KEY=/abc",
        "VAULT_TOKEN=abc",
        "discovery-password=abc",
        "DSN=host=db password=abc",
        "OTEL_EXPORTER_OTLP_HEADERS=a=b,Authorization=Bearer abc",
        "X=-----BEGIN EC PRIVATE KEY-----",
    ];
    let ordinary = [
        "HTTPS_PROXY=http://proxy.example:3128",
        "NO_PROXY=10.0.0.0/8,.svc,localhost",
        "oidc-issuer-url=https://login.example/users/@me",
        "oidc-required-claim=email=a@example.com",
        "image=registry.example/pause:3.10@sha256:abc",
        "enable-bootstrap-token-auth=true",
        "token-auth-file=/etc/tokens.csv",
        "kubelet-client-key=/etc/kubernetes/pki/client.key",
        "service-account-max-token-expiration=24h",
        "use-service-account-credentials=true",
        "feature-gates=BoundToken=false",
        "auth-token=jwt,pub-key=/a.pub,priv-key=/a.key",
    ];
    for (settings, expected) in [(credentials, true), (ordinary, false)] {
        for (name, value) in settings.map(|setting| setting.split_once('=').unwrap()) {
            assert_eq!(credential::is_in(name, value), expected, "{name}={value}");
        }
    }
}
