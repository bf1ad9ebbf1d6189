//! Makes new keys, CAs and certificate requests.

use anyhow::{Context, Result};
use kubeturn_core::certificates::copies;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_RSA_SHA256, PublicKeyData, RsaKeySize, SigningKey,
};
use x509_parser::asn1_rs::{BitString, Sequence, ToDer};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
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
///
/// It is put together here, since rcgen would keep only one of a user's groups.
pub fn request_like(certificate: &[u8]) -> Result<(String, String)> {
    const VERSION: &[u8] = &[2, 1, 0];
    const NO_ATTRIBUTES: &[u8] = &[0xa0, 0];
    const ECDSA_WITH_SHA256: &[u8] = &[0x30, 10, 6, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2];
    let sequence = |parts: &[&[u8]]| Sequence::new(parts.concat().into()).to_der_vec();
    let (old, key) = (issue::parse(certificate)?, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?);
    let content = sequence(&[VERSION, old.subject().as_raw(), &key.subject_public_key_info(), NO_ATTRIBUTES])?;
    let signature = BitString::new(0, &key.sign(&content)?).to_der_vec()?;
    let body = copies::body(&sequence(&[&content, ECDSA_WITH_SHA256, &signature])?);
    Ok((format!("-----BEGIN CERTIFICATE REQUEST-----{body}-----END CERTIFICATE REQUEST-----\n"), key.serialize_pem()))
}

/// How long a certificate was made to last, as a request may ask for it.
pub fn lifetime_seconds(certificate: &[u8]) -> Result<i32> {
    const LEAST: i32 = 600;
    let (start, end) = issue::validity(certificate)?;
    Ok(i32::try_from(end.duration_since(start).as_secs()).unwrap_or(i32::MAX).max(LEAST))
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};
    use x509_parser::prelude::X509CertificationRequest;

    use super::*;

    fn term() -> Term {
        Term::from_now(Timestamp::now(), SignedDuration::from_hours(1))
    }

    fn ca(name: &str, key: &KeyPair) -> Authority {
        let der = authority(name, key, term()).unwrap();
        Authority::new(der, KeyPair::from_pem(&key.serialize_pem()).unwrap()).unwrap()
    }

    #[test]
    fn a_new_key_is_of_the_old_ones_kind() {
        let rsa = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048).unwrap();
        for old in [rsa, KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap(), KeyPair::generate().unwrap()] {
            let new = key_like(&old.subject_public_key_info()).unwrap();
            assert_eq!((new.algorithm(), new.der_bytes().len()), (old.algorithm(), old.der_bytes().len()));
            assert_ne!(new.der_bytes(), old.der_bytes());
        }
    }

    #[test]
    fn a_leaf_moves_to_the_new_ca_for_which_the_old_one_vouches() {
        let [old_key, new_key, first, second] = [(); 4].map(|()| KeyPair::generate().unwrap());
        let (old, new) = (ca("old", &old_key), ca("new", &new_key));
        let leaf = new.adopt(&old.issue("user", "group", &first, term()).unwrap(), &second, term()).unwrap();
        let cross = cross("new", &new_key, &old, term()).unwrap();
        assert!(issue::is_signed_by(&leaf, &cross) && issue::is_signed_by(&cross, &old.der));
        assert!(copies::are_alike(&cross, &new.der) && !issue::is_signed_by(&leaf, &old.der));
        assert_eq!(issue::public_key(&leaf).unwrap(), second.subject_public_key_info());
        assert_eq!(issue::parties(&leaf).unwrap(), ("user".into(), "new".into()));
    }

    #[test]
    fn a_request_has_the_subject_byte_for_byte() {
        let key = KeyPair::generate().unwrap();
        let leaf = ca("ca", &key).issue("user", "group", &key, term()).unwrap();
        let (der, _) = copies::labelled(&request_like(&leaf).unwrap().0, "CERTIFICATE REQUEST").remove(0);
        let (_, request) = X509CertificationRequest::from_der(&der).unwrap();
        request.verify_signature().unwrap();
        assert_eq!(
            request.certification_request_info.subject.as_raw(),
            issue::parse(&leaf).unwrap().subject().as_raw()
        );
    }
}
