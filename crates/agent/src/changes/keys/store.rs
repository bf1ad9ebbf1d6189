//! The keys that a node has, and how they get to another: sealed with HPKE (RFC 9180) to its public key.
//!
//! No key is ever deleted here, and no undo reaches this folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_api::SealedKey;
use kubeturn_core::encryption::{is_named, key_name, version};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE;
use tokio_rustls::rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};

use crate::transaction::{Disk, RealDisk};
use crate::{host, layout};

const PURPOSE: &[u8] = b"kubeturn secretsEncryption key";
/// A secretbox key, and each half of an X25519 pair.
const KEY_BYTES: usize = 32;

pub struct KeyStore {
    folder: PathBuf,
    public: Vec<u8>,
    private: Vec<u8>,
}

/// A new key's name, and the key in base64.
pub fn generate(version: u32) -> Result<(String, String)> {
    let mut bytes = [0; KEY_BYTES];
    default_provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    let secret = BASE64_STANDARD.encode(bytes);
    Ok((key_name(version, &secret), secret))
}

pub fn seal(name: &str, secret: &str, recipient: &str) -> Result<SealedKey> {
    let public = HpkePublicKey(BASE64_STANDARD.decode(recipient).context("a node's public key is damaged")?);
    let (shared, text) =
        SUITE.seal(PURPOSE, name.as_bytes(), secret.as_bytes(), &public).context("cannot seal a key")?;
    let text = BASE64_STANDARD.encode([shared.0, text].concat());
    Ok(SealedKey { name: name.into(), recipient: recipient.into(), text })
}

impl KeyStore {
    pub fn of_node() -> Result<Self> {
        Self::open(&Path::new(layout::STATE).join("keys"))
    }

    /// Makes the node's key pair if it has none.
    fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("identity");
        if !path.exists() {
            host::private_folder(folder)?;
            host::lasting_folder(folder)?;
            let (public, private) = SUITE.generate_key_pair().context("cannot make a key pair")?;
            let draft = tempfile::NamedTempFile::new_in(folder)?;
            std::fs::write(&draft, [&public.0, private.secret_bytes()].concat())?;
            draft.as_file().sync_all()?;
            // If another agent was first, its pair is read below.
            let _ = draft.persist_noclobber(&path);
            RealDisk.sync(folder)?;
        }
        let pair = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(pair.len() == 2 * KEY_BYTES, "{} is damaged; delete it, and a new one is made", path.display());
        let (public, private) = pair.split_at(KEY_BYTES);
        Ok(Self { folder: folder.into(), public: public.into(), private: private.into() })
    }

    pub fn public_key(&self) -> String {
        BASE64_STANDARD.encode(&self.public)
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
        let bytes = BASE64_STANDARD.decode(&sealed.text).ok()?;
        let (shared, text) = bytes.split_at_checked(KEY_BYTES)?;
        let shared = EncapsulatedSecret(shared.into());
        let secret = SUITE.open(&shared, PURPOSE, sealed.name.as_bytes(), text, &self.private.clone().into()).ok()?;
        String::from_utf8(secret).ok().filter(|secret| is_named(&sealed.name, secret))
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
