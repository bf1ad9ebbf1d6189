//! Judges a change by the kubelet's configuration in effect before and after it, so a flag meets the same rules as a field.

use std::collections::BTreeMap;

use kubeturn_api::Guard;
use serde_json::{Value, json};

use super::admission::{RESOURCES, held_back};
use crate::document::quantity;
use crate::document::tree::{self, Tree};
use crate::guards::Finding;
use crate::{items, text};

/// The kernel settings that the kubelet wants and that differ from the kernel's defaults.
const KERNEL: [(&str, &str); 3] =
    [("vm.overcommit_memory", "1"), ("kernel.panic", "10"), ("kernel.panic_on_oops", "1")];
/// Two renewals then fit in the controller manager's default grace period, which is 40 s before Kubernetes 1.32.
const LONGEST_LEASE_SECONDS: u64 = 80;
const VOLATILE: [&str; 4] = ["/tmp/", "/dev/shm/", "/run/", "/var/run/"];

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The text of the `sysctl.d` files, in the order in which they are read at boot.
    pub boot_sysctls: String,
    pub fstab: String,
    /// For each eviction signal, what is available now and the capacity.
    pub signals: BTreeMap<&'static str, (f64, f64)>,
    pub cpus: Option<f64>,
    /// The cgroups that systemd makes at every boot, as `/system.slice`.
    pub boot_cgroups: Vec<String>,
}

struct Change<'a> {
    before: &'a Tree,
    after: &'a Tree,
    findings: Vec<Finding>,
}

impl Change<'_> {
    /// A fault that the node already has is not this change's doing.
    fn warn(&mut self, guard: Guard, path: &[&str], is_fault: impl Fn(&Value) -> bool, problem: &str) {
        let new = tree::get(self.after, path).filter(|new| Some(*new) != tree::get(self.before, path));
        if new.is_some_and(is_fault) {
            let field = format!("kubelet.config.{}", path.join("."));
            self.findings.push(Finding { guard: Some(guard), field, problem: problem.into() });
        }
    }
}

pub fn check(before: &Tree, after: &Tree, facts: &Facts) -> Vec<Finding> {
    let mut change = Change { before, after, findings: Vec::new() };
    access(&mut change);
    next_boot(&mut change, facts);
    change.warn(
        Guard::Heartbeat,
        &["nodeLeaseDurationSeconds"],
        |seconds| seconds.as_u64().is_some_and(|seconds| seconds > LONGEST_LEASE_SECONDS),
        "would turn the node NotReady again and again, since the kubelet renews its Lease after a quarter of this. Keep \
         it to 80, or first raise the controller manager's node-monitor-grace-period to half of it",
    );
    for (signal, (available, capacity)) in &facts.signals {
        let is_crossed = |value: &Value| quantity::threshold(value, *capacity).is_some_and(|least| least > *available);
        let problem = "is above what the node has available now, so pods would be evicted at once, and no undo brings \
                       them back. Free some first, or choose a lower threshold";
        for kind in ["evictionHard", "evictionSoft"] {
            change.warn(Guard::Eviction, &[kind, signal], is_crossed, problem);
        }
    }
    // The kubelet checks this only after the point that a rehearsal can reach.
    for (resource, signal) in RESOURCES {
        let capacity =
            if resource == "cpu" { facts.cpus } else { facts.signals.get(signal).map(|(_, capacity)| *capacity) };
        if capacity.is_some_and(|all| {
            held_back(after, resource, signal, all) > held_back(before, resource, signal, all).max(all)
        }) {
            let problem =
                format!("holds back more than the node has of {resource}. Lower kubeReserved or systemReserved");
            change.findings.insert(0, Finding { guard: None, field: "kubelet.config".into(), problem });
        }
    }
    change.findings
}

fn access(change: &mut Change) {
    let open = "would let anyone who reaches the node read about its pods, or run commands in them. Give clients a \
                service account and RBAC rules for the nodes/* resources";
    let closed = "would keep the API server from the kubelet, which ends kubectl logs and exec. Leave it as it is";
    let rules = [
        (Guard::AnonymousAuth, &["authentication", "anonymous", "enabled"][..], json!(true), open),
        (Guard::Authorization, &["authorization", "mode"], json!("AlwaysAllow"), open),
        (Guard::Unreachable, &["enableServer"], json!(false), closed),
        (Guard::Unreachable, &["enableDebuggingHandlers"], json!(false), closed),
        (Guard::Unreachable, &["address"], json!("127.0.0.1"), closed),
        (
            Guard::DropsDefault,
            &["rotateCertificates"],
            json!(false),
            "would let the kubelet's certificate expire, and the node leave the cluster. Leave it on",
        ),
    ];
    for (guard, path, fault, problem) in rules {
        change.warn(guard, path, |value| *value == fault, problem);
    }
    change.warn(Guard::Unreachable, &["authentication", "x509", "clientCAFile"], |_| true, closed);
}

/// The running system hides these faults, since the present kubelet or a person has prepared it.
fn next_boot(change: &mut Change, facts: &Facts) {
    let at_boot = |name: &str| {
        let mut settings = facts.boot_sysctls.lines().filter_map(|line| line.split_once('='));
        settings.rfind(|(key, _)| key.trim().trim_start_matches('-').replace('/', ".") == name).map(|(_, v)| v.trim())
    };
    let unset = KERNEL.iter().filter(|(name, value)| at_boot(name) != Some(value));
    let unset = crate::list(unset.map(|(name, value)| format!("{name}={value}")));
    let problem = format!("would stop the kubelet at the next boot. First put {unset} in a file in /etc/sysctl.d");
    change.warn(Guard::NextBoot, &["protectKernelDefaults"], |on| *on == true && !unset.is_empty(), &problem);

    let mut mounts = facts.fstab.lines().filter(|line| !line.trim_start().starts_with('#') && !line.contains("noauto"));
    let has_swap = mounts.any(|line| line.split_whitespace().nth(2) == Some("swap"));
    let problem =
        "would stop the kubelet at the next boot, which turns on the swap in /etc/fstab. Remove that line first";
    change.warn(Guard::NextBoot, &["failSwapOn"], |on| *on == true && has_swap, problem);

    let is_volatile = |path: &Value| VOLATILE.iter().any(|folder| text(path).starts_with(folder));
    for field in ["tlsCertFile", "tlsPrivateKeyFile"] {
        change.warn(Guard::NextBoot, &[field], is_volatile, "names a file that a boot removes. Keep it under /etc");
    }
    for (field, enforced) in [("kubeReservedCgroup", "kube-reserved"), ("systemReservedCgroup", "system-reserved")] {
        let is_made =
            |cgroup: &Value| facts.boot_cgroups.iter().any(|made| made[1..] == *text(cgroup).trim_matches('/'));
        let is_enforced = |list: &Value| items(list).iter().any(|kind| text(kind).starts_with(enforced));
        let problem =
            "needs a cgroup that nothing is known to make at the next boot. Use a systemd slice that is enabled";
        if change.after.get("enforceNodeAllocatable").is_some_and(is_enforced)
            && !change.after.get(field).is_none_or(is_made)
        {
            change.warn(Guard::NextBoot, &[field], |_| true, problem);
            change.warn(Guard::NextBoot, &["enforceNodeAllocatable"], |_| true, problem);
        }
    }
}
