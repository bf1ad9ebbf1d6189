//! How a node's files differ from a stance.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kubeturn_api::{Order, Stance, Subject};
use kubeturn_core::rotation::bundle;
use kubeturn_core::yaml;

use crate::pki::draft::{Draft, Edit};
use crate::pki::issue;
use crate::pki::store::{current_cluster, is_kubeconfig};

pub struct Edits<'a> {
    pub order: &'a Order,
    pub subject: Subject,
    pub stance: &'a Stance,
    pub draft: Draft,
    /// What other kinds of change had planned.
    start: Draft,
    pub restarts_kubelet: bool,
}

impl<'a> Edits<'a> {
    pub fn new(order: &'a Order, subject: Subject, stance: &'a Stance, start: Draft) -> Self {
        Self { order, subject, stance, draft: start.clone(), start, restarts_kubelet: false }
    }

    pub fn own(&self) -> Vec<&Edit> {
        let is_own = |edit: &&Edit| self.start.text(&edit.path).is_ok_and(|text| text != edit.new);
        self.draft.edits().iter().filter(is_own).collect()
    }

    /// Whether the file has other CAs than it had, whatever their order.
    pub fn trusts_others(&self, path: &Path) -> bool {
        let [old, new] = [&self.start, &self.draft].map(|draft| {
            let mut all = draft.authorities_in(path);
            all.sort();
            all
        });
        old != new
    }

    /// Whether the certificate is from the CA that goes.
    pub fn is_from_other(&self, der: &[u8]) -> bool {
        issue::is_signed_by(der, &bundle::der(self.subject, &self.stance.other))
    }

    /// For a kubeconfig or a file of CAs. Returns the files that hold its CAs.
    pub fn trust(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        let (subject, stance, text) = (self.subject, self.stance, self.draft.text(path)?);
        let edit = |file: &str| bundle::for_verifier(subject, file, stance);
        if !is_kubeconfig(path) {
            self.draft.set(path, edit(&text))?;
            return Ok(vec![path.into()]);
        }
        // A parser's error could quote the key.
        let unreadable = || format!("{} is not YAML", path.display());
        self.draft.set(path, bundle::in_kubeconfig(&text, edit).ok().with_context(unreadable)?)?;
        let config = yaml::parse(&text).ok().with_context(unreadable)?;
        let mut holders = vec![path.into()];
        if let Some(file) = current_cluster(&config)["certificate-authority"].as_str().filter(|file| !file.is_empty()) {
            let file = path.with_file_name("").join(file);
            self.draft.set(&file, edit(&self.draft.text(&file)?))?;
            holders.push(file);
        }
        Ok(holders)
    }
}
