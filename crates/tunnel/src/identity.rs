//! The gateway's private key, and the TLS settings by which a connector knows that it has reached it.

use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{CertificateParams, KeyPair};
use ring::hmac;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme,
};
use smartnat_edge::acme::{Data, Store};
use smartnat_edge::crypto::{new_key, provider};
use smartnat_edge::remote::ALPN;

use crate::key::Fingerprint;

/// Its key in the edge's store.
const IDENTITY_ENTRY: &str = "tunnel-identity";
const FIELD: &str = "tls.key";

pub struct Identity {
    pub fingerprint: Fingerprint,
    pub(crate) tls: Arc<ServerConfig>,
    /// All edges of a gateway have the same, so that any can tell a connector that its session is gone.
    pub(crate) reset_key: Arc<hmac::Key>,
}

impl Identity {
    /// Makes one if the store has none. One that is damaged is never replaced, since every key names it.
    pub async fn load(store: &dyn Store) -> Result<Self> {
        let mut stored = store.get(IDENTITY_ENTRY).await?;
        if stored.is_none() {
            let data = Data::from([(FIELD.into(), new_key()?.serialize_pem())]);
            store.swap(IDENTITY_ENTRY, None, Some(data)).await?;
            stored = store.get(IDENTITY_ENTRY).await?;
        }
        let pem = stored.and_then(|mut it| it.data.remove(FIELD));
        pem.and_then(|it| Self::parse(&it).ok()).with_context(|| {
            format!(
                "the gateway's key in {} is damaged; restore it, or delete it and make new API keys",
                store.locate(IDENTITY_ENTRY)
            )
        })
    }

    fn parse(pem: &str) -> Result<Self> {
        let key = KeyPair::from_pem(pem)?;
        let certificate = CertificateParams::new(["gateway.invalid".into()])?.self_signed(&key)?;
        let der = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let reset_key = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, der.secret_der()),
            b"stateless reset",
        );
        let mut tls = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], der)?;
        (tls.alpn_protocols, tls.send_tls13_tickets) = (vec![ALPN.into()], 0);
        Ok(Self {
            fingerprint: fingerprint(certificate.der())?,
            tls: Arc::new(tls),
            reset_key: Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key.as_ref())),
        })
    }
}

/// Its handshake fails unless the server holds the key with this fingerprint.
pub fn client_config(expected: Fingerprint) -> Result<Arc<ClientConfig>, Error> {
    let mut crypto = (*provider()).clone();
    // AES-128 is the fastest.
    (crypto.cipher_suites)
        .sort_by_key(|it| it.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    let mut config = ClientConfig::builder_with_provider(crypto.into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(expected)))
        .with_no_client_auth();
    config.alpn_protocols = vec![ALPN.into()];
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

/// The error by which a handshake says that the fingerprint differs.
pub const MISMATCH: Error = Error::InvalidCertificate(CertificateError::UnknownIssuer);

fn fingerprint(certificate: &CertificateDer) -> Result<Fingerprint, Error> {
    Ok(Fingerprint::of(
        &ParsedCertificate::try_from(certificate)?.subject_public_key_info(),
    ))
}

#[derive(Debug)]
struct Pinned(Fingerprint);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (fingerprint(leaf) == Ok(self.0))
            .then(ServerCertVerified::assertion)
            .ok_or(MISMATCH)
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(MISMATCH)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            leaf,
            signature,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
