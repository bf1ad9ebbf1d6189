//! Clears the Secrets' earlier forms out of kubeturn's snapshots and etcd's file, once all have been rewritten.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use kubeturn_api::Task;
use kubeturn_core::encryption::storage::is_safe_to_defragment;
use kubeturn_core::rollout::etcd_objection;

use crate::host::control_plane::{ControlPlane, etcd_data_folder};
use crate::host::preflight;
use crate::layout;

const SEQUEL: &str = "so its file may still hold Secrets as they were stored before";

/// Returns why etcd's file was left as it is.
pub(super) async fn purge(node: &ControlPlane, attempt: u64) -> Result<Option<String>> {
    let old = snapshots()?;
    let Some(etcd) = &node.etcd else {
        delete(&old)?;
        return Ok(Some(format!("etcd is external, {SEQUEL}: compact and defragment it")));
    };
    let healthy_cluster = async || {
        let cluster = etcd.cluster().await?;
        match etcd_objection(&cluster.view, cluster.own, Task::Apply) {
            Some(objection) => bail!(objection),
            None => Ok(cluster),
        }
    };
    let cluster = healthy_cluster().await?;
    etcd.compact().await?;
    // A node that had a snapshot is never left without one.
    if !old.is_empty() {
        let fresh = layout::snapshot(attempt);
        preflight::has_room_for_snapshot(cluster.database_bytes)?;
        etcd.snapshot(&fresh).await.context("cannot take an etcd snapshot")?;
        delete(old.iter().filter(|path| **path != fresh))?;
    }
    if !is_safe_to_defragment(&cluster.version) {
        return Ok(Some(format!("etcd {} is not safe to defragment, {SEQUEL}", cluster.version)));
    }
    preflight::has_room(&etcd_data_folder()?, cluster.database_bytes + preflight::ETCD_HEADROOM)
        .context("there is no room to defragment etcd")?;
    healthy_cluster().await?;
    etcd.defragment().await?;
    tracing::info!("compacted and defragmented etcd");
    Ok(None)
}

/// Those that were left half written too.
fn snapshots() -> Result<Vec<PathBuf>> {
    let folder = layout::snapshots();
    let listed = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    match listed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot read {}", folder.display())),
    }
}

fn delete<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    for path in paths {
        fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))?;
        fs::File::open(layout::snapshots())?.sync_all()?;
    }
    Ok(())
}
