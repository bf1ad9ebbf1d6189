//! Asks the API, as a dry run, whether it would admit kubeturn's Jobs and their pods.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, PostParams};
use kube::{Api, Client};
use kubeturn_api::{Task, Witness};
use kubeturn_core::rollout::{self, Snapshot, WantedWitness};
use kubeturn_core::surroundings::admission::Refusal;
use serde_json::{Value, json};

use crate::jobs::Variant;
use crate::{Controller, witnesses};

/// Fixed, so that a refusal which quotes it reads the same each time.
const NAME: &str = "kubeturn-dry-run";
const NO_UID: &str = "00000000-0000-0000-0000-000000000000";

impl Controller {
    pub(crate) async fn try_admission(&self, seen: &Snapshot) -> Option<Refusal> {
        if !rollout::needs_dry_run(seen) {
            return None;
        }
        let (client, ledger) = (&self.connection.client(), &seen.ledger);
        let node = ledger.claim.as_ref().map(|claim| &claim.node).or(seen.nodes.first().map(|node| &node.name))?;
        let variant = Variant { node, is_critical: true, ..Variant::default() };
        let mut jobs = vec![self.agent.job(NAME, &variant, client.default_namespace(), &[])];
        // An undo or a renewal needs no witness, and must not wait for one.
        let is_essential = ledger.rollout.failure.is_some()
            || ledger.workers.failure.is_some()
            || ledger.claim.as_ref().is_some_and(|claim| claim.task != Task::Apply);
        if !is_essential {
            let wanted = WantedWitness { node: node.clone(), attempt: 0, witness: Witness::Agent, is_on_worker: false };
            jobs.push(witnesses::job(&self.agent, NAME, &wanted, &[]));
        }
        let tries = jobs.iter().map(|job| async { try_job(client, job).await });
        futures::future::join_all(tries).await.into_iter().flatten().next()
    }
}

async fn try_job(client: &Client, job: &Value) -> Option<Refusal> {
    let template = &job["spec"]["template"];
    // As the Job controller would make it. Policies forbid pods with no owner, and exempt by these labels.
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": NAME, "uid": NO_UID, "controller": true});
    let mut metadata = json!({"name": NAME, "labels": template["metadata"]["labels"], "ownerReferences": [owner]});
    for prefix in ["", "batch.kubernetes.io/"] {
        metadata["labels"][format!("{prefix}job-name")] = NAME.into();
        metadata["labels"][format!("{prefix}controller-uid")] = NO_UID.into();
    }
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
    let (of_pod, of_job) = tokio::join!(
        try_object(client, ApiResource::erase::<Pod>(&()), &pod),
        try_object(client, ApiResource::erase::<Job>(&()), job)
    );
    of_pod.or(of_job)
}

/// No answer is no refusal: it says nothing of any policy, and the real request will be made again.
async fn try_object(client: &Client, resource: ApiResource, object: &Value) -> Option<Refusal> {
    let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &resource);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let Err(kube::Error::Api(status)) = api.create(&dry_run, &serde_json::from_value(object.clone()).ok()?).await
    else {
        return None;
    };
    match status.code {
        // A webhook chooses its own code, so only those that admission never causes are left out.
        401 | 404 | 409 | 429 => None,
        500.. => Some(Refusal::Undecided(status.message)),
        _ => Some(Refusal::Denied(status.message)),
    }
}
