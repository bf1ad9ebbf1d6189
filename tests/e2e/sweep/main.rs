//! Searches for harmful changes that nobody has thought of.
//!
//! It makes single changes from the components' own lists of settings, applies each to a real cluster, judges the cluster
//! by using it, and takes the change back. Fails if one was harmful yet Ready, or needed a person.

mod changes;
mod results;
mod settings;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Mutex;

use changes::Change;
use clap::Parser;
use kubeturn_e2e::{Cluster, Layout, root, with};
use results::{Ending, Results};
use serde_json::{Value, json};

#[derive(Parser)]
#[command(bin_name = "cargo xtask sweep")]
struct Options {
    /// Decides which changes are made, and in what order
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many
    #[arg(long, default_value_t = 200)]
    count: usize,
    /// How many clusters run at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    clusters: u8,
    /// Forget earlier results
    #[arg(long)]
    fresh: bool,
    /// Only the changes whose names contain one of these
    names: Vec<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let results = Results::open(options.fresh);
    kubeturn_e2e::suite::save_idle_cpu();
    let first = boot(0);
    let mut changes = changes::all(&settings::read(&first), options.seed);
    println!("{} changes can be made", changes.len());
    changes.retain(|change| options.names.is_empty() || options.names.iter().any(|name| change.name.contains(name)));
    changes.truncate(options.count);

    let queue = Mutex::new(changes.iter().filter(|change| !results.is_settled(&change.name)));
    let next = || queue.lock().expect("another thread failed").next();
    std::thread::scope(|scope| {
        for number in 1..options.clusters {
            let (next, results) = (&next, &results);
            scope.spawn(move || work(number, None, next, results));
        }
        work(0, Some(first), &next, &results);
    });
    if results.summarise(&changes) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A change that the judge blames must not be the lab's own fault, so a new cluster has to pass first.
fn boot(number: u8) -> Cluster {
    let cluster = Cluster::start(&format!("sweep-{number}"), &Layout::of(1, 1));
    cluster.install();
    cluster.roll(&spec(json!({})));
    judge(&cluster).expect("a new cluster does not work");
    cluster
}

fn work<'a>(number: u8, mut cluster: Option<Cluster>, next: &impl Fn() -> Option<&'a Change>, results: &Results) {
    while let Some(change) = next() {
        let in_use = cluster.take().unwrap_or_else(|| boot(number));
        // The helpers panic when a wait never ends.
        let (ending, why) = catch_unwind(AssertUnwindSafe(|| attempt(&in_use, change))).unwrap_or_else(|panic| {
            (Ending::NeedsAPerson, panic.downcast_ref::<String>().cloned().unwrap_or_default())
        });
        results.record(&change.name, ending, &why);
        cluster = ending.is_good().then_some(in_use);
    }
}

/// Shorter waits than the defaults, which only make it harder for kubeturn to notice harm.
fn spec(change: Value) -> Value {
    with(change, json!({"rollout": {"minReady": "3s", "nodeTimeout": "2m", "controlPlane": {"drain": "WhenNeeded"}}}))
}

fn attempt(cluster: &Cluster, change: &Change) -> (Ending, String) {
    cluster.say(&change.name);
    match cluster.try_apply(&spec(change.spec.clone())) {
        Err(refusal) if refusal.contains("is invalid") => return (Ending::Stopped, refusal),
        Err(_) => cluster.apply(&spec(change.spec.clone())),
        Ok(_) => {}
    }
    let status = cluster.wait_for("the end of the rollout", |status| status.state != "Reconciling");
    let ending = match status.reason.as_str() {
        "InvalidSpec" | "Refused" | "RehearsalFailed" | "RehearsalInconclusive" => {
            return (Ending::Stopped, status.message);
        }
        "RolledBack" => Ending::Undone,
        _ if status.state == "Ready" => Ending::Harmless,
        reason => return (Ending::NeedsAPerson, format!("{reason}: {}", status.message)),
    };
    if let Err(harm) = judge(cluster) {
        return (if ending == Ending::Harmless { Ending::HarmfulYetReady } else { Ending::NeedsAPerson }, harm);
    }
    cluster.roll(&spec(json!({})));
    (ending, status.message)
}

/// The script shares nothing with kubeturn's own proofs. The error names the first thing that did not work.
fn judge(cluster: &Cluster) -> Result<(), String> {
    let script = std::fs::read_to_string(root().join("tests/e2e/sweep/use-cluster")).expect("cannot read the judge");
    cluster.try_lab(&["exec", "cp1", "bash", "-c", &script], "").map(drop)
}
