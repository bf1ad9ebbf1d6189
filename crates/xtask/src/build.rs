//! Builds the binary that goes into the image.

use std::{env, fs, path::PathBuf, process};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, cargo};

pub const BINARY: &str = "target/dist/kubeturn";

#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::Release => "release",
        }
    }
}

pub fn build(profile: Profile) -> Result<()> {
    if let Ok(flags) = env::var("RUSTFLAGS") {
        ensure!(
            flags.contains("+crt-static"),
            "RUSTFLAGS replaces the flags of .cargo/config.toml: unset it or add `-C target-feature=+crt-static`"
        );
    }
    let mut build = cargo(&["build", "--locked", "-p", "kubeturn", "--message-format=json-render-diagnostics"]);
    build.args(["--profile", profile.name()]);
    let artifact = executable(&build.read()?).context("cargo built no kubeturn executable")?;

    // A rename, because the old binary may be running or on its way into an image.
    let partial = format!("{BINARY}.{}", process::id());
    fs::create_dir_all("target/dist")
        .and_then(|()| fs::copy(&artifact, &partial))
        .and_then(|_| fs::rename(&partial, BINARY))
        .with_context(|| format!("cannot copy {} to {BINARY}", artifact.display()))?;
    println!("built {BINARY}");
    Ok(())
}

/// Only cargo knows the path, which depends on the target, the profile and the user's settings.
pub fn executable(messages: &str) -> Option<PathBuf> {
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "kubeturn")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binary_is_found_after_a_library_of_the_same_name() {
        let messages = r#"{"target":{"name":"kubeturn"},"executable":null}
            {"target":{"name":"kubeturn"},"executable":"/out/kubeturn"}
            {"reason":"build-finished"}"#;
        assert_eq!(executable(messages), Some("/out/kubeturn".into()));
    }
}
