//! Starts the witnesses that nodes ask for, and deletes them once they are not wanted.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams, PostParams};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{Witness, names};
use kubeturn_core::rollout::{self, Snapshot, WantedWitness};
use serde_json::{Value, json};

use crate::effects::side_by_side;
use crate::error::{self, Action};
use crate::{AgentTemplate, Controller, Error, jobs};

/// An API server hangs on a kubelet that a firewall hides, and a reconcile must not.
const LOG_TIMEOUT: Duration = Duration::from_secs(5);

impl Controller {
    pub(crate) async fn keep_witnesses(&self, seen: &Snapshot) -> Result<(), Error> {
        let (client, wanted) = (&self.connection.client(), rollout::wanted_witnesses(seen));
        let present = list(client).await?;
        let missing = wanted.iter().filter(|(name, _)| !present.contains(name));
        let started = side_by_side(missing.map(|(name, witness)| self.start_witness(name, witness, seen))).await;
        // Without their reports, the witnesses of workers would look unwanted.
        let knows_all = !seen.failed_reads.contains_key(&rollout::Read::Workers);
        let unwanted = present.iter().filter(|name| knows_all && !wanted.contains_key(*name));
        side_by_side(unwanted.map(|name| jobs::delete(client, name))).await.and(started)
    }

    async fn start_witness(&self, name: &str, wanted: &WantedWitness, seen: &Snapshot) -> Result<(), Error> {
        let client = self.connection.client();
        // Its own node's server first, since that is the one which has changed.
        let mut servers: Vec<_> = seen.control_plane().collect();
        servers.sort_by_key(|node| node.name != wanted.node);
        let servers: Vec<_> = servers.iter().filter_map(|node| node.endpoint.clone()).collect();
        let mut job = job(&self.agent, name, wanted, &servers);
        // A worker has no right to read a log through the API server, so the controller tries for it.
        if wanted.is_on_worker
            && wanted.witness != Witness::Agent
            && let Some(failure) = try_agents_log(&client, wanted.attempt).await?
        {
            job["spec"]["template"]["metadata"]["annotations"] = json!({names::LOGS: failure});
        }
        let action = format!("start a witness on {}", wanted.node);
        let job: Job = serde_json::from_value(job).map_err(kube::Error::SerdeError).action(&action)?;
        Api::default_namespaced(client).create(&PostParams::default(), &job).await.action_unless(409, action)
    }
}

pub(crate) async fn list(client: &Client) -> Result<Vec<String>, Error> {
    let params = ListParams::default().labels(names::WITNESS);
    let jobs = Api::<Job>::default_namespaced(client.clone()).list_metadata(&params).await;
    Ok(jobs.action("list the witnesses")?.iter().map(ResourceExt::name_any).collect())
}

/// Why the log cannot be read, which is empty if it can. `None` if no agent runs.
async fn try_agents_log(client: &Client, attempt: u64) -> Result<Option<String>, Error> {
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let running = ListParams::default().labels(&format!("{}={attempt}", names::ATTEMPT)).fields("status.phase=Running");
    let agents = pods.list_metadata(&running).await.action("list the agent pods")?;
    let Some(agent) = agents.items.first().map(ResourceExt::name_any) else { return Ok(None) };
    let one_line = LogParams { tail_lines: Some(1), limit_bytes: Some(100), ..LogParams::default() };
    Ok(Some(match tokio::time::timeout(LOG_TIMEOUT, pods.logs(&agent, &one_line)).await {
        Ok(Ok(_)) => String::new(),
        Ok(Err(error)) => error::describe(&error),
        Err(_) => "the kubelet does not answer the API server".into(),
    }))
}

/// It has no priority and requests nothing, so it never displaces another pod.
pub(crate) fn job(agent: &AgentTemplate, name: &str, wanted: &WantedWitness, servers: &[String]) -> Value {
    let mut args = vec!["witness".to_owned(), format!("--node={}", wanted.node)];
    let mut pod = json!({
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "enableServiceLinks": false,
        "serviceAccountName": agent.service_account,
        "containers": [{"name": "witness", "terminationMessagePolicy": "FallbackToLogsOnError"}],
    });
    if wanted.witness == Witness::Agent {
        args.push(format!("--api-servers={}", servers.join(",")));
        (pod["hostNetwork"], pod["hostPID"], pod["dnsPolicy"]) = (true.into(), true.into(), "Default".into());
        pod["containers"][0]["securityContext"] =
            json!({"privileged": true, "runAsUser": 0, "readOnlyRootFilesystem": true});
    } else {
        pod["securityContext"] =
            json!({"runAsUser": 65532, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        pod["containers"][0]["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    }
    if wanted.witness == Witness::Scheduled {
        let its_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [wanted.node]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [its_node]}});
        pod["affinity"] = json!({"nodeAffinity": required});
    } else {
        pod["nodeName"] = wanted.node.clone().into();
    }
    pod["containers"][0]["args"] = args.into();
    agent.set_image(&mut pod);
    let labels =
        json!({"app.kubernetes.io/name": "kubeturn", "app.kubernetes.io/component": "witness", names::WITNESS: name});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
