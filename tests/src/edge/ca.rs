//! A certificate authority for one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;

use super::objects::secret;
use crate::Folder;

pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    files: Folder,
}

/// A certificate and its ECDSA P-256 key, in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Ca {
    #[expect(clippy::new_without_default, reason = "it needs root and can panic")]
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let name = format!("Lab CA {}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = Self {
            issuer: CertifiedIssuer::self_signed(params, new_key()).expect("sign the CA"),
            files: Folder::scratch(),
        };
        fs::write(ca.file(), ca.pem()).expect("write the CA");
        ca
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// Holds [`Ca::pem`].
    pub fn file(&self) -> PathBuf {
        self.files.join("ca.crt")
    }

    /// A Secret with `ca.crt`.
    pub fn secret(&self, name: &str) -> Value {
        secret(name, &[("ca.crt", &self.pem())])
    }

    /// For a server or a client with these DNS names or addresses. The first is its common name.
    pub fn issue(&self, names: &[&str]) -> Identity {
        self.issue_with(names, |_| ())
    }

    pub fn issue_with(
        &self,
        names: &[&str],
        edit: impl FnOnce(&mut CertificateParams),
    ) -> Identity {
        let owned: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(owned).expect("valid names");
        params.distinguished_name.push(DnType::CommonName, names[0]);
        params.use_authority_key_identifier_extension = true;
        edit(&mut params);
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer).expect("sign it");
        Identity {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        }
    }
}

impl Identity {
    /// A `kubernetes.io/tls` Secret.
    pub fn secret(&self, name: &str) -> Value {
        let data = [("tls.crt", &*self.certificate), ("tls.key", &*self.key)];
        let mut secret = secret(name, &data);
        secret["type"] = "kubernetes.io/tls".into();
        secret
    }

    /// Writes `NAME.crt` and `NAME.key`, and returns their paths.
    pub fn write(&self, folder: &Path, name: &str) -> [PathBuf; 2] {
        [("crt", &self.certificate), ("key", &self.key)].map(|(extension, pem)| {
            let path = folder.join(format!("{name}.{extension}"));
            fs::write(&path, pem).expect("write the PEM");
            path
        })
    }

    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_slice(self.certificate.as_bytes()).expect("a certificate")
    }

    pub fn key_der(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).expect("a key")
    }

    /// It offers HTTP/2 and HTTP/1.1.
    pub fn server_config(&self) -> ServerConfig {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has both versions")
            .with_no_client_auth()
            .with_single_cert(vec![self.der()], self.key_der())
            .expect("the key fits the certificate");
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config
    }
}

#[allow(deprecated, reason = "it is the cryptography that the product has")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("make a key")
}
