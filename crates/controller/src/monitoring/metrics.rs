//! The Prometheus metrics. None has a series for each worker, so their number does not grow with the cluster.

use std::collections::BTreeMap;
use std::fmt::Display;

use jiff::Timestamp;
use kubeturn_api::{CertificateKind, NodePhase};
use kubeturn_core::rollout::{DriftReport, Ledger, Progress, Reason, Snapshot, State};
use kubeturn_core::status;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

type Labels = Vec<(&'static str, String)>;

const STEP_BUCKETS: [f64; 11] = [1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 900.0, 3600.0];
/// Listed from the start, since `increase` misses the first event of a new series.
const OUTCOMES: [Reason; 4] = [Reason::Applied, Reason::Refused, Reason::RehearsalFailed, Reason::RolledBack];
/// Workers have four names of certificates, but could report any.
const MOST_WORKER_SERIES: usize = 10;
const PHASES: [NodePhase; 9] = {
    use NodePhase::{Applying, Draining, Drifted, Failed, Pending, Refused, Rehearsing, Settling, UpToDate};
    [UpToDate, Pending, Rehearsing, Draining, Applying, Settling, Refused, Failed, Drifted]
};

pub(super) struct Metrics {
    registry: Registry,
    state: Family<Labels, Gauge>,
    nodes: Family<Labels, Gauge>,
    drifted: Gauge,
    lost_at_upgrade: Gauge,
    expiry: Family<Labels, Gauge>,
    steps: Family<Labels, Histogram, fn() -> Histogram>,
    rollouts: Family<Labels, Counter>,
    passes: Family<Labels, Counter>,
    last_success: Gauge,
    /// Its name, its node and when it began.
    step: Option<(Reason, Option<String>, Timestamp)>,
    /// Outcomes up to this time are counted, or are from before this process.
    counted_until: Option<Timestamp>,
}

fn one(name: &'static str, value: impl Display) -> Labels {
    vec![(name, value.to_string())]
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn gauge_value(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("kubeturn");
        let r = &mut registry;
        let build: Family<Labels, Gauge> = register(r, "build_info", "The controller's version");
        build.get_or_create(&one("version", env!("CARGO_PKG_VERSION"))).set(1);
        let steps = Family::new_with_constructor((|| Histogram::new(STEP_BUCKETS)) as fn() -> Histogram);
        r.register("step_duration_seconds", "How long each step or wait of a rollout lasted", steps.clone());
        let metrics = Self {
            state: register(r, "state", "1 for the ClusterConfig's present state and reason"),
            nodes: register(r, "nodes", "Nodes by the phase of their NodeState"),
            drifted: register(r, "drifted_fields", "Fields that the spec names and that were changed by other means"),
            lost_at_upgrade: register(r, "edits_lost_at_upgrade", "Edits that the next kubeadm upgrade would drop"),
            expiry: register(
                r,
                "certificate_expiry_timestamp_seconds",
                "When a certificate expires; of the workers', the first of each name",
            ),
            rollouts: register(r, "rollouts", "Rollouts that ended, by outcome"),
            passes: register(r, "passes", "The controller's reconciles, by result"),
            last_success: register(r, "last_success_timestamp_seconds", "When a reconcile last succeeded"),
            registry,
            steps,
            step: None,
            counted_until: None,
        };
        for outcome in OUTCOMES {
            metrics.rollouts.get_or_create(&one("outcome", outcome)).inc_by(0);
        }
        metrics
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub fn reconciled(&self, succeeded: bool, now: Timestamp) {
        self.passes.get_or_create(&one("result", if succeeded { "success" } else { "error" })).inc();
        if succeeded {
            self.last_success.set(now.as_second());
        }
    }

    pub fn show(&self, progress: &Progress) {
        self.state.clear();
        self.state
            .get_or_create(&vec![("state", format!("{:?}", progress.state)), ("reason", progress.reason.to_string())])
            .set(1);
    }

    pub fn observe(&mut self, seen: &Snapshot, ledger: &Ledger, progress: &Progress) {
        self.show(progress);
        if seen.config.is_none() {
            self.state.clear();
        }
        self.time_step(progress, seen.now);
        self.count_outcomes(ledger);

        let planes = seen.nodes.iter().map(|node| status::node(node, ledger, progress));
        let mut counts = BTreeMap::from(PHASES.map(|phase| (format!("{phase:?}"), 0)));
        for phase in planes.chain(status::workers(seen, ledger).map(|(_, state)| state)).filter_map(|state| state.phase)
        {
            *counts.entry(format!("{phase:?}")).or_default() += 1;
        }
        for (phase, count) in counts {
            self.nodes.get_or_create(&one("phase", phase)).set(count);
        }

        let drift = DriftReport::gather(seen, ledger);
        self.drifted.set(gauge_value(drift.drifted().count()));
        self.lost_at_upgrade.set(gauge_value(drift.lost_at_upgrade.len()));

        self.show_expiry(seen, ledger);
    }

    fn show_expiry(&self, seen: &Snapshot, ledger: &Ledger) {
        let (mut shown, mut first_on_workers) = (Vec::new(), BTreeMap::new());
        for (node, listed) in status::certificates(seen, ledger) {
            for certificate in listed.iter().filter(|c| c.kind != CertificateKind::SelfSigned) {
                let series = (certificate.not_after.0, &node.name, &certificate.name);
                if node.is_control_plane {
                    shown.push(series);
                } else {
                    let first = first_on_workers.entry(&certificate.name).or_insert(series);
                    *first = series.min(*first);
                }
            }
        }
        let mut on_workers: Vec<_> = first_on_workers.into_values().collect();
        on_workers.sort();
        self.expiry.clear();
        for (end, node, name) in shown.into_iter().chain(on_workers.into_iter().take(MOST_WORKER_SERIES)) {
            // A node supplies the name, and the encoder escapes nothing.
            let name = name.replace(|c: char| !c.is_ascii_graphic() || "\"\\".contains(c), "_");
            self.expiry.get_or_create(&vec![("node", node.clone()), ("name", name)]).set(end.as_second());
        }
    }

    fn time_step(&mut self, progress: &Progress, now: Timestamp) {
        let is_working = progress.state == State::Reconciling;
        let has_ended =
            |(step, node, _): &mut (Reason, _, _)| !is_working || *step != progress.reason || *node != progress.node;
        if let Some((step, _, since)) = self.step.take_if(has_ended) {
            self.steps.get_or_create(&one("step", step)).observe(now.duration_since(since).as_secs_f64());
        }
        if is_working {
            self.step.get_or_insert_with(|| (progress.reason.clone(), progress.node.clone(), now));
        }
    }

    fn count_outcomes(&mut self, ledger: &Ledger) {
        let rollouts = ledger.history.iter().filter(|ending| ending.outcome != Reason::Renewed);
        for ending in rollouts.filter(|ending| self.counted_until.is_some_and(|until| ending.time > until)) {
            self.rollouts.get_or_create(&one("outcome", &ending.outcome)).inc();
        }
        let latest = ledger.history.first().map_or(Timestamp::MIN, |ending| ending.time);
        self.counted_until = self.counted_until.max(Some(latest));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use kubeturn_core::rollout::{CertificateObjects, Config, Node, Workers};
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_step_lasts_until_its_reason_or_its_node_changes() {
        let mut metrics = Metrics::new();
        for (second, node) in [(0, "a"), (4, "a"), (7, "b")] {
            metrics.time_step(
                &Progress { node: Some(node.into()), ..Progress::working(Reason::Applying, second.to_string()) },
                at(second),
            );
        }
        metrics.time_step(&Progress::ready("done"), at(10));
        metrics.time_step(&Progress::ready("done"), at(99));
        let text = metrics.encode();
        assert!(text.contains("kubeturn_step_duration_seconds_count{step=\"Applying\"} 2\n"), "{text}");
        assert!(text.contains("kubeturn_step_duration_seconds_sum{step=\"Applying\"} 10.0\n"), "{text}");
    }

    #[test]
    fn an_outcome_counts_once_and_none_from_before_the_start() {
        let (mut metrics, mut ledger) = (Metrics::new(), Ledger::default());
        for (second, outcome) in [(1, "Applied"), (2, "RolledBack")] {
            let ending = json!({"revision": "r", "outcome": outcome, "time": at(second)});
            ledger.history.insert(0, serde_json::from_value(ending).unwrap());
            metrics.count_outcomes(&ledger);
            metrics.count_outcomes(&ledger);
        }
        let text = metrics.encode();
        assert!(text.contains("{outcome=\"Applied\"} 0\n") && text.contains("{outcome=\"RolledBack\"} 1\n"), "{text}");
    }

    /// Labels whose values come from the code and from no stored record, so a rename would change them unnoticed.
    const CLOSED: [&str; 2] = ["phase", "result"];

    /// Each metric's type, and each series as its name and the names of its labels.
    fn offered(text: &str) -> BTreeSet<String> {
        let mut offered: BTreeSet<_> =
            text.lines().filter(|line| line.starts_with("# TYPE")).map(String::from).collect();
        for sample in text.lines().filter(|line| !line.starts_with('#')) {
            let (name, labels) = sample.split_once(['{', ' ']).unwrap();
            for (label, value) in labels.split(',').filter_map(|pair| pair.split_once('=')) {
                offered.insert(format!("{name} by {label}"));
                if CLOSED.contains(&label) {
                    offered.insert(format!("{name} with {label} {}", value.split('"').nth(1).unwrap()));
                }
            }
            offered.insert(name.into());
        }
        offered
    }

    /// After one step of a rollout, on the ledger's nodes.
    fn exported_for(ledger: &Ledger) -> String {
        let nodes = ledger.inventories.iter().map(|(name, inventory)| Node {
            name: name.clone(),
            uid: inventory.uid.clone(),
            is_control_plane: true,
            ..Node::default()
        });
        let seen = Snapshot {
            now: at(0),
            config: Some(Config::default()),
            ledger: ledger.clone(),
            kubeadm: Err("not needed".into()),
            nodes: nodes.collect(),
            reports: [].into(),
            jobs: Vec::new(),
            pods_to_evict: [].into(),
            own_node: None,
            workers: Workers::default(),
            addons: [].into(),
            admission: None,
            floating_address: None,
            certificates: CertificateObjects::default(),
            failed_reads: [].into(),
        };
        let mut metrics = Metrics::new();
        metrics.observe(&seen, ledger, &Progress::working(Reason::Applying, "a step"));
        metrics.observe(&seen, ledger, &Progress::ready("done"));
        metrics.reconciled(true, at(0));
        metrics.reconciled(false, at(0));
        metrics.encode()
    }

    #[test]
    fn the_states_keep_the_names_that_the_alerts_use() {
        use kubeturn_core::rollout::State;
        let names = [State::Ready, State::Reconciling, State::Stalled].map(|state| format!("{state:?}"));
        assert_eq!(names, ["Ready", "Reconciling", "Stalled"]);
    }

    #[test]
    fn every_released_metric_and_label_is_still_exported() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released");
        let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
        assert!(!releases.is_empty());
        for release in releases {
            let ledger = fs::read(release.join("ledger/at-rest.json")).unwrap();
            let ledger = kubeturn_core::stored::decode(&ledger, kubeturn_core::rollout::LEDGER_FORMAT).unwrap();
            let then = offered(&fs::read_to_string(release.join("metrics.txt")).unwrap());
            assert!(then.contains("kubeturn_state by reason"), "{then:?}");
            let today = offered(&exported_for(&ledger));
            let lost: Vec<_> = then.difference(&today).collect();
            assert!(lost.is_empty(), "{} exported {lost:?}", release.display());
        }
    }
}
