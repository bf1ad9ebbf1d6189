//! How each rollout and renewal ended, and where it came from.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::revision::{self, Revision};
use crate::rollout::cluster::Config;
use crate::rollout::reason::Reason;

const LENGTH: usize = 10;
const MOST_CHANGED: usize = 8;
/// In characters.
const NAME_LIMIT: usize = 120;
const MESSAGE_LIMIT: usize = 600;
/// Nodes that are renewed within this time of each other share a line.
const ONE_RENEWAL: SignedDuration = SignedDuration::from_hours(1);

/// A line of the history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    pub revision: String,
    #[schemars(with = "String")]
    pub outcome: Reason,
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "Origin::is_unknown")]
    pub origin: Origin,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Those whose certificates were renewed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
}

/// Where a rollout came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origin {
    /// The `ClusterConfig`'s UID and generation.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub edition: String,
    pub author: String,
    /// The first few settings that differ from the revision before.
    pub changed: Vec<String>,
}

impl Origin {
    pub(super) fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

impl Ledger {
    /// For a rollout that is about to begin.
    pub(super) fn origin_of(&self, revision: &Revision, config: &Config) -> Origin {
        let earlier = &self.rollout.origin;
        if revision.goal() == self.rollout.revision.goal() {
            return Origin { edition: config.edition.clone(), ..earlier.clone() };
        }
        let all = revision::changed(&self.applied.settings, &revision.settings);
        let mut changed: Vec<_> = all.iter().take(MOST_CHANGED).map(|name| format!("{name:.NAME_LIMIT$}")).collect();
        if all.len() > MOST_CHANGED {
            changed.push(format!("{} more", all.len() - MOST_CHANGED));
        }
        let is_same_spec = !earlier.is_unknown() && config.edition == earlier.edition;
        let author = if is_same_spec { "a ConfigMap or Secret" } else { &config.author };
        Origin { edition: config.edition.clone(), author: author.into(), changed }
    }

    pub(in crate::rollout) fn record_ending(&mut self, outcome: Reason, why: &str, time: Timestamp) {
        let revision = self.rollout.revision.goal().into();
        let origin = Origin { edition: String::new(), ..self.rollout.origin.clone() };
        let message = format!("{why:.MESSAGE_LIMIT$}");
        self.add_to_history(Ending { revision, outcome, time, origin, message, nodes: Vec::new() });
    }

    pub(in crate::rollout) fn record_renewal(&mut self, node: &str, time: Timestamp) {
        if let Some(last) = self.history.first_mut()
            && last.outcome == Reason::Renewed
            && time < last.time + ONE_RENEWAL
            && last.nodes.iter().all(|renewed| renewed != node)
        {
            last.nodes.push(node.into());
            last.nodes.sort();
            last.time = time;
            return;
        }
        let (revision, origin) = (self.applied.goal().into(), Origin::default());
        let nodes = vec![node.into()];
        self.add_to_history(Ending { revision, outcome: Reason::Renewed, time, origin, message: String::new(), nodes });
    }

    /// The last two revisions that were applied stay however many tries fail, so that there is always a way back.
    fn add_to_history(&mut self, ending: Ending) {
        self.history.insert(0, ending);
        if self.history.len() <= LENGTH {
            return;
        }
        let applied = self.history.iter().enumerate().filter(|(_, ending)| ending.outcome == Reason::Applied);
        let kept: Vec<_> = applied.map(|(position, _)| position).take(2).collect();
        if let Some(oldest) = (0..self.history.len()).rfind(|position| !kept.contains(position)) {
            self.history.remove(oldest);
        }
    }
}
