//! Makes a rotation's new key. It is written nowhere, and reaches this node sealed like any other.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Credential, NewKey, Order, Subject};
use kubeturn_core::certificates::{authorities, copies};
use kubeturn_core::rotation::bundle;
use rcgen::{KeyPair, PublicKeyData};

use super::material;
use super::private_keys::PrivateKeys;
use crate::host::control_plane::ControlPlane;
use crate::pki::create;
use crate::pki::issue::Term;

/// Also returns the private key, if the node has it.
pub fn generate(
    node: &ControlPlane,
    order: &Order,
    subject: Subject,
    version: u32,
) -> Result<(NewKey, Option<String>)> {
    let trusted = material::trusted(node, subject)?;
    let keys = PrivateKeys::of(node, subject, &trusted, &[])?;
    let others = trusted.iter().filter(|key| key.version != version);
    let old = others.min_by_key(|key| keys.get(key).is_err()).context("the node has no key to replace")?;
    let term = Term::from_now(Timestamp::now(), authorities::lifetime(&order.kubeadm.stored, SignedDuration::ZERO));
    let name = bundle::common_name(subject, version);

    let found = trusted.iter().find(|key| key.version == version);
    let (new, private) = match found {
        Some(found) => (found.clone(), keys.get(found).ok().cloned()),
        None => make(subject, old, version, term).map(|(new, private)| (new, Some(private)))?,
    };
    let mut cross = None;
    if let Some(private) = private.as_ref().filter(|_| material::authority(subject).is_some() && keys.get(old).is_ok())
    {
        let signed = create::cross(&name, &KeyPair::from_pem(private)?, &keys.authority(subject, old)?, term)?;
        cross = Some(copies::pem(&signed));
    }
    Ok((NewKey { new, old: old.clone(), cross, was_there: found.is_some() }, private))
}

fn make(subject: Subject, old: &Credential, version: u32, term: Term) -> Result<(Credential, String)> {
    let key = create::key_like(&material::public_key(subject, old)?)?;
    let new = if subject == Subject::ServiceAccountKey {
        bundle::public_key(&key.subject_public_key_info(), version)
    } else {
        bundle::authority(&create::authority(&bundle::common_name(subject, version), &key, term)?)
    };
    Ok((new, key.serialize_pem()))
}
