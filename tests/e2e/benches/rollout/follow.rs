//! Follows a rollout to its end, and adds up the time in each step.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kubeturn_e2e::{Cluster, Status};

const POLL: Duration = Duration::from_millis(200);
/// An upgrade of four nodes is the longest.
const PATIENCE: Duration = Duration::from_mins(30);

/// While the API is down, time counts for the step that was last seen.
pub fn follow(cluster: &Cluster, started: Instant) -> (Status, BTreeMap<String, f64>) {
    let (mut steps, mut step, mut since) = (BTreeMap::new(), "applying the spec".to_owned(), started);
    loop {
        let status = cluster.status();
        *steps.entry(step.clone()).or_default() +=
            std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
        match status {
            Some(status) if status.state != "Reconciling" => return (status, steps),
            Some(status) if status.reason == "Applying" => {
                let words = ["starting the agent", "stand-in", "restarting", "verifying", "undoing"];
                step = words.into_iter().rfind(|words| status.message.contains(words)).unwrap_or("writing").into();
            }
            Some(status) => step = status.reason.to_lowercase(),
            None => {}
        }
        assert!(started.elapsed() < PATIENCE, "the rollout does not end");
        std::thread::sleep(POLL);
    }
}
