//! A TLS handshake that only checks an upstream's certificate.

use std::io;

use rustls::RootCertStore;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::routing::add_roots;
use crate::upstream::client_config;

/// Judges the peer as a route with this `name` and these `authorities`, in PEM, would.
pub async fn verify_upstream(stream: TcpStream, name: &str, authorities: &[u8]) -> io::Result<()> {
    let mut roots = RootCertStore::empty();
    add_roots(&mut roots, authorities).map_err(io::Error::other)?;
    let config = client_config(true, Some(roots), None).map_err(io::Error::other)?;
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    let connected = TlsConnector::from(config).connect(name, stream).await;
    connected.map(drop)
}
