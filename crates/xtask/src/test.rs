//! The stages of `cargo xtask test`, cheapest first.

use std::{panic::resume_unwind, process::Command, thread, time::Instant};

use anyhow::{Context, Result};

use crate::{
    build::{Profile, build},
    cycles, generate, lint,
    process::{LAB, Run, cargo, command},
    released,
};

pub type Stage<'a> = (&'a str, &'a dyn Fn() -> Result<()>);

/// Every check that needs no cluster, and then the end-to-end tests that `selection` asks for.
pub fn suite(selection: &[&str]) -> Result<()> {
    run(&[
        ("rustfmt", &lint::rustfmt),
        ("import cycles", &|| Ok(cycles::check()?)),
        ("shellcheck", &lint::shellcheck),
        ("ruff", &lint::ruff),
        ("mypy", &lint::mypy),
        ("actionlint", &|| command(LAB, &["tool", "actionlint", ".github/workflows/release.yaml"]).run()),
        // Each of these alone would leave a core idle for part of its time.
        ("clippy, tests, build", &|| side_by_side(&[prepare, clippy_and_unit_tests, || build(Profile::Release)])),
        ("last release", &|| build_last_release(selection)),
        ("generated files", &|| generate::check(Profile::Release)),
        ("end-to-end tests", &|| end_to_end(selection).run()),
    ])
}

pub fn only_end_to_end(selection: &[&str]) -> Result<()> {
    run(&[
        // First, since it fails at once if `selection` matches no test.
        ("last release", &|| build_last_release(selection)),
        ("build", &|| build(Profile::Release)),
        ("lab prepare", &prepare),
        ("end-to-end tests", &|| end_to_end(selection).run()),
    ])
}

fn clippy_and_unit_tests() -> Result<()> {
    lint::clippy()?;
    cargo(&["test", "--locked", "--workspace"]).run()
}

/// Builds the last release if a selected test upgrades from it.
fn build_last_release(selection: &[&str]) -> Result<()> {
    let names = end_to_end(selection).arg("--list").read()?;
    if names.lines().any(|name| name.starts_with("released::")) {
        released::build()?;
    }
    Ok(())
}

/// `args` are the benchmark's own.
pub fn benchmark(name: &str, args: &[String]) -> Result<()> {
    // A benchmark only drives the release build, so it need not be optimised itself.
    let command = ["bench", "--locked", "--profile=dev", "-p", "kubeturn-e2e", "--bench", name, "--"];
    run(&[
        ("lab prepare", &prepare),
        ("build", &|| build(Profile::Release)),
        ("benchmark", &|| cargo(&command).args(args).run()),
    ])
}

/// `options` are the sweep's own.
pub fn sweep(options: &[String]) -> Result<()> {
    let sweep = |options: &[String]| {
        cargo(&["run", "--quiet", "--locked", "-p", "kubeturn-e2e", "--bin", "sweep", "--"]).args(options).run()
    };
    if options.iter().any(|option| option == "--help" || option == "-h") {
        return sweep(options);
    }
    run(&[("lab prepare", &prepare), ("build", &|| build(Profile::Release)), ("sweep", &|| sweep(options))])
}

/// Stops at the first failure, and prints the times either way.
pub fn run(stages: &[Stage]) -> Result<()> {
    let begin = Instant::now();
    let mut summary = Vec::new();
    let result = stages.iter().try_for_each(|&(name, stage)| {
        println!("==> {name}");
        let start = Instant::now();
        let result = stage();
        let outcome = if result.is_ok() { "ok" } else { "FAILED" };
        let line = format!("{name:<20}{:>7.1} s  {outcome}", start.elapsed().as_secs_f64());
        println!("<== {line}");
        summary.push(line);
        result.context(name.to_owned())
    });
    println!("\n{}\n{:<20}{:>7.1} s", summary.join("\n"), "total", begin.elapsed().as_secs_f64());
    result
}

/// Waits for all of them, and returns the first failure.
fn side_by_side(jobs: &[fn() -> Result<()>]) -> Result<()> {
    thread::scope(|scope| {
        let running: Vec<_> = jobs.iter().map(|job| scope.spawn(job)).collect();
        running.into_iter().try_for_each(|job| job.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn prepare() -> Result<()> {
    command(LAB, &["prepare"]).run()
}

/// `selection` is the arguments of the tests' own program.
pub fn end_to_end(selection: &[&str]) -> Command {
    let mut tests = cargo(&["run", "--quiet", "--locked", "-p", "kubeturn-e2e", "--bin", "e2e", "--"]);
    tests.args(selection);
    tests
}
