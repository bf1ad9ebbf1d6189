//! Issues a certificate that is like an old one in all but its names and dates.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kubeturn_core::certificates::names::{Names, canonical};
use rcgen::{
    CertificateParams, CustomExtension, DistinguishedName, DnType, DnValue, Issuer, KeyPair, SanType, SerialNumber,
    SubjectPublicKeyInfo,
};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use x509_parser::asn1_rs::Tag;
use x509_parser::oid_registry::{OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER, OID_X509_EXT_SUBJECT_ALT_NAME};
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate, X509Name};

use super::store::StoredCertificate;

/// Another node's clock may be behind.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    Ok(x509_parser::parse_x509_certificate(der).context("it is not a certificate")?.1)
}

pub fn validity(der: &[u8]) -> Result<(Timestamp, Timestamp)> {
    let validity = parse(der)?.validity().clone();
    Ok((
        Timestamp::from_second(validity.not_before.timestamp())?,
        Timestamp::from_second(validity.not_after.timestamp())?,
    ))
}

/// Its DNS names and addresses.
pub fn names(der: &[u8]) -> Result<Names> {
    let names = alternative_names(&parse(der)?)?.into_iter().filter_map(|name| match name {
        SanType::DnsName(name) => Some(canonical(name.as_str())),
        SanType::IpAddress(address) => Some(address.to_string()),
        _ => None,
    });
    Ok(names.collect())
}

fn alternative_names(certificate: &X509Certificate) -> Result<Vec<SanType>> {
    let convert = |name: &GeneralName| {
        Ok(match name {
            GeneralName::DNSName(name) => SanType::DnsName((*name).try_into()?),
            GeneralName::URI(uri) => SanType::URI((*uri).try_into()?),
            GeneralName::RFC822Name(address) => SanType::Rfc822Name((*address).try_into()?),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
                SanType::IpAddress(v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from))?)
            }
            other => bail!("it has the name {other}, which cannot be copied"),
        })
    };
    certificate.subject_alternative_name()?.iter().flat_map(|names| &names.value.general_names).map(convert).collect()
}

fn copy_name(name: &X509Name) -> Result<DistinguishedName> {
    let mut copy = DistinguishedName::new();
    for attribute in name.iter_attributes() {
        let oid: Vec<_> = attribute.attr_type().iter().context("its subject has an unknown attribute")?.collect();
        let text = attribute.as_str()?;
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(text.try_into()?),
            Tag::Ia5String => DnValue::Ia5String(text.try_into()?),
            _ => DnValue::Utf8String(text.into()),
        };
        copy.push(DnType::from_oid(&oid), value);
    }
    Ok(copy)
}

pub struct Authority {
    der: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// The key is beside the certificate. Without it, the CA is external.
    pub fn read(certificate: &Path) -> Result<Self> {
        let file = certificate.with_extension("key");
        let key = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("its CA is external: {} is absent", file.display())
            }
            key => KeyPair::from_pem(&key?).with_context(|| format!("cannot use {}", file.display()))?,
        };
        Self::new(StoredCertificate::read(certificate)?.der, key)
    }

    fn new(der: Vec<u8>, key: KeyPair) -> Result<Self> {
        Ok(Self { issuer: Issuer::from_ca_cert_der(&der.as_slice().into(), key)?, der })
    }

    /// It never outlasts the CA, since nothing would trust it then.
    pub fn reissue(&self, old: &[u8], names: &Names, now: Timestamp, lifetime: SignedDuration) -> Result<Vec<u8>> {
        let (old, ca) = (parse(old)?, parse(&self.der)?);
        ensure!(old.verify_signature(Some(ca.public_key())).is_ok(), "it is from another CA, {}", old.issuer());
        let end = (now + lifetime).min(validity(&self.der)?.1);
        ensure!(end > now, "its CA has expired");

        let mut params = CertificateParams::new(names.iter().cloned().collect::<Vec<_>>())?;
        let others = alternative_names(&old)?
            .into_iter()
            .filter(|name| !matches!(name, SanType::DnsName(_) | SanType::IpAddress(_)));
        params.subject_alt_names.extend(others);
        params.distinguished_name = copy_name(old.subject())?;
        params.not_before = ASN1Time::from_timestamp((now - BACKDATE).as_second())?.to_datetime();
        params.not_after = ASN1Time::from_timestamp(end.as_second())?.to_datetime();
        // rcgen would derive the serial from the key, which stays the same.
        let mut serial = [0; 16];
        ensure!(aws_lc_rs::default_provider().secure_random.fill(&mut serial).is_ok(), "there is no randomness");
        params.serial_number = Some(SerialNumber::from_slice(&serial));
        params.use_authority_key_identifier_extension = true;
        let made_anew = [OID_X509_EXT_SUBJECT_ALT_NAME, OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER];
        for extension in old.extensions().iter().filter(|extension| !made_anew.contains(&extension.oid)) {
            let oid: Vec<_> = extension.oid.iter().context("it has an unknown extension")?.collect();
            let mut copy = CustomExtension::from_oid_content(&oid, extension.value.to_vec());
            copy.set_criticality(extension.critical);
            params.custom_extensions.push(copy);
        }
        let der =
            params.signed_by(&SubjectPublicKeyInfo::from_der(old.public_key().raw)?, &self.issuer)?.der().to_vec();

        // rcgen keeps one attribute of each type and drops the others without a word.
        let new = parse(&der)?;
        ensure!(new.subject().as_raw() == old.subject().as_raw(), "its subject, {}, cannot be copied", old.subject());
        ensure!(new.issuer().as_raw() == ca.subject().as_raw(), "its CA's subject, {}, cannot be copied", ca.subject());
        ensure!(new.public_key().raw == old.public_key().raw, "its key cannot be copied");
        ensure!(
            new.verify_signature(Some(ca.public_key())).is_ok(),
            "its CA's key does not match the CA's certificate"
        );
        Ok(der)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
        PKCS_ECDSA_P384_SHA384, date_time_ymd,
    };

    use super::*;

    const YEAR: SignedDuration = SignedDuration::from_hours(8760);

    fn authority() -> Authority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(2035, 1, 1);
        let key = KeyPair::generate().unwrap();
        Authority::new(params.self_signed(&key).unwrap().der().to_vec(), key).unwrap()
    }

    fn leaf(ca: &Authority, key: &KeyPair) -> Vec<u8> {
        let mut params = CertificateParams::new(["Old.example".into()]).unwrap();
        params.subject_alt_names.push(SanType::URI("spiffe://example/api".try_into().unwrap()));
        params.distinguished_name.push(DnType::OrganizationName, "kubeadm:cluster-admins");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.signed_by(key, &ca.issuer).unwrap().der().to_vec()
    }

    fn at(time: &str) -> Timestamp {
        time.parse().unwrap()
    }

    #[test]
    fn all_but_names_dates_and_serial_is_kept() {
        let ca = authority();
        for algorithm in [&PKCS_ECDSA_P256_SHA256, &PKCS_ECDSA_P384_SHA384] {
            let old = leaf(&ca, &KeyPair::generate_for(algorithm).unwrap());
            assert_eq!(names(&old).unwrap(), ["old.example".into()].into());
            let wanted = ["*.example.com", "192.0.2.1", "2001:db8::1"].map(String::from).into();
            let new = ca.reissue(&old, &wanted, at("2030-01-01T00:00:00Z"), YEAR).unwrap();

            assert_eq!(names(&new).unwrap(), wanted);
            assert_eq!(validity(&new).unwrap(), (at("2029-12-31T23:55:00Z"), at("2031-01-01T00:00:00Z")));
            let (old, new) = (parse(&old).unwrap(), parse(&new).unwrap());
            assert_eq!(new.key_usage().unwrap().unwrap().value, old.key_usage().unwrap().unwrap().value);
            assert_eq!(
                new.extended_key_usage().unwrap().unwrap().value,
                old.extended_key_usage().unwrap().unwrap().value
            );
            assert_ne!(new.raw_serial(), old.raw_serial());
            assert!(alternative_names(&new).unwrap().iter().any(|name| matches!(name, SanType::URI(_))));
        }
    }

    #[test]
    fn a_leaf_ends_with_its_ca_and_needs_the_right_one() {
        let ca = authority();
        let old = leaf(&ca, &KeyPair::generate().unwrap());
        let reissue = |ca: &Authority, now| ca.reissue(&old, &Names::new(), at(now), YEAR);
        assert_eq!(validity(&reissue(&ca, "2034-07-01T00:00:00Z").unwrap()).unwrap().1, at("2035-01-01T00:00:00Z"));

        let wrong_key = Authority::new(ca.der.clone(), KeyPair::generate().unwrap()).unwrap();
        let cases = [
            (&ca, "2036-01-01T00:00:00Z", "has expired"),
            (&authority(), "2030-01-01T00:00:00Z", "another CA"),
            (&wrong_key, "2030-01-01T00:00:00Z", "does not match"),
        ];
        for (ca, now, cause) in cases {
            let error = reissue(ca, now).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
