//! Finds the copies of a CA in PEM text and in kubeconfigs, and puts a longer-lived one in their place.
//!
//! A copy has the same subject and key, so it verifies the same leaves. Everything else in the text stays as it is.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use x509_parser::parse_x509_certificate;

use crate::{items, yaml};

pub const CERTIFICATE: &str = "CERTIFICATE";

/// Each certificate of a PEM text, and where its base64 is. It ends at the first that is damaged.
pub fn blocks(pem: &str) -> Vec<(Vec<u8>, Range<usize>)> {
    labelled(pem, CERTIFICATE)
}

/// The same for any kind of block.
pub fn labelled(pem: &str, label: &str) -> Vec<(Vec<u8>, Range<usize>)> {
    let (begin, end) = (format!("-----BEGIN {label}-----"), format!("-----END {label}-----"));
    let block = |(start, _): (usize, &str)| {
        let start = start + begin.len();
        let place = start..start + pem[start..].find(&end)?;
        Some((BASE64_STANDARD.decode(pem[place.clone()].split_whitespace().collect::<String>()).ok()?, place))
    };
    pem.match_indices(&begin).map_while(block).collect()
}

pub fn first(pem: &str) -> Option<Vec<u8>> {
    blocks(pem).into_iter().next().map(|(der, _)| der)
}

/// What stands between a block's first and last line.
pub fn body(der: &[u8]) -> String {
    let base64 = BASE64_STANDARD.encode(der);
    let lines: Vec<_> = base64.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("\n{}\n", lines.join("\n"))
}

pub fn pem(der: &[u8]) -> String {
    format!("-----BEGIN {CERTIFICATE}-----{}-----END {CERTIFICATE}-----\n", body(der))
}

/// Its subject and key, and when it ends.
fn identify(der: &[u8]) -> Option<(Vec<u8>, i64)> {
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    let identity = [certificate.subject().as_raw(), certificate.public_key().raw].concat();
    Some((identity, certificate.validity().not_after.timestamp()))
}

/// The same for every copy of a CA. Empty if this is no certificate.
pub fn key_id(der: &[u8]) -> String {
    identify(der).map(|(identity, _)| format!("{:.16x}", Sha256::digest(identity))).unwrap_or_default()
}

pub fn are_alike(one: &[u8], other: &[u8]) -> bool {
    identify(one).zip(identify(other)).is_some_and(|(one, other)| one.0 == other.0)
}

fn outlives(new: &[u8], old: &[u8]) -> bool {
    identify(new).zip(identify(old)).is_some_and(|(new, old)| new.0 == old.0 && new.1 > old.1)
}

/// The text with `new` in the place of each copy that ends earlier.
pub fn replace_in_pem(text: &str, new: &[u8]) -> String {
    let mut text = text.to_owned();
    for (old, place) in blocks(&text).into_iter().rev() {
        if outlives(new, &old) {
            text.replace_range(place, &body(new));
        }
    }
    text
}

/// The PEM texts that a kubeconfig's clusters embed.
pub fn embedded(kubeconfig: &str) -> Vec<String> {
    let config = yaml::parse(kubeconfig).unwrap_or_default();
    let data = items(&config["clusters"]).iter().map(|entry| &entry["cluster"]["certificate-authority-data"]);
    data.filter_map(|data| String::from_utf8(BASE64_STANDARD.decode(data.as_str()?).ok()?).ok()).collect()
}

/// The same as [`replace_in_pem`], for the CAs that a kubeconfig embeds.
pub fn replace_in_kubeconfig(text: &str, new: &[u8]) -> String {
    let mut text = text.to_owned();
    for bundle in embedded(&text).iter().filter(|bundle| !bundle.is_empty()) {
        text = text.replace(&BASE64_STANDARD.encode(bundle), &BASE64_STANDARD.encode(replace_in_pem(bundle, new)));
    }
    text
}
