//! The promises about status.

use kubeturn_api::{ClusterConfigStatus, MESSAGE_LIMIT};

use super::{Verdict, require};

/// The rules for every status that a controller tries to write after it has read the cluster.
pub(crate) fn conditions(status: &ClusterConfigStatus) -> Verdict {
    let pairs: Vec<_> = status
        .conditions
        .iter()
        .filter(|c| !["CertificateWarning", "Drifted"].contains(&c.type_.as_str()))
        .map(|c| (c.type_.as_str(), c.status.as_str()))
        .collect();
    let is_drifted = status.conditions.iter().any(|condition| condition.type_ == "Drifted");
    require(is_drifted != status.drift.is_empty(), "Drifted and the list of drift disagree")?;
    match pairs[..] {
        [("Ready", "False")] if is_drifted => {}
        [("Ready", "True")] if !is_drifted => {
            require(status.target_revision == status.applied_revision, "Ready before the revision is applied")?;
            require(status.nodes.as_ref().is_some_and(|n| n.updated == n.total), "Ready with nodes left to update")?;
            require(status.current.is_none(), "Ready with a step in hand")?;
        }
        [("Ready", "False"), ("Reconciling", "True")] => {
            require(status.current.is_some(), "Reconciling names no step")?;
        }
        [("Ready", "False"), ("Stalled", "True")] => {}
        _ => return Err(format!("the conditions {pairs:?} do not go together")),
    }
    status.conditions.iter().try_for_each(|condition| {
        let (reason, message) = (&condition.reason, &condition.message);
        require(condition.observed_generation == Some(status.observed_generation), "the generations disagree")?;
        let is_word = reason.starts_with(char::is_uppercase) && reason.chars().all(char::is_alphanumeric);
        let is_readable = message.contains(' ')
            && message.len() <= MESSAGE_LIMIT
            && !message.ends_with([':', ' '])
            && !["\n", "Some(", ".."].iter().any(|blemish| message.contains(blemish));
        if is_word && is_readable { Ok(()) } else { Err(format!("unreadable condition: {reason}: {message}")) }
    })
}
