//! Runs a plan or an inspection in the cluster, as a Job made from the controller's own pod, and waits for its answer.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use kubeturn_controller::{ANSWER_KEY, PLAN, PreviewLine};
use kubeturn_core::{items, text};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::commands::{ask, unless};

const POLL: Duration = Duration::from_millis(500);
/// For the pod to start, for an earlier one to go, and for the API to come back.
const PATIENCE: Duration = Duration::from_secs(90);
/// Above the time that the controller gives a rehearsal.
const DEADLINE_SECONDS: u64 = 600;
/// The controller's arguments that only it takes.
const NOT_FOR_A_PLAN: [&str; 3] = ["controller", "--metrics-port", "--label-namespace"];

/// `key` says what kind of question it is. Returns the Job's last word.
pub(super) async fn run(client: &Client, controller: &Deployment, key: &str, question: &Value) -> Result<PreviewLine> {
    let namespace = controller.namespace().unwrap_or_default();
    let jobs = Api::<Job>::namespaced(client.clone(), &namespace);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stopped = async {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    let mut uid = None;
    let work = async {
        let uid = uid.insert(start(&jobs, &template(controller)?).await?);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": PLAN, "uid": uid});
        let spec = json!({"metadata": {"name": PLAN, "ownerReferences": [owner]}, "data": {key: question.to_string()}});
        let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
        ask(
            "make the ConfigMap for the Job",
            config_maps.create(&PostParams::default(), &serde_json::from_value(spec)?),
        )
        .await?;
        follow(&Api::namespaced(client.clone(), &namespace), &config_maps, uid).await
    };
    let last = tokio::select! {
        last = Box::pin(work) => last,
        () = stopped => Ok(PreviewLine::Failed("it was interrupted".into())),
    };
    // If this fails, the Job's deadline and its time to live clear it up.
    if uid.is_some() {
        let _ = delete(&jobs, uid).await;
    }
    last
}

fn template(controller: &Deployment) -> Result<Job> {
    let mut pod = json!(controller)["spec"]["template"]["spec"].take();
    let mut container = items(&pod["containers"])
        .iter()
        .find(|c| c["name"] == "controller")
        .context("kubeturn's Deployment has no container named controller")?
        .clone();
    let shared =
        items(&container["args"]).iter().filter(|arg| !NOT_FOR_A_PLAN.iter().any(|own| text(arg).starts_with(own)));
    container["args"] = std::iter::once("preview".into()).chain(shared.cloned()).collect::<Value>();
    for field in ["ports", "livenessProbe", "readinessProbe"] {
        container[field].take();
    }
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    // A plan is no reason to preempt another pod.
    (pod["containers"], pod["restartPolicy"], pod["priorityClassName"]) =
        (json!([container]), "Never".into(), Value::Null);
    let labels = json!({"app.kubernetes.io/name": "kubeturn", "app.kubernetes.io/component": "plan"});
    Ok(serde_json::from_value(json!({
        "metadata": {"name": PLAN, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "ttlSecondsAfterFinished": 60,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }))?)
}

/// Waits for its turn, and returns the Job's UID.
async fn start(jobs: &Api<Job>, job: &Job) -> Result<String> {
    let (started, mut has_said) = (Instant::now(), false);
    loop {
        let created =
            ask("start the plan's Job", async { unless(409, jobs.create(&PostParams::default(), job).await) });
        if let Some(created) = created.await? {
            return Ok(created.uid().unwrap_or_default());
        }
        let other = ask("read the plan's Job", jobs.get_opt(PLAN)).await?;
        if other.is_some_and(|other| other.metadata.deletion_timestamp.is_none())
            && !std::mem::replace(&mut has_said, true)
        {
            eprintln!("waiting for another plan to end");
        }
        ensure!(
            started.elapsed() < PATIENCE + Duration::from_secs(DEADLINE_SECONDS),
            "the Job {PLAN} of another plan does not go"
        );
        tokio::time::sleep(POLL).await;
    }
}

/// In the foreground, so that the name is taken until the pod has cleared up and the ConfigMap is gone.
async fn delete(jobs: &Api<Job>, uid: Option<String>) -> Result<()> {
    let params = DeleteParams::foreground().preconditions(Preconditions { uid, resource_version: None });
    ask("delete the plan's Job", jobs.delete(PLAN, &params)).await.map(drop)
}

async fn follow(pods: &Api<Pod>, config_maps: &Api<ConfigMap>, job: &str) -> Result<PreviewLine> {
    let (mut said, mut heard) = (String::new(), Instant::now());
    loop {
        match look(pods, config_maps, job).await {
            Ok(PreviewLine::Working(news)) => {
                heard = Instant::now();
                if news != said {
                    eprintln!("{news}");
                    said = news;
                }
            }
            Ok(last) => return Ok(last),
            Err(error) if heard.elapsed() > PATIENCE => return Err(error),
            Err(_) => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn look(pods: &Api<Pod>, config_maps: &Api<ConfigMap>, job: &str) -> Result<PreviewLine> {
    let its_own = ListParams::default().labels(&format!("batch.kubernetes.io/controller-uid={job}"));
    let listed = ask("find the plan's pod", pods.list(&its_own)).await?;
    let pod = listed.items.first().with_context(|| format!("the Job {PLAN} has no pod; its Events say why"))?;
    let status = json!(pod.status);
    if status["phase"] == "Pending" {
        let conditions = items(&status["conditions"]).iter().map(|condition| &condition["message"]);
        let mut words =
            std::iter::once(&status["containerStatuses"][0]["state"]["waiting"]["message"]).chain(conditions);
        bail!("the plan's pod does not start: {}", words.find_map(Value::as_str).unwrap_or("it is pending"));
    }
    // After the pod, so that one which has ended is seen with its answer.
    let mailbox = ask("read the plan's answer", config_maps.get(PLAN)).await?.data.unwrap_or_default();
    match mailbox.get(ANSWER_KEY).and_then(|answer| serde_json::from_str(answer).ok()) {
        Some(PreviewLine::Working(_)) | None if status["phase"] != "Running" => {
            let words = status["containerStatuses"][0]["state"]["terminated"]["message"].as_str();
            let words = words.unwrap_or("is the controller of the same version as this command?");
            Ok(PreviewLine::Failed(format!("its pod ended with no answer: {}", kubeturn_api::one_line(words))))
        }
        line => line.context("the plan's pod says nothing"),
    }
}
