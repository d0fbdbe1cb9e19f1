//! Opens a connection to an upstream: TCP, then the PROXY protocol, then TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use proxy_header::{ProxiedAddress, ProxyHeader};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use smartnat_api::route::{ProxyProtocol, Transport};
use smartnat_policy::Connection;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::remote::{GatewaySlot, Remote};
use crate::wire::datagram;
use crate::wire::socket::Socket;

pub struct Dialer {
    /// Dialers with the same id make connections that can stand in for each other.
    pub id: u64,
    pub is_http2: bool,
    pub proxy_protocol: Option<ProxyProtocol>,
    pub remote: Option<(GatewaySlot, Remote)>,
    is_udp: bool,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Dialer {
    pub fn new(
        transport: &Transport,
        tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let is_plain = tls.is_none() && transport.proxy_protocol.is_none();
        Self {
            id: match is_plain {
                true => 0,
                false => NEXT_ID.fetch_add(1, Ordering::Relaxed),
            },
            is_http2: transport.is_http2,
            proxy_protocol: transport.proxy_protocol,
            remote: None,
            is_udp: transport.is_udp,
            tls,
        }
    }

    pub fn remote(gateway: GatewaySlot, remote: Remote) -> Self {
        Self {
            remote: Some((gateway, remote)),
            ..Self::new(&Transport::default(), None)
        }
    }

    /// Whether each connection tells its upstream of one client, and so serves no other.
    pub fn names_client(&self) -> bool {
        self.proxy_protocol.is_some() || self.remote.is_some()
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// With `is_http2`, a TLS upstream must agree to it.
    pub async fn dial(
        &self,
        address: SocketAddr,
        client: &Connection,
        is_http2: bool,
        timeout: Duration,
    ) -> io::Result<Socket> {
        if let Some((gateway, remote)) = &self.remote {
            let gateway = gateway.get().ok_or(io::ErrorKind::Unsupported)?;
            return Ok(Socket::Tunnelled(
                gateway.open(remote, client.into()).await?,
            ));
        }
        let steps = async {
            if self.is_udp {
                return Ok(Socket::other(datagram::connect(address).await?));
            }
            let mut stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            if let Some(version) = self.proxy_protocol {
                stream.write_all(&proxy_header(version, client)?).await?;
            }
            let Some((config, name)) = &self.tls else {
                return Ok(Socket::Tcp(stream));
            };
            let protocols = is_http2.then(|| b"h2".to_vec()).into_iter().collect();
            let connector = TlsConnector::from(config.clone());
            let connecting = connector.with_alpn(protocols).connect(name.clone(), stream);
            let stream = connecting.await?;
            if is_http2 && stream.get_ref().1.alpn_protocol().is_none() {
                return Err(io::Error::other("it does not offer HTTP/2 by ALPN"));
            }
            Ok(Socket::other(stream))
        };
        // Boxed, so that a request on a pooled connection does not carry a handshake's state.
        Box::pin(tokio::time::timeout(timeout, steps)).await?
    }
}

fn proxy_header(version: ProxyProtocol, client: &Connection) -> io::Result<Vec<u8>> {
    let header = ProxyHeader::with_address(ProxiedAddress::stream(client.client, client.local));
    let mut bytes = Vec::new();
    let encoded = match version {
        ProxyProtocol::V1 => header.encode_v1(&mut bytes),
        ProxyProtocol::V2 => header.encode_v2(&mut bytes),
    };
    encoded.map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// If it `verifies` and has no `roots`, it trusts those of the system.
pub fn client_config(
    verifies: bool,
    roots: Option<RootCertStore>,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<Arc<ClientConfig>, rustls::Error> {
    static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    let provider = crate::crypto::provider();
    let unchecked = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions()?;
    let builder = match (verifies, roots) {
        (false, _) => builder
            .dangerous()
            .with_custom_certificate_verifier(unchecked),
        (true, Some(roots)) => builder.with_root_certificates(roots),
        (true, None) => builder.with_root_certificates(SYSTEM_ROOTS.clone()),
    };
    Ok(Arc::new(match identity {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    }))
}

/// Checks only that the upstream holds the key of the certificate that it shows.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
