//! What became of each change, kept on disk so that a sweep can go on where it stopped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::Mutex;

use kubeturn_e2e::root;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::changes::Change;

/// In the repository, since a whole sweep takes hours and the manual gives its figures.
const FILE: &str = "tests/e2e/sweep/results.jsonl";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Harmless,
    Stopped,
    Undone,
    HarmfulYetReady,
    NeedsAPerson,
}

impl Ending {
    const ALL: [Self; 5] = [Self::Harmless, Self::Stopped, Self::Undone, Self::HarmfulYetReady, Self::NeedsAPerson];

    pub fn is_good(self) -> bool {
        matches!(self, Self::Harmless | Self::Stopped | Self::Undone)
    }

    fn of(row: &Value) -> Option<Self> {
        Self::ALL.into_iter().find(|ending| row["ending"] == format!("{ending:?}"))
    }
}

pub struct Results {
    /// A hash of the kubeturn under test.
    binary: String,
    /// The last row for each change.
    rows: Mutex<BTreeMap<String, Value>>,
}

impl Results {
    pub fn open(is_fresh: bool) -> Self {
        if is_fresh {
            fs::write(root().join(FILE), "").expect("cannot forget the results");
        }
        let binary = fs::read(root().join("target/dist/kubeturn")).expect("run `cargo xtask build` first");
        let lines = fs::read_to_string(root().join(FILE)).unwrap_or_default();
        // A run that was cut off may have left half a line.
        let rows = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let rows = rows.filter_map(|row| Some((row["change"].as_str()?.to_owned(), row))).collect();
        Self { binary: format!("{:.12x}", Sha256::digest(binary)), rows: Mutex::new(rows) }
    }

    fn row(&self, change: &str) -> Value {
        self.rows.lock().expect("another thread failed").get(change).cloned().unwrap_or_default()
    }

    /// A bad ending is tried again once kubeturn has changed.
    pub fn is_settled(&self, change: &str) -> bool {
        let row = self.row(change);
        Ending::of(&row).is_some_and(|ending| ending.is_good() || row["binary"] == self.binary)
    }

    pub fn record(&self, change: &str, ending: Ending, why: &str) {
        println!("<--- {ending:?} {change}");
        let row = json!({"change": change, "ending": format!("{ending:?}"), "why": why, "binary": self.binary});
        let mut rows = self.rows.lock().expect("another thread failed");
        let file = File::options().create(true).append(true).open(root().join(FILE));
        file.and_then(|mut file| file.write_all(format!("{row}\n").as_bytes())).expect("cannot record a result");
        rows.insert(change.into(), row);
    }

    /// Prints the figures, and returns whether every change ended well.
    pub fn summarise(&self, changes: &[Change]) -> bool {
        let rows: Vec<_> = changes.iter().map(|change| self.row(&change.name)).collect();
        let bad: Vec<_> = rows.iter().filter(|row| !Ending::of(row).is_some_and(Ending::is_good)).collect();
        for row in &bad {
            println!("{} {}: {}", row["ending"], row["change"], row["why"]);
        }
        for ending in Ending::ALL {
            println!("{:>5}  {ending:?}", rows.iter().filter(|row| Ending::of(row) == Some(ending)).count());
        }
        let earlier = rows.iter().filter(|row| row["binary"] != self.binary).count();
        println!("{} changes, {earlier} of them with an earlier binary. Each is in {FILE}.", rows.len());
        bad.is_empty() && !rows.is_empty()
    }
}
