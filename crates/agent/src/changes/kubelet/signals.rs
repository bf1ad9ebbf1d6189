//! The eviction signals, measured as the kubelet measures them.
#![expect(clippy::cast_precision_loss, reason = "thresholds are not exact")]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::host;
use crate::host::cri::Runtime;

/// For each signal, what is available now and the capacity. `root` is the kubelet's folder.
pub async fn measure(root: &Path, node: &str) -> BTreeMap<&'static str, (f64, f64)> {
    let mut signals = BTreeMap::new();
    if let (Ok(total), Some(used)) = (host::memory("MemTotal"), working_set(Path::new("/sys/fs/cgroup"))) {
        signals.insert("memory.available", (total.saturating_sub(used) as f64, total as f64));
    }
    if let Some((most, used)) = processes() {
        signals.insert("pid.available", (most.saturating_sub(used) as f64, most as f64));
    }
    let [images, containers] = async { Runtime::new(node)?.filesystems().await }.await.unwrap_or_default();
    for (folder, bytes, inodes) in [
        (Some(root), "nodefs.available", "nodefs.inodesFree"),
        (images.as_deref(), "imagefs.available", "imagefs.inodesFree"),
        (containers.as_deref(), "containerfs.available", "containerfs.inodesFree"),
    ] {
        let Some(Ok(disk)) = folder.map(rustix::fs::statvfs) else { continue };
        let block = disk.f_frsize as f64;
        signals.insert(bytes, (disk.f_bavail as f64 * block, disk.f_blocks as f64 * block));
        signals.insert(inodes, (disk.f_favail as f64, disk.f_files as f64));
    }
    signals
}

fn number(file: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The root cgroup's memory without its inactive page cache. `MemAvailable` counts the active cache as free too.
fn working_set(cgroups: &Path) -> Option<u64> {
    let stat = |file: &str, name: &str| {
        let text = fs::read_to_string(cgroups.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    if let Some(usage) = number(cgroups.join("memory/memory.usage_in_bytes")) {
        return Some(usage.saturating_sub(stat("memory/memory.stat", "total_inactive_file")?));
    }
    // Version 2's root has no figure for its usage.
    let usage = stat("memory.stat", "anon")? + stat("memory.stat", "file")?;
    Some(usage.saturating_sub(stat("memory.stat", "inactive_file")?))
}

/// How many there can be, and how many there are. Threads count.
fn processes() -> Option<(u64, u64)> {
    let most = number("/proc/sys/kernel/pid_max")?.min(number("/proc/sys/kernel/threads-max")?);
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    Some((most, load.split_once('/')?.1.split(' ').next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn active_page_cache_counts_as_used_in_both_versions_of_cgroups() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| fs::write(root.path().join(file), text).unwrap();
        write("memory.stat", "anon 100\nfile 900\nfile_mapped 5\ninactive_file 200\nactive_file 700\n");
        assert_eq!(super::working_set(root.path()), Some(800));

        fs::create_dir(root.path().join("memory")).unwrap();
        write("memory/memory.usage_in_bytes", "2000\n");
        write("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 1500\n");
        assert_eq!(super::working_set(root.path()), Some(1700));
    }
}
