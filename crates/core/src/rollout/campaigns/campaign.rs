//! What a campaign supplies to the engine. It needs the first four methods, and the others as far as it has a use for them.

use std::collections::BTreeSet;

use kubeturn_api::{CampaignTask, ClusterConfigStatus, Order, PlanGroup, Report, Settings};

use crate::addons::Addon;
use crate::rollout::cluster::Node;
use crate::rollout::context::{Context, owner};
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::Ledger;
use crate::rollout::snapshot::Snapshot;

pub type Ctx<'a> = Context<'a, owner::Campaigns>;

#[derive(Clone, Copy)]
pub struct Phase {
    /// As status shows it.
    pub name: &'static str,
    /// What its pass goes over, in the order of the stages. Empty if it has only tasks.
    pub reaches: &'static [Reach],
    pub undo: Undo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Each node gets an order to apply, one at a time.
    ControlPlane,
    /// Each gets an order to apply: a canary, then batches.
    Workers,
    /// Its pods are restarted.
    Addon(Addon),
}

/// What happens when a control-plane node fails in the phase. That node restores itself either way.
#[derive(Clone, Copy)]
pub enum Undo {
    /// The rollout stalls, and the nodes that have taken the phase keep it.
    Impossible,
    /// This sets the campaign's record back. Those nodes then get an undo order, and after that the rollout stalls.
    By(fn(&mut Ctx)),
}

pub trait Campaign {
    /// The field of the spec that asks for it.
    fn field(&self) -> &'static str;

    /// The phase in hand. `None` at rest.
    fn phase(&self, ledger: &Ledger) -> Option<Phase>;

    /// Enters the first phase if the revision, which every node now runs, asks for something new. It ends the reconcile if
    /// that phase is a pass.
    fn follow_spec(&self, ctx: &mut Ctx) -> Flow;

    /// For when the phase has reached all that it names, and the roll call is complete. It begins a pass, asks for a
    /// task, or ends the campaign and goes on.
    fn advance(&self, ctx: &mut Ctx) -> Flow;

    /// What it does after each roll call, before `advance`.
    fn keep_up(&self, _ctx: &mut Ctx) -> Flow {
        GO_ON
    }

    /// Whether the roll call and `keep_up` go on while the phase waits for a worker or an addon.
    fn keeps_up_meanwhile(&self, _ledger: &Ledger) -> bool {
        false
    }

    /// Whether the phase may end although a worker that is down has not had it.
    fn spares_workers_that_are_down(&self, _seen: &Snapshot, _ledger: &Ledger) -> bool {
        false
    }

    /// For status while it is in this phase.
    fn note(&self, _ledger: &Ledger, phase: &Phase) -> String {
        format!("{} is in its {} pass", self.field(), phase.name)
    }

    /// Adds what the phase carries. Every order passes through here.
    fn complete_order(&self, _ledger: &Ledger, _order: &mut Order) {}

    /// Sees every final report of a control-plane node, with the UID of its Node.
    fn take_report(&self, _ctx: &mut Ctx, _uid: &str, _report: &Report) {}

    /// Whether the task is one of its own. The roll call is everyone's.
    fn owns(&self, _task: &CampaignTask) -> bool {
        false
    }

    /// Sees the report of each of its tasks that has succeeded, and of the roll call. The error says why it will not do.
    fn take_task(&self, _ctx: &mut Ctx, _node: &str, _task: &CampaignTask, _report: &Report) -> Result<(), String> {
        Ok(())
    }

    /// Why these settings cannot be applied to this cluster.
    fn refusal(&self, _seen: &Snapshot, _settings: &Settings) -> Option<String> {
        None
    }

    /// Gives nodes what they need before any rollout reaches them, in a campaign or not.
    fn prepare_nodes(&self, _ctx: &mut Ctx, _pending: &[&Node]) -> Flow {
        GO_ON
    }

    /// Whether the node must be changed before the others.
    fn is_urgent(&self, _ledger: &Ledger, _node: &Node) -> bool {
        false
    }

    /// The addresses that the nodes have given for their own API servers. The roll call objects to one that no
    /// campaign knows.
    fn known_servers(&self, _ledger: &Ledger) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// Keeps its entries in kubeadm's ConfigMaps. This waits for no pause, stall or upgrade.
    fn keep_published(&self, _ctx: &mut Ctx) -> Flow {
        GO_ON
    }

    /// Waits for a task that disturbs its node. Like a claim, that is seen to its end whatever has become of the spec.
    fn await_disturbing_task(&self, _ctx: &mut Ctx) -> Flow {
        GO_ON
    }

    /// What the rollout's revision would have it do, with notes.
    fn plan(&self, _seen: &Snapshot, _ledger: &Ledger) -> (Vec<PlanGroup>, Vec<String>) {
        (Vec::new(), Vec::new())
    }

    /// Whether a control-plane node needs `kubeturn node prepare` before it joins.
    fn has_files_for_new_nodes(&self, _ledger: &Ledger) -> bool {
        false
    }

    fn write_status(&self, _ledger: &Ledger, _status: &mut ClusterConfigStatus) {}
}
