//! The kubelet's programs, kept by SHA-256 so that an undo needs no network. One that is there has been verified.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kubeturn_api::{KubeletFile, Outcome};
use kubeturn_core::kubelet::files;
use tempfile::NamedTempFile;

use crate::host::download::download;
use crate::host::{self, preflight, release};
use crate::layout;
use crate::transaction::FailedAttempt;

const LIMIT: usize = 256 << 20;
/// Of an ELF file, up to the end of the number of its architecture.
const HEADER: u64 = 20;

/// Returns where the program is now.
pub async fn stage(file: &KubeletFile, digest: &str) -> Result<PathBuf, FailedAttempt> {
    let (path, field) = (layout::downloads().join(digest), files::field(&file.name));
    if path.exists() {
        return Ok(path);
    }
    match fetch(file, digest, &path).await.map_err(|error| error.context(field.clone()))? {
        None => Ok(path),
        Some(why) => Err(FailedAttempt::new(Outcome::Refused, format!("{field} {why}."))),
    }
}

/// Returns what is wrong with the program, in which case it is not kept.
async fn fetch(file: &KubeletFile, digest: &str, path: &Path) -> Result<Option<String>> {
    host::private_folder(layout::downloads())?;
    let mut draft = NamedTempFile::new_in(layout::downloads())?;
    if let Some(url) = &file.url {
        preflight::has_room(&layout::downloads(), u64::try_from(LIMIT)?)?;
        download(url, LIMIT, &mut draft).await?;
    } else {
        draft.write_all(file.content.as_deref().unwrap_or_default().as_bytes())?;
    }
    let found = release::digest(draft.path())?;
    if found != digest {
        return Ok(Some(format!("does not match its sha256: what the url serves has {found}")));
    }
    if let Some(why) = cannot_run(&header(draft.path())?, &header(Path::new("/proc/self/exe"))?) {
        return Ok(Some(why.into()));
    }
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(None)
}

fn header(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(HEADER).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The kubelet would find that out only at a pull. `native` is the header of a program that runs here.
fn cannot_run(header: &[u8], native: &[u8]) -> Option<&'static str> {
    if header.starts_with(b"#!") {
        None
    } else if !header.starts_with(b"\x7fELF") {
        Some("is neither a Linux program nor a script; its url must serve the program itself, and no archive")
    } else if header.get(18..) != native.get(18..) {
        Some("is built for another architecture than this node's; give each its own with overrides")
    } else {
        None
    }
}

pub fn keep_only(digests: &BTreeSet<String>) {
    for entry in fs::read_dir(layout::downloads()).into_iter().flatten().flatten() {
        let name = entry.file_name().display().to_string();
        // A rehearsal may be writing a draft.
        if !name.starts_with('.')
            && !digests.contains(&name)
            && let Err(error) = fs::remove_file(entry.path())
        {
            tracing::warn!("cannot delete {}: {error}", entry.path().display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_or_a_program_for_this_architecture_can_run() {
        let native = header(Path::new("/proc/self/exe")).unwrap();
        let mut foreign = native.clone();
        foreign[18] += 1;
        assert_eq!([cannot_run(&native, &native), cannot_run(b"#!/bin/sh", &native)], [None, None]);
        assert!(cannot_run(&foreign, &native).unwrap().contains("another architecture"));
        assert!(cannot_run(b"\x1f\x8b", &native).unwrap().contains("no archive"));
    }
}
