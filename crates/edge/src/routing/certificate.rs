//! Certificates and keys from PEM. No error quotes any of the text.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};
use x509_parser::parse_x509_certificate;

use crate::crypto::{new_key, provider};

pub struct Certificate {
    pub key: Arc<CertifiedKey>,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn parse(chain: &[u8], key: &[u8]) -> Result<Self, &'static str> {
        let chain = certificates(chain).ok_or("its certificate is not PEM")?;
        let key = PrivateKeyDer::from_pem_slice(&tidy(key))
            .map_err(|_| "its key is not PEM, or is encrypted")?;
        let (_, leaf) =
            parse_x509_certificate(&chain[0]).map_err(|_| "its certificate is damaged")?;
        let not_after = Timestamp::from_second(leaf.validity().not_after.timestamp());
        let key = CertifiedKey::from_der(chain, key, &provider());
        let key = key.map_err(|error| match error {
            Error::InconsistentKeys(_) => "its key does not belong to its first certificate",
            Error::InvalidCertificate(_) => "its certificate is damaged, or not X.509 version 3",
            _ => "its key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519",
        })?;
        Ok(Self {
            key: Arc::new(key),
            not_after: not_after.unwrap_or(Timestamp::MAX),
        })
    }

    /// For the hosts that have no other, so that their clients can be told what is wrong.
    pub fn self_signed() -> anyhow::Result<Self> {
        let key = new_key()?;
        let mut parameters = rcgen::CertificateParams::new(["smartnat.invalid".to_owned()])?;
        let name = "smartnat has no certificate for this host";
        (parameters.distinguished_name).push(rcgen::DnType::CommonName, name);
        let chain = parameters.self_signed(&key)?.pem();
        Self::parse(chain.as_bytes(), key.serialize_pem().as_bytes()).map_err(anyhow::Error::msg)
    }

    pub fn covers(&self, host: &str) -> bool {
        let leaf = self.key.cert.first().map(ParsedCertificate::try_from);
        match (leaf, ServerName::try_from(host)) {
            (Some(Ok(leaf)), Ok(name)) => verify_server_name(&leaf, &name).is_ok(),
            _ => false,
        }
    }
}

pub fn add_roots(roots: &mut RootCertStore, pem: &[u8]) -> Result<(), &'static str> {
    for certificate in certificates(pem).ok_or("its CA certificate is not PEM")? {
        (roots.add(certificate)).map_err(|_| "its CA certificate is damaged")?;
    }
    Ok(())
}

/// From PEM or DER, since CAs publish either. Empty text has none.
pub fn revocation_lists(
    text: &[u8],
) -> Result<Vec<CertificateRevocationListDer<'static>>, &'static str> {
    let lists: Result<Vec<_>, _> =
        CertificateRevocationListDer::pem_slice_iter(&tidy(text)).collect();
    match lists.map_err(|_| "its ca.crl is damaged")? {
        none if none.is_empty() && !text.is_empty() => Ok(vec![text.to_vec().into()]),
        lists => Ok(lists),
    }
}

/// At least one.
fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&tidy(pem)).collect();
    all.ok().filter(|it| !it.is_empty())
}

/// Editors add a byte order mark, and pasting into YAML adds indentation.
fn tidy(pem: &[u8]) -> Vec<u8> {
    let lines = pem
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(pem)
        .split(|it| *it == b'\n');
    let lines: Vec<_> = lines.map(<[u8]>::trim_ascii).collect();
    lines.join(&b'\n')
}
