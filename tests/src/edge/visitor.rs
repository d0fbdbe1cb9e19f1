//! A client of the edge. Every name resolves to the edge's address.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned, SupportedProtocolVersion,
};

use super::ca::{Identity, provider};
use super::http1::Http1;
use super::http2::Http2;
use super::message::{Reply, Request, Url};
use crate::{Client, Netns};

const PATIENCE: Duration = Duration::from_secs(20);

pub type Tls = StreamOwned<ClientConnection, TcpStream>;

/// It resumes the TLS sessions of its own earlier connections.
#[derive(Clone)]
pub struct Visitor {
    client: Client,
    server: IpAddr,
    /// In PEM. Without any, every certificate is taken.
    roots: Option<String>,
    identity: Option<Identity>,
    versions: Vec<&'static SupportedProtocolVersion>,
    config: Option<ClientConfig>,
}

impl Visitor {
    /// It takes any certificate.
    pub fn new(netns: &Netns, source: IpAddr, server: IpAddr) -> Self {
        let visitor = Self {
            client: Client::new(netns, source).timeout(PATIENCE),
            server,
            roots: None,
            identity: None,
            versions: rustls::ALL_VERSIONS.to_vec(),
            config: None,
        };
        visitor.configured()
    }

    pub fn trusting(mut self, roots: &str) -> Self {
        self.roots = Some(roots.to_owned());
        self.configured()
    }

    pub fn trusting_anything(mut self) -> Self {
        self.roots = None;
        self.configured()
    }

    pub fn identity(mut self, identity: &Identity) -> Self {
        self.identity = Some(identity.clone());
        self.configured()
    }

    pub fn only(mut self, version: &'static SupportedProtocolVersion) -> Self {
        self.versions = vec![version];
        self.configured()
    }

    /// How long it waits for a connection, and for each read and write but those of HTTP/2.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.client = self.client.timeout(timeout);
        self
    }

    /// One request in HTTP/1.1, on a connection of its own. Panics without a reply.
    #[track_caller]
    pub fn get(&self, url: &str) -> Reply {
        self.send(Request::get(url))
    }

    #[track_caller]
    pub fn send(&self, request: Request) -> Reply {
        let url = request.url.clone();
        match self.try_send(request) {
            Ok(reply) => reply,
            Err(error) => panic!("no reply from {url:.200}: {error}"),
        }
    }

    pub fn try_send(&self, request: impl Into<Request>) -> io::Result<Reply> {
        let request = request.into();
        self.http1(&request.url)?.send(request)
    }

    /// Connects to the URL's port, and under TLS names its host.
    pub fn http1(&self, url: &str) -> io::Result<Http1> {
        let url = Url::parse(url);
        let socket = self.tcp(url.port)?;
        Ok(match url.is_tls {
            true => Http1::over(self.handshake(socket, url.host, &["http/1.1"])?),
            false => Http1::over(socket),
        })
    }

    pub fn http2(&self, url: &str) -> io::Result<Http2> {
        let url = Url::parse(url);
        let tls = (url.is_tls).then(|| (self.config(&["h2"]), server_name(url.host)));
        Http2::over(self.tcp(url.port)?, tls)
    }

    pub fn tcp(&self, port: u16) -> io::Result<TcpStream> {
        self.client.connect((self.server, port))
    }

    /// A finished handshake on port 443, without ALPN. A host that is an address sends no SNI.
    pub fn tls(&self, host: &str) -> io::Result<Tls> {
        self.handshake(self.tcp(443)?, host, &[])
    }

    pub fn handshake(&self, mut socket: TcpStream, host: &str, alpn: &[&str]) -> io::Result<Tls> {
        let mut connection = self.hello(host, alpn);
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        Ok(StreamOwned::new(connection, socket))
    }

    /// A TLS client that has not yet sent anything.
    pub fn hello(&self, host: &str, alpn: &[&str]) -> ClientConnection {
        ClientConnection::new(self.config(alpn), server_name(host)).expect("a valid configuration")
    }

    /// The certificate that port 443 presents for this host.
    pub fn certificate(&self, host: &str) -> io::Result<CertificateDer<'static>> {
        // A resumed session would show an earlier one.
        let tls = self.clone().configured().tls(host)?;
        let chain = tls.conn.peer_certificates().expect("a server has one");
        Ok(chain[0].clone())
    }

    fn config(&self, alpn: &[&str]) -> Arc<ClientConfig> {
        let mut config = self.config.clone().expect("it is configured");
        config.alpn_protocols = alpn.iter().map(|it| it.as_bytes().into()).collect();
        Arc::new(config)
    }

    fn configured(mut self) -> Self {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&self.versions)
            .expect("ring has both versions");
        let builder = match &self.roots {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                let certificates = CertificateDer::pem_slice_iter(pem.as_bytes());
                roots.add_parsable_certificates(certificates.flatten());
                builder.with_root_certificates(roots)
            }
            None => (builder.dangerous()).with_custom_certificate_verifier(Arc::new(Anything)),
        };
        self.config = Some(match &self.identity {
            Some(it) => (builder.with_client_auth_cert(vec![it.der()], it.key_der()))
                .expect("the key fits the certificate"),
            None => builder.with_no_client_auth(),
        });
        self
    }
}

fn server_name(host: &str) -> ServerName<'static> {
    ServerName::try_from(host.to_owned()).expect("a DNS name or an address")
}

#[derive(Debug)]
struct Anything;

impl ServerCertVerifier for Anything {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = provider().signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
