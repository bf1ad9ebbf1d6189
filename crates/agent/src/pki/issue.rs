//! Issues a certificate that is like an old one in all but its names and dates.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kubeturn_core::certificates::names::{Names, canonical};
use rcgen::{
    CertificateParams, CustomExtension, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    SanType, SerialNumber, SubjectPublicKeyInfo,
};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use x509_parser::asn1_rs::{OctetString, Oid, Tag, ToDer};
use x509_parser::oid_registry::{
    OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER, OID_X509_EXT_SUBJECT_ALT_NAME, OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
};
use x509_parser::prelude::{ASN1Time, GeneralName, ParsedExtension, X509Certificate, X509Name};

/// Another node's clock may be behind.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    Ok(x509_parser::parse_x509_certificate(der).context("it is not a certificate")?.1)
}

pub fn validity(der: &[u8]) -> Result<(Timestamp, Timestamp)> {
    let validity = parse(der)?.validity().clone();
    Ok((
        Timestamp::from_second(validity.not_before.timestamp())?,
        Timestamp::from_second(validity.not_after.timestamp())?,
    ))
}

/// The common names of its subject and of its issuer, or all of a name that has none.
pub fn parties(der: &[u8]) -> Result<(String, String)> {
    let short = |name: &X509Name| {
        name.iter_common_name().find_map(|part| part.as_str().ok()).map_or_else(|| name.to_string(), String::from)
    };
    let certificate = parse(der)?;
    Ok((short(certificate.subject()), short(certificate.issuer())))
}

/// Its `SubjectPublicKeyInfo`.
pub fn public_key(der: &[u8]) -> Result<Vec<u8>> {
    Ok(parse(der)?.public_key().raw.to_vec())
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

/// When a new certificate begins and ends.
#[derive(Clone, Copy)]
pub struct Term {
    pub start: Timestamp,
    pub now: Timestamp,
    pub lifetime: SignedDuration,
}

impl Term {
    pub fn from_now(now: Timestamp, lifetime: SignedDuration) -> Self {
        Self { start: now - BACKDATE, now, lifetime }
    }
}

pub struct Authority {
    pub der: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// `der` is what the file `certificate` holds, or is about to. Without a key there, the CA is external.
    pub fn with_key_beside(certificate: &Path, der: Vec<u8>) -> Result<Self> {
        let file = certificate.with_extension("key");
        let key = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("its CA is external: {} is absent", file.display())
            }
            key => KeyPair::from_pem(&key?).with_context(|| format!("cannot use {}", file.display()))?,
        };
        Self::new(der, key)
    }

    pub fn new(der: Vec<u8>, key: KeyPair) -> Result<Self> {
        Ok(Self { issuer: Issuer::from_ca_cert_der(&der.as_slice().into(), key)?, der })
    }

    pub fn reissue(&self, old: &[u8], names: &Names, term: Term) -> Result<Vec<u8>> {
        let (old, ca) = (parse(old)?, parse(&self.der)?);
        ensure!(old.verify_signature(Some(ca.public_key())).is_ok(), "it is from another CA, {}", old.issuer());
        let mut params = like(&old, names)?;
        self.set_term(&mut params, term)?;
        params.custom_extensions = extensions(&old, &[OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER])?;
        self.sign_like(&old, &params)
    }

    /// A certificate like one from another CA, for a new key.
    pub fn adopt(&self, old: &[u8], key: &KeyPair, term: Term) -> Result<Vec<u8>> {
        let (names, old) = (names(old)?, parse(old)?);
        let mut params = like(&old, &names)?;
        params.custom_extensions =
            extensions(&old, &[OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER, OID_X509_EXT_SUBJECT_KEY_IDENTIFIER])?;
        let der = self.sign(params, key, term)?;
        ensure!(
            parse(&der)?.subject().as_raw() == old.subject().as_raw(),
            "its subject, {}, cannot be copied",
            old.subject()
        );
        Ok(der)
    }

    pub(super) fn sign(&self, mut params: CertificateParams, key: &KeyPair, term: Term) -> Result<Vec<u8>> {
        self.set_term(&mut params, term)?;
        Ok(params.signed_by(key, &self.issuer)?.der().to_vec())
    }

    /// A client certificate for a new key.
    pub fn issue(&self, user: &str, group: &str, key: &KeyPair, term: Term) -> Result<Vec<u8>> {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.distinguished_name.push(DnType::CommonName, user);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(params, key, term)
    }

    /// A leaf never outlasts the CA, since nothing would trust it then.
    fn set_term(&self, params: &mut CertificateParams, term: Term) -> Result<()> {
        let end = (term.now + term.lifetime).min(validity(&self.der)?.1);
        ensure!(end > term.now, "its CA has expired");
        params.use_authority_key_identifier_extension = true;
        set_dates(params, term.start, end)
    }

    /// The CA's own certificate with a later end. It verifies the same leaves, and they verify against either.
    pub fn extend(&self, end: Timestamp) -> Result<Vec<u8>> {
        let old = parse(&self.der)?;
        ensure!(old.verify_signature(None).is_ok(), "it is an intermediate CA, which only {} can extend", old.issuer());
        ensure!(old.is_ca(), "it is not marked as a CA");
        let mut params = like(&old, &names(&self.der)?)?;
        params.not_before = old.validity().not_before.to_datetime();
        params.not_after = ASN1Time::from_timestamp(end.as_second())?.to_datetime();
        params.custom_extensions = extensions(&old, &[])?;
        // OpenSSL can tie the certificates of a CA to its serial, and then begins with the CA's own.
        if old.extensions().iter().any(|extension| names_a_serial(extension.parsed_extension())) {
            params.serial_number = Some(SerialNumber::from_slice(old.raw_serial()));
        }
        // Strict clients refuse a CA without it.
        if old.get_extension_unique(&OID_X509_EXT_SUBJECT_KEY_IDENTIFIER)?.is_none() {
            let identifier = OctetString::new(&params.key_identifier(self.issuer.key())).to_der_vec()?;
            params.custom_extensions.push(CustomExtension::from_oid_content(&[2, 5, 29, 14], identifier));
        }
        self.sign_like(&old, &params)
    }

    fn sign_like(&self, old: &X509Certificate, params: &CertificateParams) -> Result<Vec<u8>> {
        let der =
            params.signed_by(&SubjectPublicKeyInfo::from_der(old.public_key().raw)?, &self.issuer)?.der().to_vec();

        // rcgen keeps one attribute of each type and drops the others without a word.
        let (new, ca) = (parse(&der)?, parse(&self.der)?);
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

pub fn is_signed_by(der: &[u8], authority: &[u8]) -> bool {
    let parsed = parse(der).ok().zip(parse(authority).ok());
    parsed.is_some_and(|(certificate, authority)| certificate.verify_signature(Some(authority.public_key())).is_ok())
}

fn names_a_serial(extension: &ParsedExtension) -> bool {
    matches!(extension, ParsedExtension::AuthorityKeyIdentifier(identifier) if identifier.authority_cert_serial.is_some())
}

/// The old subject, these names and a new serial.
fn like(old: &X509Certificate, names: &Names) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names.iter().cloned().collect::<Vec<_>>())?;
    let others =
        alternative_names(old)?.into_iter().filter(|name| !matches!(name, SanType::DnsName(_) | SanType::IpAddress(_)));
    params.subject_alt_names.extend(others);
    params.distinguished_name = copy_name(old.subject())?;
    // rcgen would derive the serial from the key, which stays the same.
    params.serial_number = Some(random_serial()?);
    Ok(params)
}

pub(super) fn random_serial() -> Result<SerialNumber> {
    let mut serial = [0; 16];
    ensure!(aws_lc_rs::default_provider().secure_random.fill(&mut serial).is_ok(), "there is no randomness");
    Ok(SerialNumber::from_slice(&serial))
}

pub(super) fn set_dates(params: &mut CertificateParams, start: Timestamp, end: Timestamp) -> Result<()> {
    params.not_before = ASN1Time::from_timestamp(start.as_second())?.to_datetime();
    params.not_after = ASN1Time::from_timestamp(end.as_second())?.to_datetime();
    Ok(())
}

/// All but its names and those that are `made_anew`.
fn extensions(old: &X509Certificate, made_anew: &[Oid]) -> Result<Vec<CustomExtension>> {
    let mut copies = Vec::new();
    for extension in old.extensions() {
        if extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME || made_anew.contains(&extension.oid) {
            continue;
        }
        let oid: Vec<_> = extension.oid.iter().context("it has an unknown extension")?.collect();
        let mut copy = CustomExtension::from_oid_content(&oid, extension.value.to_vec());
        copy.set_criticality(extension.critical);
        copies.push(copy);
    }
    Ok(copies)
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, IsCa, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, date_time_ymd,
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
            let new = ca.reissue(&old, &wanted, Term::from_now(at("2030-01-01T00:00:00Z"), YEAR)).unwrap();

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
    fn an_extended_ca_differs_only_in_its_end_and_serial() {
        let ca = authority();
        let der = ca.extend(at("2045-01-01T00:00:00Z")).unwrap();
        assert_eq!(validity(&der).unwrap(), (validity(&ca.der).unwrap().0, at("2045-01-01T00:00:00Z")));
        assert!(is_signed_by(&der, &ca.der) && kubeturn_core::certificates::copies::are_alike(&der, &ca.der));
        let (old, new) = (parse(&ca.der).unwrap(), parse(&der).unwrap());
        assert_eq!(new.extensions(), old.extensions());
        assert_ne!(new.raw_serial(), old.raw_serial());
    }

    #[test]
    fn an_extended_ca_gains_the_key_identifier_that_its_leaves_name() {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.custom_extensions.push(CustomExtension::from_oid_content(&[2, 5, 29, 19], vec![0x30, 3, 1, 1, 0xff]));
        let ca = Authority::new(params.self_signed(&key).unwrap().der().to_vec(), key).unwrap();
        let identifier =
            |der: &[u8], oid| Some(parse(der).unwrap().get_extension_unique(&oid).unwrap()?.value.to_vec());
        assert_eq!(identifier(&ca.der, OID_X509_EXT_SUBJECT_KEY_IDENTIFIER), None);

        let own = identifier(&ca.extend(at("2045-01-01T00:00:00Z")).unwrap(), OID_X509_EXT_SUBJECT_KEY_IDENTIFIER);
        let term = Term::from_now(at("2030-01-01T00:00:00Z"), YEAR);
        let leaf = ca.issue("user", "group", &KeyPair::generate().unwrap(), term).unwrap();
        let named = identifier(&leaf, OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER);
        assert!(named.unwrap().ends_with(&own.unwrap()[2..]));
    }

    #[test]
    fn an_intermediate_ca_is_not_extended() {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = Authority::new(params.signed_by(&key, &authority().issuer).unwrap().der().to_vec(), key).unwrap();
        assert!(ca.extend(at("2045-01-01T00:00:00Z")).unwrap_err().to_string().contains("intermediate"));
    }

    #[test]
    fn a_leaf_ends_with_its_ca_and_needs_the_right_one() {
        let ca = authority();
        let old = leaf(&ca, &KeyPair::generate().unwrap());
        let reissue = |ca: &Authority, now| ca.reissue(&old, &Names::new(), Term::from_now(at(now), YEAR));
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
