//! Secrets at rest.

mod secrets;

use std::time::Instant;

use kubeturn_e2e::{Cluster, Monitor, Node, Status, arg, assert_mentions, default_stand_in, resource, until, with};
use serde_json::{Value, json};

use secrets::{CONTENT, Client};

const FILE: &str = "/etc/kubernetes/pki/kubeturn/encryption.yaml";
const FLAG: &str = "encryption-provider-config";
const SNAPSHOTS: &str = "/var/lib/kubeturn/snapshots";
const COUNT: usize = 1000;

fn on(version: u32) -> Value {
    json!({"secretsEncryption": {"enabled": true, "keyVersion": version}})
}

fn off() -> Value {
    json!({"secretsEncryption": {"enabled": false}})
}

/// Checks etcd, each node and `kubeadm-config`. Returns the key's name, or nothing if `version` is `None`.
#[track_caller]
fn assert_stored(cluster: &Cluster, version: Option<u32>, count: usize) -> String {
    let status = cluster.wait_ready().whole["secretsEncryption"].clone();
    let key = status["writeKey"].as_str().unwrap_or_default();
    assert!(version.map_or(key.is_empty(), |version| key.starts_with(&format!("v{version}-"))), "{status}");
    let expected = version.map_or("k8s".into(), |_| format!("k8s:enc:secretbox:v1:{key}:"));
    let found = secrets::prefixes(&cluster.node("cp1"));
    cluster.say(&format!("etcd has {found:?}, and status {status}"));
    assert!(found.len() == 1 && found.get(&expected) > Some(&count), "{found:?}");
    assert_eq!(cluster.kubeadm_config().contains(FILE), version.is_some());
    for node in cluster.planes() {
        assert_eq!(node.runs("kube-apiserver", &format!("--{FLAG}={FILE}")), version.is_some());
        let file = node.try_sh(&format!("stat -c '%a %U' {FILE} && grep -o 'v[0-9]*-[0-9a-f]*' {FILE}")).ok();
        assert_eq!(file, version.map(|_| format!("600 root\n{key}\n")), "{}", node.name);
    }
    key.into()
}

/// No key is in anything that etcd holds or a log shows, or on the worker.
fn assert_keys_stay_home(cluster: &Cluster) {
    let (node, worker) = (cluster.node("cp1"), cluster.node("w1"));
    let keys = node.sh("for key in /var/lib/kubeturn/keys/v*; do cat $key; echo; base64 -w0 $key; echo; done");
    assert_eq!(keys.lines().count(), 6, "three keys, each in two encodings");
    let logs = cluster.kubeturn_logs();
    let journals = node.sh("journalctl --no-pager; cat /var/lib/kubeturn/journal.json /var/lib/kubeturn/history/*");
    // The word shows that the text is the right one.
    for (text, word) in [(node.etcdctl("get / --prefix"), "kubeturn-ledger"), (logs, "reason"), (journals, "attempt")] {
        assert!(text.contains(word), "no {word}");
        assert!(keys.lines().all(|key| !text.contains(key)), "a key is beside {word}");
    }
    worker.sh(&format!("test ! -e /var/lib/kubeturn/keys; test ! -e {FILE}"));
}

fn kill_the_controller(cluster: &Cluster) {
    let kill = |node: &Node| node.try_sh("pkill -9 -f '^/usr/local/bin/kubeturn controller'").is_ok();
    until("a controller to kill", || cluster.planes().iter().any(kill));
    // A new pod spares the test the kubelet's growing back-off.
    let pods =
        ["-n", "kubeturn-system", "delete", "pod", "-l", "app.kubernetes.io/component=controller", "--wait=false"];
    cluster.kubectl_patiently(&pods, "");
}

/// Kills the controller once in each of these passes, and checks what is stored in the end.
fn kill_in_each(cluster: &Cluster, passes: &[&str], version: Option<u32>) {
    for wanted in passes {
        let is_in_hand = |status: &Status| ["Applying", "Rewriting"].contains(&status.reason.as_str());
        cluster.wait_for(wanted, |status| status.pass() == *wanted && (*wanted == "Generate" || is_in_hand(status)));
        kill_the_controller(cluster);
    }
    let status = cluster.wait_ready().whole;
    assert!(status["secretsEncryption"]["rewritten"].as_u64() >= Some(COUNT as u64), "{status}");
    assert_stored(cluster, version, COUNT);
}

/// Begins a rotation, and pauses it while `cp2` joins with the bundle from before.
fn join_with_an_old_bundle(cluster: &Cluster) {
    let bundle = cluster.node("cp1").sh("/opt/kubeturn/bin/kubeturn node bundle");
    cluster.apply(&on(2));
    cluster.wait_for("the new key", |status| status.pass() == "Read");
    cluster.annotate("paused", "true");
    cluster.wait_for("the pause", |status| status.reason == "Paused");

    let second = cluster.boot("cp2");
    let copy = "tests/lab/lab exec cp2 install /dev/stdin /root/kubeturn <target/dist/kubeturn";
    cluster.lab(&["run", "sh", "-ec", copy]);
    second.write("/root/bundle", &bundle);
    assert_mentions(&second.sh("/root/kubeturn node prepare --from /root/bundle"), &[FILE]);
    cluster.join("cp2");
    cluster.wait_healthy();
}

pub fn a_thousand_secrets_are_encrypted_rotated_and_decrypted_despite_kills_and_a_join(cluster: &Cluster) {
    let first = cluster.node("cp1");
    cluster.install();
    secrets::create(cluster, COUNT);
    let (manifests, stored) = (first.manifests(), cluster.kubeadm_config());
    cluster.apply(&on(1));
    kill_in_each(cluster, &["Generate", "Rewrite"], Some(1));

    join_with_an_old_bundle(cluster);
    let (client, monitor) = (Client::start(cluster, COUNT), Monitor::start(cluster));
    // This overtakes the rotation, with a key that is sealed for both nodes.
    cluster.apply(&on(3));
    cluster.annotate("paused", "false");
    kill_in_each(cluster, &["Read", "Write"], Some(3));
    cluster.apply(&off());
    kill_in_each(cluster, &["Drop"], None);
    let tally = client.finish();
    monitor.finish();
    cluster.say(&format!("{tally:?}"));
    assert!(tally.errors.is_empty() && tally.served > tally.unanswered.max(COUNT));
    assert_eq!((first.manifests(), cluster.kubeadm_config()), (manifests, stored));
    let listed = cluster.get("/api/v1/namespaces/default/secrets").to_string();
    assert_eq!(listed.matches(CONTENT).count(), COUNT + 1);
    assert_keys_stay_home(cluster);
    secrets::assert_a_lost_key_is_an_error(cluster);
}

/// It cannot be reached, so it refuses every change of `s-1`.
fn webhook() -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "strict"},
        "webhooks": [{
            "name": "strict.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1:1"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["secrets"]}],
            "matchConditions": [{"name": "one", "expression": "request.name == 's-1'"}],
        }],
    })
}

/// Kills the API server that has just begun to write with the key, after it has stored a Secret.
fn crash_in_the_write_pass(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.apply(&with(on(1), json!({"rollout": {"minReady": "20s"}})));
    cluster.wait_for("the Write pass", |status| status.pass() == "Write");
    let reading = node.sh(&format!("cat {FILE}"));
    let api = cluster.proxy();
    until("a Secret that is written with the key", || {
        let patch = json!({"stringData": {"now": format!("{:?}", Instant::now())}});
        let is_stored = api.send("PATCH", "/api/v1/namespaces/default/secrets/busy", &patch).is_some();
        is_stored && node.etcdctl("get /registry/secrets/default/busy").contains("k8s:enc:secretbox")
    });
    node.sh(&format!("kill -9 {}", node.pid("kube-apiserver")));

    let status = cluster.wait_stalled();
    assert_mentions(&status.message, &["cp1", "kube-apiserver was killed", "back on its previous"]);
    assert!(node.sh(&format!("cat {FILE}")) == reading, "the node did not go back to only reading with the key");
    assert_mentions(&cluster.get("/api/v1/namespaces/default/secrets/busy").to_string(), &[CONTENT]);
}

/// Of kubeturn's files and etcd's database, those with the Secrets' content.
fn files_in_the_clear(node: &Node) -> String {
    node.sh(&format!(
        "grep -rlF $(echo {CONTENT} | base64 -d) /var/lib/kubeturn /var/lib/etcd/member/snap || [ $? = 1 ]"
    ))
}

/// The new snapshot is taken before etcd is defragmented, so it is clean only because its free pages are blank.
fn assert_purged(cluster: &Cluster) {
    let node = cluster.node("cp1");
    let left = files_in_the_clear(&node);
    match cluster.wait_ready().whole["secretsEncryption"]["leftover"].as_str() {
        Some(why) => assert!(why.contains("not safe to defragment") && !left.contains("kubeturn"), "{why}: {left}"),
        None => assert_eq!(left, ""),
    }
    node.etcdctl(&format!("snapshot status {SNAPSHOTS}/etcd-*.db"));
    node.etcdctl(&format!("snapshot restore {SNAPSHOTS}/etcd-*.db --data-dir /root/restored"));
    node.sh("grep -qF /registry/secrets/default/s-19 /root/restored/member/snap/db");
}

pub fn neither_an_undo_nor_a_deletion_takes_a_key_away(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    secrets::create(cluster, 20);
    let plan = cluster.kubeturn_with("plan -f -", &resource(&on(1)).to_string());
    plan.says(0, &["secretsEncryption: off -> on with a new key of version 1", "No outage"]);

    node.sh(&format!("mkdir -p {SNAPSHOTS}"));
    node.etcdctl(&format!("snapshot save {SNAPSHOTS}/etcd-1.db"));
    assert_eq!(files_in_the_clear(&node).lines().count(), 2);

    crash_in_the_write_pass(cluster);

    cluster.create(&webhook());
    cluster.apply(&with(on(1), default_stand_in()));
    cluster.annotate("retry", "after-the-crash");
    cluster.wait_past("Stalled");
    let blocked = cluster.wait_for("the webhook", |status| status.reason == "RewriteBlocked");
    assert_mentions(&blocked.message, &["1 of the Secrets", "default/s-1", "strict.example.com"]);
    assert_eq!(secrets::prefixes(&node)["k8s"], 1);
    cluster.kubeturn("status").says(4, &["Secrets: written with the key v1-", "in the Rewrite pass"]);
    cluster.kubectl(&["delete", "validatingwebhookconfiguration", "strict"]);
    let key = assert_stored(cluster, Some(1), 20);
    assert_purged(cluster);

    let pids = cluster.pids();
    cluster.roll(&json!({}));
    assert!(!cluster.kubeturn("export").says(0, &[]).out.contains(FLAG));
    let waiver = json!({"acceptRisks": [{"guard": "Encryption", "field": format!("apiServer.{FLAG}")}]});
    let removal = cluster.stall(&with(json!({"apiServer": {"removeArgs": [FLAG]}}), waiver));
    assert_mentions(&removal.message, &["belongs to secretsEncryption"]);
    cluster.kubectl(&["delete", "clusterconfig", "cluster"]);
    cluster.kubectl(&["-n", "kube-system", "delete", "configmap", "kubeturn-ledger"]);
    cluster.roll(&on(1));
    assert_eq!((assert_stored(cluster, Some(1), 20), cluster.pids()), (key.clone(), pids));

    // The running server is then all that reads with the key.
    node.sh(&format!("rm {FILE}"));
    cluster.annotate("retry", "1");
    until("the file", || node.try_sh(&format!("test -e {FILE}")).is_ok());
    cluster.wait_until("Ready", "UpToDate");
    assert_eq!(assert_stored(cluster, Some(1), 20), key);
}

pub fn a_hand_made_configuration_is_left_alone(cluster: &Cluster) {
    let (node, own) = (cluster.node("cp1"), "/etc/kubernetes/pki/mine.yaml");
    let providers = "[{aescbc: {keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}, {identity: {}}]";
    let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration";
    node.write(own, &format!("{head}\nresources: [{{resources: [secrets], providers: {providers}}}]\n"));
    cluster.install();
    node.add_flag_by_hand("kube-apiserver", &format!("--{FLAG}={own}"));
    until("the hand edit", || node.runs("kube-apiserver", &format!("--{FLAG}={own}")));
    cluster.wait_healthy();

    let before = (node.pid("kube-apiserver"), cluster.manifests(), cluster.kubeadm_config());
    for spec in [on(1), off()] {
        let status = cluster.stall(&spec);
        assert_eq!(status.reason, "Refused");
        assert_mentions(&status.message, &["cp1", own, "hand-made"]);
    }
    assert_eq!(cluster.stall(&with(on(1), arg("apiServer", FLAG, own))).reason, "InvalidSpec");
    cluster.roll(&json!({}));
    assert_eq!((node.pid("kube-apiserver"), cluster.manifests(), cluster.kubeadm_config()), before);
}
