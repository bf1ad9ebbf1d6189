//! Gives a throw-away control plane the work of a real one, and sees whether it gets done.

mod credentials;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kubeturn_core::proofs::trial::{Limits, Trial};
use kubeturn_core::proofs::{Proof, Verdict};
use kubeturn_core::{items, text};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::objects::{self, CLUSTER_INFO, NAME, named};
use crate::host;
use crate::host::http::{Denied, Http};
pub use credentials::{Server, TOKENS};

const POLL: Duration = Duration::from_millis(250);
/// The slowest proof takes the controller manager's start and 5 s more.
const DEADLINE: Duration = Duration::from_secs(25);
/// A refusal can only be waiting for a cache.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the proofs need to know of the real cluster.
pub struct Setting {
    /// They may set its Pod Security level.
    pub kube_system_labels: Value,
    pub allocates_pod_ranges: bool,
}

/// Returns those that failed, each with why.
pub async fn attempt(server: &Server, setting: &Setting, proofs: Vec<Proof>) -> Result<BTreeMap<Proof, String>> {
    let mut prover =
        Prover { server, setting, admin: server.admin()?, made: BTreeSet::new(), key: rcgen::KeyPair::generate()? };
    let (mut trial, started) = (Trial::new(proofs), Instant::now());
    loop {
        for proof in trial.open() {
            let verdict = match prover.look(proof).await {
                Ok(()) => Verdict::Passed,
                Err(error) if error.is::<Denied>() => Verdict::Failed(format!("{error:#}")),
                Err(error) => Verdict::Waiting(format!("{error:#}")),
            };
            trial.note(proof, verdict, started.elapsed());
        }
        // A starved node is slow with any configuration.
        let factor = host::load_per_core().clamp(1.0, 5.0);
        if trial.is_over(
            started.elapsed(),
            Limits { patience: PATIENCE.mul_f64(factor), deadline: DEADLINE.mul_f64(factor) },
        ) {
            return Ok(trial.broken().into_iter().map(|(proof, why)| (proof, why.into())).collect());
        }
        host::rest(POLL).await;
    }
}

struct Prover<'a> {
    server: &'a Server,
    setting: &'a Setting,
    admin: Http,
    /// The paths of what has been created, and the names of other steps that are done.
    made: BTreeSet<String>,
    /// The kubelet's.
    key: rcgen::KeyPair,
}

fn core(resource: &str) -> String {
    format!("/api/v1/namespaces/{NAME}/{resource}")
}

impl Prover<'_> {
    /// Takes up the proof where the last look left it.
    async fn look(&mut self, proof: Proof) -> Result<()> {
        self.make("/api/v1/namespaces", &objects::namespace(NAME)).await?;
        self.make(&core("serviceaccounts"), &named(NAME, json!({}))).await?;
        self.make("/api/v1/nodes", &objects::node()).await?;
        match proof {
            Proof::SystemPods => self.admits_system_pods().await,
            Proof::LargeObjects => self.make(&core("secrets"), &objects::large_secret()).await.map(drop),
            Proof::Deployments => self.gets_a_pod("apps", "deployments", objects::workload).await,
            Proof::DaemonSets => self.gets_a_pod("apps", "daemonsets", objects::workload).await,
            Proof::StatefulSets => self.gets_a_pod("apps", "statefulsets", objects::workload).await,
            Proof::Jobs => self.gets_a_pod("batch", "jobs", objects::job).await,
            Proof::Scheduling => self.places_a_pod().await,
            Proof::Endpoints => self.finds_endpoints().await,
            Proof::ServiceAccounts => self.read(&core("serviceaccounts/default")).await.map(drop),
            Proof::CaBundle => {
                let bundle = self.read(&core("configmaps/kube-root-ca.crt")).await?;
                self.server.is_verified_by(text(&bundle["data"]["ca.crt"])).await
            }
            Proof::KubeletCertificates => self.renews_a_kubelet().await,
            Proof::Garbage => {
                let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"});
                let orphan = json!({"metadata": {"name": "orphan", "ownerReferences": [owner]}});
                let path = self.make(&core("configmaps"), &orphan).await?;
                self.is_gone(&path).await
            }
            Proof::Namespaces => self.removes_a_namespace().await,
            Proof::Volumes => self.binds_a_claim().await,
            Proof::Nodes => self.readies_a_node().await,
            Proof::Joining => self.lets_a_node_join().await,
            Proof::Aggregation => self.server.vouches_for_users().await,
            Proof::Confirmation | Proof::Pods | Proof::Dns | Proof::ApiAccess | Proof::Logs | Proof::Exec => {
                anyhow::bail!("it needs a real node")
            }
        }
    }

    /// Creates it once, and returns its path.
    async fn make(&mut self, collection: &str, object: &Value) -> Result<String> {
        let path = format!("{collection}/{}", text(&object["metadata"]["name"]));
        if !self.made.contains(&path) {
            let answer = self.admin.post(collection, object).await?;
            if answer.status != 409 {
                answer.granted().with_context(|| format!("cannot create {path}"))?;
            }
            self.made.insert(path.clone());
        }
        Ok(path)
    }

    async fn read(&self, path: &str) -> Result<Value> {
        self.admin.get(path, &[]).await?.granted()
    }

    async fn patch(&self, path: &str, edit: &Value) -> Result<()> {
        self.admin.patch(path, &edit.to_string(), "application/json").await?.granted().map(drop)
    }

    async fn is_gone(&self, path: &str) -> Result<()> {
        ensure!(self.admin.get(path, &[]).await?.status == 404, "it is still there");
        Ok(())
    }

    async fn admits_system_pods(&mut self) -> Result<()> {
        let namespace = "/api/v1/namespaces/kube-system";
        self.patch(namespace, &json!({"metadata": {"labels": self.setting.kube_system_labels}})).await?;
        self.make(&format!("{namespace}/serviceaccounts"), &named("default", json!({}))).await?;
        self.admin.post(&format!("{namespace}/pods?dryRun=All"), &objects::system_pod()).await?.granted().map(drop)
    }

    async fn gets_a_pod(&mut self, group: &str, resource: &str, object: fn(&str) -> Value) -> Result<()> {
        self.make(&format!("/apis/{group}/v1/namespaces/{NAME}/{resource}"), &object(resource)).await?;
        let pods = self.read(&core(&format!("pods?labelSelector=proof%3D{resource}"))).await?;
        ensure!(!items(&pods["items"]).is_empty(), "none was made in time");
        Ok(())
    }

    async fn places_a_pod(&mut self) -> Result<()> {
        let path = self.make(&core("pods"), &objects::pod("unplaced")).await?;
        let pod = self.read(&path).await?;
        let refusal = pod["status"]["conditions"][0]["message"].as_str();
        ensure!(pod["spec"]["nodeName"].is_string(), "{}", refusal.unwrap_or("no scheduler has looked at it"));
        Ok(())
    }

    /// The pod comes second, since a Service's first sync does not show that it keeps up with its pods.
    async fn finds_endpoints(&mut self) -> Result<()> {
        let service = json!({"spec": {"selector": {"proof": "serving"}, "ports": [{"port": 80}]}});
        self.make(&core("services"), &named("serving", service)).await?;
        let slices = self.read(&format!("/apis/discovery.k8s.io/v1/namespaces/{NAME}/endpointslices")).await?;
        let slices = items(&slices["items"]);
        ensure!(!slices.is_empty(), "it got no EndpointSlice in time");

        let mut pod = objects::pod("serving");
        pod["spec"]["nodeName"] = NAME.into();
        let path = self.make(&core("pods"), &pod).await?;
        self.patch(&format!("{path}/status"), &objects::running_status()).await?;
        ensure!(slices.iter().any(|slice| slice["endpoints"][0].is_object()), "its new pod was not listed in time");
        Ok(())
    }

    async fn renews_a_kubelet(&mut self) -> Result<()> {
        const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
        let role = "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient";
        self.make("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &objects::grant(role, "system:nodes"))
            .await?;
        if !self.made.contains(REQUESTS) {
            self.server.kubelet()?.post(REQUESTS, &credentials::request(&self.key)?).await?.granted()?;
            self.made.insert(REQUESTS.into());
        }
        let request = self.read(&format!("{REQUESTS}/{NAME}")).await?;
        ensure!(request["status"]["conditions"][0]["type"] == "Approved", "its request is not approved");
        let certificate =
            request["status"]["certificate"].as_str().context("its request is approved but not signed")?;
        self.server.accepts_kubelet(certificate, &self.key).await
    }

    async fn removes_a_namespace(&mut self) -> Result<()> {
        let path = self.make("/api/v1/namespaces", &objects::namespace("kubeturn-deleted")).await?;
        if !self.made.contains("the deletion") {
            self.admin.delete(&path).await?.granted()?;
            self.made.insert("the deletion".into());
        }
        self.is_gone(&path).await
    }

    async fn binds_a_claim(&mut self) -> Result<()> {
        let volume = self.make("/api/v1/persistentvolumes", &objects::volume()).await?;
        // A claim that comes before its volume is ready would wait 15 s for the next round.
        ensure!(self.read(&volume).await?["status"]["phase"] != "Pending", "the volume stays Pending");
        let claim = self.make(&core("persistentvolumeclaims"), &objects::claim()).await?;
        ensure!(self.read(&claim).await?["status"]["phase"] == "Bound", "the claim stays Pending");
        Ok(())
    }

    async fn readies_a_node(&mut self) -> Result<()> {
        // A Node that is silent for long enough is rightly tainted.
        let path = format!("/api/v1/nodes/{NAME}");
        self.patch(&format!("{path}/status"), &json!({"status": objects::node()["status"]})).await?;
        let spec = self.read(&path).await?["spec"].take();
        ensure!(items(&spec["taints"]).is_empty(), "it keeps the taint {}", text(&spec["taints"][0]["key"]));
        ensure!(spec["podCIDR"].is_string() || !self.setting.allocates_pod_ranges, "it gets no range for its pods");
        Ok(())
    }

    async fn lets_a_node_join(&mut self) -> Result<()> {
        for (collection, object) in objects::for_joining() {
            self.make(collection, &object).await?;
        }
        let found = self.server.anonymous()?.get(CLUSTER_INFO, &[]).await?.granted();
        let found = found.with_context(|| format!("kubeadm join must read {CLUSTER_INFO} anonymously"))?;
        let is_signed = found["data"].as_object().is_some_and(|data| data.keys().any(|key| key.starts_with("jws-")));
        ensure!(is_signed, "cluster-info is not signed for the token");
        let newcomer = self.server.with_token(objects::JOIN_TOKEN)?;
        newcomer.get("/apis", &[]).await?.granted().map(drop).context("the token is refused")
    }
}
