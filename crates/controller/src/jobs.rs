//! The agent Jobs: what they look like, and how they are doing.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use kubeturn_api::{Order, Task, names};
use kubeturn_core::revision::short_hash;
use kubeturn_core::rollout::{self, JobState, LEDGER_FORMAT};
use serde_json::{Value, json};

use crate::Error;
use crate::error::Action;

/// Time to read a finished Job's log.
const KEEP_SECONDS: u32 = 600;
/// Longer than a new leader of the controller managers waits for its lease.
const POD_PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// On a preview's Job and pod: its attempt.
pub(crate) const PREVIEW: &str = "kubeturn.dev/preview";

#[derive(Clone, Debug)]
pub struct AgentTemplate {
    pub image: String,
    pub pull_policy: String,
    pub pull_secrets: Vec<String>,
    pub service_account: String,
}

/// How the Jobs of two orders can differ.
#[derive(Default)]
pub(crate) struct Variant<'a> {
    pub node: &'a str,
    pub attempt: u64,
    pub revision: &'a str,
    /// The one with the revision's files, if the order needs any.
    pub secret: Option<String>,
    pub is_on_worker: bool,
    /// To admit a critical pod, the kubelet of a full node ends another, whatever its budget.
    pub is_critical: bool,
    pub is_preview: bool,
}

impl<'a> Variant<'a> {
    fn of(order: &'a Order) -> Self {
        let is_on_worker = order.worker.is_some();
        // A kubelet may read any Secret that one of its pods names, and waits for one that its server cannot decrypt.
        let has_files = !is_on_worker && kubeturn_core::files::digests(&order.settings).next().is_some();
        let is_for_a_plan = order.is_preview && order.task == Task::Rehearse;
        Self {
            node: &order.node,
            attempt: order.attempt,
            revision: &order.revision,
            secret: has_files.then(|| crate::files::secret_name((!is_for_a_plan).then_some(&order.revision))),
            is_on_worker,
            is_critical: !is_on_worker || (order.task.writes() && !order.spare_pods),
            is_preview: order.is_preview,
        }
    }
}

impl AgentTemplate {
    /// Makes the pod's one container run kubeturn's image.
    pub(crate) fn set_image(&self, pod: &mut Value) {
        pod["containers"][0]["image"] = self.image.clone().into();
        pod["containers"][0]["imagePullPolicy"] = self.pull_policy.clone().into();
        pod["imagePullSecrets"] = self.pull_secrets.iter().map(|name| json!({"name": name})).collect();
    }

    pub(crate) fn job(&self, name: &str, variant: &Variant, namespace: &str, endpoints: &[String]) -> Value {
        let mut labels = json!({
            "app.kubernetes.io/name": "kubeturn",
            "app.kubernetes.io/component": "agent",
            names::ATTEMPT: variant.attempt.to_string(),
            names::FORMAT: LEDGER_FORMAT.to_string(),
        });
        let mut container = json!({
            "name": "agent",
            "args": ["relay", "--order=/order/order.json", "--files=/files", format!("--api-servers={}", endpoints.join(","))],
            "securityContext": {"privileged": true, "runAsUser": 0, "readOnlyRootFilesystem": true},
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "order", "mountPath": "/order", "readOnly": true}, {"name": "files", "mountPath": "/files", "readOnly": true}],
        });
        let order_file = json!({"path": "order.json", "fieldRef": {"fieldPath": format!("metadata.annotations['{}']", names::ORDER)}});
        // The kubelet mounts it, so the agent needs no right to read Secrets.
        let files = match &variant.secret {
            Some(secret) => {
                json!({"name": "files", "secret": {"secretName": secret, "optional": true, "defaultMode": 0o400}})
            }
            None => json!({"name": "files", "emptyDir": {}}),
        };
        if variant.is_on_worker {
            labels[names::WORKER] = "true".into();
            container["resources"] = json!({});
        }
        let mut pod = json!({
            // With these it starts while the scheduler, the network plugin or DNS is broken.
            "nodeName": variant.node,
            "hostNetwork": true,
            "dnsPolicy": "Default",
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": "system-node-critical",
            "hostPID": true,
            "restartPolicy": "OnFailure",
            "terminationGracePeriodSeconds": 1,
            "enableServiceLinks": false,
            "serviceAccountName": self.service_account,
            "containers": [container],
            "volumes": [{"name": "order", "downwardAPI": {"items": [order_file]}}, files],
        });
        self.set_image(&mut pod);
        if !variant.is_critical {
            pod["priorityClassName"] = "".into();
        }
        if variant.is_preview {
            // The controller finds its own by their attempt, and would delete one that its ledger does not know.
            labels = json!({"app.kubernetes.io/name": "kubeturn", PREVIEW: variant.attempt.to_string()});
        }
        labels[names::NODE] = label_value(variant.node).into();
        labels[names::REVISION] = variant.revision.into();
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "namespace": namespace, "labels": labels},
            "spec": {
                "backoffLimit": 3,
                "ttlSecondsAfterFinished": KEEP_SECONDS,
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        })
    }

    /// `own_endpoint` comes last, since that is the API server which the order may restart.
    pub(crate) async fn start(
        &self,
        client: &Client,
        order: &Order,
        own_endpoint: Option<&String>,
    ) -> Result<(), Error> {
        let endpoints: Vec<_> = order.peers.iter().chain(own_endpoint).cloned().collect();
        let name = if order.is_preview {
            format!("kubeturn-plan-{}", order.attempt)
        } else {
            rollout::job_name(order.task, order.attempt)
        };
        let mut job = self.job(&name, &Variant::of(order), client.default_namespace(), &endpoints);
        let agent_job = if order.worker.is_some() { Value::Null } else { job.clone() };
        let order = Order { agent_job, namespace: client.default_namespace().into(), ..order.clone() };
        job["spec"]["template"]["metadata"]["annotations"] = json!({names::ORDER: json!(order).to_string()});

        let action = format!("start the agent on {}", order.node);
        let job: Job = serde_json::from_value(job).map_err(kube::Error::SerdeError).action(&action)?;
        Api::default_namespaced(client.clone()).create(&PostParams::default(), &job).await.action_unless(409, action)
    }
}

/// A label holds 63 characters, and a Node's name up to 253.
fn label_value(node: &str) -> String {
    if node.len() <= 63 { node.into() } else { format!("{node:.50}-{}", short_hash(node.as_bytes())) }
}

pub(crate) async fn delete(client: &Client, name: &str) -> Result<(), Error> {
    let jobs = Api::<Job>::default_namespaced(client.clone());
    jobs.delete(name, &DeleteParams::background()).await.action_unless(404, format!("delete the Job {name}"))
}

/// Those for control-plane nodes, and those of them that have waited too long for a pod.
pub(crate) async fn read(client: &Client) -> Result<(Vec<rollout::Job>, Vec<Job>), Error> {
    let ours = ListParams::default().labels(&format!("{},!{}", names::ATTEMPT, names::WORKER));
    let jobs = Api::<Job>::default_namespaced(client.clone()).list(&ours).await.action("list the agent Jobs")?;
    let (mut all, mut podless) = (Vec::new(), Vec::new());
    for job in jobs {
        let Some(mut described) = describe(&job) else { continue };
        let uid = job.uid().unwrap_or_default();
        // No decision needs the pod, so a failure to read it holds up none.
        if described.state == JobState::Active
            && let Ok(pod) = newest_pod(client, &uid).await
        {
            described.trouble = trouble_of(client, &uid, pod.as_ref()).await.unwrap_or_default();
            if pod.is_none() && job.creation_timestamp().is_some_and(|made| made.0 + POD_PATIENCE < Timestamp::now()) {
                podless.push(job);
            }
        }
        all.push(described);
    }
    Ok((all, podless))
}

/// Does the controller manager's work for one Job, since the change that has to be undone may have broken it.
pub(crate) async fn start_pod(client: &Client, job: &Job) -> Result<(), Error> {
    let template = job.spec.clone().unwrap_or_default().template;
    let mut pod = Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
    // With the UID, since the pod of an earlier Job of this name may still be waiting to be collected.
    let name = format!("{}-{:.8}", job.name_any(), job.uid().unwrap_or_default());
    tracing::warn!("the Job {} has no pod, so starting {name} for it", job.name_any());
    pod.metadata.name = Some(name.clone());
    pod.metadata.owner_references = Some(Vec::from_iter(job.controller_owner_ref(&())));
    let created = Api::<Pod>::default_namespaced(client.clone()).create(&PostParams::default(), &pod).await;
    created.action_unless(409, format!("start the pod {name}"))
}

pub(crate) fn describe(job: &Job) -> Option<rollout::Job> {
    let attempt = job.labels().get(names::ATTEMPT)?.parse().ok()?;
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ending = conditions.find(|c| c.status == "True" && ["Complete", "Failed"].contains(&c.type_.as_str()));
    let trouble =
        ending.filter(|c| c.type_ == "Failed").map(|c| c.message.clone().unwrap_or_else(|| "it failed".into()));
    // Another version's agent may be unable to read the ledger, and would wait for ever. Its successor carries on.
    let is_outdated = job.labels().get(names::FORMAT) != Some(&LEDGER_FORMAT.to_string());
    let state = match (&job.metadata.deletion_timestamp, ending.is_some() || is_outdated) {
        (Some(_), _) => JobState::Deleting,
        (None, true) => JobState::Ended,
        (None, false) => JobState::Active,
    };
    Some(rollout::Job { name: job.name_any(), attempt, state, trouble })
}

async fn newest_pod(client: &Client, uid: &str) -> Result<Option<Pod>, Error> {
    let its_pods = ListParams::default().labels(&format!("batch.kubernetes.io/controller-uid={uid}"));
    let pods = Api::<Pod>::default_namespaced(client.clone()).list(&its_pods).await.action("list the agent pods")?;
    Ok(pods.into_iter().max_by_key(ResourceExt::creation_timestamp))
}

/// Kubernetes' own words for why the Job with this UID has no running pod.
pub(crate) async fn trouble(client: &Client, uid: &str) -> Result<Option<String>, Error> {
    trouble_of(client, uid, newest_pod(client, uid).await?.as_ref()).await
}

async fn trouble_of(client: &Client, uid: &str, pod: Option<&Pod>) -> Result<Option<String>, Error> {
    let Some(pod) = pod else {
        let warnings = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        let events =
            Api::<Event>::default_namespaced(client.clone()).list(&warnings).await.action("list a Job's Events")?;
        return Ok(events.into_iter().find_map(|event| event.message));
    };
    let container = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first());
    let rejection = pod.status.as_ref().and_then(|status| status.message.clone());
    Ok(rejection.or_else(|| {
        let container = container?;
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let last_words = container.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.message.as_ref());
        Some(format!("{}: {}", waiting.reason.as_ref()?, last_words.or(waiting.message.as_ref())?))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_still_makes_a_label_of_its_own() {
        let [first, second] = ["a", "b"].map(|end| label_value(&format!("{}.{end}", "node".repeat(20))));
        assert_eq!((first.len(), label_value("cp1")), (63, "cp1".into()));
        assert_ne!(first, second);
    }

    #[test]
    fn the_job_of_another_version_is_made_again() {
        let state = |labels: Value| {
            let job = serde_json::from_value(json!({"metadata": {"name": "it", "labels": labels}})).unwrap();
            describe(&job).unwrap().state
        };
        assert_eq!(state(json!({names::ATTEMPT: "7", names::FORMAT: LEDGER_FORMAT.to_string()})), JobState::Active);
        assert_eq!(state(json!({names::ATTEMPT: "7"})), JobState::Ended);
    }
}
