//! How a secret gets from one control-plane node to another: sealed with HPKE (RFC 9180) to that node's public key.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_api::SealedKey;
use tokio_rustls::rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_256 as SUITE;
use tokio_rustls::rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};

use crate::transaction::{Disk, RealDisk};
use crate::{host, layout};

/// Each half of an X25519 pair.
const KEY_BYTES: usize = 32;

pub struct Identity {
    public: Vec<u8>,
    private: Vec<u8>,
}

pub fn folder() -> PathBuf {
    Path::new(layout::STATE).join("keys")
}

/// It opens only for the same `purpose`, and under the same name.
pub fn seal(purpose: &[u8], name: &str, secret: &str, recipient: &str) -> Result<SealedKey> {
    let public = HpkePublicKey(BASE64_STANDARD.decode(recipient).context("a node's public key is damaged")?);
    let (shared, text) =
        SUITE.seal(purpose, name.as_bytes(), secret.as_bytes(), &public).context("cannot seal a key")?;
    let text = BASE64_STANDARD.encode([shared.0, text].concat());
    Ok(SealedKey { name: name.into(), recipient: recipient.into(), text })
}

impl Identity {
    /// Makes the node's key pair if it has none.
    pub fn open(folder: &Path) -> Result<Self> {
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
        Ok(Self { public: public.into(), private: private.into() })
    }

    pub fn public_key(&self) -> String {
        BASE64_STANDARD.encode(&self.public)
    }

    /// `None` if it is for another node.
    pub fn unseal(&self, purpose: &[u8], sealed: &SealedKey) -> Option<String> {
        let bytes = BASE64_STANDARD.decode(&sealed.text).ok()?;
        let (shared, text) = bytes.split_at_checked(KEY_BYTES)?;
        let shared = EncapsulatedSecret(shared.into());
        let secret = SUITE.open(&shared, purpose, sealed.name.as_bytes(), text, &self.private.clone().into()).ok()?;
        String::from_utf8(secret).ok()
    }
}
