//! A file of trusted keys: CA certificates, or the public keys in `sa.pub`.
//!
//! Each key carries its `keyVersion`, so the nodes know it even if the ledger is lost.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use kubeturn_api::{Credential, RotationPhase, Stance, Subject};
use serde_json::Value;
use sha2::{Digest, Sha256};
use x509_parser::parse_x509_certificate;

use super::kubeconfig;
use crate::certificates::copies;
use crate::yaml;

const PUBLIC_KEY: &str = "PUBLIC KEY";
/// Stands between a CA's usual name and its version.
const VERSION_MARK: &str = "-key-";

fn label(subject: Subject) -> &'static str {
    if subject == Subject::ServiceAccountKey { PUBLIC_KEY } else { copies::CERTIFICATE }
}

/// The common name of a new CA. Clients find a leaf's CA by its name, so each version has its own.
pub fn common_name(subject: Subject, version: u32) -> String {
    let usual = match subject {
        Subject::EtcdCa => "etcd-ca",
        Subject::FrontProxyCa => "front-proxy-ca",
        _ => "kubernetes",
    };
    format!("{usual}{VERSION_MARK}{version}")
}

/// PEM readers skip text between blocks.
fn comment(id: &str) -> String {
    format!("# kubeturn: the key {id} has keyVersion ")
}

pub fn authority(der: &[u8]) -> Credential {
    let version = || {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        let version = name.rsplit_once(VERSION_MARK)?.1.parse().ok()?;
        let is_ours = [Subject::EtcdCa, Subject::FrontProxyCa, Subject::ClusterCa]
            .iter()
            .any(|subject| common_name(*subject, version) == name);
        is_ours.then_some(version)
    };
    Credential { id: copies::key_id(der), public: copies::pem(der), version: version().unwrap_or(0) }
}

/// `der` is a `SubjectPublicKeyInfo`.
pub fn public_key(der: &[u8], version: u32) -> Credential {
    let id = format!("{:.16x}", Sha256::digest(der));
    let block = format!("-----BEGIN {PUBLIC_KEY}-----{}-----END {PUBLIC_KEY}-----\n", copies::body(der));
    let public = if version == 0 { block } else { format!("{}{version}\n{block}", comment(&id)) };
    Credential { id, public, version }
}

fn identify(subject: Subject, der: &[u8], file: &str) -> Credential {
    if subject != Subject::ServiceAccountKey {
        return authority(der);
    }
    let comment = comment(&public_key(der, 0).id);
    let version = file.lines().find_map(|line| line.strip_prefix(&comment)?.trim().parse().ok());
    public_key(der, version.unwrap_or(0))
}

/// In the file's order.
pub fn read(subject: Subject, file: &str) -> Vec<Credential> {
    copies::labelled(file, label(subject)).iter().map(|(der, _)| identify(subject, der, file)).collect()
}

/// Its certificate, or its public key.
pub fn der(subject: Subject, credential: &Credential) -> Vec<u8> {
    copies::labelled(&credential.public, label(subject)).into_iter().next().map(|(der, _)| der).unwrap_or_default()
}

/// The `kid` of the tokens that a service-account key signs.
pub fn token_key_id(key: &Credential) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(der(Subject::ServiceAccountKey, key)))
}

/// The `kid` in a token's header.
pub fn signer_of(token: &str) -> Option<String> {
    let header: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next()?).ok()?).ok()?;
    header["kid"].as_str().map(String::from)
}

/// The keys that the stance has the file begin with. The first signs.
fn wanted<'a>(stance: &'a Stance, present: &[Credential]) -> Vec<&'a Credential> {
    let (goal, other) = (&stance.goal, &stance.other);
    // A node may be ahead of a ledger that was lost.
    let signs_already = present.first().is_some_and(|first| first.id == goal.id);
    match stance.phase {
        RotationPhase::Drop | RotationPhase::Tidy => vec![goal],
        phase if phase >= RotationPhase::Sign || signs_already => vec![goal, other],
        _ => vec![other, goal],
    }
}

/// The file that a key's signer reads, as the stance asks for it. Keys that are no part of the rotation stay.
pub fn for_signer(subject: Subject, file: &str, stance: &Stance) -> String {
    let present = read(subject, file);
    let wanted = wanted(stance, &present);
    let is_first = present.iter().map(|key| &key.id).take(wanted.len()).eq(wanted.iter().map(|key| &key.id));
    if stance.phase < RotationPhase::Trust || (is_first && has_just(&present, &wanted, stance)) {
        return file.into();
    }
    // The node's own copy of a CA may have been extended.
    let own_copy = |key: &Credential| present.iter().find(|own| own.id == key.id).unwrap_or(key).public.clone();
    let head: String = wanted.into_iter().map(own_copy).collect();
    head + without(subject, file, stance).trim_start()
}

/// The same for a file in which the order does not matter. One that has neither key is for someone else's CA.
pub fn for_verifier(subject: Subject, file: &str, stance: &Stance) -> String {
    let present = read(subject, file);
    let is_involved = present.iter().any(|key| is_part(key, stance));
    if !is_involved || has_just(&present, &wanted(stance, &present), stance) {
        return file.into();
    }
    for_signer(subject, file, stance)
}

/// `edit` applied to each CA bundle that a kubeconfig embeds.
pub fn in_kubeconfig(kubeconfig: &str, edit: impl Fn(&str) -> String) -> Result<String, yaml::Error> {
    kubeconfig::edit_clusters(kubeconfig, |cluster| {
        if let Some(bundle) = cluster.get("certificate-authority-data").and_then(kubeconfig::embedded) {
            let new = edit(&bundle);
            if new != bundle {
                cluster["certificate-authority-data"] = BASE64_STANDARD.encode(new).into();
            }
        }
    })
}

fn is_part(key: &Credential, stance: &Stance) -> bool {
    key.id == stance.goal.id || key.id == stance.other.id
}

fn has_just(present: &[Credential], wanted: &[&Credential], stance: &Stance) -> bool {
    [&stance.goal, &stance.other].iter().all(|key| present.iter().any(|own| own.id == key.id) == wanted.contains(key))
}

fn without(subject: Subject, file: &str, stance: &Stance) -> String {
    let label = label(subject);
    let (begin, end) = (format!("-----BEGIN {label}-----").len(), format!("-----END {label}-----").len());
    let mut rest = file.to_owned();
    for (der, body) in copies::labelled(file, label).into_iter().rev() {
        if is_part(&identify(subject, &der, file), stance) {
            rest.replace_range(body.start - begin..body.end + end, "");
        }
    }
    let comments = [&stance.goal.id, &stance.other.id].map(|id| comment(id));
    rest.split_inclusive('\n').filter(|line| !comments.iter().any(|comment| line.starts_with(comment))).collect()
}
