//! Runs a second kubelet or containerd where it can harm nothing: in empty network and PID namespaces, with every mount read-only,
//! cgroups and kernel settings among them, and with no socket of the host's in reach.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::process::Child;
use tokio::time::Instant;

use super::sandbox::{self, read_input};
use crate::host::cri::stub;
use crate::{host, layout};

/// Only inside the sandbox.
pub const SCRATCH: &str = "/run/rehearsal";
pub const RUNTIME: &str = "/run/rehearsal/runtime.sock";
const MEMORY: u64 = 400 << 20;
const POLL: Duration = Duration::from_millis(50);
const START_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub command_line: Vec<String>,
    /// What it logs once it has started.
    pub started: String,
    /// By path under [`SCRATCH`].
    pub files: BTreeMap<String, String>,
    /// The real kubelet's folder.
    pub root: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub started: bool,
    pub log: String,
}

pub async fn run(trial: &Trial) -> Result<Ending> {
    sandbox::run("daemon-stage", MEMORY, trial).await
}

/// The sandbox's process 1.
pub async fn rehearse_daemon() -> Result<()> {
    let trial: Trial = read_input()?;
    seal(&trial.root)?;
    host::output(host::command("ip").args(["link", "set", "lo", "up"])).await?;
    let scratch = Path::new(SCRATCH);
    for folder in ["manifests", "root"] {
        fs::create_dir_all(scratch.join(folder))?;
    }
    for (name, content) in &trial.files {
        let path = scratch.join(name);
        fs::create_dir_all(path.parent().unwrap_or(scratch))?;
        fs::write(&path, content)?;
        // The kubelet refuses a credential provider that it could not run.
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    // The kubelet reads reservations and thresholds only once it has a container runtime.
    stub::serve(Path::new(RUNTIME), stub::empty_runtime)?;
    let (mut daemon, log) = start(&trial.command_line)?;
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        let exit = daemon.try_wait()?;
        ensure!(!exit.is_some_and(sandbox::was_killed), "it was killed, probably by the rehearsal's memory cap");
        let log = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let started = log.contains(&trial.started);
        if exit.is_some() || started {
            println!("{}", json!(Ending { started, log }));
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "it neither started nor exited");
        tokio::time::sleep(POLL).await;
    }
}

fn seal(root: &Path) -> Result<()> {
    // Pods' volumes are only covered: a remount of a dead network share would hang.
    let covered = [Path::new("/run"), &root.join("pods"), &root.join("plugins"), Path::new("/tmp")].map(Path::to_owned);
    mount_bind("/proc/sys", "/proc/sys")?;
    for line in fs::read_to_string("/proc/self/mountinfo")?.lines() {
        let point = PathBuf::from(line.split(' ').nth(4).unwrap_or("/").replace("\\040", " "));
        if point == Path::new("/proc") || covered.iter().any(|folder| point.starts_with(folder)) {
            continue;
        }
        match mount_remount(&point, MountFlags::BIND | MountFlags::RDONLY, "") {
            // Another mount hides it.
            Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot make {} read-only", point.display())),
        }
    }
    for folder in covered.iter().filter(|folder| folder.is_dir()) {
        mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"mode=755")?;
    }
    for guarded in
        ["/", "/proc/sys/kernel/panic", "/sys/fs/cgroup", layout::KUBERNETES].map(Path::new).into_iter().chain([root])
    {
        let flags = rustix::fs::statvfs(guarded)?.f_flag;
        ensure!(flags.contains(rustix::fs::StatVfsMountFlags::RDONLY), "{} is still writable", guarded.display());
    }
    Ok(())
}

fn start(command_line: &[String]) -> Result<(Child, PathBuf)> {
    let (program, args) = command_line.split_first().context("no program to run")?;
    let path = Path::new(SCRATCH).join("daemon.log");
    let log = File::create(&path)?;
    let child = host::command(program).args(args).stdout(log.try_clone()?).stderr(log).spawn();
    Ok((child.with_context(|| format!("cannot run {program}"))?, path))
}
