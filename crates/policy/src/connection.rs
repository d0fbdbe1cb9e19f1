//! Where a request came from, and what it reached.

use std::net::SocketAddr;

use jiff::Timestamp;

/// What every phase is given.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub connection: &'a Connection,
    pub endpoint: &'a Endpoint,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub client: SocketAddr,
    pub local: SocketAddr,
    pub started: Timestamp,
    /// `None` without TLS. Before the handshake only the server name is set.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub server_name: Option<Box<str>>,
    /// `TLSv1.2` or `TLSv1.3`.
    pub version: &'static str,
    pub cipher_suite: &'static str,
    /// It has been verified.
    pub client: Option<Box<ClientCertificate>>,
}

#[derive(Clone, Debug, Default)]
pub struct ClientCertificate {
    pub subject: String,
    pub common_name: String,
    pub issuer: String,
    pub issuer_common_name: String,
    pub serial_number: String,
    pub dns_names: Vec<String>,
    pub email_addresses: Vec<String>,
    pub uris: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub pem: String,
}

/// What the `endpoint.*` variables say.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// `Kind/namespace/name`.
    pub id: String,
    pub host: String,
}
