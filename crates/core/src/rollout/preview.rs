//! The rehearsals of a rollout and nothing else, on a copy of the ledger that is never stored.

use kubeturn_api::Plan;

use super::{Decision, Effect, Ledger, Pass, Policy, Progress, Snapshot, State, workers};

/// The ledger with nothing in hand.
pub fn preview_ledger(ledger: &Ledger) -> Ledger {
    let mut ledger = Ledger { claim: None, errands: [].into(), ..ledger.clone() };
    // No revision has this name, so the first pass begins a rollout.
    ledger.rollout.revision.id.clear();
    (ledger.drift.turn, ledger.drift.calls) = (None, Vec::new());
    ledger.addons.stages.values_mut().for_each(|stage| stage.change = None);
    ledger
}

/// Ready once every rehearsal has passed. The effects start rehearsals and inspections, and create or delete canaries.
pub fn preview(snapshot: &Snapshot) -> Decision {
    let mut pass = Pass::new(snapshot);
    let decision = pass.rehearse_everything();
    pass.sweep_canaries();
    if pass.ledger != snapshot.ledger {
        return decision.progress.doing(Effect::SaveLedger(Box::new(pass.ledger)));
    }
    pass.effects.extend(decision.effect);
    decision.progress.doing((!pass.effects.is_empty()).then_some(Effect::Several(pass.effects)))
}

/// The plan of a preview that is Ready.
pub fn previewed(snapshot: &Snapshot) -> Plan {
    let mut plan = super::plan(snapshot, &snapshot.ledger);
    plan.notes.extend(Pass::new(snapshot).sampling_note());
    plan
}

impl Pass<'_> {
    fn rehearse_everything(&mut self) -> Decision {
        let Some(config) = &self.seen.config else { return Progress::ready("there is no ClusterConfig").into() };
        let (revision, policy) = match self.admit(config) {
            Ok((revision, policy)) => (revision, Policy { wants_plan: true, ..policy }),
            Err(refusal) => return refusal.into(),
        };
        if self.ledger.rollout.revision.id != revision.id {
            self.retarget(revision, config);
            self.ledger.workers.rehearsed = false;
            self.call_workers_for_plan();
        }
        self.follow_calls();
        self.collect_errands();
        self.drive_visits(true);
        let others = [self.rehearse_workers(&policy), self.rehearse_addons(true)];
        let rollout = &self.ledger.rollout;
        let addons = self.ledger.addons.stages.values().filter_map(|stage| stage.failure.as_ref());
        let failures =
            rollout.failure.iter().map(|f| (&f.reason, &f.message)).chain(addons.map(|f| (&f.reason, &f.message)));
        // A person is waiting, so nothing is tried again.
        if let Some((reason, message)) = failures.chain(rollout.delay.iter().map(|d| (&d.reason, &d.message))).next() {
            return Progress::stalled(reason, message.trim_end_matches("; will try again")).into();
        }
        let pending: Vec<_> =
            self.seen.control_plane().filter(|node| !self.ledger.runs(node, &rollout.revision)).collect();
        let others = others.into_iter().flatten().find(|progress| progress.state != State::Ready);
        let waiting = self.rehearse(&pending, &policy).or(others.map(Decision::from));
        let inspected = workers::some(self.ledger.drift.open_turns().map(|turn| &turn.node));
        waiting.unwrap_or_else(|| match inspected.as_str() {
            "" => Progress::ready("every rehearsal passed").into(),
            names => Progress::working("Inspecting", format!("inspecting {names}")).into(),
        })
    }
}
