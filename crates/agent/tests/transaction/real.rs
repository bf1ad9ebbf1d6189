//! Real files in a temporary folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kubeturn_agent::transaction::{Disk, Journal, RealDisk};
use kubeturn_api::Outcome;
use tempfile::TempDir;

use crate::{PINNED_JOURNAL, Step, change, run};

pub fn node() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for folder in ["state", "manifests"] {
        fs::create_dir(root.path().join(folder)).unwrap();
    }
    for file in change(&root.path().join("manifests")).files {
        file.old.inspect(|old| RealDisk.replace(&file.path, &old.0, file.mode).unwrap());
    }
    root
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn either_ending_keeps_modes_and_leaves_nothing_behind() {
    for (works, outcome) in [(true, Outcome::Succeeded), (false, Outcome::RolledBack)] {
        let root = node();
        let (state, manifests) = (root.path().join("state"), root.path().join("manifests"));
        run(&RealDisk, root.path(), |step| works || step != Step::Confirm).unwrap();

        assert_eq!(Journal::load(&RealDisk, &state).unwrap().report.unwrap().outcome, outcome);
        for file in change(&manifests).files {
            assert_eq!(fs::read(&file.path).ok(), if works { file.new } else { file.old }.map(|content| content.0));
            assert!(!file.path.exists() || mode(&file.path) == file.mode);
        }
        assert_eq!(mode(&state.join("journal.json")), 0o600);
        assert_eq!([&state, &manifests].map(|folder| fs::read_dir(folder).unwrap().count()), [1, 3]);
    }
}

#[test]
fn a_missing_file_is_no_error_and_a_failed_replace_leaves_no_draft() {
    let root = node();
    assert_eq!(RealDisk.read(&root.path().join("missing")).unwrap(), None);
    RealDisk.remove(&root.path().join("missing")).unwrap();
    RealDisk.replace(&root.path().join("manifests"), b"over a folder", 0o600).unwrap_err();
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
}

/// A node can lose power under one version of kubeturn and recover under the next.
#[test]
fn a_format_1_journal_still_decodes_and_a_newer_one_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let load = |json: &str| {
        fs::write(root.path().join("journal.json"), json).unwrap();
        Journal::load(&RealDisk, root.path())
    };
    let journal = load(PINNED_JOURNAL).unwrap();
    let pinned: serde_json::Value = serde_json::from_str(PINNED_JOURNAL).unwrap();
    assert_eq!(serde_json::json!(journal.committed), pinned["committed"]);
    let open = journal.open.unwrap();
    assert_eq!((&open.files[0].old, open.files[0].mode), (&Some(String::from("old").into()), 0o600));
    assert_eq!(open.undo.unwrap().cause.outcome, Outcome::RolledBack);

    assert!(format!("{:#}", load(r#"{"format": 99}"#).unwrap_err()).contains("it has format 99"));
    assert!(format!("{:#}", load(&PINNED_JOURNAL[..100]).unwrap_err()).contains("it is damaged"));
}
