//! A blocking HTTP/2 client.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsConnector;

use super::message::{Reply, Request};
use crate::scaled;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Http2 {
    /// For what [`Http2::send`] cannot do; use it inside [`Http2::run`].
    pub sender: SendRequest<Bytes>,
    runtime: Runtime,
}

impl Http2 {
    /// Without TLS it speaks with prior knowledge.
    pub(super) fn over(
        socket: std::net::TcpStream,
        tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    ) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build()?;
        socket.set_nonblocking(true)?;
        let sender = runtime.block_on(patiently(async {
            let socket = TcpStream::from_std(socket)?;
            match tls {
                Some((config, name)) => {
                    handshake(TlsConnector::from(config).connect(name, socket).await?).await
                }
                None => handshake(socket).await,
            }
        }))?;
        Ok(Self { sender, runtime })
    }

    /// Each header is a field of its own, so cookies stay split.
    pub fn send(&self, request: impl Into<Request>) -> io::Result<Reply> {
        let request = request.into();
        let mut head = ::http::Request::builder().method(&*request.method);
        for (name, value) in &request.headers {
            head = head.header(name, value);
        }
        let head = head.uri(&request.url).body(()).map_err(io::Error::other)?;
        let exchange = exchange(self.sender.clone(), head, request.body.into());
        self.run(async { exchange.await.map_err(io::Error::other) })
    }

    /// Fails if the work takes half a minute.
    pub fn run<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(patiently(work))
    }
}

async fn patiently<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(scaled(PATIENCE), work).await?
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<SendRequest<Bytes>> {
    let shaken = h2::client::handshake(stream).await;
    let (sender, connection) = shaken.map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn exchange(
    sender: SendRequest<Bytes>,
    head: ::http::Request<()>,
    body: Bytes,
) -> Result<Reply, h2::Error> {
    let (response, mut upload) = sender.ready().await?.send_request(head, body.is_empty())?;
    if !body.is_empty() {
        upload.send_data(body, true)?;
    }
    let (head, mut download) = response.await?.into_parts();
    let mut body = Vec::new();
    while let Some(data) = download.data().await {
        let data = data?;
        download.flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    Ok(Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body,
        trailers: download.trailers().await?.unwrap_or_default(),
    })
}
