//! Follows a rollout through the status of the ClusterConfig.

use std::{
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use serde_json::Value;

use super::cluster::Cluster;
use crate::process::Run;

const DEADLINE: Duration = Duration::from_mins(15);

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Ready,
    Stalled(String),
}

pub fn follow(cluster: &Cluster) -> Result<Outcome> {
    let start = Instant::now();
    let mut shown = "no status for this spec yet".to_owned();
    while start.elapsed() < DEADLINE {
        // A read can fail while an API server restarts.
        if let Ok(config) = fetch(cluster) {
            if let Some(ready) = condition(&config, "Ready") {
                let line = format!("{}: {}", text(&ready["reason"]), text(&ready["message"]));
                if line != shown {
                    println!("[{:>3}s] {line}", start.elapsed().as_secs());
                    shown = line;
                }
            }
            if let Some(outcome) = outcome(&config) {
                return Ok(outcome);
            }
        }
        sleep(Duration::from_secs(1));
    }
    bail!("the rollout did not end in {} minutes; last seen: {shown}", DEADLINE.as_secs() / 60)
}

fn fetch(cluster: &Cluster) -> Result<Value> {
    let mut get = cluster.lab(&["kubectl", "get", "clusterconfig", "cluster", "-o", "json", "--request-timeout=5s"]);
    Ok(serde_json::from_str(&get.stderr(Stdio::null()).read()?)?)
}

fn outcome(config: &Value) -> Option<Outcome> {
    let holding = |kind| condition(config, kind).filter(|condition| condition["status"] == "True");
    match holding("Stalled") {
        Some(stalled) => Some(Outcome::Stalled(text(&stalled["message"]).to_owned())),
        None => holding("Ready").map(|_| Outcome::Ready),
    }
}

/// Nothing while the status still describes an earlier spec.
fn condition<'a>(config: &'a Value, kind: &str) -> Option<&'a Value> {
    let status = &config["status"];
    if status["observedGeneration"] != config["metadata"]["generation"] {
        return None;
    }
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(observed: i64, kind: &str, status: &str) -> Value {
        let conditions = json!([{"type": kind, "status": status, "message": "why"}]);
        json!({"metadata": {"generation": 2}, "status": {"observedGeneration": observed, "conditions": conditions}})
    }

    #[test]
    fn only_a_true_condition_of_the_present_spec_ends_the_wait() {
        assert_eq!(outcome(&config(1, "Ready", "True")), None);
        assert_eq!(outcome(&config(1, "Stalled", "True")), None);
        assert_eq!(outcome(&config(2, "Ready", "False")), None);
        assert_eq!(outcome(&config(2, "Ready", "True")), Some(Outcome::Ready));
        assert_eq!(outcome(&config(2, "Stalled", "True")), Some(Outcome::Stalled("why".into())));
    }
}
