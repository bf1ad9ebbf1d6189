//! Puts the agent and its units on the host. No user text ever goes into a unit.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kubeturn_api::names::HOST_BINARY;

use crate::layout::{BOOT_UNIT, CHANGE_UNIT};
use crate::transaction::{Disk, RealDisk};
use crate::{host, layout};

/// Two relays can be on a node at once. Only the one that holds this installs anything.
pub fn lock() -> Result<File> {
    host::private_folder(layout::RUN)?;
    let file = File::create(Path::new(layout::RUN).join("delivery-lock"))?;
    file.lock()?;
    Ok(file)
}

pub fn program(mut own: File) -> Result<()> {
    ensure!(Path::new("/run/systemd/system").is_dir(), "the host does not run systemd, which kubeturn needs");
    host::private_folder(layout::STATE)?;
    // kubeadm fails on a patches folder that is missing.
    if let Err(error) = fs::create_dir_all(layout::PATCHES) {
        tracing::warn!("cannot make {}: {error}", layout::PATCHES);
    }
    let mut bytes = Vec::new();
    own.read_to_end(&mut bytes)?;
    put(Path::new(HOST_BINARY), &bytes, 0o755).map(drop)
}

pub async fn units() -> Result<()> {
    let (mut changed, mut replaced) = (false, false);
    for (name, text) in [(CHANGE_UNIT, change_unit()), (BOOT_UNIT, boot_unit())] {
        let path = Path::new(layout::UNITS).join(name);
        let existed = path.exists();
        if put(&path, text.as_bytes(), 0o600)? {
            changed = true;
            replaced |= existed;
        }
        // `systemctl enable` would reload systemd, or else mark every unit as in need of that.
        let link = layout::boot_link(name);
        if !link.is_symlink() {
            let made = link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(&path, &link));
            made.with_context(|| format!("cannot make {}", link.display()))?;
            changed = true;
        }
    }
    // A reload can take devices from running containers, and systemd finds a new unit without one.
    if replaced {
        host::systemctl(&["daemon-reload"]).await?;
    }
    if changed {
        // The links and the new folders must outlast a power cut in the change that follows.
        for folder in [layout::UNITS, layout::STATE, HOST_BINARY] {
            rustix::fs::syncfs(File::open(folder)?)?;
        }
    }
    Ok(())
}

/// Returns whether its content changed.
fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<bool> {
    if RealDisk.read(path)?.as_deref() == Some(bytes) {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        return Ok(false);
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| RealDisk.replace(path, bytes, mode));
    written.with_context(|| format!("cannot write {}", path.display())).map(|()| true)
}

fn change_unit() -> String {
    format!(
        "[Unit]
Description=kubeturn: change this node, or finish undoing a change
After={BOOT_UNIT}
RequiresMountsFor={state} {HOST_BINARY}
ConditionPathExists={HOST_BINARY}
StartLimitIntervalSec=0

[Service]
ExecStart={HOST_BINARY} node run
ExecStopPost=-{HOST_BINARY} node unpark
Restart=on-failure
RestartSec=2
RestartForceExitStatus=SIGTERM SIGINT SIGHUP

[Install]
WantedBy=multi-user.target
",
        state = layout::STATE
    )
}

fn boot_unit() -> String {
    format!(
        "[Unit]
Description=kubeturn: undo an uncommitted change before the kubelet starts
Before=kubelet.service
RequiresMountsFor={state} {manifests} {HOST_BINARY}
ConditionPathExists={HOST_BINARY}

[Service]
Type=oneshot
ExecStart={HOST_BINARY} node boot

[Install]
WantedBy=multi-user.target
",
        state = layout::STATE,
        manifests = layout::MANIFESTS
    )
}
