//! Compares the spec with the record: which rotations are to begin, and whether the one in hand is still wanted.

use kubeturn_api::{Component, Credential, Guard, RotationPhase, RotationSettings, Settings, Subject};

use super::phases;
use crate::guards::Finding;
use crate::kubeadm;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::passes;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::{Ledger, Rotation};
use crate::rollout::snapshot::Snapshot;
use crate::rotation::endpoint;
use crate::rotation::published::SIGNING_FLAG;

const USUAL_PORT: u16 = 6443;

/// The cluster's endpoint, and the one that the settings ask for. `None` if they ask for none.
fn endpoints(seen: &Snapshot, asked: &RotationSettings) -> Option<(Credential, Credential)> {
    let server = seen.control_plane().find_map(|node| node.endpoint.as_deref());
    // As in kubeadm, an endpoint without a port has the API servers' own.
    let port = server.and_then(endpoint::port).unwrap_or(USUAL_PORT);
    let credential = |address: &str, public: &str| Credential {
        id: endpoint::with_port(address, port),
        public: public.into(),
        version: 0,
    };
    let stored = seen.kubeadm.as_ref().ok()?.config["controlPlaneEndpoint"].as_str().unwrap_or_default();
    let present = credential(if stored.is_empty() { server? } else { stored }, stored);
    let asked = asked.endpoint.as_deref()?;
    Some((present, credential(asked, asked)))
}

/// A cluster without an endpoint may be asked to make its node's own address that.
fn is_same(present: &Credential, asked: &Credential) -> bool {
    present.id == asked.id && !present.public.is_empty()
}

/// Those that the rollout's revision asks for and that have not begun, in order.
pub fn waiting(seen: &Snapshot, ledger: &Ledger) -> Vec<Rotation> {
    let (asked, record) = (&ledger.rollout.revision.settings.rotation, &ledger.rotation);
    let mut all = Vec::new();
    for (&subject, &version) in &asked.versions {
        if version > record.versions.get(&subject).copied().unwrap_or(0) {
            all.push(Rotation::new(subject, Credential { version, ..Credential::default() }, Credential::default()));
        }
    }
    if let Some((present, asked)) = endpoints(seen, asked).filter(|(present, asked)| !is_same(present, asked)) {
        all.push(Rotation::new(Subject::Endpoint, asked, present));
    }
    all
}

pub fn begin_next(ctx: &mut Ctx) -> Flow {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    if ledger.rotation.current.is_some() {
        return GO_ON;
    }
    let Some(rotation) = waiting(seen, ledger).into_iter().next() else {
        let reached = endpoints(seen, &ledger.rollout.revision.settings.rotation).map(|(present, _)| present.id);
        ctx.rotation().endpoints.extend(reached);
        return GO_ON;
    };
    let first = phases::of(rotation.subject)[0];
    ctx.rotation().current = Some(rotation);
    phases::enter(ctx, first).wait()
}

pub fn is_asked_for(rotation: &Rotation, asked: &RotationSettings) -> bool {
    match rotation.subject {
        Subject::Endpoint => asked.endpoint.as_ref().is_some_and(|asked| {
            endpoint::with_port(asked, endpoint::port(&rotation.new.id).unwrap_or(USUAL_PORT)) == rotation.new.id
        }),
        subject => asked.versions.get(&subject).is_some_and(|version| *version >= rotation.new.version),
    }
}

/// The phase from which it would go the other way. `None` if it stays its course.
pub fn turning_phase(rotation: &Rotation, asked: &RotationSettings) -> Option<RotationPhase> {
    if rotation.phase >= RotationPhase::Drop || is_asked_for(rotation, asked) != rotation.is_abandoned {
        return None;
    }
    // Until the new one is used, nothing has to be given back.
    Some(if rotation.was_used { rotation.phase.min(RotationPhase::Sign) } else { RotationPhase::Drop })
}

/// Abandons the rotation in hand if its field was taken back, and takes it up again if that is set once more.
pub fn turn_if_asked(ctx: &mut Ctx) -> Flow {
    let asked = ctx.ledger().rollout.revision.settings.rotation.clone();
    let record = ctx.rotation();
    let Some(rotation) = &mut record.current else { return GO_ON };
    let Some(phase) = turning_phase(rotation, &asked) else { return GO_ON };
    if rotation.phase == RotationPhase::Generate {
        record.current = None;
        passes::forget_phase(ctx);
        return GO_ON;
    }
    rotation.is_abandoned = !rotation.is_abandoned;
    phases::enter(ctx, phase).wait()
}

/// What only a node can tell, such as a CA without its key, is refused by the rehearsal.
pub fn refusal(seen: &Snapshot, settings: &Settings) -> Option<String> {
    let (asked, record) = (&settings.rotation, &seen.ledger.rotation);
    let is_new = |subject| asked.versions.get(&subject) > record.versions.get(&subject);
    if is_new(Subject::EtcdCa) && !kubeadm::has_stacked_etcd(&seen.kubeadm.as_ref().ok()?.config) {
        let field = Subject::EtcdCa.field();
        return Some(format!("{field}: this cluster's etcd is external, so its CA and members are out of reach"));
    }
    if is_new(Subject::ClusterCa) && names_signing_flag(settings) {
        let field = Subject::ClusterCa.field();
        return Some(format!("{field} has to set controllerManager.{SIGNING_FLAG}; take that flag out of the spec"));
    }

    let is_moving = record.current.as_ref().is_some_and(|rotation| rotation.subject == Subject::Endpoint);
    let (present, asked) = endpoints(seen, asked).filter(|_| !is_moving)?;
    let finding = Finding {
        guard: Some(Guard::FormerEndpoint),
        field: Subject::Endpoint.field().into(),
        problem: format!("is {}, which the cluster has left for {}. Set it to that", asked.id, present.id),
    };
    let is_former = asked.id != present.id && record.endpoints.contains(&asked.id);
    (is_former && !finding.is_waived(&seen.config.as_ref()?.spec.accept_risks)).then(|| finding.to_string())
}

fn names_signing_flag(settings: &Settings) -> bool {
    let is_named = settings.control_plane.get(&Component::ControllerManager).is_some_and(|section| {
        section.extra_args.iter().map(|arg| &arg.name).chain(&section.remove_args).any(|name| name == SIGNING_FLAG)
    });
    is_named || settings.overrides.iter().any(|entry| names_signing_flag(&entry.settings))
}
