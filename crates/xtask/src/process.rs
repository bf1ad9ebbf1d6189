//! Runs other programs, with errors that name the command.

use std::{
    env,
    io::Write,
    process::{Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};

pub const LAB: &str = "tests/lab/lab";

pub fn command(program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}

pub fn cargo(args: &[&str]) -> Command {
    let mut cargo = command(&env::var("CARGO").unwrap_or_else(|_| "cargo".into()), args);
    // These describe xtask. Build scripts that watch them would rerun after every plain `cargo` call.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub trait Run {
    fn run(&mut self) -> Result<()>;
    /// Returns the standard output.
    fn read(&mut self) -> Result<String>;
    /// Runs with `input` as the standard input.
    fn feed(&mut self, input: &str) -> Result<()>;
    /// Runs without showing any output.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        check(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let child = self.stdout(Stdio::piped()).spawn().with_context(|| cannot_start(self))?;
        let output = child.wait_with_output()?;
        check(self, output.status)?;
        Ok(String::from_utf8(output.stdout)?)
    }

    fn feed(&mut self, input: &str) -> Result<()> {
        let mut child = self.stdin(Stdio::piped()).spawn().with_context(|| cannot_start(self))?;
        let written = child.stdin.take().context("no standard input")?.write_all(input.as_bytes());
        // A command that failed early explains more than the broken pipe does.
        check(self, child.wait()?)?;
        Ok(written?)
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    ensure!(status.success(), "`{} {}` failed ({status})", command.get_program().display(), args.join(" "));
    Ok(())
}
