//! The table that ends a run.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Passed,
    /// In an earlier run, on the same binary and test code.
    PassedEarlier,
    NotForThisShape,
    Failed,
}

pub(super) struct Row {
    pub name: &'static str,
    pub outcome: Outcome,
    /// With the cluster's boot, if the test needed one, and its restoring.
    pub took: Duration,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::PassedEarlier => "ok earlier",
            Outcome::NotForThisShape => "skipped",
            Outcome::Failed => "FAILED",
        };
        write!(f, "{outcome:<10} {:>5} s  {}", self.took.as_secs(), self.name)
    }
}

pub(super) fn table(rows: &[Row], took: Duration) -> String {
    let lines: Vec<_> = rows.iter().map(Row::to_string).collect();
    let count = |outcome| rows.iter().filter(|row| row.outcome == outcome).count();
    format!(
        "\n{}\n\nThis run took {} s.\ne2e: {} passed, {} failed, {} skipped\n",
        lines.join("\n"),
        took.as_secs(),
        count(Outcome::Passed),
        count(Outcome::Failed),
        count(Outcome::PassedEarlier) + count(Outcome::NotForThisShape),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_did_not_run_now_is_counted_as_skipped() {
        let row = |name, outcome| Row { name, outcome, took: Duration::from_secs(61) };
        let rows = [row("a", Outcome::Passed), row("b", Outcome::PassedEarlier), row("c", Outcome::Failed)];
        assert_eq!(
            table(&rows, Duration::from_secs(70)),
            "\nok            61 s  a\nok earlier    61 s  b\nFAILED        61 s  c\n\n\
             This run took 70 s.\ne2e: 1 passed, 1 failed, 1 skipped\n"
        );
    }
}
