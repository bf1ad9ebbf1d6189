//! Upgrades from `kubernetesVersion`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kubeturn_e2e::{Cluster, Monitor, Node, Status, arg, args, assert_mentions, resource, until, with};
use serde_json::{Value, json};

use crate::upgrade::{NEW, OLD};
use crate::workload;

const PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const AUDIT: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n";
/// The old version has both, and the new one neither.
const GONE: [&str; 2] = ["DevicePluginCDIDevices", "PodDisruptionConditions"];

/// What must be in place throughout.
fn settings() -> Value {
    let memory = json!({"name": "kube-scheduler", "resources": {"requests": {"memory": "64Mi"}}});
    let rest = json!({
        "apiServer": {"files": [{"name": "audit.yaml", "flag": "audit-policy-file", "content": AUDIT}]},
        "scheduler": {"patches": [{"patch": {"spec": {"containers": [memory]}}}]},
        "kubelet": {"config": {"maxPods": 150}},
    });
    with(arg("apiServer", "audit-log-path", "-"), rest)
}

fn manual() -> Value {
    json!({"rollout": {"approval": "Manual"}})
}

#[track_caller]
fn assert_process(node: &Node, name: &str, version: &str) {
    let pid = node.sh(&format!("pgrep -o -f '^[^ ]*{name} '"));
    let said = node.sh(&format!("/proc/{}/exe --version", pid.trim()));
    assert_eq!(said.trim(), format!("Kubernetes v{version}"), "{name} on {}", node.name);
}

#[track_caller]
fn assert_upgraded(cluster: &Cluster) {
    for node in cluster.planes().into_iter().chain([cluster.node("w1")]) {
        let pods = PODS.into_iter().filter(|_| node.is_control_plane());
        pods.chain(["kubelet", "kube-proxy"]).for_each(|name| assert_process(&node, name, NEW));
        assert_mentions(&node.sh("kubeadm version -o short"), &[NEW]);
        assert_mentions(&node.sh("kubectl version --client"), &[NEW]);
        assert_mentions(&node.sh("cat /var/lib/kubelet/instance-config.yaml"), &["containerd.sock"]);
        assert_eq!(node.sh("find /usr/bin /opt/kubeturn -name '.*kubeturn*' -o -path '*/releases/*'"), "");
    }
    assert!(cluster.manifests().iter().all(|text| !text.contains("emulated-version")));
    assert_eq!(cluster.version(), NEW);
    assert!(cluster.cordoned().is_empty());
}

/// An inspection compares each manifest and `config.yaml` with what the new kubeadm writes.
#[track_caller]
fn assert_as_kubeadm_would_leave(cluster: &Cluster) {
    let inspected = cluster.kubeturn("inspect");
    assert!(inspected.code == 0 && !inspected.out.contains("lost"), "{inspected:?}");
    let plan = format!("kubeadm upgrade plan v{NEW} --ignore-preflight-errors=SystemVerification");
    assert_mentions(&cluster.node("cp1").sh(&plan), &[&format!("Cluster version: {NEW}")]);
}

fn plan(cluster: &Cluster, spec: &Value) -> kubeturn_e2e::Ran {
    cluster.kubeturn_with("plan -f -", &resource(spec).to_string())
}

/// Also shows that nothing has restarted, and that no node has been cordoned.
#[track_caller]
fn assert_stopped(cluster: &Cluster, spec: &Value, words: &[&str]) {
    let marks = || cluster.kubectl(&["get", "nodes", "-o", r"jsonpath={..annotations.kubeturn\.dev/released}"]);
    let before = (cluster.pids(), cluster.node("w1").sh("pidof kubelet"), marks());
    assert_mentions(&cluster.stall(spec).message, words);
    assert_eq!((cluster.pids(), cluster.node("w1").sh("pidof kubelet"), marks()), before);
}

pub fn one_field_is_checked_and_then_upgrades_every_process(cluster: &Cluster) {
    let first = cluster.node("cp1");
    let release = cluster.release(NEW);
    cluster.install();

    let gates = GONE.map(|gate| format!("{gate}=true")).join(",");
    let mut rejected = with(release.clone(), arg("scheduler", "feature-gates", &gates));
    rejected["kubelet"] = json!({"config": {"featureGates": {GONE[0]: true}}});
    let named = [0, 1].map(|index| format!("feature gate {} of scheduler", GONE[index]));
    let ran = plan(cluster, &rejected);
    assert_ne!(ran.code, 0);
    assert_mentions(&(ran.out + &ran.error), &[&named[0], &named[1], &format!("gate {} of kubelet", GONE[0])]);
    assert_stopped(cluster, &rejected, &[&named[0]]);
    assert_stopped(cluster, &json!({"kubernetesVersion": "v1.35.0"}), &["cannot skip a minor"]);

    let expiry = || first.sh("openssl x509 -in /etc/kubernetes/pki/apiserver.crt -noout -enddate");
    let before = expiry();
    cluster.roll(&with(release, settings()));
    assert_upgraded(cluster);
    assert_ne!(expiry(), before);
    assert!(first.runs("kube-apiserver", "--audit-log-path=-") && first.manifests().contains("memory: 64Mi"));
    assert_eq!(cluster.kubelet_config("w1")["maxPods"], 150);
    assert_stopped(cluster, &json!({"kubernetesVersion": OLD}), &["cannot go down"]);
}

pub fn three_nodes_are_upgraded_with_no_failed_write(cluster: &Cluster) {
    let spec = with(cluster.release(NEW), settings());
    cluster.install();
    workload::deploy(cluster, 2, 1);
    plan(cluster, &spec).says(0, &["phase 4 of 6", "the point of no return", &format!("kube-apiserver:v{NEW}")]);

    // The proxy ends with the thread that starts it, so this one does.
    cluster.wait_healthy();
    let (monitor, is_over) = (Monitor::start(cluster), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| fewest_available(cluster, &is_over));
        let rolled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| cluster.roll(&spec)));
        is_over.store(true, Ordering::Relaxed);
        assert!(rolled.is_ok() && watcher.join().unwrap() >= 1);
    });
    monitor.finish();
    assert_upgraded(cluster);
    assert_as_kubeadm_would_leave(cluster);
    assert_mentions(&cluster.node("cp1").sh("/opt/kubeturn/bin/kubeturn node etcd"), &["leader", "snapshots/upgrade-"]);

    cluster.join("w2");
    cluster.wait_updated("5/5");
}

fn fewest_available(cluster: &Cluster, is_over: &AtomicBool) -> u64 {
    let mut fewest = u64::MAX;
    while !is_over.load(Ordering::Relaxed) {
        // A kubelet that restarts calls its pods unready for a moment, although they run on.
        if let Some(pods) = cluster.try_get("/api/v1/namespaces/default/pods?labelSelector=app%3Dworkload") {
            let runs =
                |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
            fewest =
                pods["items"].as_array().map_or(fewest, |pods| fewest.min(pods.iter().filter(runs).count() as u64));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    assert_ne!(fewest, u64::MAX, "the workload was never seen");
    fewest
}

pub fn an_upgrade_is_stopped_taken_back_and_outlasts_power_cuts(cluster: &Cluster) {
    let (first, worker) = (cluster.node("cp1"), cluster.node("w1"));
    let release = cluster.release(NEW);
    cluster.install();
    is_stopped_beforehand(cluster, &release);

    first.add_flag_by_hand("kube-scheduler", "--v=1");
    until("the hand edit", || first.runs("kube-scheduler", "--v=1"));
    cluster.wait_healthy();
    let before = first.manifests();
    approve_revision(cluster, &with(release.clone(), manual()));
    let held = cluster.wait_for("the hold", |status| status.whole["upgrade"]["approval"].is_string());
    assert_eq!(held.whole["upgrade"]["isReversible"], true);
    for name in PODS {
        assert_process(&first, name, NEW);
    }
    assert_eq!(cluster.get("/version")["emulationMinor"], "33");
    cluster.roll(&json!({}));
    for name in PODS {
        assert_process(&first, name, OLD);
    }
    assert_eq!((first.manifests(), cluster.version()), (before, OLD.into()));

    // The revision is approved already, and the hold is not.
    cluster.apply(&with(release, manual()));
    cut_power_when(&first, "grep -qs emulated-version /etc/kubernetes/manifests/kube-apiserver.yaml");
    assert!(!first.manifests().contains(NEW));
    cluster.wait_for("the hold", |status| status.whole["upgrade"]["approval"].is_string());
    cluster.kubeturn("approve").says(0, &["Approved the next phase for kubernetesVersion"]);
    cluster.wait_for("the kubelets", |status| status.pass().contains("kubelets"));
    cut_power_when(&worker, "[ ! -L /usr/bin/kubelet ]");
    assert_mentions(&worker.sh("kubelet --version"), &[OLD]);
    cluster.wait_ready();
    assert_upgraded(cluster);
    assert!(first.runs("kube-scheduler", "--v=1"));
}

/// Each spec differs from the last, so that it is tried.
fn is_stopped_beforehand(cluster: &Cluster, release: &Value) {
    let (first, worker) = (cluster.node("cp1"), cluster.node("w1"));
    let tried = |number: u32| with(release.clone(), json!({"coreDNS": {"replicas": number}}));

    let checksum = format!("$(dirname $KUBECONFIG)/releases/v{NEW}/bin/linux/amd64/kubeadm.sha256");
    cluster.lab(&["run", "sh", "-ec", &format!("echo {} >{checksum}", "0".repeat(64))]);
    assert_stopped(cluster, &tried(1), &["kubeadm does not match its checksum"]);
    assert_eq!(first.sh("find /opt/kubeturn/releases -type f"), "");
    cluster.release(NEW);

    let image = format!("registry.k8s.io/kube-scheduler:v{NEW}");
    first.sh(&format!("ctr -n k8s.io images tag {image} lab.local/kept:1; ctr -n k8s.io images rm {image}"));
    assert_stopped(cluster, &tried(2), &[&image, "cannot be pulled"]);
    first.sh(&format!("ctr -n k8s.io images tag lab.local/kept:1 {image}"));

    let package = "Package: kubelet\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nStatus: install ok installed\\nDescription: none\\n";
    worker.sh(&format!(
        "cd /var/lib/dpkg; cp status /root; printf '\\n{package}' >>status; echo /usr/bin/kubelet >info/kubelet.list"
    ));
    assert_stopped(cluster, &tried(3), &["w1", "dpkg owns /usr/bin/kubelet", "{guard: Packaged, field: kubelet}"]);
    worker.sh("cd /var/lib/dpkg; mv /root/status .; rm info/kubelet.list");

    // Unpinned, 1.34 brings etcd 3.6.
    let stored = cluster.kubeadm_config();
    let store = |text: &str| {
        let patch = json!({"data": {"ClusterConfiguration": text}}).to_string();
        cluster.kubectl(&["-n", "kube-system", "patch", "configmap", "kubeadm-config", "-p", &patch]);
    };
    store(&stored.replace("    imageTag: 3.5.16-0\n", ""));
    assert_stopped(cluster, &tried(4), &["etcd 3.5.16 is too old for that step"]);
    store(&stored);

    let beta = args("apiServer", &[("runtime-config", "admissionregistration.k8s.io/v1beta1=true")]);
    cluster.roll(&beta);
    cluster.get("/apis/admissionregistration.k8s.io/v1beta1/validatingadmissionpolicies");
    let removed = "validatingadmissionpolicies.v1beta1.admissionregistration.k8s.io";
    assert_stopped(cluster, &with(release.clone(), beta), &[&format!("{{guard: RemovedApi, field: {removed}}}")]);
    cluster.roll(&json!({}));
}

fn approve_revision(cluster: &Cluster, spec: &Value) {
    cluster.apply(spec);
    cluster.wait_for("the plan", |status: &Status| status.reason == "AwaitingApproval");
    cluster.kubeturn("approve").says(0, &["Approved revision"]);
}

fn cut_power_when(node: &Node, condition: &str) {
    node.sh(&format!("timeout 480 sh -c 'until {condition}; do sleep 0.2; done'"));
    node.cut_power();
}
