//! What the kubelet's guards and the choice of a drain need to know about this host.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use kubeturn_core::kubelet::admission::Load;
use kubeturn_core::kubelet::guards::Facts;

use super::signals;
use crate::host;
use crate::host::kubelet::setup::Setup;

pub async fn gather(setup: &Setup, node: &str) -> Facts {
    Facts {
        boot_sysctls: boot_sysctls(),
        fstab: fs::read_to_string("/etc/fstab").unwrap_or_default(),
        signals: signals::measure(&setup.root(), node).await,
        cpus: cpus(),
        boot_cgroups: boot_cgroups().await,
    }
}

fn cpus() -> Option<f64> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let count = u32::try_from(info.lines().filter(|line| line.starts_with("processor")).count()).ok()?;
    (count > 0).then_some(count.into())
}

/// A file in a later folder takes the place of one with its name.
fn boot_sysctls() -> String {
    let folders = ["/lib/sysctl.d", "/usr/lib/sysctl.d", "/usr/local/lib/sysctl.d", "/etc/sysctl.d"];
    let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let files: BTreeMap<_, PathBuf> = entries.map(|entry| (entry.file_name(), entry.path())).collect();
    let files = files.values().filter(|path| path.extension().is_some_and(|extension| extension == "conf"));
    files.flat_map(fs::read_to_string).collect::<Vec<_>>().join("\n")
}

/// Slices that hold a service which starts at boot, or that start then themselves.
async fn boot_cgroups() -> Vec<String> {
    let mut slices = vec!["/system.slice".to_owned()];
    let enabled = host::systemctl(&["list-unit-files", "--type=slice", "--state=enabled", "--no-legend"]).await;
    let held = host::systemctl(&["show", "--property=Slice", "--value", "kubelet.service"]).await;
    let named = [enabled, held].map(Result::unwrap_or_default).join("\n");
    slices.extend(named.lines().filter_map(|line| Some(format!("/{}", line.split_whitespace().next()?))));
    slices
}

pub async fn load(setup: &Setup, node: &str) -> Result<Load> {
    Ok(Load { pods: setup.pods(node).await?, node: setup.ask_api(&format!("/api/v1/nodes/{node}")).await? })
}
