//! What a host demands of a TLS handshake.

use std::sync::Arc;

use rustls::crypto::ring::Ticketer;
use rustls::server::{NoServerSessionStorage, ResolvesServerCertUsingSni, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig};
use smartnat_policy::{TerminateTls, TlsVersion};

use super::certificate::{self, Certificate};
use super::memo::{Digest, digest};

/// Hosts with the same id may share a connection.
pub type SettingsId = Digest;

/// The texts of one of a host's client CAs.
pub struct ClientCa<'a> {
    pub certificates: &'a [u8],
    /// It may be empty.
    pub revocations: &'a [u8],
}

pub struct Settings {
    pub id: SettingsId,
    pub needs_client_certificate: bool,
    /// It lacks a certificate. Its ticket keys are its own, so a session resumes only under the
    /// settings that verified its client.
    template: ServerConfig,
}

impl Settings {
    pub fn id(tls: &TerminateTls, client_cas: &[ClientCa]) -> SettingsId {
        let flags = [
            allows(tls, TlsVersion::V1_2),
            allows(tls, TlsVersion::V1_3),
            tls.is_client_optional,
        ];
        let flags = flags.map(u8::from);
        let texts = client_cas
            .iter()
            .flat_map(|it| [it.certificates, it.revocations]);
        digest(texts.chain([&flags[..]]))
    }

    pub fn new(tls: &TerminateTls, client_cas: &[ClientCa]) -> Result<Self, String> {
        let text = |error: &dyn ToString| error.to_string();
        let provider = crate::crypto::provider();
        let versions = [(TlsVersion::V1_3, &TLS13), (TlsVersion::V1_2, &TLS12)];
        let versions = versions.iter().filter(|it| allows(tls, it.0));
        let versions: Vec<_> = versions.map(|it| it.1).collect();
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = (builder.with_protocol_versions(&versions)).map_err(|it| text(&it))?;
        let builder = if client_cas.is_empty() {
            builder.with_no_client_auth()
        } else {
            let (mut roots, mut revocations) = (RootCertStore::empty(), Vec::new());
            for ca in client_cas {
                certificate::add_roots(&mut roots, ca.certificates)?;
                revocations.extend(certificate::revocation_lists(ca.revocations)?);
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            let mut verifier = (verifier.with_crls(revocations)).only_check_end_entity_revocation();
            if tls.is_client_optional {
                verifier = verifier.allow_unauthenticated();
            }
            builder.with_client_cert_verifier(verifier.build().map_err(|it| text(&it))?)
        };
        let mut template = builder.with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        template.ticketer = Ticketer::new().map_err(|it| text(&it))?;
        template.session_storage = Arc::new(NoServerSessionStorage {});
        template.send_tls13_tickets = 1;
        Ok(Self {
            id: Self::id(tls, client_cas),
            needs_client_certificate: !client_cas.is_empty() && !tls.is_client_optional,
            template,
        })
    }

    pub fn config(&self, certificate: &Certificate, is_http: bool) -> Arc<ServerConfig> {
        let mut config = self.template.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certificate.key.clone()));
        if is_http {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        Arc::new(config)
    }
}

fn allows(tls: &TerminateTls, version: TlsVersion) -> bool {
    tls.min_version.is_none_or(|it| it <= version) && tls.max_version.is_none_or(|it| version <= it)
}
