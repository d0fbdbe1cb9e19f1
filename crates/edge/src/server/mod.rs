//! Serves one client's connection: TLS if its port has that, and then HTTP or a relay.

mod http1;
mod http2;
mod tls;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::{Instant, timeout_at};

use self::tls::Handshake;
use crate::proxy::{self, Client, Outcome};
use crate::reason::Reason;
use crate::shared::Shared;
use crate::wire::http1::Connection;
use crate::wire::socket::Socket;

/// Enough of HTTP/2's preface to tell it from any request.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// How long an idle connection stays open in a drain. Its next request is told to close it, so a
/// busy client never finds it closed.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn serve(shared: &Shared, socket: Socket, client: SocketAddr, local: SocketAddr) {
    let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    let Some(port) = shared.routing.load().ports.get(&plain(local)).cloned() else {
        return (shared.stats.unrouted).add_refusal(Reason::PortNotPublished.name());
    };
    let mut client = Client::new(plain(client), port);
    let address = client.connection.client.ip();
    let seat = match shared.admission.admit(address, &shared.options) {
        Ok(seat) => seat,
        Err(reason) => return Outcome::record_unrouted(shared, &client, reason.into(), false),
    };
    client.source = seat.source.clone();
    let deadline = Instant::now() + shared.options.header_timeout;
    let (connection, is_http2) = if client.port.is_tls {
        let handshake = Box::pin(timeout_at(
            deadline,
            tls::accept(shared, &mut client, socket),
        ))
        .await;
        match handshake.unwrap_or_else(|_| Err(Some(Reason::ClientTimeout.into()))) {
            Ok(Handshake::Http(socket, is_http2)) => {
                (Connection::new(socket, BytesMut::new()), is_http2)
            }
            Ok(Handshake::Relay(host, socket, unread)) => {
                let connection = Connection::new(socket, unread);
                return Box::pin(proxy::relay(shared, &client, host, connection)).await;
            }
            Err(Some(refusal)) => return Outcome::record_unrouted(shared, &client, refusal, false),
            Err(None) => return,
        }
    } else {
        let mut connection = Connection::new(socket, BytesMut::new());
        let is_http2 = timeout_at(deadline, starts_with_preface(&mut connection)).await;
        (connection, is_http2.unwrap_or(false))
    };
    // Boxed, so that a connection holds the state of its own protocol alone.
    match is_http2 {
        true => Box::pin(http2::serve(shared, &client, connection, deadline)).await,
        false => Box::pin(http1::serve(shared, &client, connection, deadline)).await,
    }
}

async fn starts_with_preface(connection: &mut Connection) -> bool {
    poll_fn(|cx| {
        while connection.input().len() < PREFACE.len() && PREFACE.starts_with(connection.input()) {
            if ready!(connection.poll_fill(cx)).unwrap_or(0) == 0 {
                break;
            }
        }
        Poll::Ready(connection.input().starts_with(PREFACE))
    })
    .await
}
