//! What the controller costs while nothing happens.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kubeturn_e2e::{Cluster, until};
use serde_json::{Value, json};

use crate::meter::Meter;

const QUIET: Duration = Duration::from_mins(10);
const LEDGER: &str = "/api/v1/namespaces/kube-system/configmaps/kubeturn-ledger";
const JOBS: &str = "/apis/batch/v1/namespaces/kubeturn-system/jobs";

pub struct Idle {
    pub reads: f64,
    pub writes: f64,
    pub jobs: usize,
    pub cpu_ms: f64,
}

/// Workers are not inspected in the half hour after a change, which would make the quiet look cheaper than it is.
fn age_the_last_change(cluster: &Cluster) {
    let api = cluster.proxy();
    until("the ledger to be written", || {
        let mut object = cluster.get(LEDGER);
        let (_, text) = object["data"].as_object_mut().and_then(|data| data.iter_mut().next()).expect("no ledger");
        let mut ledger: Value = serde_json::from_str(text.as_str().unwrap_or_default()).expect("a bad ledger");
        *ledger.pointer_mut("/workers/committedAt").expect("no commit") = json!("2020-01-01T00:00:00Z");
        *text = ledger.to_string().into();
        api.send("PUT", LEDGER, &object).is_some()
    });
}

/// `answer` does the work of agents that are not real.
pub fn measure(cluster: &Cluster, meter: &Meter, mut answer: impl FnMut()) -> Idle {
    let jobs = || {
        let listed = cluster.get(JOBS);
        let all = listed["items"].as_array().into_iter().flatten();
        all.map(|job| job["metadata"]["name"].to_string()).collect::<BTreeSet<_>>()
    };
    let (earlier, mut seen) = (jobs(), BTreeSet::new());
    age_the_last_change(cluster);
    let (reads, writes, cpu_ms) = (meter.requests("reads"), meter.requests("writes"), meter.cpu_ms());
    let started = Instant::now();
    while started.elapsed() < QUIET {
        seen.extend(jobs());
        answer();
        std::thread::sleep(Duration::from_millis(500));
    }
    Idle {
        reads: meter.requests("reads") - reads,
        writes: meter.requests("writes") - writes,
        jobs: (&seen - &earlier).len(),
        cpu_ms: meter.cpu_ms() - cpu_ms,
    }
}
