//! What the host's settings add: a program that arrives, a file that departs, and a mode and owner.

use std::path::Path;

use futures::FutureExt;
use kubeturn_agent::transaction::{Change, Disk, ProgramChange, Transaction};
use kubeturn_core::hardening::{Access, AccessChange, Owner, ROOT};
use sha2::{Digest, Sha256};

use crate::disk::MemoryDisk;
use crate::interrupted::{interruptions, read_journal, start};
use crate::{Script, Step, boot, change, new_record, resume};

const ADDED: &str = "/programs/provider";
const STAGED: &str = "/staged/provider";
const DEPARTING: &str = "/files/old";
const HARDENED: &str = "/files/config";
const ACCESS: AccessChange = AccessChange {
    old: Access { mode: 0o644, owner: Owner { user: 7, group: 7 } },
    new: Access { mode: 0o600, owner: ROOT },
};

fn run(disk: &MemoryDisk, succeeds: bool) {
    let digest = format!("{:x}", Sha256::digest("provider"));
    let change = Change {
        files: Vec::new(),
        programs: vec![ProgramChange {
            path: ADDED.into(),
            staged: STAGED.into(),
            digest,
            is_added: true,
            is_private: true,
        }],
        access: [(HARDENED.into(), ACCESS)].into(),
        departing: vec![DEPARTING.into()],
        ..change(Path::new("/manifests"))
    };
    let mut script = Script(|step| succeeds || step != Step::Confirm);
    let Ok(mut transaction) = Transaction::load(disk, Path::new("/state")) else { return };
    let _ = transaction.run(&mut script, change, new_record()).now_or_never().unwrap();
}

#[test]
fn programs_and_modes_agree_with_the_journal_and_nothing_departs_before_the_commit() {
    let mut before = start();
    for (path, bytes) in [(STAGED, "provider"), (DEPARTING, "old"), (HARDENED, "config")] {
        before.plant(Path::new(path), bytes.as_bytes());
    }
    let mut endings = Vec::new();
    for succeeds in [true, false] {
        for disk in interruptions(&before, |disk| run(disk, succeeds)) {
            let stopped = disk.image.into_inner();
            for image in stopped.power_cuts().chain([stopped.clone()]) {
                let disk = MemoryDisk::new(image);
                boot(&disk, Path::new("/")).unwrap();
                resume(&disk, Path::new("/")).unwrap();
                let access = disk.access(Path::new(HARDENED)).unwrap();
                let (journal, end) = read_journal(&disk.image.into_inner());
                let is_committed = journal.committed == new_record();
                assert_eq!(end.get(Path::new(ADDED)).is_some(), is_committed);
                assert_eq!(access, Some(if is_committed { ACCESS.new } else { ACCESS.old }));
                assert!(journal.last.is_none() || !is_committed, "the journal could not bring the old file back");
                endings.push((is_committed, end.get(Path::new(DEPARTING)).is_none()));
            }
        }
    }
    assert!(endings.contains(&(true, true)) && endings.contains(&(false, false)) && !endings.contains(&(false, true)));
}
