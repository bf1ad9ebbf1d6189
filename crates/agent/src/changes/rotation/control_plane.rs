//! Brings a control-plane node's own keys, certificates and kubeconfigs to a stance.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{RotationPhase, Subject};
use kubeturn_core::certificates::{copies, expiry};
use kubeturn_core::rotation::bundle;

use super::edits::Edits;
use super::material;
use super::private_keys::PrivateKeys;
use crate::host::control_plane::ControlPlane;
use crate::pki::catalog::{Entry, LEAVES};
use crate::pki::issue::Term;
use crate::pki::{create, issue};

pub fn edit(edits: &mut Edits, node: &ControlPlane) -> Result<()> {
    let (subject, stance) = (edits.subject, edits.stance);
    let keys = PrivateKeys::find(node, edits.order)?;
    let (public, private) = (material::public_file(node, subject), material::private_file(node, subject));
    edits.draft.set(&public, bundle::for_signer(subject, &edits.draft.text(&public)?, stance))?;

    let trusted = bundle::read(subject, &edits.draft.text(&public)?);
    let signer = trusted.first().with_context(|| format!("{} has no key", public.display()))?;
    let mut key = keys.get(signer)?.clone();
    if subject == Subject::ClusterCa && (stance.phase < RotationPhase::Tidy || trusted.len() > 1) {
        key = format!("{}\n{}", key.trim_end(), signer.public);
    }
    edits.draft.set(&private, key)?;

    let Some(authority) = material::authority(subject) else { return Ok(()) };
    for leaf in LEAVES.iter().filter(|leaf| leaf.authority == authority && leaf.path(&node.pki).exists()) {
        let path = leaf.path(&node.pki);
        if leaf.is_kubeconfig() {
            edits.trust(&path)?;
        }
        if signer.id == stance.goal.id {
            move_leaf(edits, &keys, leaf, &path).with_context(|| format!("cannot issue {}", leaf.name))?;
        }
    }
    Ok(())
}

/// The leaf gets a new key too, since whoever has the old CA's key may have its leaves' as well.
fn move_leaf(edits: &mut Edits, keys: &PrivateKeys, leaf: &Entry, path: &Path) -> Result<()> {
    let (subject, stance) = (edits.subject, edits.stance);
    let old = edits.draft.certificate(path)?.der;
    if edits.is_from_other(&old) {
        let key = create::key_like(&issue::public_key(&old)?)?;
        let term = Term::from_now(Timestamp::now(), expiry::lifetime(&edits.order.kubeadm.stored));
        let new = keys.authority(subject, &stance.goal)?.adopt(&old, &key, term)?;
        edits.draft.replace_pair(path, &copies::pem(&new), &key.serialize_pem())?;
    }

    let present = edits.draft.certificate(path)?;
    if leaf.is_kubeconfig() || !issue::is_signed_by(&present.der, &bundle::der(subject, &stance.goal)) {
        return Ok(());
    }
    let cross = stance.cross.as_deref().filter(|_| stance.phase < RotationPhase::Drop);
    let wanted = copies::pem(&present.der) + cross.unwrap_or_default();
    let [has, wants] = [&present.text, &wanted].map(|chain| copies::blocks(chain).len());
    if has == wants { Ok(()) } else { edits.draft.set(path, wanted) }
}

/// The file that the controller manager is to sign with, once the edits are written. `None` if that is not at issue.
pub fn signing_file(edits: &Edits, node: &ControlPlane) -> Option<PathBuf> {
    if edits.subject != Subject::ClusterCa || edits.stance.phase < RotationPhase::Trust {
        return None;
    }
    let public = material::public_file(node, edits.subject);
    Some(if edits.draft.authorities_in(&public).len() > 1 {
        material::private_file(node, edits.subject)
    } else {
        public
    })
}
