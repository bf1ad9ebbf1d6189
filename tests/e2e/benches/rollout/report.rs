//! Medians, and the tables.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::cases::Case;

pub struct Run {
    pub seconds: f64,
    /// The probe's summary.
    pub writes: Value,
    /// How many of a pod's calls failed, and how many there were.
    pub calls: Option<(usize, usize)>,
    /// Seconds in each step, over all nodes.
    pub steps: BTreeMap<String, f64>,
}

#[derive(Default)]
pub struct Summary {
    pub seconds: f64,
    pub fastest: f64,
    pub slowest: f64,
    /// The median of each run's longest, and the longest of all.
    pub gap: f64,
    pub worst_gap: f64,
    /// In all runs together.
    pub failed: u64,
    writes: u64,
    pub failed_calls: usize,
    calls: usize,
    steps: Vec<String>,
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    if values.is_empty() { 0.0 } else { f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]) }
}

impl Summary {
    pub fn of(runs: &[Run]) -> Self {
        let gaps = || runs.iter().filter_map(|run| run.writes["longest_gap_s"].as_f64());
        let total = |field: &str| runs.iter().filter_map(|run| run.writes[field].as_u64()).sum();
        let step =
            |name: &String| (name.clone(), median(runs.iter().map(|run| run.steps.get(name).copied().unwrap_or(0.0))));
        let steps: BTreeMap<_, _> = runs.iter().flat_map(|run| run.steps.keys()).map(step).collect();
        let mut steps: Vec<_> = steps.into_iter().filter(|(_, seconds)| *seconds >= 0.5).collect();
        steps.sort_by(|a, b| b.1.total_cmp(&a.1));
        Self {
            seconds: median(runs.iter().map(|run| run.seconds)),
            fastest: runs.iter().map(|run| run.seconds).fold(f64::INFINITY, f64::min),
            slowest: runs.iter().map(|run| run.seconds).fold(0.0, f64::max),
            failed_calls: runs.iter().filter_map(|run| run.calls).map(|(failed, _)| failed).sum(),
            calls: runs.iter().filter_map(|run| run.calls).map(|(_, all)| all).sum(),
            gap: median(gaps()),
            worst_gap: gaps().fold(0.0, f64::max),
            failed: total("failed"),
            writes: total("writes"),
            steps: steps.iter().map(|(name, seconds)| format!("{name} {seconds:.1}")).collect(),
        }
    }

    fn cells(&self) -> String {
        if self.writes == 0 {
            return " | | ".into();
        }
        let Self { seconds, fastest, slowest, gap, worst_gap, failed, writes, failed_calls, calls, .. } = self;
        let from_a_pod = if *calls == 0 { String::new() } else { format!("; from a pod {failed_calls} of {calls}") };
        format!(
            "{seconds:.1} s ({fastest:.1} to {slowest:.1}) | {failed} of {writes}{from_a_pod} | {gap:.1} s ({worst_gap:.1})"
        )
    }
}

/// Each entry has kubeturn's figures, then the baseline's.
pub fn print(results: &[(&Case, Summary, Summary)]) {
    println!(
        "\n| Case | Time | Failed writes | Gap (worst) | By hand | Failed writes | Gap (worst) | Ratio | Target | |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for (case, ours, theirs) in results {
        let ratio = match case.planes {
            _ if theirs.writes == 0 => String::new(),
            1 => format!("{:.2}", ours.gap / theirs.gap),
            _ => format!("{:.2}", ours.seconds / theirs.seconds),
        };
        let verdict = if (case.is_met)(ours, theirs) { "met" } else { "MISSED" };
        println!("| {} | {} | {} | {ratio} | {} | {verdict} |", case.name, ours.cells(), theirs.cells(), case.target);
    }
    println!("\n| Case | Seconds in each step, over all nodes |\n|---|---|");
    for (case, ours, _) in results {
        println!("| {} | {} |", case.name, ours.steps.join(", "));
    }
}
