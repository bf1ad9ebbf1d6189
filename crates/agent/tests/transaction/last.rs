//! Taking back the last committed change.

use std::fs;
use std::path::Path;

use futures::FutureExt;
use kubeturn_agent::transaction::{Change, FailedAttempt, FileChange, Journal, RealDisk, Transaction};
use kubeturn_api::{Component, Outcome, Task};

use crate::real::node;
use crate::{Script, boot, change, new_record, resume, run};

fn reopen(root: &Path) -> anyhow::Result<()> {
    Transaction::load(&RealDisk, &root.join("state"))?.reopen_last(FailedAttempt::new(Outcome::RolledBack, "by hand"))
}

fn journal(root: &Path) -> Journal {
    Journal::load(&RealDisk, &root.join("state")).unwrap()
}

fn commit(root: &Path, change: Change) {
    let state = root.join("state");
    let mut transaction = Transaction::load(&RealDisk, &state).unwrap();
    transaction.run(&mut Script(|_| true), change, new_record()).now_or_never().unwrap().unwrap();
    assert_eq!(transaction.journal.report.unwrap().outcome, Outcome::Succeeded);
}

/// It adds a file that may be secret, and removes none.
fn keepable(root: &Path) -> Change {
    let mut change = change(&root.join("manifests"));
    change.files.retain(|file| file.new.is_some());
    change
}

fn contents(root: &Path) -> Vec<Option<Vec<u8>>> {
    change(&root.join("manifests")).files.iter().map(|file| fs::read(&file.path).ok()).collect()
}

#[test]
fn the_files_and_their_ownership_go_back_once_even_across_a_power_cut() {
    let root = node();
    let (root, before) = (root.path(), contents(root.path()));
    commit(root, keepable(root));
    assert_ne!(contents(root), before);

    reopen(root).unwrap();
    boot(&RealDisk, root).unwrap();
    resume(&RealDisk, root).unwrap();
    assert_eq!(contents(root), before);
    let Journal { committed, report, open, .. } = journal(root);
    assert!(open.is_none() && committed.is_taken_back && committed.owned.is_empty());
    assert_eq!((committed.revision, committed.node_uid), (new_record().revision, new_record().node_uid));
    assert!(report.unwrap().message.starts_with("by hand"));
    assert!(reopen(root).unwrap_err().to_string().contains("no change to take back"));
}

#[test]
fn a_later_edit_stops_it_before_any_write() {
    let root = node();
    commit(root.path(), keepable(root.path()));
    fs::write(root.path().join("manifests/etcd.yaml"), "upgraded").unwrap();
    let before = (contents(root.path()), journal(root.path()));
    assert!(reopen(root.path()).unwrap_err().to_string().contains("etcd.yaml has been edited"));
    assert_eq!((contents(root.path()), journal(root.path())), before);
}

#[test]
fn a_change_that_failed_or_did_nothing_leaves_the_last_one_there() {
    let root = node();
    commit(root.path(), keepable(root.path()));
    let last = journal(root.path()).last;
    assert!(last.is_some());
    commit(root.path(), Change { files: Vec::new(), ..change(root.path()) });
    // Its files are no longer as it expects them.
    run(&RealDisk, root.path(), |_| true).unwrap();
    assert_eq!(journal(root.path()).report.unwrap().outcome, Outcome::Interrupted);
    assert_eq!(journal(root.path()).last, last);
}

#[test]
fn an_undo_or_a_renewal_is_not_taken_back() {
    for task in [Task::Undo, Task::Renew] {
        let root = node();
        let mut change = keepable(root.path());
        change.order.task = task;
        commit(root.path(), change);
        assert_eq!(journal(root.path()).last, None);
    }
}

#[test]
fn nor_is_a_change_of_encryption_keys() {
    let stock = include_str!("../../../core/tests/fixtures/kube-apiserver.yaml");
    let with = |flag: &str| stock.replace("    - kube-apiserver\n", &format!("    - kube-apiserver\n    - {flag}\n"));
    for (new, is_kept) in
        [(with("--v=2"), true), (with("--encryption-provider-config=/etc/kubernetes/pki/e.yaml"), false)]
    {
        let root = node();
        let (change, path) = (change(root.path()), root.path().join("manifests/kube-apiserver.yaml"));
        fs::write(&path, stock).unwrap();
        let (old, new) = (Some(stock.to_owned().into()), Some(new.into()));
        let file = FileChange { component: Component::ApiServer, path, old, new, ..change.files[0].clone() };
        commit(root.path(), Change { files: vec![file], ..change });
        assert_eq!(journal(root.path()).last.is_some(), is_kept);
    }
}

#[test]
fn no_content_that_may_be_secret_stays_in_the_journal() {
    let root = node();
    let mut adding = keepable(root.path());
    adding.files.iter_mut().find(|file| file.old.is_none()).unwrap().new = Some(String::from("hunter2").into());
    commit(root.path(), adding);
    assert!(journal(root.path()).last.is_some());
    assert!(!fs::read_to_string(root.path().join("state/journal.json")).unwrap().contains("hunter2"));

    let root = node();
    commit(root.path(), change(&root.path().join("manifests")));
    assert_eq!(journal(root.path()).last, None);
}
