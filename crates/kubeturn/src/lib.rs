//! The `kubeturn` program: the controller, the agent and the commands for people.
//!
//! [`check`], [`export`], [`history`] and [`input`] are the decisions that only those commands need. Like `kubeturn_core`, they
//! work on plain values.

pub mod check;
mod cli;
mod commands;
pub mod export;
pub mod history;
pub mod input;
mod kubeconfig;
mod node;
mod output;
mod pods;
mod stock;

use std::process::ExitCode;

use output::{BAD, Format};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Runs the command that the arguments name.
pub async fn run() -> ExitCode {
    let cli = cli::Cli::from_arguments();
    let format = cli.log_format();
    // Standard output is for results. The HTTP libraries log every failed probe, and failures that matter are ours to log.
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let log = if format == Format::Json { log.json().flatten_event(true).boxed() } else { log.boxed() };
    tracing_subscriber::registry().with(log).with(Targets::new().with_target("kubeturn", Level::INFO)).init();
    match Box::pin(cli.run()).await {
        Ok(exit) => return ExitCode::from(exit as u8),
        Err(error) if format == Format::Json => tracing::error!("{error:#}"),
        Err(error) => anstream::eprintln!("{BAD}error:{BAD:#} {error:#}"),
    }
    ExitCode::FAILURE
}
