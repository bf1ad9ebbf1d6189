//! What only an upgrade has: a program that is replaced, and an etcd that cannot go back.

use std::path::Path;

use futures::FutureExt;
use kubeturn_agent::transaction::{Change, FileChange, FileKind, KubeletRestart, ProgramChange, Transaction};
use kubeturn_api::Component;
use sha2::{Digest, Sha256};

use crate::disk::{Image, MemoryDisk};
use crate::interrupted::{interruptions, read_journal, start};
use crate::{Script, Step, boot, change, new_record, resume};

const PROGRAM: &str = "/bin/kubelet";
const STAGED: &str = "/staged/kubelet";
const ETCD: &str = "/manifests/etcd.yaml";

fn upgrade() -> Change {
    let digest = format!("{:x}", Sha256::digest("new program"));
    let mut change = change(Path::new("/manifests"));
    change.files.truncate(1);
    Change {
        programs: vec![ProgramChange {
            path: PROGRAM.into(),
            staged: STAGED.into(),
            digest,
            is_added: false,
            is_private: false,
        }],
        etcd_is_one_way: true,
        ..change
    }
}

fn before() -> Image {
    let mut image = start();
    image.plant(Path::new(PROGRAM), b"old program");
    image.plant(Path::new(STAGED), b"new program");
    // Left by an earlier upgrade that was cut off just after its commit.
    image.plant(Path::new("/bin/.kubelet.kubeturn-old"), b"older program");
    image
}

fn run(disk: &MemoryDisk, succeeds: bool) {
    let mut script = Script(|step| succeeds || step != Step::Confirm);
    let Ok(mut transaction) = Transaction::load(disk, Path::new("/state")) else { return };
    let _ = transaction.run(&mut script, upgrade(), new_record()).now_or_never().unwrap();
}

#[test]
fn the_program_agrees_with_the_journal_and_a_new_etcd_stays_whatever_fails() {
    let mut endings = Vec::new();
    for succeeds in [true, false] {
        for disk in interruptions(&before(), |disk| run(disk, succeeds)) {
            let stopped = disk.image.into_inner();
            for image in stopped.power_cuts().chain([stopped.clone()]) {
                let had_new_etcd = image.get(Path::new(ETCD)) == Some(b"new etcd");
                let disk = MemoryDisk::new(image);
                boot(&disk, Path::new("/")).unwrap();
                resume(&disk, Path::new("/")).unwrap();
                let (journal, end) = read_journal(&disk.image.into_inner());
                let is_committed = journal.committed == new_record();
                let program: &[u8] = if is_committed { b"new program" } else { b"old program" };
                let etcd: &[u8] = if had_new_etcd { b"new etcd" } else { b"old etcd" };
                assert_eq!([PROGRAM, ETCD].map(|path| end.get(Path::new(path))), [Some(program), Some(etcd)]);
                endings.push((is_committed, had_new_etcd));
            }
        }
    }
    assert!([(true, true), (false, true), (false, false)].iter().all(|ending| endings.contains(ending)));
}

#[test]
fn a_staged_program_that_has_changed_is_not_installed() {
    let mut image = before();
    image.plant(Path::new(STAGED), b"something else");
    let disk = MemoryDisk::new(image);
    run(&disk, true);
    let (journal, end) = read_journal(&disk.image.into_inner());
    let message = journal.report.unwrap().message;
    assert!(
        message.contains("the staged one has changed") && message.contains("etcd keeps its new version"),
        "{message}"
    );
    assert_eq!(end.get(Path::new(PROGRAM)), Some(&b"old program"[..]));
}

#[test]
fn a_new_etcd_that_never_starts_is_taken_back() {
    let disk = MemoryDisk::new(before());
    let mut transaction = Transaction::load(&disk, Path::new("/state")).unwrap();
    transaction
        .run(&mut Script(|step| step != Step::FirstWave), upgrade(), new_record())
        .now_or_never()
        .unwrap()
        .unwrap();
    assert_eq!(disk.image.borrow().get(Path::new(ETCD)), Some(&b"old etcd"[..]));
}

#[test]
fn a_kubelet_that_goes_first_restarts_while_etcd_is_parked_and_an_undo_brings_etcd_back() {
    for succeeds in [true, false] {
        let mut change = upgrade();
        change.files[0].new = change.files[0].old.clone();
        let flags = FileChange { path: "/manifests/flags".into(), old: None, ..change.files[0].clone() };
        change.files.push(FileChange { component: Component::Kubelet, kind: FileKind::Kubelet, ..flags });
        change.kubelet = Some(KubeletRestart { goes_first: true, ..KubeletRestart::default() });
        change.etcd_is_one_way = false;

        let disk = MemoryDisk::new(before());
        let has_etcd = || disk.image.borrow().get(Path::new(ETCD)) == Some(b"old etcd");
        let mut seen = Vec::new();
        let mut script = Script(|step| {
            seen.push((step, has_etcd()));
            succeeds || step != Step::SecondWave
        });
        let mut transaction = Transaction::load(&disk, Path::new("/state")).unwrap();
        transaction.run(&mut script, change, new_record()).now_or_never().unwrap().unwrap();
        // The script calls any wave without etcd the second.
        let next = if succeeds { Step::FirstWave } else { Step::ConfirmRestored };
        assert_eq!(seen[..2], [(Step::SecondWave, false), (next, true)]);
        assert!(has_etcd());
    }
}
