//! QUIC, with one of its streams for each pipe.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use quinn::congestion::BbrConfig;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    Connection, ConnectionError, Endpoint, EndpointConfig, RecvStream, SendStream, TokioRuntime,
    TransportConfig, TransportErrorCode,
};
use rustls::AlertDescription;
use socket2::SockRef;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;

use super::Pipes;
use super::quic_socket::{SharedSocket, Tagged};
use crate::identity::{Identity, MISMATCH};
use crate::mux::{Pipe, SILENCE_LIMIT};

const PIPES: u32 = 9;
/// For a session, and for one of its pipes. The first holds until the key is known to be good.
const FIRST_WINDOW: u32 = 64 << 10;
const WINDOW: u32 = 32 << 20;
const MIN_SEND_WINDOW: u64 = 512 << 10;
const READ_SIZE: usize = 256 << 10;
pub const SOCKET_BUFFER: usize = 4 << 20;

struct QuicPipe {
    connection: Connection,
    to: SendStream,
    from: RecvStream,
    /// The pipes write their batches in turns, since quinn gives the send window to whichever asks first,
    /// and that starves all but two. The first pipe has the pings, and does not wait.
    turns: Option<PollSemaphore>,
    turn: Option<OwnedSemaphorePermit>,
}

pub fn listen(socket: SharedSocket, identity: &Identity) -> io::Result<Endpoint> {
    let crypto = QuicServerConfig::try_from(identity.tls.clone()).map_err(io::Error::other)?;
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    server
        .transport_config(transport(PIPES, FIRST_WINDOW))
        .max_incoming(1024)
        .incoming_buffer_size(16 << 10);
    let (mut config, tag) = (EndpointConfig::new(identity.reset_key.clone()), socket.tag);
    config.cid_generator(move || Box::new(Tagged(tag)));
    Endpoint::new_with_abstract_socket(
        config,
        Some(server),
        Arc::new(socket),
        Arc::new(TokioRuntime),
    )
}

pub async fn accept(connection: &Connection) -> io::Result<Pipes> {
    let mut streams = Vec::new();
    for _ in 0..PIPES {
        streams.push(connection.accept_bi().await?);
    }
    Ok(pipes(connection, streams))
}

/// Call once the connector has shown its key.
pub fn trust(connection: &Connection) {
    connection.set_receive_window(WINDOW.into());
}

pub async fn connect(
    gateway: SocketAddr,
    name: &str,
    tls: Arc<rustls::ClientConfig>,
) -> io::Result<Pipes> {
    let socket = match gateway {
        SocketAddr::V4(_) => std::net::UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    let _ = SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER);
    let _ = SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER);
    let endpoint = Endpoint::new(
        EndpointConfig::default(),
        None,
        socket,
        Arc::new(TokioRuntime),
    )?;
    let crypto = QuicClientConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = quinn::ClientConfig::new(Arc::new(crypto));
    config.transport_config(transport(0, WINDOW));
    let connecting = endpoint
        .connect_with(config, gateway, name)
        .map_err(io::Error::other)?;
    let connection = connecting.await.map_err(|error| match error {
        ConnectionError::TransportError(it)
            if it.code == TransportErrorCode::crypto(AlertDescription::UnknownCA.into()) =>
        {
            io::Error::other(MISMATCH)
        }
        other => other.into(),
    })?;
    let mut streams = Vec::new();
    for _ in 0..PIPES {
        streams.push(connection.open_bi().await?);
    }
    // The gateway learns of a stream when that or a later one carries something. Eight zeros are an
    // empty frame.
    if let Some((last, _)) = streams.last_mut() {
        last.write_all(&[0; 8]).await?;
    }
    Ok(pipes(&connection, streams))
}

fn pipes(connection: &Connection, streams: Vec<(SendStream, RecvStream)>) -> Pipes {
    let _ = streams.first().map(|(first, _)| first.set_priority(1));
    let turns = PollSemaphore::new(Arc::new(Semaphore::new(1)));
    let pipe = |(number, (to, from))| {
        Box::new(QuicPipe {
            connection: connection.clone(),
            to,
            from,
            turns: (number > 0).then(|| turns.clone()),
            turn: None,
        }) as _
    };
    streams.into_iter().enumerate().map(pipe).collect()
}

fn transport(incoming_streams: u32, window: u32) -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(incoming_streams.into())
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(WINDOW.into())
        .receive_window(window.into())
        .send_window(MIN_SEND_WINDOW)
        .max_idle_timeout((SILENCE_LIMIT * 2).try_into().ok())
        .congestion_controller_factory(Arc::new(BbrConfig::default()));
    Arc::new(config)
}

impl Pipe for QuicPipe {
    fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> Poll<io::Result<()>> {
        let mut total = 0;
        while total < READ_SIZE {
            let mut chunks = [const { Bytes::new() }; 32];
            let count = ready!(pin!(self.from.read_chunks(&mut chunks)).poll(cx))?;
            let count = count.ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the other end has closed the connection",
                )
            })?;
            for chunk in &chunks[..count] {
                sink(chunk)?;
                total += chunk.len();
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context, from: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        if let (Some(turns), None) = (&mut self.turns, &self.turn) {
            self.turn = ready!(turns.poll_acquire(cx));
        }
        while let Some(first) = from.front_mut() {
            let Poll::Ready(count) = Pin::new(&mut self.to).poll_write(cx, first)? else {
                // quinn takes a whole send window, however slow the path, and that delays the lane.
                let window = self.connection.stats().path.cwnd.saturating_mul(3);
                self.connection
                    .set_send_window(window.clamp(MIN_SEND_WINDOW, WINDOW.into()));
                return Poll::Pending;
            };
            first.advance(count);
            from.pop_front_if(|it| it.is_empty());
        }
        self.turn = None;
        Poll::Ready(Ok(()))
    }
}
