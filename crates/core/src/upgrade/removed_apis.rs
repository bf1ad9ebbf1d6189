//! The APIs that clients still use and that a new version removes. A rehearsal has no clients, so the live server tells.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{AcceptedRisk, Guard, Version};

use crate::list;

const GAUGE: &str = "apiserver_requested_deprecated_apis{";
const STARTED: &str = "process_start_time_seconds ";
/// A client that calls once a day has called by then.
const LONG_ENOUGH: SignedDuration = SignedDuration::from_hours(24);

/// `metrics` is an API server's answer to `/metrics`.
pub fn objection(metrics: &str, target: Version, accepted: &[AcceptedRisk]) -> Option<String> {
    let mut risks = BTreeSet::new();
    for line in metrics.lines().filter_map(|line| line.strip_prefix(GAUGE)) {
        let label = |name: &str| {
            let value = line.split([',', '}']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default().trim_matches('"')
        };
        if Version::read(&format!("{}.0", label("removed_release"))).is_some_and(|removed| removed <= target) {
            let field = [label("resource"), label("version"), label("group")].join(".");
            risks.insert(AcceptedRisk { guard: Guard::RemovedApi, field: field.trim_end_matches('.').into() });
        }
    }
    risks.retain(|risk| !accepted.contains(risk));
    (!risks.is_empty()).then(|| {
        format!(
            "the new version no longer serves {}, which clients have used since this API server started. Once they \
             have moved on, add to acceptRisks: {}.",
            list(risks.iter().map(|risk| &risk.field)),
            list(&risks)
        )
    })
}

/// The server forgets its clients at each restart.
pub fn doubt(metrics: &str, node: &str, now: Timestamp) -> Option<String> {
    let seconds: f64 = metrics.lines().find_map(|line| line.strip_prefix(STARTED))?.parse().ok()?;
    let started = Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()?;
    let uptime = now.duration_since(started);
    (uptime < LONG_ENOUGH).then(|| {
        let minutes = uptime.as_mins();
        format!("the API server on {node} started {minutes} min ago, so it knows of no earlier use of an API that is removed")
    })
}
