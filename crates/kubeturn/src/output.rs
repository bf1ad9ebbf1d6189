//! How commands speak: text or JSON, colour, tables and exit codes.

use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::Value;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTE: Style = AnsiColor::Yellow.on_default();
pub const BOLD: Style = Style::new().bold();

/// An error is 1, and wrong usage 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Refused = 3,
    Pending = 4,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// The form of the output
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    pub format: Format,
}

impl Output {
    pub fn show(self, json: &Value, text: &str) -> Result<()> {
        if self.format == Format::Json { print(&format!("{json:#}\n")) } else { print(text) }
    }
}

/// Colours go only to a terminal, and not with `NO_COLOR`. A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = anstream::stdout();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

pub fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

pub fn coloured_diff(diff: &str) -> String {
    lines(diff.lines().map(|line| {
        let style = match line.chars().next() {
            Some('+') => GOOD,
            Some('-') => BAD,
            Some('@' | '\\') => NOTE,
            _ => Style::new(),
        };
        format!("{style}{line}{style:#}")
    }))
}

/// A title with indented lines, or nothing if there are none.
pub fn section(title: &str, entries: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let body = lines(entries.into_iter().map(|entry| format!("  {}", entry.to_string())));
    if body.is_empty() { None } else { Some(format!("{BOLD}{title}:{BOLD:#}\n{body}")) }
}

pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(heads.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    lines(rows.iter().map(|row| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("   ").trim_end().into()
    }))
}
