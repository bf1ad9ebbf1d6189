//! The ledger outlives the program that wrote it, and a reconcile may hold an old copy.
#![allow(clippy::unwrap_used)]

use jiff::Timestamp;
use kubeturn_api::{Component, KeyRef, Outcome, Report, Summons, Witness};
use kubeturn_core::files::{Fingerprint, Source, Sources};
use kubeturn_core::rollout::{
    Claim, ClaimStep, Config, Effect, KubeadmConfig, LEDGER_FORMAT, Ledger, Node, Snapshot, Workers, decide,
    wanted_witnesses,
};
use kubeturn_core::salt::Salt;
use kubeturn_core::{status, stored};
use serde_json::{Value, json};

/// Never edit this. Clusters hold ledgers like it, so a field added later needs a default.
const FORMAT_1: &str = r#"{
  "format": 1,
  "attempt": 1700000042,
  "touched": true,
  "applied": {"id": "44136fa355b3", "settings": {}},
  "originals": [{"component": "kube-apiserver", "list": "extraArgs", "name": "v", "values": [{"name": "v", "value": "1"}]}],
  "publishing": {"attempt": 1700000001, "edits": [{"component": "etcd", "list": "extraEnvs", "name": "A", "values": []}]},
  "rollout": {
    "revision": {
      "id": "85d232292058",
      "settings": {"controlPlane": {"kube-apiserver": {"extraArgs": [{"name": "v", "value": "bad"}]}}}
    },
    "acceptRisks": [{"guard": "DropsDefault", "field": "apiServer.v"}],
    "retry": "1",
    "controllerNode": "cp0",
    "rehearsed": {"cp2": {"uid": "c", "restarts": ["kube-apiserver"]}},
    "setbacks": 1,
    "delay": {"node": "cp1", "reason": "Deferred", "message": "cp1: busy", "until": "2023-11-14T22:14:30Z"},
    "failure": {"node": "cp1", "reason": "RolledBack", "message": "cp1: it exited", "undoFailed": "cp0: so did this"}
  },
  "nodes": {"cp0": {"uid": "a", "revision": "85d232292058", "restarted": ["kube-apiserver"]}},
  "claim": {
    "node": "cp0",
    "uid": "a",
    "addresses": ["192.0.2.1"],
    "attempt": 1700000042,
    "task": "Undo",
    "restarts": ["kube-apiserver"],
    "downBefore": ["kube-scheduler"],
    "drains": false,
    "policy": {
      "onFailure": "RollBack",
      "nodeTimeout": "PT5M",
      "minReady": "PT10S",
      "drainMode": "Always",
      "drainTimeout": "PT10M",
      "drain": {"timeout": "10m", "force": true}
    },
    "releaseClaim": "7",
    "step": "Applying",
    "since": "2023-11-14T22:14:02Z"
  },
  "errands": {"cp2": {"attempt": 1700000041, "task": "Inspect", "uid": "c", "since": "2023-11-14T22:14:01Z"}},
  "etcd": {
    "by": "cp1",
    "view": {"members": [{"name": "cp0", "address": "192.0.2.1", "healthy": true, "leader": true}], "alarms": ["NOSPACE"]},
    "time": "2023-11-14T22:14:00Z"
  },
  "history": [{"revision": "85d232292058", "outcome": "RolledBack", "time": "2023-11-14T22:14:00Z"}]
}"#;

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part.iter().all(|(key, value)| contains(&whole[key], value)),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| contains(whole, part))
        }
        _ => whole == part,
    }
}

#[test]
fn a_ledger_of_format_1_decodes_and_loses_nothing() {
    let ledger: Ledger = stored::decode(FORMAT_1.as_bytes(), LEDGER_FORMAT).unwrap();
    assert!(ledger.wants("cp0", 1_700_000_042) && ledger.wants("cp2", 1_700_000_041));
    let mut pinned: Value = serde_json::from_str(FORMAT_1).unwrap();
    pinned["format"] = LEDGER_FORMAT.into();
    assert!(contains(&json!(ledger), &pinned), "{:#}", json!(ledger));
}

#[test]
fn so_does_one_with_workers_and_addons_in_hand() {
    let mut pinned: Value = serde_json::from_str(FORMAT_1).unwrap();
    json_patch::merge(&mut pinned, &serde_json::from_str(include_str!("fixtures/ledger-1-stages.json")).unwrap());
    let ledger: Ledger = stored::decode(pinned.to_string().as_bytes(), LEDGER_FORMAT).unwrap();
    assert!(ledger.wants("w1", 7));
    pinned["format"] = LEDGER_FORMAT.into();
    assert!(contains(&json!(ledger), &pinned), "{:#}", json!(ledger));
}

fn snapshot(ledger: Ledger, node: Node) -> Snapshot {
    Snapshot {
        now: Timestamp::UNIX_EPOCH,
        config: Some(Config::default()),
        ledger,
        kubeadm: Ok(KubeadmConfig { config: json!({}), published: 0 }),
        nodes: vec![Node { name: "cp0".into(), uid: "a".into(), is_control_plane: true, ..node }],
        reports: [].into(),
        jobs: Vec::new(),
        pods_to_evict: [].into(),
        own_node: None,
        workers: Workers::default(),
        addons: [].into(),
        admission: None,
        floating_address: None,
        certificates: kubeturn_core::rollout::CertificateObjects::default(),
        failed_reads: [].into(),
    }
}

#[test]
fn a_ledger_older_than_a_node_has_to_be_written_before_status_is() {
    let seen = snapshot(Ledger::default(), Node { released: 9, ..Node::default() });
    assert!(matches!(decide(&seen).effect, Some(Effect::SaveLedger(ledger)) if ledger.attempt == 9));
}

#[test]
fn a_claim_does_not_go_ahead_on_an_earlier_claims_cordon() {
    let pinned: Ledger = stored::decode(FORMAT_1.as_bytes(), LEDGER_FORMAT).unwrap();
    let claim = pinned.claim.map(|claim| Claim { step: ClaimStep::Draining, ..claim });
    let ledger = Ledger { attempt: pinned.attempt, claim, ..Ledger::default() };
    let node = Node {
        ready_since: Some(Timestamp::UNIX_EPOCH),
        unschedulable: true,
        cordoned_for: Some(9),
        ..Node::default()
    };
    assert_eq!(decide(&snapshot(ledger, node)).effect, Some(Effect::Release { node: "cp0".into(), attempt: 9 }));
}

#[test]
fn anything_for_etcd_is_refused_where_it_is_external() {
    let sections = [
        json!({"removeArgs": ["v"]}),
        json!({"peerCertSANs": ["a"]}),
        json!({"files": [{"name": "a", "content": ""}]}),
    ];
    for local in sections {
        let spec = serde_json::from_value(json!({"etcd": {"local": local}})).unwrap();
        let seen = Snapshot {
            config: Some(Config { spec, ..Config::default() }),
            kubeadm: Ok(KubeadmConfig { config: json!({"etcd": {"external": {}}}), published: 0 }),
            ..snapshot(Ledger::default(), Node::default())
        };
        assert_eq!(decide(&seen).progress.message, "etcd.local is set, but this cluster's etcd is external");
    }
}

#[test]
fn a_node_gets_witnesses_only_while_it_works_on_the_order_that_stands() {
    let ledger: Ledger = stored::decode(FORMAT_1.as_bytes(), LEDGER_FORMAT).unwrap();
    let wanted = |node: &str, attempt, outcome| {
        let summons = vec![Summons { witness: Witness::Agent, number: 3 }];
        let reports = [(node.into(), Report { summons, ..Report::new(attempt, outcome, "") })].into();
        let seen = Snapshot { reports, ..snapshot(ledger.clone(), Node::default()) };
        wanted_witnesses(&seen).into_keys().collect::<Vec<_>>()
    };
    assert_eq!(wanted("cp0", 1_700_000_042, Outcome::Working), ["kubeturn-witness-1700000042-agent-3"]);
    assert!(wanted("cp0", 1_700_000_042, Outcome::Succeeded).is_empty());
    assert!(wanted("cp0", 1_700_000_040, Outcome::Working).is_empty());
    // This one has a read-only Job, which changes nothing.
    assert!(wanted("cp2", 1_700_000_041, Outcome::Working).is_empty());
}

/// A spec with a password in a file, on a cluster with this salt.
fn with_password(password: &str, salt: Option<u8>) -> Config {
    let reference = KeyRef { name: "s".into(), key: "k".into() };
    let spec = json!({"scheduler": {"files": [{"name": "f", "secretKeyRef": reference}]}});
    let found = [(Source::Secret(reference), Ok(Fingerprint::of(password.as_bytes())))].into();
    let sources = Sources { found, pki: "/pki".into(), salt: salt.map(|byte| Salt([byte; 32])), ..Sources::default() };
    Config { spec: serde_json::from_value(spec).unwrap(), sources, ..Config::default() }
}

fn saved(ledger: Ledger, config: Config) -> (Ledger, Option<String>) {
    let seen = Snapshot { config: Some(config), ..snapshot(ledger, Node::default()) };
    let decision = decide(&seen);
    let Some(Effect::SaveLedger(ledger)) = decision.effect else { panic!("{decision:?}") };
    let target = status::cluster(&seen, &ledger, &decision.progress, 1, &[]).target_revision;
    (*ledger, target)
}

#[test]
fn nothing_in_the_ledger_confirms_a_guess_at_a_password() {
    let ledger = json!(saved(Ledger::default(), with_password("1234", Some(1))).0).to_string();
    for (salt, is_confirmed) in [(None, false), (Some(2), false), (Some(1), true)] {
        let guess = with_password("1234", salt).revision().unwrap();
        let digest = kubeturn_core::files::digests(&guess.settings).next().unwrap();
        assert_eq!([&guess.id, digest].map(|trace| ledger.contains(trace)), [is_confirmed; 2]);
    }
}

#[test]
fn a_revision_from_before_the_salt_keeps_its_name_and_loses_its_plain_digest() {
    let old = with_password("1234", None).revision().unwrap();
    let mut ledger = Ledger { applied: old.clone(), ..Ledger::default() };
    (ledger.rollout.revision, ledger.workers.target) = (old.clone(), old.for_workers());
    let (ledger, target) = saved(ledger, with_password("1234", Some(1)));
    assert_eq!([&ledger.applied.id, &ledger.rollout.revision.id, &target.unwrap()], [&old.id; 3]);
    assert!(!json!(ledger).to_string().contains(&Fingerprint::of(b"1234").digest));
    assert_eq!(ledger.revision_of(&with_password("1234", Some(1))).unwrap(), ledger.applied);
    assert_ne!(ledger.revision_of(&with_password("5678", Some(1))).unwrap().id, old.id);
}

#[test]
fn the_ledger_keeps_no_earlier_value_of_a_variable_that_moves_to_a_secret() {
    let variable = json!({"name": "X", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    let spec = serde_json::from_value(json!({"scheduler": {"extraEnvs": [variable]}})).unwrap();
    let config = Config { spec, ..with_password("hunter2", Some(1)) };
    let record = json!({"uid": "a", "revision": config.revision().unwrap().id, "restarted": []});
    let ledger =
        Ledger { nodes: [("cp0".into(), serde_json::from_value(record).unwrap())].into(), ..Ledger::default() };
    let stored = json!({"etcd": {"external": {}}, "scheduler": {"extraEnvs": [{"name": "X", "value": "hunter2"}]}});
    let seen = Snapshot {
        config: Some(config),
        kubeadm: Ok(KubeadmConfig { config: stored, published: 0 }),
        ..snapshot(ledger, Node::default())
    };
    let Some(Effect::SaveLedger(ledger)) = decide(&seen).effect else { panic!("nothing was recorded") };
    assert!(ledger.publishing.is_some() && !json!(ledger).to_string().contains("hunter2"), "{ledger:#?}");
}

#[test]
fn a_server_restarts_for_its_loopback_certificate_only_if_another_serves_and_its_files_are_renewed_anyway() {
    let at = |days: i64| Timestamp::from_second(days * 24 * 3600).unwrap();
    let certificate = |name, kind, ends| json!({"name": name, "kind": kind, "notBefore": at(ends - 365), "notAfter": at(ends), "authority": "ca"});
    let all = [
        certificate("scheduler.conf", "Leaf", 20),
        certificate("loopback", "InMemory", 20),
        certificate("ca", "Authority", 900),
    ];
    let inventory = serde_json::from_value(json!({"uid": "a", "time": at(0), "certificates": all})).unwrap();
    let ledger = Ledger { inventories: [("cp0".into(), inventory)].into(), ..Ledger::default() };
    let spec = serde_json::from_value(json!({"certificates": {"renewBefore": "720h"}})).unwrap();
    let up = Node { ready_since: Some(at(0)), healthy: Component::ALL.into(), ..Node::default() };
    let mut seen = Snapshot { config: Some(Config { spec, ..Config::default() }), ..snapshot(ledger, up.clone()) };
    for (other, restarts_server) in [(up, true), (Node::default(), false)] {
        seen.nodes.truncate(1);
        seen.nodes.push(Node { name: "cp1".into(), is_control_plane: true, ..other });
        let Some(Effect::SaveLedger(saved)) = decide(&seen).effect else { panic!("nothing was claimed") };
        let restarts = saved.claim.unwrap().restarts;
        assert!(restarts.contains(&Component::Scheduler));
        assert_eq!(restarts.contains(&Component::ApiServer), restarts_server);
    }
}
