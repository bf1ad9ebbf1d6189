//! The rotation's two private keys on a control-plane node.
//!
//! Only one is in kubeadm's file at a time. Until the last phase, both are kept in a folder that no undo reaches. It is
//! among the certificates, so that `kubeadm reset` deletes it.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kubeturn_api::{Credential, Order, SealedKey, Subject};
use kubeturn_core::rotation::bundle;
use rcgen::KeyPair;

use super::material;
use crate::host;
use crate::host::control_plane::ControlPlane;
use crate::host::identity::{self, Identity};
use crate::pki::issue::Authority;
use crate::transaction::{Disk, RealDisk};

const PURPOSE: &[u8] = b"kubeturn rotation key";

pub struct PrivateKeys {
    folder: PathBuf,
    /// As PEM, by the hash of the public side.
    keys: BTreeMap<String, String>,
}

pub fn seal(credential: &Credential, key: &str, recipients: &[String]) -> Result<Vec<SealedKey>> {
    recipients.iter().map(|recipient| identity::seal(PURPOSE, &credential.id, key, recipient)).collect()
}

impl PrivateKeys {
    /// Those of the order's stance, also from its sealed copies.
    pub fn find(node: &ControlPlane, order: &Order) -> Result<Self> {
        let rotation = order.rotation.as_ref().context("the order has no rotation")?;
        let both = rotation.stance.iter().flat_map(|stance| [&stance.goal, &stance.other]);
        Self::of(node, rotation.subject, both, &rotation.sealed)
    }

    /// A key counts only if it belongs to its credential, wherever it comes from.
    pub fn of<'a>(
        node: &ControlPlane,
        subject: Subject,
        credentials: impl IntoIterator<Item = &'a Credential>,
        sealed: &[SealedKey],
    ) -> Result<Self> {
        let identity = Identity::open(&identity::folder())?;
        let mut candidates: Vec<_> = sealed.iter().filter_map(|key| identity.unseal(PURPOSE, key)).collect();
        let folder = node.pki.join("kubeturn-rotation");
        let kept = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in kept.chain([material::private_file(node, subject)]) {
            candidates.extend(fs::read_to_string(path).map(|text| material::key_in(&text).to_owned()));
        }
        let find = |credential: &Credential| {
            let key = candidates.iter().rfind(|key| material::is_key_of(subject, credential, key))?;
            Some((credential.id.clone(), key.clone()))
        };
        Ok(Self { keys: credentials.into_iter().filter_map(find).collect(), folder })
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.keys.keys()
    }

    pub fn get(&self, credential: &Credential) -> Result<&String> {
        self.keys.get(&credential.id).with_context(|| format!("this node does not have the key {}", credential.id))
    }

    pub fn authority(&self, subject: Subject, credential: &Credential) -> Result<Authority> {
        Authority::new(bundle::der(subject, credential), KeyPair::from_pem(self.get(credential)?)?)
    }

    pub fn forget(&self) -> Result<()> {
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder).with_context(|| format!("cannot delete {}", self.folder.display()))?;
            RealDisk.sync(&self.folder.with_file_name(""))?;
        }
        Ok(())
    }

    pub fn keep(&self) -> Result<()> {
        let folder = &self.folder;
        host::private_folder(folder)?;
        host::lasting_folder(folder)?;
        for key in self.keys.values() {
            // The order's own words make no path.
            let path = folder.join(kubeturn_core::revision::short_hash(key.as_bytes()));
            if !path.exists() {
                RealDisk
                    .replace(&path, key.as_bytes(), 0o600)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(())
    }
}
