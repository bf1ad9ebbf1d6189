//! Small HTTP clients for the API server, etcd and probes. kube's client serves for all three.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Request, Response};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use kubeturn_core::{items, text};
use serde_json::Value;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// An API server waits up to 34 s for admission webhooks.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone)]
pub struct Http(Client);

/// The server has understood, and says no.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(String);

pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    pub fn is_ok(&self) -> bool {
        (200..400).contains(&self.status)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Its JSON, or its complaint as an error.
    pub fn granted(&self) -> Result<Value> {
        ensure!(!matches!(self.status, 401 | 403), Denied(self.complaint()));
        ensure!(self.is_ok(), "{}", self.complaint());
        Ok(self.json())
    }

    /// The status, with an API error's message or the failed lines of a health check.
    pub fn complaint(&self) -> String {
        let failed: Vec<_> = self.body.lines().filter(|line| line.starts_with("[-]")).take(3).collect();
        let words = match self.json()["message"].as_str() {
            Some(message) => message.into(),
            None if failed.is_empty() => self.body.chars().take(200).collect(),
            None => failed.join(" "),
        };
        format!("{} {}", self.status, words.trim())
    }
}

/// `host:port`, with brackets around an IPv6 address.
pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub async fn kubeconfig(path: impl AsRef<Path>) -> Result<Config> {
    let path = path.as_ref();
    let read =
        async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await };
    read.await.with_context(|| format!("cannot use {}", path.display()))
}

impl Http {
    pub fn new(mut config: Config) -> Result<Self> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_retry = false;
        config.proxy_url = None;
        Ok(Self(Client::try_from(config)?))
    }

    /// The same credentials, for one API server instead of whichever the load balancer picks.
    pub fn direct(mut config: Config, endpoint: &str) -> Result<Self> {
        config.cluster_url = format!("https://{endpoint}").parse()?;
        config.tls_server_name = Some("kubernetes.default.svc".into());
        Self::new(config)
    }

    /// As the kubelet probes: no credentials, and any certificate.
    pub fn unverified(url: &str) -> Result<Self> {
        let mut config = Config::new(url.parse()?);
        config.accept_invalid_certs = true;
        config.root_cert = Some(Vec::new());
        Self::new(config)
    }

    pub async fn get(&self, path: &str, headers: &[(String, String)]) -> Result<Answer> {
        let request = headers.iter().fold(Request::get(path), |request, (name, value)| request.header(name, value));
        self.answer(request.body(Body::from(Vec::new()))?, ANSWER_TIMEOUT).await
    }

    /// Goes through a list page by page. `path` has a query, which may be empty.
    pub async fn pick<T>(
        &self,
        path: &str,
        headers: &[(String, String)],
        pick: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut picked, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}&limit=500&continue={next}"), headers).await?.granted()?;
            picked.extend(items(&page["items"]).iter().filter_map(&pick));
            next = text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                return Ok(picked);
            }
        }
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Answer> {
        self.answer(json_post(path, body)?, ANSWER_TIMEOUT).await
    }

    /// For work that takes the server a while.
    pub async fn post_patiently(&self, path: &str, body: &Value, patience: Duration) -> Result<Answer> {
        self.answer(json_post(path, body)?, patience).await
    }

    pub async fn patch(&self, path: &str, merge_patch: &str, accept: &str) -> Result<Answer> {
        let request =
            Request::patch(path).header("content-type", "application/merge-patch+json").header("accept", accept);
        self.answer(request.body(merge_patch.as_bytes().to_vec().into())?, ADMISSION_TIMEOUT).await
    }

    pub async fn delete(&self, path: &str) -> Result<Answer> {
        self.answer(Request::delete(path).body(Body::from(Vec::new()))?, ANSWER_TIMEOUT).await
    }

    /// Runs a command in a container as `kubectl exec` does, and waits for all of its output.
    pub async fn exec(&self, namespace: &str, pod: &str, container: &str, command: &[&str]) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.0.clone(), namespace);
        let options = AttachParams::default().container(container).stderr(false);
        let exchange = async {
            let mut process = pods.exec(pod, command.iter().copied(), &options).await.map_err(root_cause)?;
            let (mut output, status) = process.stdout().zip(process.take_status()).context("no stream")?;
            tokio::io::copy(&mut output, &mut tokio::io::sink()).await?;
            let status = status.await.context("the stream broke off")?;
            ensure!(status.status.as_deref() == Some("Success"), "{}", status.message.unwrap_or_default());
            Ok(())
        };
        tokio::time::timeout(ANSWER_TIMEOUT, exchange).await.context("the output did not arrive")?
    }

    /// What the server's clock says. `None` if it does not answer.
    pub async fn time(&self) -> Option<Timestamp> {
        let request = Request::get("/version").body(Body::from(Vec::new())).ok()?;
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.0.send(request)).await.ok()?.ok()?;
        Some(jiff::fmt::rfc2822::parse(answer.headers().get("date")?.to_str().ok()?).ok()?.timestamp())
    }

    /// For an answer that is too large to hold in memory.
    pub async fn stream(&self, path: &str, body: &Value) -> Result<Response<Body>> {
        Ok(tokio::time::timeout(ANSWER_TIMEOUT, self.0.send(json_post(path, body)?)).await.context("no answer")??)
    }

    /// The same for a file.
    pub async fn open(&self, path: &str) -> Result<Response<Body>> {
        let sent = self.0.send(Request::get(path).body(Body::from(Vec::new()))?);
        tokio::time::timeout(ADMISSION_TIMEOUT, sent).await.context("no answer")?.map_err(root_cause)
    }

    /// For a server outside the cluster, which the host's own CAs vouch for.
    pub fn outside(origin: &str) -> Result<Self> {
        let mut config = Config::new(origin.parse()?);
        if origin.starts_with("http://") {
            // A host may have no CAs at all.
            config.root_cert = Some(Vec::new());
        }
        Ok(Self(Client::try_from(config)?))
    }

    /// The same with these CAs in place of the host's.
    pub fn trusting(origin: &str, authorities: Vec<Vec<u8>>) -> Result<Self> {
        let mut config = Config::new(origin.parse()?);
        config.root_cert = Some(authorities);
        Ok(Self(Client::try_from(config)?))
    }

    async fn answer(&self, request: Request<Body>, patience: Duration) -> Result<Answer> {
        let exchange = async {
            let (head, body) = self.0.send(request).await.map_err(root_cause)?.into_parts();
            Ok(Answer {
                status: head.status.as_u16(),
                body: String::from_utf8_lossy(&body.collect_bytes().await?).into(),
            })
        };
        tokio::time::timeout(patience, exchange).await.context("no answer")?
    }
}

fn json_post(path: &str, body: &Value) -> Result<Request<Body>> {
    Ok(Request::post(path).header("content-type", "application/json").body(body.to_string().into_bytes().into())?)
}

/// "Connection refused" says more than the four layers around it.
fn root_cause(error: kube::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause())
}

pub async fn accepts_connections(authority: &str) -> bool {
    matches!(tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(authority)).await, Ok(Ok(_)))
}

/// Whether there are peers, and none of them can be reached.
pub async fn is_cut_off(peers: &[String]) -> bool {
    let reached = futures::future::join_all(peers.iter().map(|peer| accepts_connections(peer))).await;
    !peers.is_empty() && !reached.contains(&true)
}
