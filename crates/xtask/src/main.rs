//! The project's own commands, run as `cargo xtask`.

mod build;
mod cycles;
mod demo;
mod generate;
mod lint;
mod matrix;
mod process;
mod reasons;
mod reference;
mod released;
mod test;

use std::{env, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::Parser;

/// Builds, generates, demonstrates and tests kubeturn.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the static binary into target/dist/kubeturn
    Build {
        /// Use the dev profile, which compiles faster
        #[arg(long)]
        dev: bool,
    },
    /// Write the CRDs, the kustomize base and the field reference
    Generate {
        /// Write nothing, and fail if a file is stale
        #[arg(long)]
        check: bool,
    },
    /// Run the linters, the unit tests and the core end-to-end tests
    Test {
        /// Run the full set of end-to-end tests, apart from those that have passed on this binary and test code
        #[arg(long, group = "set")]
        full: bool,
        /// With --full, run those too
        #[arg(long, requires = "full")]
        fresh: bool,
        /// Only run the end-to-end tests that compile kubeturn afresh
        #[arg(long, group = "set")]
        packaging: bool,
        /// Only build and run the end-to-end tests whose names contain one of these
        #[arg(group = "set")]
        names: Vec<String>,
    },
    /// Run tests on each Kubernetes version and shape of cluster
    Matrix {
        /// Only this row
        #[arg(value_parser = matrix::names())]
        row: Option<String>,
    },
    /// Time rollouts against kubeadm's documented procedure
    Bench {
        /// How often each case runs
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        runs: u8,
        /// Leave out the procedure by hand, and so miss each target that is a share of it
        #[arg(long)]
        alone: bool,
        /// Only the cases with these names
        cases: Vec<String>,
    },
    /// Make single changes from the components' own settings, and fail if one does harm that kubeturn misses
    #[command(disable_help_flag = true)]
    Sweep {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Measure the controller with 500 and 5,000 nodes
    Scale,
    /// Boot a cluster, roll a change, then apply a broken one
    Demo {
        /// Leave the cluster running
        #[arg(long)]
        keep: bool,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    enter_workspace()?;
    match task {
        Task::Build { dev: true } => build::build(build::Profile::Dev),
        Task::Build { dev: false } => build::build(build::Profile::Release),
        Task::Generate { check: true } => generate::check(build::Profile::Dev),
        Task::Generate { check: false } => generate::write(),
        Task::Test { fresh: true, .. } => test::suite(&["--set=full", "--fresh"]),
        Task::Test { full: true, .. } => test::suite(&["--set=full"]),
        Task::Test { packaging: true, .. } => test::only_end_to_end(&["--set=packaging"]),
        Task::Test { names, .. } if names.is_empty() => test::suite(&["--set=core"]),
        Task::Test { names, .. } => test::only_end_to_end(&names.iter().map(String::as_str).collect::<Vec<_>>()),
        Task::Matrix { row } => matrix::matrix(row.as_deref()),
        Task::Sweep { options } => test::sweep(&options),
        Task::Scale => test::benchmark("scale", &[]),
        Task::Bench { runs, alone, cases } => {
            let alone = Vec::from_iter(alone.then(|| "--alone".into()));
            test::benchmark("rollout", &[vec![runs.to_string()], alone, cases].concat())
        }
        Task::Demo { keep } => demo::demo(keep),
    }
}

/// Every other path in this crate is relative to the workspace.
fn enter_workspace() -> Result<()> {
    // Read at run time, since checkouts that share a target folder may share this binary.
    let package = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
    env::set_current_dir(Path::new(&package).join("../..")).context("cannot enter the workspace")
}
