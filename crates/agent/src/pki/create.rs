//! Makes new keys, CAs and certificate requests.

use anyhow::{Context, Result, ensure};
use kubeturn_core::certificates::names::Names;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_RSA_SHA256, RsaKeySize,
};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo, X509CertificationRequest};
use x509_parser::public_key::PublicKey;

use super::issue::{self, Authority, Term};

/// Of the same kind as the one with this `SubjectPublicKeyInfo`, and at least as long, up to what kubeadm offers.
pub fn key_like(public: &[u8]) -> Result<KeyPair> {
    let (_, public) = SubjectPublicKeyInfo::from_der(public).context("it is not a public key")?;
    let rsa = |size| KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, size);
    Ok(match public.parsed()? {
        PublicKey::RSA(key) if key.key_size() > 3072 => rsa(RsaKeySize::_4096),
        PublicKey::RSA(key) if key.key_size() > 2048 => rsa(RsaKeySize::_3072),
        PublicKey::RSA(_) => rsa(RsaKeySize::_2048),
        PublicKey::EC(key) if key.key_size() > 256 => KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384),
        _ => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256),
    }?)
}

fn authority_params(name: &str) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages =
        vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::KeyCertSign];
    params.serial_number = Some(issue::random_serial()?);
    Ok(params)
}

/// The certificate of a new CA.
pub fn authority(name: &str, key: &KeyPair, term: Term) -> Result<Vec<u8>> {
    let mut params = authority_params(name)?;
    issue::set_dates(&mut params, term.start, term.now + term.lifetime)?;
    Ok(params.self_signed(key)?.der().to_vec())
}

/// The same CA, signed by `old`. With it, whoever trusts only that accepts the new CA's leaves.
pub fn cross(name: &str, key: &KeyPair, old: &Authority, term: Term) -> Result<Vec<u8>> {
    old.sign(authority_params(name)?, key, term)
}

/// A request for a certificate with this one's subject, as PEM, and its new key.
pub fn request_like(certificate: &[u8]) -> Result<(String, String)> {
    let old = issue::parse(certificate)?;
    let key = key_like(old.public_key().raw)?;
    let mut params = issue::like(&old, &Names::new())?;
    params.serial_number = None;
    let request = params.serialize_request(&key)?;
    let (_, made) = X509CertificationRequest::from_der(request.der())?;
    let is_same = made.certification_request_info.subject.as_raw() == old.subject().as_raw();
    ensure!(is_same, "its subject, {}, cannot be copied", old.subject());
    Ok((request.pem()?, key.serialize_pem()))
}

/// How long a certificate was made to last, as a request may ask for it.
pub fn lifetime_seconds(certificate: &[u8]) -> Result<i32> {
    const LEAST: i32 = 600;
    let (start, end) = issue::validity(certificate)?;
    Ok(i32::try_from(end.duration_since(start).as_secs()).unwrap_or(i32::MAX).max(LEAST))
}
