//! One lab cluster, taken down when it is dropped.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde_json::Value;

use crate::proxy::Proxy;
use crate::{Node, shape};

const IMAGE: &str = "lab.local/kubeturn";

/// What a cluster is booted with.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub planes: usize,
    pub workers: usize,
    /// A full Kubernetes version without the `v`. The default is the lab's.
    pub version: Option<&'static str>,
    /// YAML for kubeadm's `ClusterConfiguration`.
    pub kubeadm: &'static str,
    /// Whether the nodes save CPU, as `LAB_THRIFTY` in `docs/testing.md` says.
    pub is_thrifty: bool,
}

impl Layout {
    pub fn of(planes: usize, workers: usize) -> Self {
        Self { planes, workers, is_thrifty: true, ..Self::default() }
    }
}

pub struct Cluster {
    name: String,
    /// The control-plane nodes that have joined.
    pub(crate) planes: Mutex<BTreeSet<String>>,
    started: Instant,
    proxy: Mutex<Option<Proxy>>,
    /// Where its clients reach the API.
    address: Mutex<String>,
    /// The last progress line that was printed.
    pub(crate) said: Mutex<String>,
    /// Whether `apply` shortens the waits that a spec does not name.
    pub(crate) is_hurried: AtomicBool,
    /// Scripts that take back what a test did on the hosts, each with its node.
    pub(crate) tidying: Mutex<Vec<(String, String)>>,
    /// Whether it outlives this program.
    is_kept: bool,
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn lab(name: &str) -> Command {
    let mut lab = Command::new(root().join("tests/lab/lab"));
    lab.current_dir(root()).env("LAB_NAME", name);
    lab
}

/// Standard output, or standard error if the command fails.
pub(crate) fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| error.to_string())?;
    // A command that ends without reading says why on its standard error.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().map_err(|error| error.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stdout) + &text(&output.stderr)) }
}

impl Cluster {
    /// Boots a cluster and imports kubeturn's image.
    pub fn up(name: &str, planes: usize, workers: usize) -> Self {
        Self::start(name, &Layout { is_thrifty: false, ..Layout::of(planes, workers) })
    }

    pub fn start(name: &str, layout: &Layout) -> Self {
        let Layout { planes, workers, version, kubeadm, is_thrifty } = *layout;
        let binary = root().join("target/dist/kubeturn");
        assert!(binary.is_file(), "run `cargo xtask build` first");
        // So that runs on several versions can share a machine.
        let suffix = std::env::var("LAB_K8S").map(|version| format!("-{version}")).unwrap_or_default();
        let cluster = Self {
            name: format!("e2e-{name}{suffix}"),
            planes: Mutex::new((1..=planes).map(|number| format!("cp{number}")).collect()),
            started: Instant::now(),
            proxy: Mutex::default(),
            address: Mutex::new(shape::api_address().into()),
            said: Mutex::default(),
            is_hurried: AtomicBool::new(false),
            tidying: Mutex::default(),
            is_kept: false,
        };
        cluster.lab(&["down"]);
        let mut up = cluster.command();
        if std::env::var_os("LAB_KEEP").is_none() {
            up.env("LAB_OWNER", std::process::id().to_string());
        }
        if let Some(version) = version {
            up.env("LAB_K8S", version);
        }
        up.env("LAB_THRIFTY", if is_thrifty { "1" } else { "" });
        up.env("LAB_KUBEADM_EXTRA", kubeadm).args(["up", &planes.to_string(), &workers.to_string()]);
        run(&mut up, "").unwrap_or_else(|error| panic!("the lab did not boot: {error}"));
        cluster.lab(&["load", &format!("{IMAGE}:e2e"), &binary.display().to_string()]);
        cluster.say("up");
        cluster
    }

    pub(crate) fn begin_test(&self) {
        self.is_hurried.store(true, Ordering::Relaxed);
        // A proxy ends with the thread that started it, and each test has its own.
        *self.proxy.lock().expect("another thread failed") = None;
    }

    pub fn install(&self) {
        self.install_with(&[]);
    }

    /// `more` is for helm.
    pub fn install_with(&self, more: &[&str]) {
        let repository = format!("image.repository={IMAGE}");
        let chart = ["helm", "install", "kubeturn", "charts/kubeturn", "-n", "kubeturn-system", "--create-namespace"];
        self.lab(&[&chart[..], &["--set", &repository, "--set", "image.tag=e2e", "--wait"], more].concat());
    }

    /// The kustomize base, through an overlay that names the image.
    pub fn install_with_kustomize(&self) {
        let overlay = root().join("target").join(&self.name);
        let text =
            format!("resources: [../../config/default]\nimages: [{{name: kubeturn, newName: {IMAGE}, newTag: e2e}}]\n");
        let written =
            std::fs::create_dir_all(&overlay).and_then(|()| std::fs::write(overlay.join("kustomization.yaml"), text));
        written.expect("cannot write the overlay");
        self.kubectl(&["apply", "-k", &overlay.display().to_string()]);
        self.kubectl(&["-n", "kubeturn-system", "rollout", "status", "deployment/kubeturn", "--timeout=5m"]);
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Several clusters run at once, so each line names its own.
    pub fn say(&self, news: &str) {
        let prefix = format!("[{} {:>4}s] ", self.name, self.started.elapsed().as_secs());
        println!("{prefix}{}", news.trim_end().replace('\n', &format!("\n{prefix}")));
    }

    pub fn command(&self) -> Command {
        lab(&self.name)
    }

    pub fn try_lab(&self, args: &[&str], input: &str) -> Result<String, String> {
        run(self.command().args(args), input)
    }

    #[track_caller]
    pub fn lab(&self, args: &[&str]) -> String {
        self.try_lab(args, "").unwrap_or_else(|error| panic!("lab {}: {error}", args.join(" ")))
    }

    pub fn try_kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        self.try_lab(&[&["kubectl"], args].concat(), input)
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.lab(&[&["kubectl"], args].concat())
    }

    /// For a command that can be repeated, while an API server may be restarting.
    #[track_caller]
    pub fn kubectl_patiently(&self, args: &[&str], input: &str) -> String {
        let args = [&["--request-timeout=10s"], args].concat();
        crate::eventually(&args.join(" "), || {
            self.try_kubectl(&args, input).inspect_err(|error| self.say(error.trim())).ok()
        })
    }

    /// Reads one API path through the load balancer. `None` while the API is down or the object is missing.
    pub fn try_get(&self, path: &str) -> Option<Value> {
        serde_json::from_str(&self.try_text(path)?).ok()
    }

    pub fn try_text(&self, path: &str) -> Option<String> {
        self.proxy.lock().ok()?.get_or_insert_with(|| self.proxy()).text(path)
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.name, &self.address.lock().expect("another thread failed"))
    }

    /// Replaces the administrator's kubeconfig, for when the first one expires.
    pub fn use_kubeconfig(&self, text: &str) {
        self.try_lab(&["run", "sh", "-c", "cat >$KUBECONFIG"], text).expect("cannot store the kubeconfig");
        *self.proxy.lock().expect("another thread failed") = None;
    }

    /// For when the administrator's kubeconfig has been changed in place.
    pub fn reconnect(&self) {
        let server = self.kubectl(&["config", "view", "--minify", "-o", "jsonpath={.clusters[0].cluster.server}"]);
        let address = server.trim().trim_start_matches("https://").trim_end_matches(":6443");
        *self.address.lock().expect("another thread failed") = address.into();
        *self.proxy.lock().expect("another thread failed") = None;
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        crate::eventually(path, || self.try_get(path))
    }

    pub fn create(&self, object: &Value) {
        self.kubectl_patiently(&["apply", "-f", "-"], &object.to_string());
    }

    pub fn node(&self, name: &str) -> Node<'_> {
        Node { cluster: self, name: name.into() }
    }

    pub fn planes(&self) -> Vec<Node<'_>> {
        self.planes.lock().expect("another thread failed").iter().map(|name| self.node(name)).collect()
    }

    pub fn cordoned(&self) -> Vec<String> {
        let nodes = self.get("/api/v1/nodes");
        let cordoned = items(&nodes).iter().filter(|node| node["spec"]["unschedulable"] == true);
        cordoned.map(|node| text(&node["metadata"]["name"])).collect()
    }

    pub fn kubeadm_config(&self) -> String {
        text(&self.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")["data"]["ClusterConfiguration"])
    }

    /// The configuration that a node's kubelet has in effect.
    pub fn kubelet_config(&self, node: &str) -> Value {
        self.get(&format!("/api/v1/nodes/{node}/proxy/configz"))["kubeletconfig"].take()
    }

    pub fn pods(&self, namespace: &str, labels: &str) -> Vec<Value> {
        items(&self.get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={labels}"))).to_vec()
    }

    /// Of the controller and of the agents. An agent's pod may go between the list and the read.
    pub fn kubeturn_logs(&self) -> String {
        let pods = "app.kubernetes.io/name=kubeturn";
        self.kubectl_patiently(&["-n", "kubeturn-system", "logs", "-l", pods, "--tail=-1"], "")
    }

    pub fn controller_node(&self) -> String {
        text(&self.pods("kubeturn-system", "app.kubernetes.io/component=controller")[0]["spec"]["nodeName"])
    }

    /// The node that holds the floating address, if the cluster has one.
    pub fn address_holder(&self) -> Option<String> {
        let path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/plndr-cp-lock";
        shape::Shape::FloatingAddress.is_on().then(|| text(&self.get(path)["spec"]["holderIdentity"]))
    }

    /// The PID of every component on every node. Equal lists mean that nothing restarted.
    pub fn pids(&self) -> Vec<String> {
        self.planes().iter().map(Node::pids).collect()
    }

    /// Call it before a renewal, whose restart annotations stay in these manifests until they next change.
    pub fn borrow_renewed_manifests(&self) {
        for node in self.planes() {
            node.borrow("/etc/kubernetes/manifests/kube-controller-manager.yaml");
            node.borrow("/etc/kubernetes/manifests/kube-scheduler.yaml");
        }
    }

    pub fn manifests(&self) -> Vec<String> {
        self.planes().iter().map(Node::manifests).collect()
    }

    /// Waits until the API shows every node and static pod as Ready.
    pub fn wait_healthy(&self) {
        let is_ready = |object: &Value| {
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        };
        crate::until("a healthy cluster", || {
            let pods = self.pods("kube-system", "tier=control-plane");
            pods.len() == shape::components().count() * self.planes().len()
                && pods.iter().chain(items(&self.get("/api/v1/nodes"))).all(is_ready)
        });
    }

    /// Prints what helps to find a failure's cause. With `LAB_KEEP` set, the cluster then stays up.
    pub(crate) fn explain(&mut self) {
        self.is_kept = std::env::var_os("LAB_KEEP").is_some();
        let kubectl = |args: &[&str]| self.try_kubectl(&[&["--request-timeout=5s"], args].concat(), "");
        let mut outputs = vec![
            kubectl(&["get", "clusterconfig,nodestates,nodes"]),
            kubectl(&["get", "pods", "-A", "-o", "wide"]),
            kubectl(&["-n", "kubeturn-system", "logs", "deployment/kubeturn", "--tail=40"]),
        ];
        outputs.extend(self.planes().iter().map(|node| node.try_sh("journalctl -u 'kubeturn*' --no-pager -n 25")));
        for output in outputs {
            self.say(&output.unwrap_or_else(|error| error));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.explain();
        }
        if !self.is_kept {
            let _ = self.try_lab(&["down"], "");
        }
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
