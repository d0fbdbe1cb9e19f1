//! JSON over HTTP and HTTPS, to servers that are named by their address.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;
use smartnat_tests::http;
use smartnat_tests::tailscale::BYPASS_MARK;
use socket2::{Domain, Socket, Type};

const CONNECT: Duration = Duration::from_secs(3);
const ANSWER: Duration = Duration::from_secs(30);

pub struct Server {
    address: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
    /// Each starts with a line break.
    headers: String,
}

impl Server {
    pub fn control(url: &str) -> Result<Self> {
        let (scheme, address) = url.split_once("://").context("not a URL")?;
        Ok(Self {
            address: address.trim_end_matches('/').parse()?,
            tls: (scheme == "https").then(|| trusting(&system_roots())),
            headers: String::new(),
        })
    }

    /// Its requests are merge patches, or have no body.
    pub fn kubernetes(address: SocketAddr, authority: PathBuf, token: &str) -> Self {
        let kind = "Content-Type: application/merge-patch+json";
        Self {
            address,
            tls: Some(trusting(&[authority])),
            headers: format!("\r\nAuthorization: Bearer {token}\r\n{kind}"),
        }
    }

    /// It speaks HTTP/1.0, so the answer is never chunked.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let socket = self.socket(Type::STREAM)?;
        socket.connect_timeout(&self.address.into(), CONNECT)?;
        socket.set_read_timeout(Some(ANSWER))?;
        let stream = TcpStream::from(socket);
        let (host, headers) = (self.address, &self.headers);
        let head = format!("{method} {path} HTTP/1.0\r\nHost: {host}{headers}");
        match self.tls.clone() {
            Some(tls) => {
                let tls = ClientConnection::new(tls, self.address.ip().into())?;
                exchange(StreamOwned::new(tls, stream), &head, body)
            }
            None => exchange(stream, &head, body),
        }
    }

    /// The address from which this host reaches it.
    pub fn local_address(&self) -> Result<IpAddr> {
        let socket = self.socket(Type::DGRAM)?;
        socket.connect(&self.address.into())?;
        Ok(socket.local_addr()?.as_socket().context("not IP")?.ip())
    }

    fn socket(&self, kind: Type) -> Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.address), kind, None)?;
        socket.set_mark(BYPASS_MARK)?;
        Ok(socket)
    }
}

fn exchange(mut stream: impl Read + Write, head: &str, body: &Value) -> Result<Value> {
    let body = (!body.is_null()).then(|| body.to_string());
    http::write(&mut stream, head, &body.unwrap_or_default())?;
    let mut answer = Vec::new();
    // Not every server closes TLS properly, and an answer that is cut short does not parse.
    let _ = stream.read_to_end(&mut answer);
    let answer = String::from_utf8(answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{body}");
    Ok(serde_json::from_str(body)?)
}

/// As in Go, `SSL_CERT_FILE` replaces only the system's bundle, and `SSL_CERT_DIR` its folders.
fn system_roots() -> Vec<PathBuf> {
    let setting = |name, default: &str| {
        let value = env::var_os(name).filter(|it| !it.is_empty());
        value.unwrap_or_else(|| default.into())
    };
    let bundle = setting("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    let folders = setting("SSL_CERT_DIR", "/etc/ssl/certs");
    let files = env::split_paths(&folders).flat_map(fs::read_dir).flatten();
    let files = files.flatten().map(|it| it.path());
    files.chain([bundle.into()]).collect()
}

fn trusting(files: &[PathBuf]) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for pem in files.iter().flat_map(fs::read) {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    }
    #[allow(deprecated, reason = "it picks the cryptography that the product has")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    Arc::new(config.with_no_client_auth())
}
