//! `kubeturn node status`.

use std::fmt::Write;

use anyhow::Result;
use kubeturn_api::names::HOST_BINARY;
use kubeturn_core::list;

use crate::Content;
use crate::transaction::{Disk, FileKind, Journal, RealDisk};

/// Describes the journal.
pub fn status() -> Result<String> {
    let journal = Journal::of_node()?;
    let Some(report) = &journal.report else { return Ok("kubeturn has never changed this node.\n".into()) };
    let revision = Some(journal.committed.revision.as_str()).filter(|revision| !revision.is_empty());
    let mut text = format!("Revision:    {}\n", revision.unwrap_or("none"));
    writeln!(text, "Last order:  {}, {:?}: {}", report.attempt, report.outcome, report.message)?;
    if journal.committed.is_taken_back {
        writeln!(text, "The last change was taken back here, so the node does not run all of that revision.")?;
    }
    let Some(change) = &journal.open else {
        writeln!(text, "No change is open.")?;
        if let Some(last) = &journal.last {
            let files = last.change.files.iter().filter(|file| file.kind != FileKind::Dormant);
            let paths = files.map(|file| &file.path).chain(last.change.access.keys());
            writeln!(text, "The last one changed {}", list(paths.map(|path| path.display())))?;
            writeln!(text, "To take it back with no API, run: {HOST_BINARY} node restore --last")?;
        }
        return Ok(text);
    };
    writeln!(text, "Open change: to revision {}", change.order.revision)?;
    for file in &change.files {
        let state = match RealDisk.read(&file.path).map(|now| now.map(Content)) {
            Ok(now) if now == file.old => "as before the change".into(),
            Ok(now) if now == file.new => "changed".into(),
            Ok(None) if change.has_parked(file) => "removed until its pod has stopped".into(),
            Ok(_) => "edited by someone else, so a restore leaves it".into(),
            Err(error) => error.to_string(),
        };
        writeln!(text, "  {}: {state}", file.path.display())?;
    }
    if change.stand_in {
        writeln!(text, "  a stand-in may be serving the API; it goes when the change is closed")?;
    }
    writeln!(text, "To undo it and check the node, run: {HOST_BINARY} node restore")?;
    Ok(text)
}
