//! Remembers which tests have passed, for as long as nothing that they depend on changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::root;

/// What the tests read besides their own program.
const INPUTS: [&str; 4] = ["target/dist/kubeturn", "charts", "config", "tests/lab"];
const SETTINGS: [&str; 2] = ["LAB_K8S", "LAB_SHAPE"];

/// A folder with a file for each test that has passed, which holds the seconds that it took.
pub(super) struct Memory(PathBuf);

impl Memory {
    pub fn open() -> Self {
        let mut inputs = INPUTS.map(|input| root().join(input)).to_vec();
        inputs.push(std::env::current_exe().expect("cannot find the tests' program"));
        let settings = SETTINGS.map(|name| std::env::var(name).unwrap_or_default());
        Self::at(&root().join("target/e2e-passed"), &inputs, &settings.join("\n"))
    }

    fn at(parent: &Path, inputs: &[PathBuf], settings: &str) -> Self {
        let mut hash = Sha256::new_with_prefix(Sha256::digest(settings));
        for entry in inputs.iter().flat_map(|input| WalkDir::new(input).sort_by_file_name()) {
            let entry = entry.unwrap_or_else(|error| panic!("{error}; run the tests with `cargo xtask test`"));
            if entry.file_type().is_file() {
                hash.update(Sha256::digest(entry.path().as_os_str().as_encoded_bytes()));
                hash.update(Sha256::digest(fs::read(entry.path()).expect("cannot read a test's input")));
            }
        }
        Self(parent.join(format!("{:.16x}", hash.finalize())))
    }

    /// How long the test took, if it has passed.
    pub fn recall(&self, test: &str) -> Option<Duration> {
        let seconds = fs::read_to_string(self.0.join(test)).ok()?;
        seconds.parse().ok().map(Duration::from_secs)
    }

    pub fn remember(&self, test: &str, took: Duration) {
        let written =
            fs::create_dir_all(&self.0).and_then(|()| fs::write(self.0.join(test), took.as_secs().to_string()));
        written.expect("cannot note a passed test");
    }

    pub fn forget(&self, test: &str) {
        if self.0.join(test).exists() {
            fs::remove_file(self.0.join(test)).expect("cannot forget a passed test");
        }
    }

    pub fn forget_all(&self) {
        if self.0.exists() {
            fs::remove_dir_all(&self.0).expect("cannot forget the passed tests");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_counts_only_for_the_same_files_and_settings() {
        let folder = tempfile::tempdir().unwrap();
        let (chart, took) = (folder.path().join("chart"), Duration::from_secs(7));
        let open = |settings| Memory::at(&folder.path().join("passed"), std::slice::from_ref(&chart), settings);
        fs::create_dir(&chart).unwrap();
        fs::write(chart.join("values"), "a").unwrap();
        open("").remember("one", took);
        assert_eq!(
            [open("").recall("one"), open("").recall("two"), open("1.31").recall("one")],
            [Some(took), None, None]
        );

        fs::write(chart.join("values"), "b").unwrap();
        assert_eq!(open("").recall("one"), None);
        fs::write(chart.join("values"), "a").unwrap();
        assert_eq!(open("").recall("one"), Some(took));
        open("").forget("one");
        assert_eq!(open("").recall("one"), None);
    }
}
