//! Applies a `ClusterConfig` and follows its status.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use crate::cluster::text;
use crate::{Cluster, health};

pub(crate) const PATH: &str = "/apis/kubeturn.dev/v1alpha1/clusterconfigs/cluster";

/// One flag of one section.
pub fn arg(section: &str, name: &str, value: &str) -> Value {
    args(section, &[(name, value)])
}

pub fn args(section: &str, flags: &[(&str, &str)]) -> Value {
    let flags: Vec<_> = flags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    section.rsplit('.').fold(json!({"extraArgs": flags}), |inner, key| json!({key: inner}))
}

/// Merges two parts of a spec. Lists are joined.
pub fn with(mut spec: Value, more: Value) -> Value {
    match (&mut spec, more) {
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                let merged = with(fields.remove(&key).unwrap_or_default(), value);
                fields.insert(key, merged);
            }
        }
        (Value::Array(list), Value::Array(more)) => list.extend(more),
        (spec, more) => *spec = more,
    }
    spec
}

/// Leaves out the waits that most tests are not about. A stand-in is one of them, and takes a second API server's CPU.
pub(crate) fn hurried(cluster: &Cluster, spec: Value) -> Value {
    let mut pace = json!({"rollout": {"minReady": "1s", "controlPlane": {"drain": "WhenNeeded"}}});
    if cluster.planes().len() == 1 {
        pace["rollout"]["controlPlane"]["standIn"] = false.into();
    }
    with(pace, spec)
}

/// For a spec that is hurried, but has a stand-in wherever a user's would.
pub fn default_stand_in() -> Value {
    json!({"rollout": {"controlPlane": {"standIn": null}}})
}

#[derive(Debug)]
pub struct Status {
    /// `Ready`, `Reconciling` or `Stalled`, and `Drifted` if it is none of those.
    pub state: String,
    pub reason: String,
    pub message: String,
    pub node: String,
    pub whole: Value,
}

impl Status {
    /// `None` until the controller has seen the current spec. Every status that a test reads is held to Flux's rules.
    fn of(config: &Value) -> Option<Self> {
        let status = &config["status"];
        assert!(status["observedGeneration"].is_i64(), "no observedGeneration in {config}");
        if status["observedGeneration"] != config["metadata"]["generation"] {
            return None;
        }
        let conditions = status["conditions"].as_array().expect("no conditions");
        let is_state = |c: &&Value| ["Ready", "Reconciling", "Stalled"].iter().any(|state| c["type"] == *state);
        let mut true_ones: Vec<_> = conditions.iter().filter(is_state).filter(|c| c["status"] == "True").collect();
        let drifted = conditions.iter().find(|condition| condition["type"] == "Drifted");
        assert!(drifted.is_none() || true_ones.iter().all(|c| c["type"] != "Ready"), "Ready and Drifted: {status}");
        true_ones.extend(drifted.filter(|_| true_ones.is_empty()));
        let ready = conditions.iter().find(|condition| condition["type"] == "Ready").expect("no Ready condition");
        assert_eq!(true_ones.len(), 1, "exactly one of Ready, Reconciling and Stalled is true: {status}");
        assert!(
            conditions.iter().all(|c| c["observedGeneration"] == status["observedGeneration"] && c["message"] != "")
        );
        Some(Self {
            state: text(&true_ones[0]["type"]),
            reason: text(&ready["reason"]),
            message: text(&ready["message"]),
            node: text(&status["current"]["node"]),
            whole: status.clone(),
        })
    }

    /// Their messages, one a line.
    pub fn remarks(&self) -> String {
        let remarks = self.whole["remarks"].as_array().into_iter().flatten();
        remarks.map(|remark| text(&remark["message"]) + "\n").collect()
    }

    /// Empty outside a rollout of several passes.
    pub fn pass(&self) -> &str {
        let of_rotation = self.whole["rotation"]["current"]["phase"].as_str();
        let of_upgrade = self.whole["upgrade"]["phase"].as_str();
        self.whole["secretsEncryption"]["pass"].as_str().or(of_rotation).or(of_upgrade).unwrap_or_default()
    }
}

pub fn resource(spec: &Value) -> Value {
    json!({"apiVersion": "kubeturn.dev/v1alpha1", "kind": "ClusterConfig", "metadata": {"name": "cluster"}, "spec": spec})
}

impl Cluster {
    pub fn try_apply(&self, spec: &Value) -> Result<String, String> {
        self.try_kubectl(&["apply", "-f", "-"], &resource(spec).to_string())
    }

    pub fn apply(&self, spec: &Value) {
        self.say(&format!("apply {:.300}", spec.to_string()));
        if self.is_hurried.load(Ordering::Relaxed) {
            self.create(&resource(&hurried(self, spec.clone())));
        } else {
            self.create(&resource(spec));
        }
    }

    /// For the rest of this test, a spec is applied as it is. Otherwise a test's spec gets `minReady: 1s`,
    /// `drain: WhenNeeded` and, on one control-plane node, `standIn: false`, unless it names them.
    pub fn use_real_defaults(&self) {
        self.is_hurried.store(false, Ordering::Relaxed);
    }

    /// Sets a `kubeturn.dev` annotation.
    pub fn annotate(&self, name: &str, value: &str) {
        let annotation = format!("kubeturn.dev/{name}={value}");
        self.kubectl_patiently(&["annotate", "--overwrite", "clusterconfig", "cluster", &annotation], "");
    }

    pub fn status(&self) -> Option<Status> {
        let resource = self.try_get(PATH)?;
        let status = Status::of(&resource);
        health::check(&resource, status.as_ref().map(|status| (status.state.as_str(), status.reason.as_str())));
        let status = status?;
        let line = format!("{} {}: {}", status.state, status.reason, status.message);
        let mut said = self.said.lock().expect("another thread failed");
        if *said != line {
            self.say(&line);
            *said = line;
        }
        Some(status)
    }

    /// Fails at once if the rollout ends in any other way.
    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Status) -> bool) -> Status {
        let is_over = |status: &Status| wanted(status) || status.state != "Reconciling";
        // Each pass is a rollout of its own, and gets the patience of one. Coming back to a pass earns no more.
        let mut passes = BTreeSet::new();
        let status = loop {
            let status = crate::eventually(what, || {
                self.status().filter(|status| is_over(status) || passes.insert(status.pass().to_owned()))
            });
            if is_over(&status) {
                break status;
            }
        };
        assert!(wanted(&status), "expected {what}, but got {} {}: {}", status.state, status.reason, status.message);
        status
    }

    #[track_caller]
    pub fn wait_ready(&self) -> Status {
        self.wait_for("Ready", |status| status.state == "Ready")
    }

    #[track_caller]
    pub fn wait_stalled(&self) -> Status {
        self.wait_for("Stalled", |status| status.state == "Stalled")
    }

    /// Until status is Ready with that count of updated nodes, such as `2/2`.
    #[track_caller]
    pub fn wait_updated(&self, summary: &str) {
        let is_it = |status: Status| status.state == "Ready" && status.whole["nodes"]["summary"] == summary;
        crate::until(summary, || self.status().is_some_and(is_it));
    }

    /// Through any other state, for a change that status is not tied to by a generation.
    #[track_caller]
    pub fn wait_until(&self, state: &str, words: &str) -> Status {
        let is_it = |status: &Status| status.state == state && status.whole.to_string().contains(words);
        crate::eventually(&format!("{state} with '{words}'"), || self.status().filter(is_it))
    }

    /// After an annotation or a repair, which leave the generation as it is.
    #[track_caller]
    pub fn wait_past(&self, state: &str) {
        crate::until(&format!("the end of {state}"), || self.status().is_some_and(|status| status.state != state));
    }

    #[track_caller]
    pub fn roll(&self, spec: &Value) -> Status {
        self.apply(spec);
        self.wait_ready()
    }

    #[track_caller]
    pub fn stall(&self, spec: &Value) -> Status {
        self.apply(spec);
        self.wait_stalled()
    }
}
