//! Reads what a pod's container wrote before it exited.

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};

/// How the kubelet answers, with status 200, for a container that it has removed.
const REMOVED: &str = "unable to retrieve container logs for ";

/// The end of the log, or why there is none.
pub(super) async fn of_last_exit(api: &Api<Pod>, pod: &Pod) -> Result<String, String> {
    let container = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref()?.first());
    let runs_again = container.and_then(|it| it.state.as_ref()).is_some_and(|state| state.running.is_some());
    let params = LogParams {
        container: container.map(|container| container.name.clone()),
        previous: runs_again,
        tail_lines: Some(200),
        limit_bytes: Some(64 << 10),
        ..LogParams::default()
    };
    let read = async |params: &LogParams| api.logs(&pod.name_any(), params).await.map_err(|error| error.to_string());

    let mut log = match read(&params).await {
        Ok(log) => log,
        // An API server that notices a renewed client certificate drops one call to a kubelet.
        Err(_) => read(&params).await?,
    };
    if log.starts_with(REMOVED) {
        // The kubelet keeps one dead container. So the next one has exited too, and its log is the current one.
        log = read(&LogParams { previous: false, ..params }).await?;
    }
    if log.starts_with(REMOVED) { Err("the kubelet has removed the container".into()) } else { Ok(log) }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use kube::client::Body;
    use serde_json::json;

    use super::*;

    const GONE: &str = "unable to retrieve container logs for containerd://f66009";

    /// For a pod whose container was last seen running again.
    async fn read_from(previous: &'static str, current: &'static str) -> Result<String, String> {
        let kubelet = tower::service_fn(move |request: http::Request<Body>| async move {
            let log = if request.uri().to_string().contains("previous=true") { previous } else { current };
            Ok::<_, Infallible>(http::Response::new(Body::from(log.as_bytes().to_vec())))
        });
        let container = json!({"name": "it", "state": {"running": {}}});
        let pod = json!({"metadata": {"name": "it"}, "status": {"containerStatuses": [container]}});
        let api = Api::default_namespaced(kube::Client::new(kubelet, "default"));
        of_last_exit(&api, &serde_json::from_value(pod).unwrap()).await
    }

    #[tokio::test]
    async fn the_log_is_that_of_the_last_container_to_exit() {
        assert_eq!(read_from("first crash", "starting").await, Ok("first crash".into()));
        assert_eq!(read_from(GONE, "second crash").await, Ok("second crash".into()));
    }

    #[tokio::test]
    async fn the_kubelets_own_words_are_no_log() {
        assert_eq!(read_from(GONE, GONE).await, Err("the kubelet has removed the container".into()));
    }
}
