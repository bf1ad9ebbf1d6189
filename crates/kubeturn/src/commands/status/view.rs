//! Status as text and as JSON.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kubeturn_api::{ClusterConfig, ClusterConfigStatus, NodePhase, NodeState, NodeStateStatus, names, one_line};
use kubeturn_core::rollout::Reason;
use serde_json::{Value, json};

use crate::commands::plan;
use crate::output::{BAD, Exit, GOOD, NOTE, lines, section, table};

/// `kubectl get nodestates` has them all.
const MOST_ROWS: usize = 30;

#[derive(PartialEq)]
pub(super) struct View {
    /// `Ready`, `Reconciling`, `Stalled` or `Drifted`.
    state: &'static str,
    reason: String,
    message: String,
    status: ClusterConfigStatus,
    nodes: BTreeMap<String, NodeStateStatus>,
}

impl View {
    pub fn new(config: &ClusterConfig, nodes: Vec<NodeState>) -> Self {
        let status = config.status.clone().unwrap_or_default();
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.type_ == kind);
        let is_seen = |name: &&str| {
            config.annotations().get(*name).map(|value| one_line(value)).as_ref()
                == status.observed_annotations.get(*name)
        };
        let is_current =
            config.metadata.generation == Some(status.observed_generation) && names::OBSERVED.iter().all(is_seen);
        let state = ["Ready", "Reconciling", "Stalled", "Drifted"]
            .into_iter()
            .find(|kind| condition(kind).is_some_and(|c| c.status == "True"));
        let (state, reason, message) = match (state, condition("Ready")) {
            (Some(state), Some(ready)) if is_current => (state, ready.reason.clone(), ready.message.clone()),
            // Status is about an earlier spec or request.
            _ => (
                "Reconciling",
                Reason::Planning.to_string(),
                "waiting for the controller to see the latest edit".into(),
            ),
        };
        let summary = |node: NodeState| {
            let name = node.name_any();
            let NodeStateStatus { phase, mut revision, message, last_seen, .. } = node.status.unwrap_or_default();
            // A worker keeps the name of the last revision that changed it, and has all that later ones ask for.
            if phase == Some(NodePhase::UpToDate) && revision != status.target_revision {
                revision.clone_from(&status.applied_revision);
            }
            let message = message.as_deref().map(one_line);
            (name, NodeStateStatus { phase, revision, message, last_seen, ..NodeStateStatus::default() })
        };
        let nodes = nodes.into_iter().map(summary).collect();
        Self { state, reason, message, status, nodes }
    }

    pub fn exit(&self) -> Exit {
        match self.state {
            "Ready" => Exit::Success,
            "Stalled" | "Drifted" => Exit::Refused,
            _ => Exit::Pending,
        }
    }

    pub fn json(&self) -> Value {
        json!({"state": self.state, "reason": self.reason, "message": self.message, "status": self.status, "nodes": self.nodes})
    }

    fn style(&self) -> Style {
        match self.exit() {
            Exit::Success => GOOD,
            Exit::Refused => BAD,
            Exit::Pending => NOTE,
        }
    }

    fn count(&self) -> &str {
        self.status.nodes.as_ref().map_or("-", |nodes| &nodes.summary)
    }

    fn styled_headline(&self, style: Style) -> String {
        let reason = if self.reason == self.state { String::new() } else { format!(" ({})", self.reason) };
        format!("{style}{}{style:#}{reason}: {}", self.state, self.message)
    }

    pub fn headline(&self) -> String {
        self.styled_headline(Style::new())
    }

    pub fn describe(&self, now: Timestamp) -> String {
        let status = &self.status;
        let mut head = vec![self.styled_headline(self.style())];
        if let Some(deadline) = status.current.as_ref().and_then(|step| step.deadline.as_ref()) {
            let left = SignedDuration::from_secs((deadline.0.as_second() - now.as_second()).max(0));
            head.push(format!("Deadline: {}, in {left:#}", deadline.0));
        }
        if let Some(target) = &status.target_revision {
            let applied = status.applied_revision.as_ref().filter(|applied| *applied != target);
            let applied = applied.map(|applied| format!("; the last applied is {applied}")).unwrap_or_default();
            head.push(format!("Revision: {target} on {} nodes{applied}", self.count()));
        }
        head.extend(status.secrets_encryption.iter().map(|secrets| {
            let key = secrets.write_key.as_ref().map_or("in the clear".into(), |key| format!("with the key {key}"));
            let pass = secrets.pass.map(|pass| format!("; in the {pass:?} pass, {} rewritten", secrets.rewritten));
            let leftover = secrets.leftover.as_ref().map(|why| format!("; {why}"));
            format!("Secrets: written {key}{}{}", pass.unwrap_or_default(), leftover.unwrap_or_default())
        }));
        let rotation = status.rotation.as_ref().and_then(|rotation| rotation.current.as_ref());
        head.extend(rotation.map(|current| {
            let way = if current.is_abandoned { ", on the way back" } else { "" };
            format!("Rotation: {}{way}, {}", current.field, current.phase)
        }));
        head.extend(status.upgrade.iter().map(|upgrade| {
            let snapshot = upgrade.snapshot.as_ref().map(|place| format!("; etcd is saved at {place}"));
            format!("Upgrade: {} to {}, {}{}", upgrade.from, upgrade.to, upgrade.phase, snapshot.unwrap_or_default())
        }));
        head.extend(status.earliest_expiry.iter().map(|first| {
            format!("Earliest expiry: {} on {}, {}", first.name, first.node, first.not_after.0.strftime("%F"))
        }));
        let warning = status.conditions.iter().filter(|condition| condition.type_ == "CertificateWarning");
        head.extend(warning.map(|warning| format!("{NOTE}Warning:{NOTE:#} {}", warning.message)));

        let sections = [
            section("The next phase would break", rotation.iter().flat_map(|current| &current.would_break)),
            section("Drifted", &status.drift),
            section("Would be lost at the next kubeadm upgrade", &status.lost_at_upgrade),
            section("Remarks", status.remarks.iter().map(|remark| format!("{}: {}", remark.reason, remark.message))),
            status.plan.as_ref().map(plan::view::describe),
        ];
        [lines(head), self.node_table(now)]
            .into_iter()
            .chain(sections.into_iter().flatten())
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn node_table(&self, now: Timestamp) -> String {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        if nodes.len() > MOST_ROWS {
            nodes.sort_by_key(|(_, node)| {
                (node.phase == Some(NodePhase::UpToDate), node.phase == Some(NodePhase::Pending))
            });
        }
        let row = |(name, node): &(&String, &NodeStateStatus)| {
            let revision = node.revision.clone().unwrap_or("-".into());
            let seen = node.last_seen.as_ref().map_or("-".into(), |time| ago(now.duration_since(time.0)));
            [(*name).clone(), phase(node), revision, seen, node.message.clone().unwrap_or_default()]
        };
        let more = (nodes.len() > MOST_ROWS)
            .then(|| format!("and {} more; see kubectl get nodestates", nodes.len() - MOST_ROWS));
        table(["NODE", "PHASE", "REVISION", "SEEN", "MESSAGE"], nodes.iter().take(MOST_ROWS).map(row)) + &lines(more)
    }

    /// The lines for a watch that has shown `before`.
    pub fn news(&self, before: Option<&Self>) -> Vec<String> {
        let line =
            |style: Style, word: &str, words: &str| format!("{:>4}  {style}{word:<11}{style:#} {words}", self.count());
        // The step in hand speaks for its own node, and for all that rehearse.
        let in_hand = self.status.current.as_ref().and_then(|step| step.node.as_ref());
        let moved = self.nodes.iter().filter(|(name, node)| {
            before.and_then(|before| before.nodes.get(*name)).is_some_and(|old| old.phase != node.phase)
                && Some(*name) != in_hand
                && !matches!(node.phase, Some(NodePhase::Pending | NodePhase::Rehearsing))
        });
        let mut news: Vec<_> = moved.map(|(name, node)| line(Style::new(), &phase(node), name)).collect();
        if before.is_none_or(|before| (&before.reason, &before.message) != (&self.reason, &self.message)) {
            news.push(line(self.style(), if self.state == "Ready" { self.state } else { &self.reason }, &self.message));
        }
        if self.exit() != Exit::Pending {
            news.extend(self.status.remarks.iter().map(|remark| line(NOTE, "Remark", &remark.message)));
        }
        news
    }
}

fn ago(time: SignedDuration) -> String {
    match time.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        120..7200 => format!("{}m ago", time.as_mins()),
        7200..172_800 => format!("{}h ago", time.as_hours()),
        _ => format!("{}d ago", time.as_hours() / 24),
    }
}

fn phase(node: &NodeStateStatus) -> String {
    node.phase.map_or("-".into(), |phase| format!("{phase:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(generation: i64, annotations: &Value) -> View {
        let condition = |kind, status| json!({"type": kind, "status": status, "reason": "RolledBack", "message": "m", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let config = json!({
            "apiVersion": "kubeturn.dev/v1alpha1",
            "kind": "ClusterConfig",
            "metadata": {"generation": generation, "annotations": annotations},
            "spec": {},
            "status": {
                "observedGeneration": 2,
                "observedAnnotations": {names::RETRY: "1"},
                "conditions": [condition("Ready", "False"), condition("Stalled", "True")],
            },
        });
        View::new(&serde_json::from_value(config).unwrap(), Vec::new())
    }

    #[test]
    fn a_verdict_on_an_earlier_spec_or_request_does_not_end_a_watch() {
        assert_eq!(view(2, &json!({names::RETRY: "1"})).exit(), Exit::Refused);
        assert_eq!(view(3, &json!({names::RETRY: "1"})).exit(), Exit::Pending);
        assert_eq!(view(2, &json!({names::RETRY: "2"})).exit(), Exit::Pending);
    }
}
