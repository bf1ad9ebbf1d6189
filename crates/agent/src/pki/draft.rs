//! Edits of certificate files that have yet to be written. A kubeconfig may get both a CA and a leaf, so each edit sees
//! the earlier ones.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_core::certificates::copies;
use kubeturn_core::yaml;

use super::issue::Authority;
use super::store::{StoredCertificate, current_user, is_kubeconfig};

#[derive(Clone)]
pub struct Edit {
    pub path: PathBuf,
    pub old: String,
    pub new: String,
}

/// In the order in which the files were first edited.
#[derive(Clone, Default)]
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

    /// Gives a certificate file or a kubeconfig a new certificate and key. `chain` is PEM, and starts with the leaf.
    pub fn replace_pair(&mut self, path: &Path, chain: &str, key: &str) -> Result<()> {
        if !is_kubeconfig(path) {
            let is_both = path.extension().is_some_and(|extension| extension == "pem");
            return self.set_pair(path, &if is_both { path.into() } else { path.with_extension("key") }, chain, key);
        }
        let text = self.text(path)?;
        let config = yaml::parse(&text).ok().with_context(|| format!("{} is not YAML", path.display()))?;
        let field = |name: &str| current_user(&config)[name].as_str().filter(|value| !value.is_empty());
        if let Some((old_chain, old_key)) = field("client-certificate-data").zip(field("client-key-data")) {
            let text = text.replace(old_chain, &BASE64_STANDARD.encode(chain));
            return self.set(path, text.replace(old_key, &BASE64_STANDARD.encode(key)));
        }
        let files = field("client-certificate").zip(field("client-key"));
        let files = files.with_context(|| format!("{} embeds only half of its credentials", path.display()))?;
        let folder = path.with_file_name("");
        self.set_pair(&folder.join(files.0), &folder.join(files.1), chain, key)
    }

    fn set_pair(&mut self, chain_file: &Path, key_file: &Path, chain: &str, key: &str) -> Result<()> {
        if is_same_file(chain_file, key_file) {
            return self.set(chain_file, format!("{chain}{key}"));
        }
        self.set(key_file, key.into())?;
        self.set(chain_file, chain.into())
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
