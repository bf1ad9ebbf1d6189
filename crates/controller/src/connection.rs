//! A client that talks to the API servers directly and moves on when one fails.
//!
//! The `kubernetes` Service is only one of the routes, since a change may break DNS or kube-proxy's rules.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{Method, Request, Response};
use jiff::Timestamp;
use kube::client::Body;
use kube::{Client, Config};
use tower::BoxError;

use crate::Error;

/// An API server whose etcd has stopped accepts requests and then hangs.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// An API server waits up to 34 s for admission webhooks, and goes on without one that fails open.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(36);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);
/// More than the time between two reconciles while a probe fails.
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Connection {
    config: Config,
    /// The one in use is at the front.
    routes: Arc<Mutex<VecDeque<(String, Client)>>>,
    client: Client,
    /// By endpoint. A controller that restarts forgets these, which only delays a repair.
    failed_probes: Arc<Mutex<BTreeMap<String, FailedProbes>>>,
}

struct FailedProbes {
    first: Timestamp,
    last: Timestamp,
}

impl Connection {
    /// `endpoints` are `host:port`, best first.
    pub fn in_cluster(endpoints: &[String]) -> Result<Self, Error> {
        let mut config = Config::incluster_env()?;
        // Every kubeadm API server has this name in its certificate.
        config.tls_server_name = Some("kubernetes.default.svc".into());
        config.connect_timeout = Some(HEALTH_TIMEOUT);
        // A 429 from an eviction is an answer, and every other retry is the next reconcile.
        config.default_retry = false;

        let routes = Arc::new(Mutex::new(VecDeque::new()));
        let shared = Arc::clone(&routes);
        let service = tower::service_fn(move |request| send(Arc::clone(&shared), request));
        let client = Client::new(service, config.default_namespace.clone());
        let connection = Self { client, config, routes, failed_probes: Arc::default() };
        let service_address = connection.config.cluster_url.authority().map(ToString::to_string);
        for endpoint in endpoints.iter().chain(&service_address) {
            connection.route(endpoint);
        }
        Ok(connection)
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Adds the route if it is new.
    fn route(&self, endpoint: &str) -> Option<Client> {
        let mut routes = lock(&self.routes);
        if routes.iter().all(|(known, _)| known != endpoint) {
            let mut config = self.config.clone();
            config.cluster_url = format!("https://{endpoint}").parse().ok()?;
            routes.push_back((endpoint.into(), Client::try_from(config).ok()?));
        }
        routes.iter().find(|(known, _)| known == endpoint).map(|(_, client)| client.clone())
    }

    /// Asks the server whether it is ready. If not, returns when it began to fail these probes.
    pub(crate) async fn probe(&self, endpoint: &str) -> Option<Timestamp> {
        let is_ready = self.is_ready(endpoint).await;
        let (mut failures, now) = (lock(&self.failed_probes), Timestamp::now());
        // Probes that were not made say nothing.
        failures.retain(|_, failed| now < failed.last + LONGEST_PROBE_GAP);
        if is_ready {
            failures.remove(endpoint);
            return None;
        }
        let failed = failures.entry(endpoint.into()).or_insert(FailedProbes { first: now, last: now });
        failed.last = now;
        Some(failed.first)
    }

    async fn is_ready(&self, endpoint: &str) -> bool {
        let (Some(client), Ok(request)) = (self.route(endpoint), Request::get("/readyz").body(Vec::new())) else {
            return false;
        };
        matches!(tokio::time::timeout(HEALTH_TIMEOUT, client.request_text(request)).await, Ok(Ok(_)))
    }

    /// Moves to one of these, unless it is on one already.
    pub(crate) fn prefer(&self, endpoints: &[&String]) {
        let mut routes = lock(&self.routes);
        if let Some(position) = routes.iter().position(|(known, _)| endpoints.contains(&known)) {
            routes.rotate_left(position);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn send(
    routes: Arc<Mutex<VecDeque<(String, Client)>>>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let (endpoint, client) = lock(&routes).front().cloned().ok_or("no API server is known")?;
    let is_eviction = request.uri().path().ends_with("/eviction");
    let is_dry_run = request.uri().query().is_some_and(|query| query.contains("dryRun="));
    let starts_a_pod =
        request.method() == Method::POST && ["/jobs", "/pods"].iter().any(|kind| request.uri().path().ends_with(kind));
    let patience = if starts_a_pod { ADMISSION_TIMEOUT } else { ANSWER_TIMEOUT };
    let response = match tokio::time::timeout(patience, client.send(request)).await {
        Ok(Ok(response)) => Ok(response),
        Ok(Err(error)) => Err(format!("{endpoint}: {error}").into()),
        Err(_) => Err(format!("{endpoint} did not answer").into()),
    };
    // A server in the middle of a bad change may also refuse good credentials.
    let failed = |response: &Response<Body>| match response.status().as_u16() {
        _ if is_eviction => false,
        // A policy gives every server the same answer. A webhook may be out of this one's reach alone.
        403 => !is_dry_run,
        status => matches!(status, 401 | 429 | 500..),
    };
    let mut routes = lock(&routes);
    if response.as_ref().map_or(true, failed) && routes.front().is_some_and(|(front, _)| *front == endpoint) {
        routes.rotate_left(1);
    }
    response
}
