//! Checks that a healthy-looking API server still serves the cluster's own parts, and kubeturn's undo.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::AuthInfo;
use kubeturn_api::{Component, Order, Task};
use kubeturn_core::encryption::FLAG;
use kubeturn_core::manifest::{Manifest, Plan};
use kubeturn_core::proofs::Proof;
use kubeturn_core::{items, text, yaml};
use serde_json::{Value, json};

use super::target::{Look, Streak};
use crate::host::control_plane::ControlPlane;
use crate::host::http::{self, Http};
use crate::layout;
use crate::proofs::objects;
use crate::transaction::{Disk, FileChange, RealDisk, rewrites_encryption};

/// The server is ready by now, so only a cache can still be catching up.
const PATIENCE: Duration = Duration::from_secs(15);
/// Outlasts any change. It is for an account with no rights and is never written down.
const TOKEN_SECONDS: u32 = 24 * 3600;
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

enum Check {
    Credentials {
        who: &'static str,
        file: &'static str,
        path: String,
    },
    OldToken(String),
    NewToken,
    /// What a joining node reads first.
    ClusterInfo,
    Admitted {
        who: &'static str,
        path: String,
        object: Value,
    },
    /// The path of a resource that was encrypted.
    Readable(String),
}

/// A webhook may need minutes to return after an API outage, so this gets the node's whole timeout.
#[derive(Debug, thiserror::Error)]
#[error("cannot say yet whether it would admit kubeturn's agent")]
struct Undecided;

#[derive(Default)]
pub struct Access {
    pub endpoint: String,
    /// Those that passed before the change and have yet to pass after it.
    pending: Vec<Check>,
    failing: Streak,
}

impl Access {
    pub async fn take_baseline(
        &mut self,
        node: &ControlPlane,
        order: &Order,
        pods: &[Plan],
        files: &[FileChange],
    ) -> Result<()> {
        self.endpoint = node.endpoint.to_string();
        let mut complete = Ok(());
        let credentials = |who, file, path| Check::Credentials { who, file, path };
        let mut checks = vec![
            credentials("the kubelet", "kubelet.conf", format!("/api/v1/nodes/{}", order.node)),
            credentials("the scheduler", "scheduler.conf", format!("{LEASES}/kube-scheduler")),
            credentials(
                "the controller manager",
                "controller-manager.conf",
                format!("{LEASES}/kube-controller-manager"),
            ),
        ];
        // A token from the revision that is being undone may rightly stop working.
        if order.task != Task::Undo {
            match self.mint().await.context("no token can be had") {
                Ok(token) => checks.push(Check::OldToken(token)),
                Err(error) => complete = Err(error),
            }
        }
        checks.push(Check::NewToken);
        checks.extend(admissions(&order.agent_job));
        if order.task == Task::Apply && !Proof::Joining.is_waived(&order.accept_risks) {
            checks.push(Check::ClusterInfo);
        }
        if order.task == Task::Apply && !Proof::SystemPods.is_waived(&order.accept_risks) {
            let (who, path) = ("the system's own pods in kube-system", "/api/v1/namespaces/kube-system/pods".into());
            checks.push(Check::Admitted { who, path, object: objects::system_pod() });
        }
        for plan in pods.iter().filter(|plan| plan.after.component == Component::ApiServer) {
            match self.encrypted(plan, rewrites_encryption(plan, files)).await {
                Ok(paths) => checks.extend(paths.into_iter().map(Check::Readable)),
                Err(error) => complete = Err(error.context("the encrypted resources cannot be listed")),
            }
        }
        for check in checks {
            // Twice, so that one slow answer after the drain does not drop a check.
            if self.run(&check).await.is_err()
                && let Err(error) = self.run(&check).await
            {
                tracing::warn!("not required of this change, since the API server already {error:#}");
            } else {
                self.pending.push(check);
            }
        }
        complete
    }

    /// `None` once all have passed.
    pub async fn check(&mut self) -> Option<Look> {
        while let Some(check) = self.pending.first() {
            if let Err(error) = self.run(check).await {
                let why = format!("{error:#}");
                return Some(if self.failing.lasts(!error.is::<Undecided>(), PATIENCE) {
                    Look::Failed(why)
                } else {
                    Look::Waiting(why)
                });
            }
            self.pending.remove(0);
            self.failing = Streak::default();
        }
        None
    }

    async fn client(&self, file: &str) -> Result<Http> {
        Http::direct(http::kubeconfig(Path::new(layout::KUBERNETES).join(file)).await?, &self.endpoint)
    }

    async fn admin(&self) -> Result<Http> {
        self.client("admin.conf").await
    }

    /// The error completes a sentence about the API server.
    async fn run(&self, check: &Check) -> Result<()> {
        match check {
            Check::Credentials { who, file, path } => {
                let read = async {
                    let answer = self.client(file).await?.get(path, &[]).await?;
                    // Only a request that was allowed learns that the object is missing.
                    if answer.status == 404 { Ok(()) } else { answer.granted().map(drop) }
                };
                read.await.with_context(|| format!("refuses {who}"))
            }
            Check::OldToken(token) => {
                self.present(token).await.context("refuses a token that was issued before the change")
            }
            Check::NewToken => {
                async { self.present(&self.mint().await?).await }.await.context("does not issue tokens that it accepts")
            }
            Check::ClusterInfo => {
                let anonymous = Http::unverified(&format!("https://{}", self.endpoint))?;
                let read = async { anonymous.get(objects::CLUSTER_INFO, &[]).await?.granted().map(drop) };
                read.await.context("does not let kubeadm join read cluster-info anonymously")
            }
            Check::Admitted { who, path, object } => {
                let answer = async { self.admin().await?.post(&format!("{path}?dryRun=All"), object).await }.await;
                let answer = answer.context(Undecided)?;
                if answer.status >= 500 {
                    return Err(anyhow!(answer.complaint()).context(Undecided));
                }
                let uninstalled = ["is being terminated", "error looking up service account", "namespaces \\\""];
                let admitted = answer.is_ok() || uninstalled.iter().any(|words| answer.body.contains(words));
                ensure!(admitted, "would not admit {who}: {}", answer.complaint());
                Ok(())
            }
            Check::Readable(path) => {
                self.read_all(path).await.with_context(|| format!("cannot read the stored {path}"))
            }
        }
    }

    async fn mint(&self) -> Result<String> {
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let answer =
            self.admin().await?.post("/api/v1/namespaces/kube-system/serviceaccounts/default/token", &request).await?;
        Ok(text(&answer.granted()?["status"]["token"]).into())
    }

    async fn present(&self, token: &str) -> Result<()> {
        let mut config = http::kubeconfig(layout::ADMIN_KUBECONFIG).await?;
        config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
        let answer = Http::direct(config, &self.endpoint)?.get("/version", &[]).await?;
        ensure!(answer.status != 401, "{}", answer.complaint());
        Ok(())
    }

    /// The resources that the old encryption configuration covers, if the change replaces it. `/readyz` notices
    /// unreadable Secrets, but no other resource.
    async fn encrypted(&self, plan: &Plan, rewritten: bool) -> Result<Vec<String>> {
        let file = |manifest: &Manifest| manifest.host_path(Path::new(&manifest.value(FLAG)?));
        let Some(old) = file(&plan.before).filter(|old| rewritten || Some(old) != file(&plan.after).as_ref()) else {
            return Ok(Vec::new());
        };
        // A file that has gone is being put back, and covered Secrets if it was kubeturn's. `/readyz` sees to those.
        let Some(old) = RealDisk.read(&old)? else { return Ok(Vec::new()) };
        // A parser's error would quote the keys.
        let config = yaml::parse(&String::from_utf8_lossy(&old)).ok().context("the old configuration is not YAML")?;
        let patterns: Vec<_> =
            items(&config["resources"]).iter().flat_map(|entry| items(&entry["resources"])).map(text).collect();
        let covered = |name: &str, group: &str| {
            let parts = patterns.iter().map(|pattern| pattern.split_once('.').unwrap_or((pattern, "")));
            parts.into_iter().any(|(n, g)| (n == "*" || n == name) && (g == "*" || g == group))
        };

        let admin = self.admin().await?;
        let groups = admin.get("/apis", &[]).await?.granted()?;
        let versions = items(&groups["groups"])
            .iter()
            .map(|g| (text(&g["name"]), format!("/apis/{}", text(&g["preferredVersion"]["groupVersion"]))));
        let mut paths = Vec::new();
        for (group, base) in versions.chain([("", "/api/v1".into())]) {
            // A group that an aggregated server fails to answer for is not stored here.
            let resources = admin.get(&base, &[]).await.map(|answer| answer.json());
            let resources = if group.is_empty() { resources? } else { resources.unwrap_or_default() };
            let listable = items(&resources["resources"])
                .iter()
                .filter(|resource| items(&resource["verbs"]).contains(&"list".into()));
            paths.extend(
                listable
                    .map(|r| text(&r["name"]))
                    .filter(|name| covered(name, group))
                    .map(|name| format!("{base}/{name}")),
            );
        }
        Ok(paths)
    }

    /// Asks for metadata only, so that no Secret passes through here.
    async fn read_all(&self, path: &str) -> Result<()> {
        let admin = self.admin().await?;
        let accept = [("accept".into(), "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1".into())];
        admin.pick(&format!("{path}?"), &accept, |_| None::<()>).await.map(drop)
    }
}

/// The agent's Job, and the pod that it would make.
fn admissions(job: &Value) -> [Check; 2] {
    let who = "kubeturn's agent, which an undo needs";
    let namespace = text(&job["metadata"]["namespace"]);
    let metadata = json!({"generateName": "kubeturn-dry-run-", "labels": job["metadata"]["labels"]});
    let object = |api: &str, kind: &str, spec: &Value| json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec});
    [
        Check::Admitted {
            who,
            path: format!("/apis/batch/v1/namespaces/{namespace}/jobs"),
            object: object("batch/v1", "Job", &job["spec"]),
        },
        Check::Admitted {
            who,
            path: format!("/api/v1/namespaces/{namespace}/pods"),
            object: object("v1", "Pod", &job["spec"]["template"]["spec"]),
        },
    ]
}
