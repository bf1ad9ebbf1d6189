//! What an administrator does with kubeadm over a cluster's life: add, replace and upgrade nodes.

use serde_json::{Value, json};

use crate::cluster::run;
use crate::{Cluster, Node};

impl Cluster {
    /// The version in `kubeadm-config`, without the `v`.
    pub fn version(&self) -> String {
        let stored = self.kubeadm_config();
        let version = stored.lines().find_map(|line| line.strip_prefix("kubernetesVersion: v"));
        version.expect("kubeadm-config names no version").into()
    }

    /// Serves that release, and returns the part of a spec that upgrades to it.
    #[track_caller]
    pub fn release(&self, version: &str) -> Value {
        let url = self.lab(&["serve-release", version]);
        json!({"kubernetesVersion": format!("v{version}"), "upgrade": {"binaries": {"baseURL": url.trim()}}})
    }

    /// Powers a node on without joining it. A new one gets the cluster's present version.
    #[track_caller]
    pub fn boot(&self, name: &str) -> Node<'_> {
        let node = self.node(name);
        let booted = run(self.command().env("LAB_K8S", self.version()).args(["boot", name, &node.address()]), "");
        booted.unwrap_or_else(|error| panic!("{name} did not boot: {error}"));
        node
    }

    /// Boots a control-plane node and gives it the spec's files from `cp1`, as the manual says. Returns the output.
    #[track_caller]
    pub fn prepare(&self, name: &str) -> String {
        self.boot(name);
        let lab = "tests/lab/lab exec";
        let copy = format!(
            "{lab} cp1 cat /opt/kubeturn/bin/kubeturn | {lab} {name} install /dev/stdin /root/kubeturn
             {lab} cp1 /opt/kubeturn/bin/kubeturn node bundle | {lab} {name} /root/kubeturn node prepare --from -"
        );
        self.lab(&["run", "sh", "-ec", &copy])
    }

    /// Boots the node unless it runs, then joins it: `cpN` to the control plane, `wN` as a worker.
    #[track_caller]
    pub fn join(&self, name: &str) -> Node<'_> {
        self.join_with(name, &[])
    }

    /// `extra_args` are for `kubeadm join`.
    #[track_caller]
    pub fn join_with(&self, name: &str, extra_args: &[&str]) -> Node<'_> {
        let node = self.boot(name);
        self.lab(&[&["join", name], extra_args].concat());
        if node.is_control_plane() {
            self.planes.lock().expect("another thread failed").insert(name.into());
        }
        self.say(&format!("{name} joined"));
        node
    }

    /// Destroys the machine. Its Node and its etcd member stay until the test removes them.
    #[track_caller]
    pub fn wipe(&self, name: &str) {
        self.lab(&["wipe", name]);
        self.planes.lock().expect("another thread failed").remove(name);
    }
}

impl Node<'_> {
    /// Installs that kubeadm and runs `upgrade apply` on the `first` node, else `upgrade node`. Returns its output.
    #[track_caller]
    pub fn upgrade(&self, version: &str, first: bool, extra_args: &[&str]) -> String {
        self.cluster.lab(&["install", &self.name, version, "kubeadm"]);
        let target = format!("v{version}");
        let action: &[&str] = if first { &["apply", &target, "--yes"] } else { &["node"] };
        let output = self.cluster.lab(&[&["upgrade", &self.name], action, extra_args].concat());
        self.cluster.say(&format!("kubeadm upgraded {} to {version}", self.name));
        output
    }

    /// Installs and restarts that kubelet, and waits until the Node reports it.
    #[track_caller]
    pub fn upgrade_kubelet(&self, version: &str) {
        self.cluster.lab(&["install", &self.name, version, "kubelet", "kubectl"]);
        self.sh("systemctl daemon-reload; systemctl restart kubelet");
        let path = format!("/api/v1/nodes/{}", self.registered_name());
        crate::until(&format!("kubelet {version} on {}", self.name), || {
            let node = self.cluster.get(&path);
            let reported = node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap_or_default();
            reported.split(['-', '+']).next() == Some(&format!("v{version}"))
        });
    }
}
