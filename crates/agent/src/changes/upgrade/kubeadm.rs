//! Runs the phases of `kubeadm upgrade node` that are for the kubelet, and catches what they write.
//!
//! kubeadm sees its two folders through overlays, so the transaction can journal the new files and undo them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kubeturn_api::Release;
use kubeturn_core::upgrade::OLDEST_TARGET;

use crate::host::{self, release};
use crate::layout;

/// Takes the scratch folder, the two folders and then the command. With no `PATH`, kubeadm cannot restart the kubelet.
const THROUGH_OVERLAYS: &str = r#"
for folder in "$1" "$2"; do
  mkdir -p "$0/upper$folder" "$0/work$folder"
  mount -t overlay overlay -o "lowerdir=$folder,upperdir=$0/upper$folder,workdir=$0/work$folder" "$folder"
done
shift 2
PATH=/nonexistent exec "$@"
"#;
const FOLDERS: [&str; 2] = [layout::KUBELET, layout::KUBERNETES];

/// By their real paths. Its backups are in a folder further down, and so left out.
pub async fn node_files(release: &Release) -> Result<BTreeMap<PathBuf, String>> {
    let scratch = tempfile::tempdir_in(layout::RUN)?;
    let mut command = host::command("unshare");
    command.args(["--mount", "sh", "-ec", THROUGH_OVERLAYS]).arg(scratch.path()).args(FOLDERS);
    let addon = if release.version >= OLDEST_TARGET { ",addon" } else { "" };
    command.arg(release::kubeadm(release).await?).args(["upgrade", "node", "--patches", layout::PATCHES]);
    command.arg(format!("--skip-phases=preflight,control-plane{addon}"));
    host::output(&mut command).await.context("kubeadm upgrade node fails")?;

    let mut files = BTreeMap::new();
    for folder in FOLDERS {
        for entry in fs::read_dir(scratch.path().join(format!("upper{folder}")))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                files.insert(Path::new(folder).join(entry.file_name()), fs::read_to_string(entry.path())?);
            }
        }
    }
    Ok(files)
}
