//! `kubeturn validate`.

use std::path::{Path, PathBuf};

use crate::input::{self, Problem, Reading, Severity};
use anyhow::Result;
use kubeturn_api::one_line;
use serde_json::json;

use crate::output::{BAD, BOLD, Exit, GOOD, NOTE, Output, lines};

#[derive(clap::Args)]
pub struct Args {
    /// A file with a ClusterConfig; - is standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> Result<Exit> {
        let (mut results, mut text, mut is_valid) = (Vec::new(), String::new(), true);
        for file in &self.files {
            let reading = read(file)?;
            is_valid &= reading.is_valid();
            text += &describe(file, &reading.problems);
            text += &lines(reading.is_valid().then(|| format!("{}: {GOOD}valid{GOOD:#}", file.display())));
            results.push(
                json!({"file": file.to_string_lossy(), "valid": reading.is_valid(), "problems": reading.problems}),
            );
        }
        self.output.show(&json!({"valid": is_valid, "files": results}), &text)?;
        Ok(if is_valid { Exit::Success } else { Exit::Refused })
    }
}

pub(super) fn read(file: &Path) -> Result<Reading> {
    Ok(input::read(&super::read_at_most(file, input::SIZE_LIMIT)?))
}

/// In the form that editors and CI systems know from compilers.
pub(super) fn describe(file: &Path, problems: &[Problem]) -> String {
    lines(problems.iter().flat_map(|Problem { severity, line, column, message, fix }| {
        let (word, style) = if *severity == Severity::Error { ("error", BAD) } else { ("warning", NOTE) };
        let head =
            format!("{BOLD}{}:{line}:{column}:{BOLD:#} {style}{word}:{style:#} {}", file.display(), one_line(message));
        std::iter::once(head).chain(fix.as_ref().map(|fix| format!("  fix: {}", one_line(fix))))
    }))
}
