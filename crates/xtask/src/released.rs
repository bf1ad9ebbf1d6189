//! Builds the last release from the repository's history, for the test that upgrades from it.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

use crate::build::executable;
use crate::process::{Run, cargo, command};

const COMMIT: &str = "307a6ad";

/// Leaves its tree in `target/released/COMMIT/source`, and its binary beside that.
///
/// Each gets its name by a rename, so one that exists is complete.
pub fn build() -> Result<()> {
    let folder = std::path::absolute("target/released")?.join(COMMIT);
    let (source, binary) = (folder.join("source"), folder.join("kubeturn"));
    if !source.exists() {
        unpack(&source)?;
    }
    if !binary.exists() {
        compile(&source, &binary)?;
    }
    Ok(())
}

fn unpack(source: &Path) -> Result<()> {
    ensure!(
        command("git", &["cat-file", "-e", &format!("{COMMIT}^{{commit}}")]).succeeds(),
        "the released commit {COMMIT} is not in this checkout's history; in a shallow clone, run `git fetch --unshallow`"
    );
    let (partial, archive) = (source.with_extension("partial"), source.with_extension("tar"));
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    fs::create_dir_all(&partial).with_context(|| format!("cannot make {}", partial.display()))?;
    command("git", &["archive", COMMIT, "--output"]).arg(&archive).run()?;
    command("tar", &["--extract", "--file"]).arg(&archive).arg("--directory").arg(&partial).run()?;
    fs::remove_file(&archive)?;
    Ok(fs::rename(&partial, source)?)
}

fn compile(source: &Path, binary: &Path) -> Result<()> {
    // Its crates have the names and versions of today's, so the two builds must not share a folder.
    let target = source.with_file_name("target");
    let mut build =
        cargo(&["build", "--release", "--locked", "-p", "kubeturn", "--message-format=json-render-diagnostics"]);
    build.current_dir(source).arg("--target-dir").arg(&target).env("CARGO_BUILD_BUILD_DIR", &target);
    let artifact = executable(&build.read()?).context("cargo built no kubeturn executable")?;
    fs::rename(&artifact, binary).with_context(|| format!("cannot move {}", artifact.display()))?;
    fs::remove_dir_all(&target).with_context(|| format!("cannot remove {}", target.display()))?;
    println!("built {}", binary.display());
    Ok(())
}
