//! The linters, and their installation.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, cargo, command};

const VENV: &str = "target/linters";
/// Pinned, so that a new release cannot fail an unchanged tree.
const PYTHON_LINTERS: [&str; 2] = ["ruff==0.17.8", "mypy==2.5.0"];

pub fn rustfmt() -> Result<()> {
    need_component("fmt", "rustfmt")?;
    cargo(&["fmt", "--all", "--check"]).run()
}

pub fn clippy() -> Result<()> {
    need_component("clippy", "clippy")?;
    cargo(&["clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"]).run()
}

pub fn shellcheck() -> Result<()> {
    if !command("shellcheck", &["--version"]).succeeds() {
        apt_install("shellcheck")?;
    }
    command("shellcheck", &["--external-sources"]).args(files(Path::new("."), is_shell)?).run()
}

pub fn ruff() -> Result<()> {
    let (ruff, files) = (python_linter("ruff")?, files(Path::new("."), is_python)?);
    command(&ruff, &["check", "--no-cache"]).args(&files).run()?;
    command(&ruff, &["format", "--check", "--no-cache"]).args(&files).run()
}

pub fn mypy() -> Result<()> {
    command(&python_linter("mypy")?, &["--strict", "--cache-dir", "target/mypy"])
        .args(files(Path::new("."), is_python)?)
        .run()
}

fn need_component(subcommand: &str, component: &str) -> Result<()> {
    ensure!(
        cargo(&[subcommand, "--version"]).succeeds() || command("rustup", &["component", "add", component]).succeeds(),
        "{component} is missing: add it to your Rust toolchain"
    );
    Ok(())
}

fn apt_install(package: &str) -> Result<()> {
    println!("installing {package}");
    ensure!(
        command("apt-get", &["update"]).succeeds()
            && command("apt-get", &["install", "-y", package]).env("DEBIAN_FRONTEND", "noninteractive").succeeds(),
        "{package} is missing and apt-get could not install it"
    );
    Ok(())
}

fn python_linter(name: &str) -> Result<String> {
    let (stamp, versions) = (Path::new(VENV).join("installed"), PYTHON_LINTERS.join(" "));
    if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == versions) {
        if !command("python3", &["-c", "import ensurepip"]).succeeds() {
            apt_install("python3-venv")?;
        }
        println!("installing {versions} in {VENV}");
        command("python3", &["-m", "venv", "--clear", VENV]).run()?;
        command(&format!("{VENV}/bin/pip"), &["install", "-q", "--disable-pip-version-check"])
            .args(PYTHON_LINTERS)
            .run()?;
        fs::write(stamp, versions)?;
    }
    Ok(format!("{VENV}/bin/{name}"))
}

/// Walks the tree without Git, which an unpacked archive does not have.
fn files(folder: &Path, wanted: fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() && !is_foreign(&path) {
            found.extend(files(&path, wanted)?);
        } else if kind.is_file() && wanted(&path) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

fn is_foreign(folder: &Path) -> bool {
    folder.ends_with(".git")
        || folder.ends_with("target")
        || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| folder.join(mark).exists())
}

fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

fn is_shell(path: &Path) -> bool {
    let mut start = Vec::new();
    path.extension().is_some_and(|extension| extension == "sh")
        || File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok()
            && String::from_utf8_lossy(&start)
                .lines()
                .next()
                .is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
}
