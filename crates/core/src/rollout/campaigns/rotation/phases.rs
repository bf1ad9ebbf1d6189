//! The phases of each rotation, and how one is entered.
//!
//! Nodes before and after each phase can live with one another. So none is undone after a failure: the pass stops, and
//! the spec says whether to go on or back.

use kubeturn_api::RotationPhase::{self, Drop, Generate, Hold, Prepare, Probe, Refresh, Sign, Tidy, Trust};
use kubeturn_api::Subject::{self, ClusterCa, Endpoint, EtcdCa, FrontProxyCa, ServiceAccountKey};

use crate::addons::Addon::{CoreDns, KubeProxy};
use crate::rollout::campaigns::campaign::Reach::{Addon, ControlPlane, Workers};
use crate::rollout::campaigns::campaign::{Ctx, Phase, Reach, Undo};
use crate::rollout::campaigns::passes;
use crate::rollout::decision::Progress;
use crate::rollout::reason::Reason;

pub fn of(subject: Subject) -> &'static [RotationPhase] {
    match subject {
        EtcdCa | FrontProxyCa => &[Generate, Trust, Sign, Hold, Drop, Tidy],
        ServiceAccountKey => &[Generate, Trust, Sign, Refresh, Hold, Drop, Tidy],
        ClusterCa => &[Generate, Prepare, Trust, Sign, Refresh, Hold, Drop, Tidy],
        Endpoint => &[Trust, Probe, Sign, Refresh, Hold, Drop],
    }
}

pub fn after(subject: Subject, phase: RotationPhase) -> Option<RotationPhase> {
    of(subject).iter().copied().find(|later| *later > phase)
}

/// In a name, `{goal}` and `{other}` stand for "new" and "old", or the reverse on the way back.
pub fn describe(subject: Subject, phase: RotationPhase) -> Phase {
    let (name, reaches): (_, &[Reach]) = match (subject, phase) {
        (Endpoint, Trust) => ("add the {goal} name to the API servers' certificates", &[ControlPlane]),
        (_, Probe) => ("call the API at the {goal} address from every host", &[ControlPlane, Workers]),
        (Endpoint, Sign) => ("publish the {goal} address", &[]),
        (Endpoint, Refresh) => {
            ("move the nodes and kube-proxy to the {goal} address", &[ControlPlane, Workers, Addon(KubeProxy)])
        }
        (Endpoint, Drop) => ("take the {other} name out of the certificates", &[ControlPlane]),

        (_, Generate) => ("make the new key", &[]),
        (_, Prepare) => ("keep the signing CA beside its key", &[ControlPlane]),
        (ClusterCa, Trust) => ("trust both keys", &[ControlPlane, Workers]),
        (_, Trust) => ("trust both keys", &[ControlPlane]),
        // By now every pod that starts gets both CAs.
        (ClusterCa, Sign) => ("sign with the {goal} key", &[ControlPlane, Addon(KubeProxy), Addon(CoreDns)]),
        (_, Sign) => ("sign with the {goal} key", &[ControlPlane]),
        (ClusterCa, Refresh) => ("give the kubelets certificates from the {goal} key", &[ControlPlane, Workers]),
        (_, Refresh) => ("give the pods tokens from the {goal} key", &[ControlPlane, Workers]),
        // It changes no worker, but none may have been left behind.
        (EtcdCa | FrontProxyCa, Hold) => ("wait for approval", &[]),
        (_, Hold) => ("wait for approval", &[Workers]),
        (ClusterCa, Drop) => ("stop trusting the {other} key", &[ControlPlane, Workers]),
        (_, Drop) => ("stop trusting the {other} key", &[ControlPlane]),
        (_, Tidy) => ("delete the {other} key", &[ControlPlane]),
    };
    Phase { name, reaches, undo: Undo::Impossible }
}

pub fn fill(words: &str, is_abandoned: bool) -> String {
    let (goal, other) = if is_abandoned { ("old", "new") } else { ("new", "old") };
    words.replace("{goal}", goal).replace("{other}", other)
}

/// Such as `phase 3 of 7: trust both keys`.
pub fn in_words(subject: Subject, phase: RotationPhase, is_abandoned: bool) -> String {
    let all = of(subject);
    let number = all.iter().filter(|earlier| **earlier <= phase).count();
    format!("phase {number} of {}: {}", all.len(), fill(describe(subject, phase).name, is_abandoned))
}

/// Returns what status says.
pub fn enter(ctx: &mut Ctx, phase: RotationPhase) -> Progress {
    let pass = ctx.next_attempt();
    let progress = Progress::working(Reason::Planning, "beginning the next phase");
    let Some(rotation) = &mut ctx.rotation().current else { return progress };
    rotation.phase = phase;
    rotation.pass = pass;
    rotation.was_used |= phase == Sign;
    rotation.shared_at = None;
    rotation.concerns.clear();
    rotation.approval = None;
    rotation.is_approved = false;

    let described = describe(rotation.subject, phase);
    if phase == Hold {
        passes::forget_phase(ctx);
        return progress;
    }
    if described.reaches.contains(&Workers) {
        rotation.workers_pass = pass;
    }
    passes::begin_pass(ctx, &described);
    progress
}
