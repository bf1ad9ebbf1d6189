//! How a rollout proceeds: `spec.rollout`, checked and with its defaults filled in.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kubeturn_api::{Approval, DrainMode, DrainSpec, Duration, OnFailure, RolloutSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::proofs::trial::time_to_prove;

/// The kubelet alone can take 30 s to stop a pod, so a shorter deadline would undo every good change.
const LEAST_TIME_TO_START: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub on_failure: OnFailure,
    pub node_timeout: SignedDuration,
    pub min_ready: SignedDuration,
    pub drain_mode: DrainMode,
    pub drain_timeout: SignedDuration,
    pub drain: DrainSpec,
    pub worker_drain: DrainMode,
    pub max_unavailable: Budget,
    /// Someone will read the plan.
    pub wants_plan: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<bool>,
}

/// The part of a policy that says whether a node is drained, and which pods may go.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainRules {
    control_plane: DrainMode,
    workers: DrainMode,
    force: bool,
    delete_empty_dir_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Budget {
    Nodes(usize),
    Percent(usize),
}

impl Budget {
    fn read(given: &IntOrString) -> Result<Self, String> {
        let text = match given {
            IntOrString::Int(number) => number.to_string(),
            IntOrString::String(text) => text.clone(),
        };
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (_, Ok(nodes @ 1..)) => Ok(Self::Nodes(nodes)),
            _ => Err(format!(
                "rollout.workers.maxUnavailable is '{text}'; it takes a number from 1, or a percentage from 1% to 100%"
            )),
        }
    }

    /// How many of this many workers may be unavailable.
    pub(super) fn of(self, workers: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => (workers * percent / 100).max(1),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            on_failure: OnFailure::default(),
            node_timeout: SignedDuration::from_mins(5),
            min_ready: SignedDuration::from_secs(10),
            drain_mode: DrainMode::default(),
            drain_timeout: SignedDuration::from_mins(10),
            drain: DrainSpec::default(),
            worker_drain: DrainMode::WhenNeeded,
            max_unavailable: Budget::Percent(10),
            wants_plan: false,
            stand_in: None,
        }
    }
}

impl Policy {
    pub fn new(spec: &RolloutSpec) -> Result<Self, String> {
        let defaults = Self::default();
        let read = |field: &str, given: &Option<Duration>, default, least| {
            let Some(given) = given else { return Ok(default) };
            match given.parse() {
                Some(duration) if duration >= least => Ok(duration),
                Some(_) => Err(format!("rollout.{field} is {}; the least is {least:#}", given.0)),
                None => Err(format!("rollout.{field} is '{}', which is not a duration such as 90s or 5m", given.0)),
            }
        };
        let min_ready = read("minReady", &spec.min_ready, defaults.min_ready, SignedDuration::ZERO)?;
        let default_timeout = defaults.node_timeout.max(min_ready);
        Ok(Self {
            on_failure: spec.on_failure,
            node_timeout: read("nodeTimeout", &spec.node_timeout, default_timeout, LEAST_TIME_TO_START)?,
            min_ready,
            drain_mode: spec.control_plane.drain,
            drain_timeout: read(
                "drain.timeout",
                &spec.drain.timeout,
                defaults.drain_timeout,
                SignedDuration::from_secs(1),
            )?,
            drain: spec.drain.clone(),
            stand_in: spec.control_plane.stand_in,
            wants_plan: spec.approval == Approval::Manual,
            worker_drain: spec.workers.drain.unwrap_or(defaults.worker_drain),
            max_unavailable: spec
                .workers
                .max_unavailable
                .as_ref()
                .map_or(Ok(defaults.max_unavailable), Budget::read)?,
        })
    }

    pub(super) fn drain_rules(&self) -> DrainRules {
        let DrainSpec { force, delete_empty_dir_data, .. } = self.drain;
        DrainRules { control_plane: self.drain_mode, workers: self.worker_drain, force, delete_empty_dir_data }
    }

    /// kube-proxy's first node must last `minReady` within `nodeTimeout`, and after that time one failed probe undoes any
    /// node. [`Self::new`] does not check this, so that an undo or a renewal keeps the rest of the section.
    pub(super) fn check_times(&self) -> Result<(), String> {
        let Self { min_ready, node_timeout, .. } = self;
        if min_ready > node_timeout {
            return Err(format!(
                "rollout.minReady is {min_ready:#}, which does not fit in the nodeTimeout of {node_timeout:#}. Shorten \
                 it, or lengthen nodeTimeout"
            ));
        }
        Ok(())
    }

    /// A node may need its full time for the change and again for the restore, plus time to start and take a snapshot.
    pub(super) fn report_timeout(&self) -> SignedDuration {
        let (change, restore) = (time_to_prove(self.node_timeout), self.node_timeout);
        change + restore + self.min_ready * 2 + SignedDuration::from_mins(2)
    }
}
