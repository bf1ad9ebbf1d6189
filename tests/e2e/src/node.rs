//! A shell on one lab node.

use serde_json::Value;

use crate::{Cluster, Proxy};

pub const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

const ETCDCTL: &str = "etcdctl --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/server.crt \
                       --key /etc/kubernetes/pki/etcd/server.key";

pub struct Node<'a> {
    pub(crate) cluster: &'a Cluster,
    pub name: String,
}

/// Prints the PID of a component's real process. A rehearsal's copy is in another network namespace.
pub(crate) fn find(component: &str) -> String {
    format!("pgrep --ns 1 --nslist net -f '^{component} '")
}

impl Node<'_> {
    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        self.cluster.try_lab(&["exec", &self.name, "sh", "-ec", script], "")
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).unwrap_or_else(|error| panic!("{}: {script}: {error}", self.name))
    }

    pub fn write(&self, path: &str, content: &str) {
        let script = format!("mkdir -p \"$(dirname {path})\"; cat >{path}");
        self.cluster.try_lab(&["exec", &self.name, "sh", "-ec", &script], content).expect("cannot write on the node");
    }

    /// Runs the script when the test is over and kubeturn has gone. What was asked for last runs first.
    pub fn afterwards(&self, script: &str) {
        self.cluster.tidying.lock().expect("another thread failed").push((self.name.clone(), script.into()));
    }

    /// Puts a file or folder back as it is now when the test is over, or removes it if it does not exist yet.
    pub fn borrow(&self, path: &str) {
        let copy =
            self.sh(&format!("copy=$(mktemp -dp /root)/copy; [ ! -e {path} ] || cp -a {path} $copy; echo $copy"));
        let copy = copy.trim();
        self.afterwards(&format!("if [ -e {copy} ]; then mv -T {copy} {path}; else rm -rf {path}; fi"));
    }

    /// Runs a command in the background until the test is over.
    pub fn serve(&self, unit: &str, command: &str) {
        self.sh(&format!("systemd-run --quiet --collect --unit {unit} {command}"));
        self.afterwards(&format!("systemctl stop {unit} || true"));
    }

    /// Cuts the power and restores it. Returns once the kubelet has been started.
    pub fn cut_power(&self) {
        self.cluster.lab(&["halt", &self.name]);
        self.cluster.lab(&["boot", &self.name]);
        crate::until("the kubelet", || self.try_sh("systemctl is-active kubelet").is_ok());
    }

    /// The agent's journal, or null if there is none.
    pub fn journal(&self) -> Value {
        serde_json::from_str(&self.try_sh("cat /var/lib/kubeturn/journal.json").unwrap_or_default()).unwrap_or_default()
    }

    pub fn address(&self) -> String {
        let number: u8 = self.name.trim_start_matches(char::is_alphabetic).parse().expect("a node is cpN or wN");
        format!("10.77.0.{}", number + if self.is_control_plane() { 10 } else { 100 })
    }

    /// The name of its Node, which only [`crate::Shape::LongNames`] sets apart from its hostname.
    pub fn registered_name(&self) -> String {
        self.cluster.lab(&["name", &self.name]).trim().into()
    }

    /// To its own API server, past the load balancer.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.cluster.name(), &self.address())
    }

    pub fn is_control_plane(&self) -> bool {
        self.name.starts_with("cp")
    }

    /// Empty if the component is not running.
    fn proc_file(&self, component: &str, file: &str) -> Vec<String> {
        let content = self.try_sh(&format!("cat /proc/$({})/{file}", find(component))).unwrap_or_default();
        content.split_terminator('\0').map(String::from).collect()
    }

    /// Whether the running process has this argument.
    pub fn runs(&self, component: &str, argument: &str) -> bool {
        self.proc_file(component, "cmdline").iter().any(|word| word == argument)
    }

    pub fn environment(&self, component: &str) -> Vec<String> {
        self.proc_file(component, "environ")
    }

    /// Where the component's own view of a path is.
    pub fn inside(&self, component: &str, path: &str) -> String {
        format!("/proc/{}/root{path}", self.pid(component))
    }

    pub fn pid(&self, component: &str) -> String {
        self.sh(&find(component)).trim().into()
    }

    pub fn pids(&self) -> String {
        self.sh(&crate::shape::components().map(find).collect::<Vec<_>>().join("; "))
    }

    /// Every file in the folder, hidden ones too.
    pub fn manifests(&self) -> String {
        self.sh("cd /etc/kubernetes/manifests; ls -A; cat ./*")
    }

    /// As an administrator would, with a comment.
    pub fn add_flag_by_hand(&self, component: &str, flag: &str) {
        self.borrow(&format!("/etc/kubernetes/manifests/{component}.yaml"));
        let edit = format!("s|^    - {component}$|&\\n    # by hand\\n    - {flag}|");
        self.sh(&format!("cd /etc/kubernetes/manifests; sed '{edit}' {component}.yaml >.edit; chmod 600 .edit; mv .edit {component}.yaml"));
    }

    /// The API server's certificate, as text.
    pub fn api_certificate(&self) -> String {
        self.sh("openssl x509 -in /etc/kubernetes/pki/apiserver.crt -noout -text")
    }

    pub fn etcdctl(&self, args: &str) -> String {
        self.sh(&format!("{ETCDCTL} {args}"))
    }

    pub fn leads_etcd(&self) -> bool {
        self.sh("curl -s 127.0.0.1:2381/metrics").contains("etcd_server_is_leader 1")
    }

    /// Listens on a loopback port, so that a component cannot.
    pub fn occupy(&self, port: u16) {
        self.serve(&format!("occupy-{port}"), &format!("busybox httpd -f -p 127.0.0.1:{port} -h /srv"));
    }
}
