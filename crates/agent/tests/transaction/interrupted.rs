//! Every fault at every file operation of a change, and then of the recovery from it.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::Path;

use kubeturn_agent::transaction::{FileChange, Journal, Record};
use kubeturn_api::{Outcome, Report};

use crate::disk::{Fault, Image, MemoryDisk};
use crate::{Step, boot, bytes, change, new_record, pinned, resume, run};

const EDIT: &[u8] = b"someone else's edit";

fn root() -> &'static Path {
    Path::new("/")
}

fn files() -> Vec<FileChange> {
    change(Path::new("/manifests")).files
}

fn idle() -> Journal {
    Journal {
        committed: Record::default(),
        open: None,
        report: Some(Report::new(6, Outcome::Succeeded, "verified")),
        ..pinned()
    }
}

pub fn start() -> Image {
    let mut image = Image::default();
    image.plant(Path::new("/state/journal.json"), &serde_json::to_vec(&idle()).unwrap());
    for file in files() {
        file.old.inspect(|old| image.plant(&file.path, &old.0));
    }
    image
}

/// Reads as the relay does, and returns the disk as that leaves it.
pub fn read_journal(image: &Image) -> (Journal, Image) {
    let disk = MemoryDisk::new(image.clone());
    (Journal::load(&disk, Path::new("/state")).expect("the journal is damaged"), disk.image.into_inner())
}

/// The disk after each fault at each operation of `work`, and after no fault.
pub fn interruptions(image: &Image, work: impl Fn(&MemoryDisk)) -> Vec<MemoryDisk> {
    let attempt = |fault| {
        let disk = MemoryDisk { fault, ..MemoryDisk::new(image.clone()) };
        work(&disk);
        disk
    };
    let whole = attempt(None);
    let operations = *whole.operations.borrow();
    let faults = (0..operations).flat_map(|at| [Fault::Kill, Fault::Error, Fault::Full].map(|fault| (fault, at)));
    faults.map(Some).map(attempt).chain([whole]).collect()
}

#[derive(Default)]
struct Explorer {
    files: Vec<FileChange>,
    seen: HashSet<(u64, bool, bool, u8)>,
    endings: Vec<Outcome>,
}

impl Explorer {
    /// Goes on from a stopped process, both with the power on and after every possible power cut.
    fn recover(&mut self, image: &Image, edited: bool, faults_left: u8) {
        self.restart(image, false, edited, faults_left);
        for (subset, cut) in image.power_cuts().enumerate() {
            self.restart(&cut, true, edited, if subset == 0 { faults_left } else { 0 });
        }
    }

    fn restart(&mut self, image: &Image, boots: bool, edited: bool, faults_left: u8) {
        if !self.seen.insert((image.digest(), boots, edited, faults_left)) {
            return;
        }
        self.assert_whole(image, edited);
        let disk = MemoryDisk::new(image.clone());
        if boots {
            boot(&disk, root()).unwrap();
            // The kubelet starts here.
            self.assert_agreement(&disk.image.borrow(), edited);
        }
        resume(&disk, root()).unwrap();
        let end = disk.image.into_inner();
        let journal = self.assert_agreement(&end, edited);
        assert_eq!(journal.open, None);
        assert_eq!(self.assert_agreement(&end.power_cuts().next().unwrap(), edited), journal, "the end must last");
        let report = journal.report.unwrap();
        assert!(report.outcome.is_final());
        assert!(edited || !report.message.contains("someone else"), "{}", report.message);
        self.endings.push(report.outcome);

        if faults_left > 0 {
            let units = |disk: &MemoryDisk| {
                let _ = boots.then(|| boot(disk, root()));
                let _ = resume(disk, root());
            };
            for disk in interruptions(image, units) {
                self.recover(&disk.image.into_inner(), edited, faults_left - 1);
            }
        }
    }

    /// True at every instant, since the kubelet may look at any.
    fn assert_whole(&self, image: &Image, edited: bool) {
        let visible = image.paths().filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.'));
        assert!(
            visible
                .filter(|path| path.starts_with("/manifests"))
                .all(|path| self.files.iter().any(|file| file.path == *path))
        );
        for (index, file) in self.files.iter().enumerate() {
            let now = image.get(&file.path);
            if edited && index == 0 {
                assert_eq!(now, Some(EDIT));
            } else {
                let is_parked = now.is_none() && read_journal(image).0.open.is_some_and(|open| open.has_parked(file));
                assert!(
                    is_parked || now == bytes(file.old.as_ref()) || now == bytes(file.new.as_ref()),
                    "a manifest is damaged"
                );
            }
        }
    }

    /// All old or all new, as the journal's record and report say.
    fn assert_agreement(&self, image: &Image, edited: bool) -> Journal {
        self.assert_whole(image, edited);
        let (journal, _) = read_journal(image);
        let report = journal.report.as_ref().unwrap();
        let is_new = report.attempt == 7 && report.outcome == Outcome::Succeeded;
        assert_eq!(journal.committed, if is_new { new_record() } else { Record::default() });
        for file in self.files.iter().skip(edited.into()) {
            assert_eq!(image.get(&file.path), bytes(if is_new { &file.new } else { &file.old }.as_ref()), "{report:?}");
        }
        journal
    }
}

/// Returns how the runs ended. With `edits`, someone overwrites etcd's manifest during the first wave.
fn explore(fails: Option<Step>, edits: bool) -> Vec<Outcome> {
    let mut explorer = Explorer { files: files(), ..Explorer::default() };
    let work = |disk: &MemoryDisk| {
        let script = |step| {
            if edits && step == Step::FirstWave && !disk.is_dead() {
                disk.image.borrow_mut().plant(&files()[0].path, EDIT);
            }
            fails != Some(step)
        };
        let _ = run(disk, root(), script);
    };
    for disk in interruptions(&start(), work) {
        // Every pair of faults would take minutes. Recovery is interrupted after a kill, and after a power cut that
        // lost everything unsynced.
        let faults_left = disk.is_dead().into();
        let image = disk.image.into_inner();
        let edited = edits && image.ever_held(EDIT);
        explorer.recover(&image, edited, faults_left);
    }
    explorer.endings
}

#[test]
fn a_good_change_ends_all_old_or_all_new() {
    let endings = explore(None, false);
    for outcome in [Outcome::Succeeded, Outcome::Interrupted, Outcome::HostUnfit] {
        assert!(endings.contains(&outcome), "{outcome:?}");
    }
}

#[test]
fn a_failure_in_the_first_wave_ends_all_old() {
    assert!(explore(Some(Step::FirstWave), false).contains(&Outcome::RolledBack));
}

#[test]
fn a_failure_in_the_second_wave_ends_all_old() {
    assert!(explore(Some(Step::SecondWave), false).contains(&Outcome::RolledBack));
}

#[test]
fn a_failed_check_is_undone_around_someone_elses_edit() {
    assert!(explore(Some(Step::Confirm), true).contains(&Outcome::RolledBack));
}

#[test]
#[should_panic(expected = "is damaged")]
fn without_syncs_a_power_cut_does_damage() {
    let disk = MemoryDisk { syncs: false, ..MemoryDisk::new(start()) };
    run(&disk, root(), |_| true).unwrap();
    Explorer { files: files(), ..Explorer::default() }.recover(&disk.image.into_inner(), false, 0);
}

#[test]
fn a_result_that_was_read_survives_a_power_cut() {
    for disk in interruptions(&start(), |disk| drop(run(disk, root(), |_| true))) {
        let (journal, image) = read_journal(&disk.image.into_inner());
        assert_eq!(read_journal(&image.power_cuts().next().unwrap()).0.report, journal.report);
    }
}

#[test]
fn the_files_are_restored_while_the_disk_stays_full() {
    let disk = MemoryDisk::new(start());
    let full_from = Cell::new(0);
    let note = |step| {
        if step == Step::Confirm {
            full_from.set(*disk.operations.borrow());
        }
        true
    };
    run(&disk, root(), note).unwrap();

    let disk = MemoryDisk { fault: Some((Fault::Full, full_from.get())), ..MemoryDisk::new(start()) };
    run(&disk, root(), |step| step != Step::Confirm).unwrap_err();
    for file in files() {
        assert_eq!(disk.image.borrow().get(&file.path), bytes(file.old.as_ref()));
    }
}

#[test]
fn an_edit_before_the_write_stops_the_change() {
    let mut image = start();
    image.plant(&files()[2].path, EDIT);
    let disk = MemoryDisk::new(image);
    run(&disk, root(), |_| true).unwrap();
    let image = disk.image.into_inner();
    let report = read_journal(&image).0.report.unwrap();
    assert_eq!(report.outcome, Outcome::Interrupted);
    assert!(report.message.contains("edit of /manifests/kube-scheduler.yaml was left in place"), "{report:?}");
    assert_eq!(image.get(&files()[2].path), Some(EDIT));
    assert_eq!(image.get(&files()[0].path), bytes(files()[0].old.as_ref()));
}

#[test]
fn a_failed_restore_stays_open_and_keeps_its_cause() {
    let disk = MemoryDisk::new(start());
    run(&disk, root(), |_| false).unwrap();
    let (journal, _) = read_journal(&disk.image.borrow());
    assert!(journal.restore_failed() && journal.open.is_some());

    resume(&disk, root()).unwrap();
    let report = read_journal(&disk.image.borrow()).0.report.unwrap();
    assert_eq!(report.outcome, Outcome::RolledBack);
    assert!(report.message.starts_with("FirstWave failed"), "{report:?}");
}

#[test]
fn a_manifest_that_someone_removes_after_a_failed_restore_stays_away() {
    use kubeturn_agent::transaction::Disk;

    let (disk, etcd) = (MemoryDisk::new(start()), &files()[0]);
    run(&disk, root(), |_| false).unwrap();
    assert_eq!(disk.image.borrow().get(&etcd.path), bytes(etcd.old.as_ref()));
    disk.remove(&etcd.path).unwrap();
    boot(&disk, root()).unwrap();
    assert_eq!(disk.image.borrow().get(&etcd.path), None);
}
