//! The campaign that replaces CAs, the service-account key and the API endpoint, one at a time.
//!
//! Every order to apply carries the [`Stance`](kubeturn_api::Stance) of the phase in hand, whatever its revision. That
//! says what a node is to have and not what to do, so a node that joins or lags needs no other path.

mod approval;
mod generate;
mod phases;
mod plan;
mod spec;
mod status;
mod steps;
mod supply;

use std::collections::BTreeSet;

use kubeturn_api::{
    CampaignTask, ClusterConfigStatus, Order, PlanGroup, Report, RotationOrder, RotationPhase, RotationTask, Settings,
    Task,
};

use super::campaign::{Campaign, Ctx, Phase};
use crate::rollout::cluster::Node;
use crate::rollout::decision::Flow;
use crate::rollout::ledger::Ledger;
use crate::rollout::snapshot::Snapshot;

pub struct Rotations;

impl Campaign for Rotations {
    fn field(&self) -> &'static str {
        "a rotation"
    }

    fn phase(&self, ledger: &Ledger) -> Option<Phase> {
        let rotation = ledger.rotation.current.as_ref()?;
        Some(phases::describe(rotation.subject, rotation.phase))
    }

    fn follow_spec(&self, ctx: &mut Ctx) -> Flow {
        spec::turn_if_asked(ctx)?;
        spec::begin_next(ctx)
    }

    fn advance(&self, ctx: &mut Ctx) -> Flow {
        steps::advance(ctx)
    }

    fn keep_up(&self, ctx: &mut Ctx) -> Flow {
        steps::keep_up(ctx)
    }

    /// One worker that is down must not keep the old CA valid, nor leave a node as an upgrade has set it back.
    fn keeps_up_meanwhile(&self, ledger: &Ledger) -> bool {
        ledger.rotation.current.as_ref().is_some_and(|rotation| rotation.phase >= RotationPhase::Hold)
    }

    fn note(&self, ledger: &Ledger, _: &Phase) -> String {
        ledger.rotation.current.as_ref().map(status::note).unwrap_or_default()
    }

    fn complete_order(&self, ledger: &Ledger, order: &mut Order) {
        let Some(rotation) = &ledger.rotation.current else { return };
        let is_spared = order.worker.is_some() && rotation.workers_pass == 0;
        if is_spared || !matches!(order.task, Task::Rehearse | Task::Apply | Task::Campaign) {
            return;
        }
        // A worker has no state here, so it gets no key.
        let own_key = rotation.states.get(&order.node_uid).map(|state| &state.public_key);
        let sealed = rotation.sealed.iter().filter(|key| Some(&key.recipient) == own_key).cloned().collect();
        order.rotation = Some(Box::new(RotationOrder { subject: rotation.subject, stance: rotation.stance(), sealed }));
    }

    fn take_report(&self, ctx: &mut Ctx, uid: &str, report: &Report) {
        if let Some((rotation, answer)) = ctx.rotation().current.as_mut().zip(report.rotation.as_ref()) {
            supply::take_state(rotation, uid, &answer.state);
        }
    }

    fn owns(&self, task: &CampaignTask) -> bool {
        matches!(task, CampaignTask::Rotation(_))
    }

    fn take_task(&self, ctx: &mut Ctx, node: &str, task: &CampaignTask, report: &Report) -> Result<(), String> {
        if ctx.ledger().rotation.current.is_none() {
            return Ok(());
        }
        let unasked = || format!("{node} gave an answer to another question");
        let answer = report.rotation.as_ref().ok_or_else(unasked)?;
        match task {
            CampaignTask::RollCall => ctx.own().servers.extend(answer.servers.iter().cloned()),
            CampaignTask::Rotation(RotationTask::Generate { version, .. }) => {
                let made = answer.made.as_ref().filter(|made| made.new.version == *version).ok_or_else(unasked)?;
                generate::take_new_key(ctx, made, &answer.sealed);
            }
            CampaignTask::Rotation(RotationTask::Seal(_)) if !answer.sealed.is_empty() => {
                supply::take_sealed(ctx, &answer.sealed);
            }
            CampaignTask::Rotation(RotationTask::Share { .. }) => steps::take_shared(ctx, &answer.concerns),
            _ => return Err(unasked()),
        }
        Ok(())
    }

    fn refusal(&self, seen: &Snapshot, settings: &Settings) -> Option<String> {
        spec::refusal(seen, settings)
    }

    /// The phase that is taken back may be what a node cannot take, so that does not wait for the nodes.
    fn prepare_nodes(&self, ctx: &mut Ctx, pending: &[&Node]) -> Flow {
        spec::turn_if_asked(ctx)?;
        supply::give_key(ctx, pending)
    }

    fn known_servers(&self, ledger: &Ledger) -> BTreeSet<String> {
        let states = ledger.rotation.current.iter().flat_map(|rotation| rotation.states.values());
        states.map(|state| state.address.clone()).collect()
    }

    fn plan(&self, seen: &Snapshot, ledger: &Ledger) -> (Vec<PlanGroup>, Vec<String>) {
        plan::describe(seen, ledger)
    }

    fn write_status(&self, ledger: &Ledger, status: &mut ClusterConfigStatus) {
        status::write(ledger, status);
    }
}
