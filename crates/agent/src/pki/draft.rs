//! Edits of certificate files that have yet to be written. A kubeconfig may get both a CA and a leaf, so each edit sees
//! the earlier ones.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kubeturn_core::certificates::copies;

use super::issue::Authority;
use super::store::{StoredCertificate, is_kubeconfig};

pub struct Edit {
    pub path: PathBuf,
    pub old: String,
    pub new: String,
}

/// In the order in which the files were first edited.
#[derive(Default)]
pub struct Draft(Vec<Edit>);

/// Installers reach the certificates' folder through a link.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

impl Draft {
    pub fn edits(&self) -> &[Edit] {
        &self.0
    }

    pub fn text(&self, path: &Path) -> Result<String> {
        match self.0.iter().find(|edit| is_same_file(&edit.path, path)) {
            Some(edit) => Ok(edit.new.clone()),
            None => fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// For a file that exists.
    pub fn set(&mut self, path: &Path, new: String) -> Result<()> {
        let old = self.text(path)?;
        if let Some(edit) = self.0.iter_mut().find(|edit| is_same_file(&edit.path, path)) {
            edit.new = new;
        } else if new != old {
            self.0.push(Edit { path: path.into(), old, new });
        }
        Ok(())
    }

    pub fn certificate(&self, path: &Path) -> Result<StoredCertificate> {
        StoredCertificate::read_with(path, |path| self.text(path))
    }

    pub fn replace_certificate(&mut self, old: &StoredCertificate, new: &[u8]) -> Result<()> {
        self.set(&old.path, old.with(new))
    }

    pub fn authority(&self, path: &Path) -> Result<Authority> {
        Authority::with_key_beside(path, self.certificate(path)?.der)
    }

    /// Puts a CA in the place of each shorter-lived copy in these files.
    pub fn spread(&mut self, authority: &[u8], holders: &[PathBuf]) -> Result<()> {
        for path in holders {
            let replace = if is_kubeconfig(path) { copies::replace_in_kubeconfig } else { copies::replace_in_pem };
            self.set(path, replace(&self.text(path)?, authority))?;
        }
        Ok(())
    }

    /// Every CA certificate in the file.
    pub fn authorities_in(&self, path: &Path) -> Vec<Vec<u8>> {
        let text = self.text(path).unwrap_or_default();
        let bundles = if is_kubeconfig(path) { copies::embedded(&text) } else { vec![text] };
        bundles.iter().flat_map(|bundle| copies::blocks(bundle)).map(|(der, _)| der).collect()
    }
}
