//! One HTTP request on a connection of its own.

use std::pin::pin;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

const MAX_BODY: usize = 64 << 20;

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(
        deprecated,
        reason = "it picks the cryptography that the Kubernetes client has brought"
    )]
    let config = ClientConfig::builder().with_root_certificates(roots);
    Arc::new(config.with_no_client_auth()).into()
});

/// Follows no redirect, which could take a key elsewhere. The caller sets the deadline.
pub async fn send(server: &Uri, request: Request<String>) -> Result<(StatusCode, Bytes)> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_secure = server.scheme_str() == Some("https");
    let port = server
        .port_u16()
        .unwrap_or(if is_secure { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await?;
    if !is_secure {
        return exchange(stream, request).await;
    }
    let stream = TLS.connect(ServerName::try_from(host.to_owned())?, stream);
    exchange(stream.await.context("TLS")?, request).await
}

pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let mut answer = pin!(async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await;
        Ok((
            head.status,
            body.map_err(|error| anyhow!(error))?.to_bytes(),
        ))
    });
    tokio::select! {
        answer = &mut answer => answer,
        // However the connection has ended, the answer now ends too.
        _ = connection => answer.await,
    }
}
