//! The encryption keys that a node has, and how they get to another.
//!
//! No key is ever deleted here, and no undo reaches this folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_api::SealedKey;
use kubeturn_core::encryption::{is_named, key_name, version};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;

use crate::host::identity::{self, Identity};
use crate::transaction::{Disk, RealDisk};

const PURPOSE: &[u8] = b"kubeturn secretsEncryption key";
/// A secretbox key.
const KEY_BYTES: usize = 32;

pub struct KeyStore {
    folder: PathBuf,
    identity: Identity,
}

/// A new key's name, and the key in base64.
pub fn generate(version: u32) -> Result<(String, String)> {
    let mut bytes = [0; KEY_BYTES];
    default_provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    let secret = BASE64_STANDARD.encode(bytes);
    Ok((key_name(version, &secret), secret))
}

pub fn seal(name: &str, secret: &str, recipient: &str) -> Result<SealedKey> {
    identity::seal(PURPOSE, name, secret, recipient)
}

impl KeyStore {
    pub fn of_node() -> Result<Self> {
        Self::open(&identity::folder())
    }

    fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), identity: Identity::open(folder)? })
    }

    pub fn public_key(&self) -> String {
        self.identity.public_key()
    }

    pub fn kept(&self, name: &str) -> Option<String> {
        version(name)?;
        std::fs::read_to_string(self.folder.join(name)).ok().filter(|secret| is_named(name, secret))
    }

    /// The newest first.
    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
        let names = entries.iter().rev().map(|entry| entry.file_name().display().to_string());
        names.filter(|name| self.kept(name).is_some()).collect()
    }

    pub fn keep(&self, secrets: &BTreeMap<String, String>) -> Result<()> {
        for (name, secret) in
            secrets.iter().filter(|(name, secret)| is_named(name, secret) && self.kept(name).is_none())
        {
            let path = self.folder.join(name);
            RealDisk
                .replace(&path, secret.as_bytes(), 0o600)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// `None` if it is for another node, or is not the key of its name.
    pub fn unseal(&self, sealed: &SealedKey) -> Option<String> {
        self.identity.unseal(PURPOSE, sealed).filter(|secret| is_named(&sealed.name, secret))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_its_recipient_opens_a_key_and_only_under_its_own_name() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = ["a", "b"].map(|name| KeyStore::open(&folder.path().join(name)).unwrap());
        let [(name, secret), (other, _)] = [1, 1].map(|version| generate(version).unwrap());
        assert_ne!(name, other);
        let sealed = seal(&name, &secret, &a.public_key()).unwrap();
        assert!(!sealed.text.contains(&secret) && sealed.text.len() <= 256);
        assert_eq!(KeyStore::open(&folder.path().join("a")).unwrap().unseal(&sealed), Some(secret.clone()));
        assert_eq!(b.unseal(&sealed), None);
        assert_eq!(a.unseal(&SealedKey { name: other.clone(), ..sealed }), None);
        assert_eq!(a.unseal(&seal(&other, &secret, &a.public_key()).unwrap()), None);
    }

    #[test]
    fn keys_are_kept_for_root_alone_and_only_in_their_folder() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("keys");
        let (keys, (name, secret)) = (KeyStore::open(&path).unwrap(), generate(7).unwrap());
        keys.keep(&[(name.clone(), secret.clone()), ("../out".into(), secret.clone())].into()).unwrap();
        assert_eq!((keys.kept(&name), keys.kept("identity")), (Some(secret), None));
        assert_eq!(keys.names(), [&*name]);
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!([mode(&path), mode(&path.join(name)), mode(&path.join("identity"))], [0o700, 0o600, 0o600]);
        assert!(!folder.path().join("out").exists());
    }
}
