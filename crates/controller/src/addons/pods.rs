//! Sums up an addon's pods, with the log of any that has exited.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kubeturn_api::names;
use kubeturn_core::addons::objects::NEVER_READY;
use kubeturn_core::addons::view::{self, PodState};

use super::{container, log};
use crate::Error;
use crate::error::Action;

const PAGE: u32 = 200;
/// More than any batch or any CoreDNS Deployment has.
const ENOUGH: usize = 2000;
const MOST_LOGS: usize = 3;

pub(super) async fn get(api: &Api<Pod>, name: &str) -> Result<Option<view::Pod>, Error> {
    let Some(pod) = api.get_opt(name).await.action(format!("read the pod {name}"))? else { return Ok(None) };
    Ok(Some(with_log(api, &pod, describe(&pod)).await))
}

/// Those on nodes that are `wanted`.
pub(super) async fn list(
    api: &Api<Pod>,
    params: ListParams,
    wanted: impl Fn(&str) -> bool,
) -> Result<Vec<view::Pod>, Error> {
    let (mut params, mut all, mut logs) = (params.limit(PAGE), Vec::new(), 0);
    loop {
        let page = api.list(&params).await.action("list an addon's pods")?;
        for pod in &page {
            let mut described = describe(pod);
            if !wanted(&described.node) {
                continue;
            }
            if described.state == PodState::Crashed && logs < MOST_LOGS {
                logs += 1;
                described = with_log(api, pod, described).await;
            }
            all.push(described);
        }
        match page.metadata.continue_.filter(|token| !token.is_empty() && all.len() < ENOUGH) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}

/// A pod that ended well counts as waiting until its log or its last message can be read, since that is its verdict.
async fn with_log(api: &Api<Pod>, pod: &Pod, mut described: view::Pod) -> view::Pod {
    if !matches!(described.state, PodState::Crashed | PodState::Succeeded) || described.words == "OOMKilled" {
        return described;
    }
    let container = container::telling(pod);
    let last_message = container.and_then(|container| container.state.as_ref()?.terminated.as_ref()?.message.clone());
    match log::of_last_exit(api, pod).await.or_else(|error| last_message.ok_or(error)) {
        Ok(log) => described.words = log,
        Err(error) => {
            described.words = format!("its log cannot be read: {error}");
            if described.state == PodState::Succeeded {
                described.state = PodState::Waiting;
            }
        }
    }
    described
}

fn describe(pod: &Pod) -> view::Pod {
    let status = pod.status.clone().unwrap_or_default();
    let container = container::telling(pod);
    let [now, earlier] = [container.and_then(|c| c.state.as_ref()), container.and_then(|c| c.last_state.as_ref())];
    let ending = [now, earlier].into_iter().flatten().find_map(|state| state.terminated.as_ref());
    let runs_once = pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) == Some("Never");
    let state = match status.phase.as_deref() {
        Some("Succeeded") => PodState::Succeeded,
        Some("Failed") if status.reason.is_some() => PodState::Rejected,
        // The phase follows the container a moment later.
        _ if runs_once && ending.is_some_and(|ending| ending.exit_code == 0) => PodState::Succeeded,
        _ if ending.is_some() => PodState::Crashed,
        _ if now.is_some_and(|state| state.running.is_some()) => PodState::Running,
        _ => PodState::Waiting,
    };
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
    let ready = if gates.any(|gate| gate.condition_type == NEVER_READY) { "ContainersReady" } else { "Ready" };
    let waiting = now.and_then(|state| state.waiting.as_ref()?.message.clone());
    let words = ending.and_then(|ending| ending.reason.clone()).or(status.message.clone()).or(waiting);
    view::Pod {
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default(),
        address: status.pod_ip.as_ref().and_then(|address| address.parse().ok()),
        mark: pod.labels().get(names::CHANGE).and_then(|mark| mark.parse().ok()),
        state,
        created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
        ready_since: condition(ready)
            .filter(|c| c.status == "True")
            .and_then(|c| Some(c.last_transition_time.as_ref()?.0)),
        is_leaving: pod.metadata.deletion_timestamp.is_some(),
        words: words.or_else(|| condition("PodScheduled")?.message.clone()).unwrap_or_default(),
    }
}
