//! What a reconcile returns: something to do, and something to say.

use std::ops::ControlFlow;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kubeturn_api::{Order, one_line};
use serde_json::Value;

use super::ledger::{Failure, Ledger};
use super::reason::Reason;
use crate::addons::objects::Request;
use crate::drain;

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub effect: Option<Effect>,
    /// What status says once the effect has succeeded.
    pub progress: Progress,
}

/// What one step of a reconcile returns: [`GO_ON`], or a break with the decision.
///
/// So `step()?` reads "if this step has something to do or to wait for, stop here".
pub type Flow = ControlFlow<Decision>;

/// The step has nothing to do or to wait for, so the next one has its turn.
pub const GO_ON: Flow = Flow::Continue(());

/// Writes to the ledger, a Node or kubeadm's ConfigMaps must fail if that object has changed since the snapshot.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    SaveLedger(Box<Ledger>),
    Cordon {
        node: String,
        attempt: u64,
    },
    /// Uncordons the node if kubeturn cordoned it, and bars late cordons for this attempt.
    Release {
        node: String,
        attempt: u64,
    },
    /// Sets or removes the taint that makes new pods prefer other nodes.
    Avoid {
        node: String,
        is_on: bool,
    },
    Evict(Vec<drain::Pod>),
    StartJobs(Vec<Order>),
    DeleteJob(String),
    Publish {
        to: ConfigMap,
        config: Value,
        attempt: u64,
    },
    Addon(Request),
    /// A kubelet's request for a serving certificate, unless it has changed since it was judged.
    Approve {
        request: String,
        resource_version: String,
    },
    WriteClusterInfo {
        kubeconfig: String,
        resource_version: String,
    },
    /// In any order, and each whatever becomes of the others. None of them saves the ledger.
    Several(Vec<Effect>),
}

/// One of kubeadm's own, in `kube-system`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigMap {
    Kubeadm,
    Kubelet,
}

impl ConfigMap {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm-config",
            Self::Kubelet => "kubelet-config",
        }
    }

    /// The key that holds its YAML.
    pub fn key(self) -> &'static str {
        match self {
            Self::Kubeadm => "ClusterConfiguration",
            Self::Kubelet => "kubelet",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Reconciling,
    Stalled,
    /// Nothing is being done about it.
    Drifted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub state: State,
    pub reason: Reason,
    pub message: String,
    pub node: Option<String>,
    pub deadline: Option<Timestamp>,
}

impl Progress {
    fn new(state: State, reason: Reason, message: &str) -> Self {
        Self { state, reason, message: one_line(message), node: None, deadline: None }
    }

    pub fn ready(message: impl AsRef<str>) -> Self {
        Self::new(State::Ready, Reason::UpToDate, message.as_ref())
    }

    pub fn working(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(State::Reconciling, reason, message.as_ref())
    }

    pub fn stalled(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(State::Stalled, reason, message.as_ref())
    }

    pub fn drifted(message: impl AsRef<str>) -> Self {
        Self::new(State::Drifted, Reason::Drifted, message.as_ref())
    }

    /// Adds to the message.
    pub(super) fn and(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        for note in notes {
            self.message = format!("{}; {note}", self.message.trim_end_matches('.'));
        }
        self.message = one_line(&self.message);
        self
    }

    pub(super) fn on(self, node: &str) -> Self {
        Self { node: Some(node.into()), ..self }
    }

    pub(super) fn until(self, deadline: Timestamp) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Ends the reconcile with nothing to do.
    pub fn wait(self) -> Flow {
        self.doing(None)
    }

    /// Ends the reconcile with this effect.
    pub(super) fn doing(self, effect: impl Into<Option<Effect>>) -> Flow {
        Flow::Break(Decision { effect: effect.into(), progress: self })
    }
}

impl Decision {
    pub(super) fn is_working(&self) -> bool {
        self.progress.state == State::Reconciling
    }

    pub(super) fn is_overdue(&self, now: Timestamp) -> bool {
        self.progress.deadline.is_some_and(|deadline| now >= deadline)
    }

    /// What status is to say once the effect has been tried. `shown` is its `Ready` condition so far.
    pub fn progress_after(&self, error: Option<&str>, shown: Option<&Condition>, now: Timestamp) -> Progress {
        let saves_ledger = matches!(self.effect, Some(Effect::SaveLedger(_)));
        let shown_reason = shown.map(|condition| Reason::from(condition.reason.as_str()));
        // The write that is stuck has not been tried this time.
        if let (Some(shown), Some(Reason::WriteRefused)) = (shown, &shown_reason)
            && saves_ledger
            && self.is_overdue(now)
        {
            return Progress::stalled(Reason::WriteRefused, &shown.message);
        }
        let Some(error) = error else { return self.progress.clone() };
        let has_failed_before = matches!(shown_reason, Some(Reason::Retrying | Reason::WriteRefused));
        if saves_ledger {
            // None of the decision has come about.
            Progress::working(Reason::Retrying, error)
        } else if self.progress.state == State::Stalled {
            self.progress.clone().and([error.to_owned()])
        } else if self.is_overdue(now) && has_failed_before {
            Progress::stalled(Reason::WriteRefused, &self.progress.message).and([error.to_owned()])
        } else {
            Progress::working(Reason::Retrying, error)
        }
    }

    /// Keeps the cause in sight while nodes are put back.
    pub(super) fn rolling_back(mut self, failure: &Failure) -> Self {
        if !self.is_working() || self.progress.reason == Reason::RollingBack {
            return self;
        }
        let progress = &mut self.progress;
        progress.message = one_line(&format!("{}. The cause was on {}", progress.message, failure.message));
        if progress.reason != Reason::Paused {
            progress.reason = Reason::RollingBack;
        }
        self
    }
}
