//! Reads what a pod's container wrote before it exited.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};

use super::container;

/// An API server hangs on a kubelet that a firewall hides, and a reconcile must not.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How the kubelet answers, with status 200, for a container that it has removed.
const REMOVED: &str = "unable to retrieve container logs for ";

/// The end of the log, or why there is none.
///
/// The pod's status lags behind the kubelet, so it cannot say which container's log is whole. A previous one has always
/// exited. If there is none after the current log was read, that log was the first container's, which has exited.
pub(super) async fn of_last_exit(api: &Api<Pod>, pod: &Pod) -> Result<String, String> {
    tokio::time::timeout(TIMEOUT, ask(api, pod)).await.unwrap_or(Err("the kubelet does not answer".into()))
}

async fn ask(api: &Api<Pod>, pod: &Pod) -> Result<String, String> {
    let current = read(api, pod, false).await;
    let log = match read(api, pod, true).await {
        // The kubelet keeps one dead container. So the next one has exited too, perhaps only just now.
        Ok(previous) if previous.starts_with(REMOVED) => read(api, pod, false).await,
        Err(error) if is_refusal(&error) => current,
        previous => previous,
    };
    match log {
        Ok(log) if log.starts_with(REMOVED) => Err("the kubelet has removed the container".into()),
        log => log.map_err(|error| error.to_string()),
    }
}

async fn read(api: &Api<Pod>, pod: &Pod, previous: bool) -> kube::Result<String> {
    let params = LogParams {
        container: container::telling(pod).map(|container| container.name.clone()),
        previous,
        tail_lines: Some(200),
        limit_bytes: Some(64 << 10),
        ..LogParams::default()
    };
    match api.logs(&pod.name_any(), &params).await {
        // An API server that notices a renewed client certificate drops one call to a kubelet.
        Err(error) if !is_refusal(&error) => api.logs(&pod.name_any(), &params).await,
        answer => answer,
    }
}

/// The kubelet's answer when there is no such container.
fn is_refusal(error: &kube::Error) -> bool {
    crate::error::code(error) == Some(400)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use kube::client::Body;
    use serde_json::json;

    use super::*;

    const GONE: &str = "unable to retrieve container logs for containerd://f66009";
    const NONE: (u16, &str) = (400, "previous terminated container not found");
    const DROPPED: (u16, &str) = (500, "use of closed network connection");

    /// The kubelet gives these answers in turn, for a pod whose container was last seen to have exited.
    async fn read_from(previous: &[(u16, &'static str)], current: &[&'static str]) -> Result<String, String> {
        let (mut previous, mut current) = (previous.to_vec(), current.to_vec());
        let kubelet = tower::service_fn(move |request: http::Request<Body>| {
            let is_previous = request.uri().to_string().contains("previous=true");
            let (status, log) = if is_previous { previous.remove(0) } else { (200, current.remove(0)) };
            let response = http::Response::builder().status(status).body(Body::from(log.as_bytes().to_vec()));
            async { Ok::<_, Infallible>(response.unwrap()) }
        });
        let container = json!({"name": "it", "state": {"terminated": {"exitCode": 1}}});
        let pod = json!({"metadata": {"name": "it"}, "status": {"containerStatuses": [container]}});
        let api = Api::default_namespaced(kube::Client::new(kubelet, "default"));
        of_last_exit(&api, &serde_json::from_value(pod).unwrap()).await
    }

    #[tokio::test]
    async fn the_log_is_that_of_a_container_that_has_exited() {
        assert_eq!(read_from(&[NONE], &["first crash"]).await, Ok("first crash".into()));
        assert_eq!(read_from(&[(200, "first crash")], &["starting"]).await, Ok("first crash".into()));
        assert_eq!(read_from(&[(200, GONE)], &["starting", "second crash"]).await, Ok("second crash".into()));
    }

    #[tokio::test]
    async fn one_dropped_call_is_made_again() {
        assert_eq!(read_from(&[DROPPED, (200, "first crash")], &["starting"]).await, Ok("first crash".into()));
        assert!(read_from(&[DROPPED, DROPPED], &["starting"]).await.unwrap_err().contains(DROPPED.1));
    }

    #[tokio::test]
    async fn the_kubelets_own_words_are_no_log() {
        let log = read_from(&[(200, GONE)], &[GONE, GONE]).await;
        assert_eq!(log, Err("the kubelet has removed the container".into()));
    }
}
