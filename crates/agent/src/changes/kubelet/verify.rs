//! Verifies the kubelet's process: `systemctl restart` succeeds for one that then dies, and `/healthz` can answer first.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kubeturn_api::{CertificateKind, Component, Order, Outcome, Report, Task};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubelet::{layers, unit};
use kubeturn_core::redact::Redactor;
use kubeturn_core::{fields, items, order_log, text};
use serde_json::Value;
use tokio::time::Instant;

use crate::host;
use crate::host::http::{self, Http};
use crate::host::kubelet::service::{self, Run};
use crate::host::kubelet::setup::Setup;
use crate::host::restart::restart_kubelet;
use crate::host::waiting::Waiting;
use crate::pki::kubelet::KubeletFiles;
use crate::transaction::{Change, FailedAttempt, FileChange, FileKind, KubeletRestart, restarted};

const POLL: Duration = Duration::from_millis(500);
/// The kubelet starts its container manager, which may end it, a moment after it begins to answer.
const LEAST_HOLD: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot be seen in the API")]
struct UnseenInApi;

#[derive(Debug, thiserror::Error)]
#[error(
    "has asked for a serving certificate, and nobody has approved that; see kubectl get csr and kubectl certificate \
     approve. With certificates.kubeletServing: true, kubeturn approves such requests"
)]
struct AwaitsCertificate;

/// With what it was still waiting for.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}, and time ran out")]
struct TimedOut(anyhow::Error);

fn is_for_lack_of_api(error: &anyhow::Error) -> bool {
    error.downcast_ref::<TimedOut>().is_some_and(|TimedOut(awaited)| awaited.is::<UnseenInApi>())
}

/// What worked before the change. Only that is required of it.
#[derive(Default)]
struct Baseline {
    shows_config: bool,
    has_certificate: bool,
    /// The Node's conditions that were as they should be.
    good_conditions: BTreeSet<String>,
}

#[derive(Default)]
pub struct KubeletVerifier {
    baseline: Baseline,
    started: Option<(Run, Timestamp)>,
}

fn address(config: &Tree, host: &str, port: &str, default: u16) -> Option<String> {
    let host = config.get(host).and_then(Value::as_str).filter(|host| !["", "0.0.0.0", "::"].contains(host));
    let port = config.get(port).and_then(Value::as_u64).map_or(Some(default), |port| port.try_into().ok())?;
    if port == 0 { None } else { Some(http::authority(host.unwrap_or("127.0.0.1"), port)) }
}

/// The configuration in effect. Before 1.33 the kubelet shows it to no node, itself included.
pub(super) async fn shown(setup: &Setup) -> Result<Tree> {
    let server = address(&setup.layers.effective(), "address", "port", 10250).context("it has no port")?;
    let mut config = http::kubeconfig(setup.kubeconfig()).await?;
    config.cluster_url = format!("https://{server}").parse()?;
    config.accept_invalid_certs = true;
    let shown = Http::new(config)?.get("/configz", &[]).await?.granted()?;
    shown["kubeletconfig"].as_object().cloned().context("its answer has no configuration")
}

/// Each of the Node's conditions that the kubelet sets, with why it is bad if it is.
async fn conditions(setup: &Setup, node: &str) -> Result<Vec<(String, Option<String>)>> {
    let node = setup.ask_api(&format!("/api/v1/nodes/{node}")).await?;
    let judge = |condition: &Value| {
        let kind = text(&condition["type"]);
        let good = match kind {
            "Ready" => "True",
            _ if kind.ends_with("Pressure") => "False",
            _ => return None,
        };
        if condition["status"] == good {
            return Some((kind.to_owned(), None));
        }
        let why = format!("{kind}={}: {}", text(&condition["status"]), text(&condition["message"]));
        Some((kind.to_owned(), Some(why)))
    };
    Ok(items(&node["status"]["conditions"]).iter().filter_map(judge).collect())
}

/// Nothing in kubeadm's clusters approves a kubelet's request for one.
fn awaits_certificate(setup: &Setup) -> bool {
    matches!(KubeletFiles::of(setup).serving, (CertificateKind::Kubelet, path) if !path.exists())
}

fn has_flags(setup: &Setup, run: &Run) -> bool {
    run.pid.and_then(host::command_line).is_some_and(|words| setup.added.iter().all(|word| words.contains(word)))
}

/// The next start must find the unit as it is on disk, also when nothing restarts now.
async fn reload_if_dormant(change: &Change) -> Result<()> {
    let is_unit = |file: &FileChange| file.kind == FileKind::Dormant && file.path == Path::new(unit::DROP_IN);
    if change.files.iter().any(is_unit) { service::reload().await } else { Ok(()) }
}

impl KubeletVerifier {
    /// Notes what works, if these files restart the kubelet. An undo goes ahead even where that cannot be learnt.
    pub async fn before(order: &Order, files: &[FileChange]) -> Result<Self, FailedAttempt> {
        if !restarted(files).contains(&Component::Kubelet) {
            return Ok(Self::default());
        }
        match Self::take_baseline(order).await {
            Err(error) if order.task != Task::Undo => {
                Err(FailedAttempt::new(Outcome::Deferred, format!("the change could not be verified: {error:#}")))
            }
            watch => Ok(watch.unwrap_or_default()),
        }
    }

    async fn take_baseline(order: &Order) -> Result<Self> {
        let setup = Setup::read().await?;
        let conditions = conditions(&setup, &order.node).await.context("the node cannot reach the API")?;
        let good_conditions = conditions.into_iter().filter(|(_, why)| why.is_none()).map(|(kind, _)| kind).collect();
        let shows_config = shown(&setup).await.inspect_err(|error| tracing::warn!("no /configz: {error:#}")).is_ok();
        let has_certificate = !awaits_certificate(&setup);
        Ok(Self { baseline: Baseline { shows_config, has_certificate, good_conditions }, started: None })
    }

    /// The outer error is final. The inner one is what to wait for. Both complete a sentence about the kubelet.
    async fn look(&self, setup: &Setup, order: &Order, run: &Run, since: Timestamp) -> Result<Result<()>> {
        let now = service::current().await?;
        if now.invocation != run.invocation || now.pid.is_none() {
            bail!("exited: {}", service::last_words(run).await);
        }
        let serves = async {
            ensure!(has_flags(setup, &now), "does not run with the flags in its unit");
            let config = setup.layers.effective();
            if let Some(server) = address(&config, "healthzBindAddress", "healthzPort", 10248) {
                let answer = Http::unverified(&format!("http://{server}"))?.get("/healthz", &[]).await;
                answer.and_then(|answer| answer.granted()).context("is not healthy")?;
            }
            ensure!(!self.baseline.has_certificate || !awaits_certificate(setup), AwaitsCertificate);
            let is_off =
                ["enableServer", "enableDebuggingHandlers"].iter().any(|on| config.get(*on) == Some(&false.into()));
            let shown = if self.baseline.shows_config && !is_off { Some(shown(setup).await) } else { None };
            shown.transpose().context("does not show its configuration")
        };
        let shown = match serves.await {
            Ok(shown) => shown,
            Err(why) => return Ok(Err(why)),
        };
        if let Some(why) =
            shown.and_then(|shown| layers::mismatch(&setup.layers.expected(&order.settings.kubelet), &shown))
        {
            bail!(why);
        }
        Ok(self.is_in_cluster(setup, &order.node, since).await)
    }

    async fn is_in_cluster(&self, setup: &Setup, node: &str, since: Timestamp) -> Result<()> {
        if self.baseline.good_conditions.is_empty() {
            return Ok(());
        }
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
        let lease = setup.ask_api(&path).await.context(UnseenInApi)?;
        ensure!(
            text(&lease["spec"]["renewTime"]).parse().is_ok_and(|time: Timestamp| time > since),
            "has not renewed its lease"
        );
        let conditions = conditions(setup, node).await.context(UnseenInApi)?;
        let mut required = conditions.into_iter().filter(|(kind, _)| self.baseline.good_conditions.contains(kind));
        required.find_map(|(_, why)| why).map_or(Ok(()), |why| bail!("reports {why}"))
    }

    /// Returns once the run has been healthy for `hold`.
    async fn watch(&self, order: &Order, run: &Run, since: Timestamp, hold: Duration) -> Result<()> {
        let setup = Setup::read().await?;
        let deadline = Instant::now() + order.node_timeout.unsigned_abs();
        let hold = hold.max(LEAST_HOLD);
        let (mut steady, mut waiting) = (None, Waiting::new(order.attempt));
        loop {
            match self.look(&setup, order, run, since).await? {
                Ok(()) => {
                    waiting.ends();
                    if steady.get_or_insert_with(Instant::now).elapsed() >= hold {
                        return Ok(());
                    }
                }
                Err(why) if Instant::now() >= deadline => bail!(TimedOut(why)),
                Err(why) => {
                    steady = None;
                    waiting.goes_on(&format!("kubelet {why:#}"));
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn restart(&mut self, change: &Change) -> Result<(), FailedAttempt> {
        let restart = change.kubelet.as_ref().context("the change says nothing of the kubelet")?;
        let run = restart_kubelet(restart).await;
        let run =
            run.map_err(|error| FailedAttempt::new(Outcome::RolledBack, format!("kubelet did not start: {error:#}")))?;
        let since = Timestamp::now();
        // The control plane is down until the kubelet starts it, so there may be no API to ask yet.
        if restart.goes_first
            && let Err(why) = Self::default().watch(&change.order, &run, since, LEAST_HOLD).await
        {
            return Err(failure(change, restart, &run, &why).await);
        }
        self.started = Some((run, since));
        Ok(())
    }

    pub async fn verify(&self, change: &Change) -> Result<(), FailedAttempt> {
        reload_if_dormant(change).await?;
        let (Some((run, since)), Some(restart)) = (&self.started, &change.kubelet) else { return Ok(()) };
        match self.watch(&change.order, run, *since, change.order.min_ready.unsigned_abs()).await {
            Ok(()) => Ok(()),
            Err(why) => Err(failure(change, restart, run, &why).await),
        }
    }

    /// Says what a success does not show.
    pub fn describe(&self, order: &Order, report: &mut Report) {
        if self.started.is_some() && report.outcome == Outcome::Succeeded && !self.baseline.shows_config {
            report.message = format!("{}, without /configz, which {} may not read", report.message, order.node);
        }
    }
}

async fn failure(change: &Change, restart: &KubeletRestart, run: &Run, why: &anyhow::Error) -> FailedAttempt {
    let is_cut_off = http::is_cut_off(&change.order.peers).await && is_for_lack_of_api(why);
    let outcome = if is_cut_off { Outcome::Interrupted } else { Outcome::RolledBack };
    let blame = match why.downcast_ref() {
        Some(TimedOut(awaited)) if awaited.is::<AwaitsCertificate>() => {
            fields::blame(&["kubelet.config.serverTLSBootstrap".into()])
        }
        _ => fields::blame(&restart.fields),
    };
    let output = order_log::last_lines(&service::log_of(run).await.unwrap_or_default(), &Redactor::default());
    FailedAttempt { output, ..FailedAttempt::new(outcome, format!("kubelet {why:#}. {blame}")) }
}

/// Returns once the kubelet runs from the restored files and is healthy.
pub async fn restart_restored(change: &Change) -> Result<(), String> {
    reload_if_dormant(change).await.map_err(|error| format!("{error:#}"))?;
    let Some(restart) = &change.kubelet else { return Ok(()) };
    if !change.components().contains(&Component::Kubelet) {
        return Ok(());
    }
    let restored = async {
        let now = service::current().await?;
        if now.invocation == restart.invocation && now.pid.is_some() {
            return if restart.skips_reload { Ok(()) } else { service::reload().await };
        }
        let (run, hold) = (restart_kubelet(restart).await?, change.order.min_ready.unsigned_abs());
        KubeletVerifier::default().watch(&change.order, &run, Timestamp::now(), hold).await
    };
    restored.await.map_err(|why| format!("kubelet {why:#}"))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn only_a_wait_for_the_api_can_be_the_networks_fault() {
        let unseen = anyhow::Error::from(TimedOut(anyhow!("no answer").context(UnseenInApi)));
        assert_eq!(format!("{unseen:#}"), "cannot be seen in the API: no answer, and time ran out");
        assert!(is_for_lack_of_api(&unseen));
        assert!(!is_for_lack_of_api(&TimedOut(anyhow!("cannot be seen in the API")).into()));
    }
}
