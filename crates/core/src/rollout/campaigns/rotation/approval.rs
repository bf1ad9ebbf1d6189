//! Waits for a person before a phase that would lock someone out.

use jiff::SignedDuration;
use kubeturn_api::{RotationPhase, Subject};

use super::phases;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::{Ledger, Rotation};
use crate::rollout::reason::Reason;
use crate::rollout::shared::first_few;
use crate::rollout::snapshot::Snapshot;

/// While it waits, the nodes and the list of what would break are looked at this often.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_mins(10);
/// Kubernetes' clients read their token again once a minute.
const TOKENS_ARE_REREAD: SignedDuration = SignedDuration::from_secs(70);

/// What only a person can do. `{goal}` and `{other}` are as in a phase's name.
pub fn duty(subject: Subject) -> &'static str {
    match subject {
        Subject::EtcdCa => {
            "give etcd's other clients, such as backups and monitoring, the {goal} CA and certificates from it"
        }
        Subject::FrontProxyCa => "give the {goal} CA to any extension API server that has it in a file",
        Subject::ServiceAccountKey => {
            "replace the tokens that were copied out of the cluster, and restart pods that read theirs only once"
        }
        Subject::ClusterCa => {
            "run kubeturn kubeconfig on each kubeconfig outside the nodes, and restart the pods that know only the {other} CA"
        }
        Subject::Endpoint => {
            "run kubeturn kubeconfig on each kubeconfig outside the nodes, and change every other copy of the {other} address"
        }
    }
}

fn needs_approval(rotation: &Rotation) -> bool {
    rotation.phase == RotationPhase::Hold || !rotation.concerns.is_empty()
}

fn look_again(ctx: &mut Ctx) -> Flow {
    ctx.own().forget_roll_call();
    Progress::working(Reason::RollCall, "looking at the nodes again").wait()
}

/// A node is inspected when its static pods change, as in an upgrade. That is a reason to look too.
pub fn look_again_if_due(ctx: &mut Ctx, rotation: &Rotation) -> Flow {
    let Some(last) = rotation.shared_at.filter(|_| needs_approval(rotation)) else { return GO_ON };
    let has_news = ctx.ledger().inventories.values().any(|inventory| inventory.time > last);
    if has_news || ctx.seen.now >= last + LOOK_AGAIN { look_again(ctx) } else { GO_ON }
}

/// Goes on if the phase needs no approval, or has it and every node has answered since.
pub fn await_person(ctx: &mut Ctx, rotation: &Rotation) -> Flow {
    let seen = ctx.seen;
    if !needs_approval(rotation) {
        return GO_ON;
    }
    let tokens_are_read = Ledger::time_of_attempt(rotation.pass) + TOKENS_ARE_REREAD;
    let awaits_tokens = (rotation.subject, rotation.phase) == (Subject::ServiceAccountKey, RotationPhase::Hold);
    if awaits_tokens && rotation.is_approved && seen.now < tokens_are_read {
        let message = "waiting for the pods to read their tokens again";
        return Progress::working(Reason::Settling, message).until(tokens_are_read).wait();
    }
    if rotation.is_approved {
        return GO_ON;
    }

    // It names the pass, so that an annotation from an earlier wait approves nothing.
    let approval = format!("{}/{}", ctx.ledger().rollout.revision.id, rotation.pass);
    let is_approved = seen.config.as_ref().is_some_and(|config| config.approve.as_ref() == Some(&approval));
    if let Some(current) = &mut ctx.rotation().current {
        current.is_approved = is_approved;
        current.approval = (!is_approved).then_some(approval);
    }
    if is_approved {
        return look_again(ctx);
    }
    Progress::working(Reason::AwaitingApproval, message(seen, rotation)).wait()
}

fn message(seen: &Snapshot, rotation: &Rotation) -> String {
    if rotation.phase != RotationPhase::Hold {
        return format!("{}. Then run kubeturn approve", rotation.concerns.join(". "));
    }
    let (noun, duty) = (rotation.subject.noun(), duty(rotation.subject));
    // The old CA has vouched for the new one, and nothing takes that back.
    let fate = if rotation.is_abandoned { "taken out, which revokes nothing" } else { "refused for good" };
    let words = format!("the {{other}} {noun} is about to be {fate}. First {duty}. Then run kubeturn approve");
    let mut message = phases::fill(&words, rotation.is_abandoned);
    if !rotation.concerns.is_empty() {
        message += ". kubeturn status lists what would break";
    }
    let unreached = first_few(seen.all_nodes().filter(|node| !node.is_linux()).map(|node| &node.name));
    if rotation.workers_pass > 0 && !unreached.is_empty() {
        message = format!("{message}. These nodes do not run Linux, so only you can change them: {unreached}");
    }
    message
}
