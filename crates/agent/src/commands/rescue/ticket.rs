//! What the first rescued node gives to the others: the cluster's CA, its own time, and the right to join.
//!
//! That right is a short-lived client certificate in the group of kubeadm's bootstrap tokens. Unlike a token, it can be
//! made while no API server runs.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use kubeturn_core::certificates::copies;
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::host::Host;
use crate::pki::catalog::CLUSTER;
use crate::pki::draft::Draft;
use crate::pki::issue::{self, Term};

pub const LIFETIME: SignedDuration = SignedDuration::from_hours(2);
pub const USER: &str = "system:bootstrap:kubeturn-rescue";
const GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

pub struct Ticket {
    pub authority: Vec<u8>,
    certificate: Vec<u8>,
    key: KeyPair,
}

impl Ticket {
    pub fn issue(draft: &Draft, pki: &Path, now: Timestamp) -> Result<Self> {
        let (authority, key) = (draft.authority(&pki.join(CLUSTER.file))?, KeyPair::generate()?);
        let certificate = authority.issue(USER, GROUP, &key, Term::from_now(now, LIFETIME))?;
        Ok(Self { authority: authority.der, certificate, key })
    }

    /// Fails for one of another cluster.
    pub fn read(text: &str, host: &Host) -> Result<Self> {
        let ticket = Self::parse(text).context("the ticket is damaged or cut short; copy the whole command again")?;
        let is_known = |copy: &Vec<u8>| copies::are_alike(copy, &ticket.authority);
        ensure!(host.authorities(&Draft::default()).iter().any(is_known), "the ticket is from another cluster's CA");
        Ok(ticket)
    }

    /// A terminal may have wrapped it.
    fn parse(text: &str) -> Option<Self> {
        let text: String = text.split_whitespace().collect();
        let parts: Vec<_> =
            text.split('.').map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok()).collect::<Option<_>>()?;
        let [authority, certificate, key] = parts.try_into().ok()?;
        let ticket = Self { authority, certificate, key: KeyPair::try_from(key).ok()? };
        issue::is_signed_by(&ticket.certificate, &ticket.authority).then_some(ticket)
    }

    /// By the clock of the node that has issued it.
    pub fn validity(&self) -> Result<(Timestamp, Timestamp)> {
        issue::validity(&self.certificate)
    }

    /// As a kubeconfig's user has them.
    pub fn credentials(&self) -> Value {
        let [certificate, key] =
            [copies::pem(&self.certificate), self.key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
        json!({"client-certificate-data": certificate, "client-key-data": key})
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.authority, &self.certificate, self.key.serialized_der()];
        f.write_str(&parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_outlasts_being_wrapped_but_not_being_cut() {
        let (folder, key) = (tempfile::tempdir().unwrap(), KeyPair::generate().unwrap());
        let authority = rcgen::CertificateParams::default().self_signed(&key).unwrap();
        std::fs::write(folder.path().join("ca.crt"), authority.pem()).unwrap();
        std::fs::write(folder.path().join("ca.key"), key.serialize_pem()).unwrap();
        let text = Ticket::issue(&Draft::default(), folder.path(), Timestamp::now()).unwrap().to_string();

        let wrapped = format!(" {}\r\n{}\n", &text[..80], &text[80..]);
        assert_eq!(Ticket::parse(&wrapped).unwrap().to_string(), text);
        assert!((1..text.len()).all(|length| Ticket::parse(&text[..length]).is_none()));
    }
}
