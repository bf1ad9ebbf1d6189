//! The host as the agent finds it: its programs, processes, disks and services.
//!
//! This file has the small helpers for commands, `/proc` and folders. Nothing here knows what an order changes.

pub mod addresses;
pub mod blame;
mod bolt;
pub mod bypass;
pub mod containerd;
pub mod control_plane;
pub mod cri;
pub mod download;
pub mod etcd;
pub mod floating_address;
pub mod http;
pub mod identity;
pub mod kubelet;
pub mod membership;
pub mod nft;
pub mod other_pods;
pub mod packages;
pub mod preflight;
pub mod probe;
pub mod progress;
pub mod release;
pub mod restart;
pub mod stand_in;
pub mod waiting;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kubeturn_core::{diagnosis, files};
use tokio::process::Command;

use crate::{Content, layout};

const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);

/// With a clean environment: proxy variables would leak into kubeadm's output.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", layout::PATH).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Returns the standard output, or fails with the program's own words.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = tokio::time::timeout(COMMAND_TIMEOUT, command.output()).await;
    let output = output
        .with_context(|| format!("{program} did not finish"))?
        .with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let words: Vec<_> = stderr.lines().filter(|line| !line.starts_with("To see the stack trace")).collect();
        bail!("{program}: {}", diagnosis::last_error(&words.join("\n")).unwrap_or_else(|| output.status.to_string()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub async fn systemctl(args: &[&str]) -> Result<String> {
    output(command("systemctl").args(args)).await
}

pub async fn is_active(unit: &str) -> bool {
    systemctl(&["is-active", "--quiet", unit]).await.is_ok()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(layout::PATH).map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub fn command_line(pid: u32) -> Option<Vec<String>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
}

/// How long a process has been running.
pub fn age(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    // In hundredths of a second since the boot. The name before the last bracket may hold spaces.
    let started: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?)
        .ok()?
        .checked_sub(Duration::from_millis(started * 10))
}

/// The command lines of the host's own processes with this name. A pod can give one any name.
pub fn processes(name: &str) -> Vec<Vec<String>> {
    let pids =
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_named = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name);
    let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    pids.filter(is_named).filter(|pid| namespace(*pid) == namespace(1)).filter_map(command_line).collect()
}

pub fn private_folder(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Makes a folder that survives a power cut, as the files in it must.
pub fn lasting_folder(path: &Path) -> Result<()> {
    let made =
        fs::create_dir_all(path).and_then(|()| path.ancestors().try_for_each(|folder| File::open(folder)?.sync_all()));
    made.with_context(|| format!("cannot make {}", path.display()))
}

/// The files in one of kubeturn's folders, without drafts.
pub fn read_folder(folder: &Path) -> Result<BTreeMap<String, Content>> {
    let read = || {
        let mut found = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().display().to_string();
            if entry.file_type()?.is_file() && files::is_safe_name(&name) {
                found.insert(name, Content(fs::read(entry.path())?));
            }
        }
        std::io::Result::Ok(found)
    };
    match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
        result => result.with_context(|| format!("cannot read {}", folder.display())),
    }
}

/// Its lock keeps two agents apart, until the file is dropped or the process dies.
pub fn lock_file() -> Result<File> {
    private_folder(layout::RUN)?;
    Ok(File::create(Path::new(layout::RUN).join("lock"))?)
}

/// For a person's command. `None` if the change unit is at work. It holds the lock for a moment whenever it starts or stops.
pub async fn lock_if_idle() -> Result<Option<File>> {
    let file = lock_file()?;
    for _ in 0..30 {
        if file.try_lock().is_ok() {
            return Ok(Some(file));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(None)
}

/// A line of `/proc/meminfo`, in bytes.
pub fn memory(name: &str) -> Result<u64> {
    size_in("/proc/meminfo", name)
}

/// The last minute's load average for each core, or 0 if it cannot be learnt.
pub fn load_per_core() -> f64 {
    let read = || {
        let load: f64 = fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()?;
        Some(load / f64::from(u32::try_from(std::thread::available_parallelism().ok()?.get()).ok()?))
    };
    read().unwrap_or(0.0)
}

/// Waits between two looks at a process. On a starved node it waits longer, since each look takes CPU from that process.
pub async fn rest(poll: Duration) {
    tokio::time::sleep(poll.mul_f64(load_per_core().clamp(1.0, 4.0))).await;
}

pub fn resident(pid: u32) -> Result<u64> {
    size_in(&format!("/proc/{pid}/status"), "VmRSS")
}

fn size_in(file: &str, name: &str) -> Result<u64> {
    let info = fs::read_to_string(file)?;
    let kib = |line: &str| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse::<u64>().ok();
    Ok(info.lines().find_map(kib).with_context(|| format!("{file} has no {name}"))? << 10)
}

pub fn free_bytes(path: &Path) -> Result<u64> {
    let stats = rustix::fs::statvfs(path).with_context(|| format!("cannot inspect {}", path.display()))?;
    Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// Deletes all but the last `keep` of a folder's files whose names have this start.
pub fn prune(folder: &Path, start: &str, keep: usize) {
    let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes())));
    files.sort();
    for old in files.iter().rev().skip(keep) {
        if let Err(error) = fs::remove_file(old) {
            tracing::warn!("cannot delete {}: {error}", old.display());
        }
    }
}

/// Becomes `command`, with `root` as its root folder.
pub fn enter(root: &Path, user: u32, group: u32, command: &[String]) -> Result<Infallible> {
    let (program, args) = command.split_first().context("no program to run")?;
    std::os::unix::fs::chroot(root).with_context(|| format!("cannot enter {}", root.display()))?;
    let error = std::process::Command::new(program).args(args).current_dir("/").uid(user).gid(group).exec();
    Err(error).with_context(|| format!("cannot run {program}"))
}
