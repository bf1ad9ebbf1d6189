//! Judges a change by comparing the manifest before and after it, so that every route to a value is covered:
//! an argument, a removal, a variable, a volume or a patch.

mod access;
mod agent;
mod capabilities;
mod defaults;
mod locked;
mod network;
mod storage;
mod upkeep;

use std::fmt;
use std::path::Path;

use kubeturn_api::{AcceptedRisk, Guard};

use crate::manifest::{EXPANSION_LIMIT, Manifest, Mount, Plan};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// `None` if it cannot be waived.
    pub guard: Option<Guard>,
    pub field: String,
    /// Completes a sentence that starts with the field, then says what to do instead.
    pub problem: String,
}

impl Finding {
    fn waiver(&self) -> Option<AcceptedRisk> {
        self.guard.map(|guard| AcceptedRisk { guard, field: self.field.clone() })
    }

    pub fn is_waived(&self, risks: &[AcceptedRisk]) -> bool {
        self.waiver().is_some_and(|waiver| risks.contains(&waiver))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}.", self.field, self.problem)?;
        self.waiver().map_or(Ok(()), |waiver| write!(f, " To go ahead anyway, add to acceptRisks: {waiver}"))
    }
}

/// What the guards need to know beyond the manifests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub etcd_database_bytes: Option<u64>,
    /// The content of the file that `encryption-provider-config` names would change.
    pub rewrites_encryption: bool,
}

/// Findings that cannot be waived come first.
pub fn check(plan: &Plan, facts: Facts) -> Vec<Finding> {
    // The other guards would read values that are cut short.
    if plan.after.expands_too_far() || plan.unpatched.expands_too_far() {
        let problem = format!(
            "would grow by more than {EXPANSION_LIMIT} bytes once each $(NAME) in the pod is filled in. Use fewer \
             references"
        );
        return vec![Finding { guard: None, field: plan.after.field("extraEnvs"), problem }];
    }
    let mut findings = judge(&plan.before, &plan.after, facts);
    findings.extend(needs_patch(plan, facts));
    findings.sort_by_key(|finding| finding.guard.is_some());
    findings
}

fn judge(before: &Manifest, after: &Manifest, facts: Facts) -> Vec<Finding> {
    let mut change = Change { before, after, facts, findings: Vec::new() };
    for rules in [
        locked::check,
        agent::check,
        access::check,
        network::check,
        defaults::check,
        storage::check,
        upkeep::check,
        capabilities::check,
    ] {
        rules(&mut change);
    }
    change.findings
}

/// Flags that are sound only together with a patch, which `kubeadm upgrade` and `kubeadm join` leave out.
///
/// Every revision is published whole, so the flags that the node already has from an earlier one count too.
fn needs_patch(plan: &Plan, facts: Facts) -> Vec<Finding> {
    let Plan { unowned, unpatched, after, .. } = plan;
    if unpatched == after {
        return Vec::new();
    }
    let (harmful_alone, anyway) = (judge(unowned, unpatched, facts), judge(unowned, after, facts));
    let (mut patched_in, kept) = (after.mounts(), unpatched.mounts());
    patched_in.retain(|mount| !kept.contains(mount));
    let needs = |flag: &String| {
        let field = after.field(flag);
        let names = |findings: &[Finding]| findings.iter().any(|finding| finding.field == field);
        let unmounted = |path: &String| {
            let path = Path::new(path);
            patched_in.iter().any(|mount| path.starts_with(&mount.path)) && unpatched.mount_of(path).is_none()
        };
        let needs_mount = || !patched_in.is_empty() && unpatched.values(flag).iter().any(unmounted);
        ((names(&harmful_alone) && !names(&anyway)) || needs_mount()) && unpatched.values(flag) != unowned.values(flag)
    };
    let finding = |flag: String| Finding {
        guard: Some(Guard::NeedsPatch),
        field: after.field(&flag),
        problem:
            "works only with a patch, and kubeadm upgrade and join drop patches. Use extraVolumes for a mount, or \
                  move the flag into the patch. If waived, the flag is left out of kubeadm-config"
                .into(),
    };
    unpatched.flag_names().into_iter().filter(needs).map(finding).collect()
}

struct Change<'a> {
    before: &'a Manifest,
    after: &'a Manifest,
    facts: Facts,
    findings: Vec<Finding>,
}

impl Change<'_> {
    fn alters(&self, flag: &str) -> bool {
        self.before.values(flag) != self.after.values(flag)
    }

    /// A fault that the node already has is not this change's doing.
    fn introduces(&self, fault: impl Fn(&Manifest) -> bool) -> bool {
        fault(self.after) && !fault(self.before)
    }

    fn refuse(&mut self, name: &str, problem: impl Into<String>) {
        self.findings.push(Finding { guard: None, field: self.after.field(name), problem: problem.into() });
    }

    fn warn(&mut self, guard: Guard, name: &str, problem: impl Into<String>) {
        self.findings.push(Finding { guard: Some(guard), field: self.after.field(name), problem: problem.into() });
    }
}

/// Whether the mount's path now shows something else. kubeadm renders both of two mounts with one path.
fn replaced(mount: &Mount, after: &Manifest) -> bool {
    after.host_path(&mount.path) != mount.host_path
        || after.mounts().iter().any(|other| other.path == mount.path && other.host_path != mount.host_path)
}

fn lists(manifest: &Manifest, flag: &str, element: &str) -> bool {
    manifest.elements(flag).iter().any(|listed| listed == element)
}

/// The last setting of `key` in a flag such as `feature-gates=A=true,B=false`.
fn switch(manifest: &Manifest, flag: &str, key: &str) -> Option<bool> {
    manifest.elements(flag).iter().rev().find_map(|element| {
        let (name, value) = element.split_once('=').unwrap_or((element, "true"));
        (name.trim() == key).then(|| !["false", "f", "0"].contains(&value.trim().to_lowercase().as_str()))
    })
}
