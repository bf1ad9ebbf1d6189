//! `kubelet.files`. Their folders are kubeturn's alone, so whatever else is in one has left the spec.
//!
//! A file is written before the kubelet's flags, and removed only after the commit.

mod downloads;
mod seccomp;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Difference, Findings, KubeletFile, KubeletFileType, Order};
use kubeturn_core::diffs;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::drift::UNSET;
use kubeturn_core::files::{Fingerprint, is_safe_name};
use kubeturn_core::kubelet::files::{self, TYPES};
use kubeturn_core::redact::Redactor;

use super::{HostChange, Inputs, Pending, Plan};
use crate::host::kubelet::running;
use crate::host::{preflight, release};
use crate::layout;
use crate::transaction::{Disk, FailedAttempt, FileChange, ProgramChange, RealDisk};

#[derive(Default)]
pub struct KubeletFiles {
    /// The profiles that are new or differ.
    profiles: Vec<KubeletFile>,
    /// The programs that are wanted, and those that an undo would want, by SHA-256. `None` if none changes.
    needed: Option<BTreeSet<String>>,
}

/// A file that is not as the spec has it.
struct Gap<'a> {
    name: String,
    kind: KubeletFileType,
    path: PathBuf,
    /// `None` if it has left the spec.
    wanted: Option<&'a KubeletFile>,
    /// The SHA-256 of what is there.
    found: Option<String>,
}

impl Gap<'_> {
    fn describe(&self) -> Difference {
        let [wanted, found] = [self.wanted.map(digest), self.found.clone()]
            .map(|digest| digest.map_or(UNSET.into(), |digest| format!("sha256:{digest:.12}")));
        let found = if wanted == found { "a file that cannot be run" } else { &found };
        Difference::new(&files::field(&self.name), &wanted, found)
    }
}

fn digest(file: &KubeletFile) -> String {
    file.sha256.clone().unwrap_or_else(|| Fingerprint::of(text(file).as_bytes()).digest)
}

fn text(file: &KubeletFile) -> &str {
    file.content.as_deref().unwrap_or_default()
}

fn gaps(order: &Order) -> Result<Vec<Gap<'_>>> {
    let root = running::flag("root-dir").unwrap_or_else(|| layout::KUBELET.into());
    let mut gaps = Vec::new();
    for kind in TYPES {
        let folder = files::folder(kind, Path::new(&root));
        let of_kind = || order.settings.kubelet.files.iter().filter(move |file| file.kind() == kind);
        let present = fs::read_dir(&folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
        let present = present.map(|entry| entry.file_name().display().to_string()).filter(|name| is_safe_name(name));
        let names: BTreeSet<_> = of_kind().map(|file| file.name.clone()).chain(present).collect();
        for name in names {
            ensure!(is_safe_name(&name), "'{name}' is not a plain file name");
            let (path, wanted) = (folder.join(&name), of_kind().find(|file| file.name == name));
            let access = RealDisk.access(&path)?;
            let found = access.map(|_| release::digest(&path)).transpose()?;
            let cannot_run = kind == KubeletFileType::Program && access.is_some_and(|access| access.mode & 0o100 == 0);
            if found != wanted.map(digest) || cannot_run {
                gaps.push(Gap { name, kind, path, wanted, found });
            }
        }
    }
    Ok(gaps)
}

impl KubeletFiles {
    async fn close(&mut self, gap: &Gap<'_>, order: &Order, plan: &mut Plan) -> Result<(), FailedAttempt> {
        let field = files::field(&gap.name);
        match gap.wanted {
            None if gap.kind == KubeletFileType::SeccompProfile && !seccomp::may_go(order, &gap.name).await? => {
                return Ok(());
            }
            None => plan.departing.push(gap.path.clone()),
            Some(file) if gap.kind == KubeletFileType::Program => {
                plan.programs.push(program(gap, file).await?);
            }
            Some(file) => {
                let change = FileChange::on_demand(gap.path.clone(), Some(text(file).to_owned().into()))?;
                let old = change.as_ref().and_then(|change| change.old.clone()).map(|old| old.0).unwrap_or_default();
                plan.diffs.extend(diffs::of_text(&field, &String::from_utf8_lossy(&old), text(file)));
                plan.files.extend(change);
            }
        }
        plan.differences.push(gap.describe());
        plan.folders.extend(gap.path.ancestors().skip(1).take_while(|folder| is_own(folder)).map(PathBuf::from));
        match gap.kind {
            KubeletFileType::SeccompProfile => self.profiles.extend(gap.wanted.cloned()),
            // The kubelet runs a program anew each time, and only needs to find it at its start.
            KubeletFileType::Program if gap.wanted.is_some() => {}
            _ => plan.restarts_kubelet_for.push(field),
        }
        if gap.kind == KubeletFileType::Program {
            let wanted = order.settings.kubelet.files.iter().map(digest);
            self.needed.get_or_insert_default().extend(wanted.chain(gap.found.clone()));
        }
        Ok(())
    }
}

fn is_own(folder: &Path) -> bool {
    folder.iter().any(|part| part == "kubeturn")
}

async fn program(gap: &Gap<'_>, file: &KubeletFile) -> Result<ProgramChange, FailedAttempt> {
    let digest = digest(file);
    let staged = downloads::stage(file, &digest).await?;
    let folder = gap.path.ancestors().find(|folder| folder.is_dir()).context("no folder")?;
    // With the copy of the old one.
    preflight::has_room(folder, 2 * staged.metadata().context("the download has gone")?.len())?;
    Ok(ProgramChange { path: gap.path.clone(), staged, digest, is_added: gap.found.is_none(), is_private: true })
}

impl HostChange for KubeletFiles {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        Box::pin(async move {
            for gap in gaps(inputs.order)? {
                self.close(&gap, inputs.order, plan).await?;
            }
            Ok(())
        })
    }

    fn rehearse<'a>(&'a self, inputs: &'a Inputs, _: &'a Plan, _: &'a Redactor, _: &'a mut Vec<String>) -> Pending<'a> {
        Box::pin(async move {
            for profile in &self.profiles {
                seccomp::rehearse(inputs.order, &profile.name, text(profile)).await?;
            }
            Ok(())
        })
    }

    fn before_writing(&self) -> Result<()> {
        self.needed.iter().for_each(downloads::keep_only);
        Ok(())
    }

    fn inspect<'a>(&'a self, inputs: &'a Inputs, _: &'a Tree, findings: &'a mut Findings) -> Pending<'a> {
        Box::pin(async move {
            findings.drift.extend(gaps(inputs.order)?.iter().filter(|gap| gap.wanted.is_some()).map(Gap::describe));
            Ok(())
        })
    }
}
