//! From the last release to the present code in mid-rollout, and back.

use kubeturn_e2e::{Cluster, arg, assert_mentions, root, until, with};
use serde_json::{Value, json};

const RELEASE: &str = "target/released/307a6ad";
const LEDGER: &str = "/api/v1/namespaces/kube-system/configmaps/kubeturn-ledger";
const SECRET: &str = "/api/v1/namespaces/default/secrets/kept";
const JOURNAL: &str = "/var/lib/kubeturn/journal.json";
const AGENT: &str = "/opt/kubeturn/bin/kubeturn";
const FIX: &str = "install the version that wrote it";

pub fn an_upgrade_in_mid_rollout_loses_nothing_and_later_records_are_left_alone(cluster: &Cluster) {
    install_release(cluster);
    cluster.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "data": {"a": "Yg=="}}));
    let plane = cluster.node("cp1");
    // Only the release's records will know this value.
    plane.add_flag_by_hand("kube-scheduler", "--v=1");
    until("the hand edit", || plane.runs("kube-scheduler", "--v=1"));
    cluster.roll(&json!({"secretsEncryption": {"enabled": true, "keyVersion": 1}}));
    assert_secret_is_encrypted(cluster);

    let (bystanders, originals) = (bystanders_of(cluster), originals_of(cluster));
    upgrade_in_mid_rollout(cluster);
    assert_eq!(bystanders_of(cluster), bystanders);
    assert_secret_is_encrypted(cluster);

    cluster.roll(&json!({}));
    assert!(plane.runs("kube-scheduler", "--v=1") && !plane.runs("kube-scheduler", "--v=3"));
    assert_eq!(originals_of(cluster), originals);
    assert_eq!(bystanders_of(cluster), bystanders);
    assert_secret_is_encrypted(cluster);

    let pids = cluster.pids();
    an_agent_leaves_a_later_journal_alone(cluster);
    controllers_leave_a_later_ledger_alone(cluster);
    assert_eq!(cluster.pids(), pids);
}

fn helm(cluster: &Cluster, args: &[&str]) {
    cluster.lab(&[&["helm"], args, &["-n", "kubeturn-system", "--wait"]].concat());
}

fn install_release(cluster: &Cluster) {
    let binary = root().join(RELEASE).join("kubeturn");
    assert!(binary.is_file(), "{RELEASE} is missing; `cargo xtask test` builds it");
    cluster.lab(&["load", "lab.local/kubeturn:released", &binary.display().to_string()]);
    let chart = format!("{RELEASE}/source/charts/kubeturn");
    let image = "image.repository=lab.local/kubeturn,image.tag=released";
    helm(cluster, &["install", "kubeturn", &chart, "--create-namespace", "--set", image]);
}

/// Waits until the only controller has this tag.
fn wait_for_controller(cluster: &Cluster, tag: &str) {
    until("the other controller to go", || {
        let pods = cluster.pods("kubeturn-system", "app.kubernetes.io/component=controller");
        pods.len() == 1 && pods[0]["spec"]["containers"][0]["image"] == format!("lab.local/kubeturn:{tag}")
    });
}

/// The PIDs of what the spec does not name.
fn bystanders_of(cluster: &Cluster) -> [String; 3] {
    let [plane, worker] = ["cp1", "w1"].map(|name| cluster.node(name));
    let addons = "pgrep -x 'kube-proxy|coredns'";
    let components = ["etcd", "kube-apiserver", "kube-controller-manager"].map(|component| plane.pid(component));
    [components.join(" "), plane.sh(addons), worker.sh(addons)]
}

/// What the rollout changes, apart from the scheduler.
fn originals_of(cluster: &Cluster) -> (Value, Value, String, Value) {
    let published = cluster.get("/api/v1/namespaces/kube-system/configmaps/kubelet-config")["data"].take();
    (cluster.kubelet_config("cp1"), cluster.kubelet_config("w1"), cluster.kubeadm_config(), published)
}

fn max_pods_of(cluster: &Cluster) -> Value {
    cluster.kubelet_config("w1")["maxPods"].take()
}

fn assert_secret_is_encrypted(cluster: &Cluster) {
    assert_eq!(cluster.get(SECRET)["data"]["a"], "Yg==");
    assert_mentions(&cluster.node("cp1").etcdctl("get /registry/secrets/default/kept"), &["k8s:enc:secretbox:"]);
}

fn upgrade_in_mid_rollout(cluster: &Cluster) {
    let plane = cluster.node("cp1");
    let spec = with(arg("scheduler", "v", "3"), json!({"kubelet": {"config": {"maxPods": 120}}}));
    // A long `minReady` keeps the release's change open while Helm works.
    cluster.apply(&with(spec.clone(), json!({"rollout": {"minReady": "60s"}})));
    until("the release to restart the scheduler", || plane.runs("kube-scheduler", "--v=3"));
    let scheduler = plane.pid("kube-scheduler");
    // The pause holds the worker back for the present code, however long the upgrade takes.
    cluster.annotate("paused", "true");
    helm(cluster, &["upgrade", "kubeturn", "charts/kubeturn", "--reset-then-reuse-values", "--set", "image.tag=e2e"]);
    wait_for_controller(cluster, "e2e");
    assert!(plane.journal()["open"].is_object(), "the release's change was closed before the upgrade");
    until("the release's change to close", || plane.journal()["open"].is_null());
    let kubelet = plane.sh("systemctl show -p InvocationID kubelet");
    assert_ne!(max_pods_of(cluster), 120, "the rollout ended before the upgrade");
    cluster.apply(&spec);
    cluster.annotate("paused", "false");
    cluster.wait_ready();
    assert_eq!(max_pods_of(cluster), 120);
    assert_eq!(plane.pid("kube-scheduler"), scheduler, "the scheduler restarted a second time");
    assert_eq!(plane.sh("systemctl show -p InvocationID kubelet"), kubelet, "the kubelet restarted a second time");
    assert_eq!(cluster.cordoned(), [""; 0]);
}

fn an_agent_leaves_a_later_journal_alone(cluster: &Cluster) {
    let plane = cluster.node("cp1");
    let original = plane.sh(&format!("cat {JOURNAL}"));
    let mut later: Value = serde_json::from_str(&original).expect("the journal is not JSON");
    later["committed"]["addedLater"] = true.into();
    plane.write(JOURNAL, &later.to_string());
    // With one more byte, the program stands for the later version's.
    plane
        .sh(&format!("cp {AGENT} /root/later; echo >>/root/later; cp /root/later {AGENT}.new; mv {AGENT}.new {AGENT}"));

    let status = cluster.stall(&arg("scheduler", "v", "4"));
    assert_eq!(status.reason, "HostUnfit");
    assert_mentions(&status.message, &["cp1", JOURNAL, "committed.addedLater", FIX]);
    assert_eq!(plane.sh(&format!("cat {JOURNAL}")), later.to_string());
    plane.sh(&format!("cmp /root/later {AGENT}"));

    plane.write(JOURNAL, &original);
    cluster.roll(&json!({}));
}

fn stored_ledger(cluster: &Cluster) -> String {
    cluster.get(LEDGER)["data"]["ledger.json"].as_str().expect("there is no ledger").into()
}

/// Returns the ledger as it is now stored.
fn set_in_ledger(cluster: &Cluster, ledger: &str, fields: Value) -> String {
    let ledger = with(serde_json::from_str(ledger).expect("the ledger is not JSON"), fields).to_string();
    let patch = json!({"data": {"ledger.json": ledger}}).to_string();
    cluster.kubectl_patiently(&["-n", "kube-system", "patch", "configmap", "kubeturn-ledger", "-p", &patch], "");
    ledger
}

/// A new spec would make a controller that works write the ledger.
fn assert_refused(cluster: &Cluster, ledger: &str, cause: &str, verbosity: &str) {
    cluster.apply(&arg("scheduler", "v", verbosity));
    let status = cluster.wait_until("Stalled", cause);
    assert_eq!(status.reason, "LedgerUnreadable");
    assert_mentions(&status.message, &["kubeturn-ledger", cause, FIX]);
    until("the refusal in the log", || {
        let log = cluster.try_kubectl(&["-n", "kubeturn-system", "logs", "deployment/kubeturn", "--tail=20"], "");
        log.is_ok_and(|log| log.contains(cause))
    });
    assert_eq!(stored_ledger(cluster), ledger);
}

fn controllers_leave_a_later_ledger_alone(cluster: &Cluster) {
    let original = stored_ledger(cluster);
    let with_a_field = set_in_ledger(cluster, &original, json!({"encryption": {"addedLater": true}}));
    assert_refused(cluster, &with_a_field, "encryption.addedLater", "5");

    // The release cannot keep what the present code wrote, and leaves it for the next upgrade.
    set_in_ledger(cluster, &original, json!({}));
    cluster.apply(&json!({}));
    cluster.wait_until("Ready", "2/2");
    helm(cluster, &["rollback", "kubeturn", "1"]);
    wait_for_controller(cluster, "released");
    let present = stored_ledger(cluster);
    assert_refused(cluster, &present, "it has format 2 and this kubeturn reads format 1", "6");
    let copy = format!("tests/lab/lab exec cp1 install /dev/stdin /root/released <{RELEASE}/kubeturn");
    cluster.lab(&["run", "sh", "-ec", &copy]);
    assert_mentions(&cluster.node("cp1").try_sh("/root/released node status").unwrap_err(), &["it has format 2", FIX]);
}
