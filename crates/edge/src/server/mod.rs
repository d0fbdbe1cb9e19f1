//! Serves one client's connection: TLS if its port has that, and then HTTP or a relay.

mod http1;
mod http2;
mod tls;
pub mod tunnelled;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use smartnat_core::edge::Port;
use tokio::time::{Instant, timeout_at};

use self::tls::Handshake;
use crate::proxy::{self, Client, Outcome};
use crate::reason::Reason;
use crate::routing::{Host, Routing};
use crate::shared::Shared;
use crate::wire::http1::Connection;
use crate::wire::socket::Socket;

/// Enough of HTTP/2's preface to tell it from any request.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// How long an idle connection stays open in a drain. Its next request is told to close it, so a
/// busy client never finds it closed.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn serve(shared: &Shared, socket: Socket, client: SocketAddr, local: SocketAddr) {
    if let Some((client, relayed)) = arrive(shared, |it| &it.ports, client, local) {
        serve_client(shared, socket, client, relayed).await;
    }
}

pub async fn serve_flow(shared: &Shared, socket: Socket, client: SocketAddr, local: SocketAddr) {
    if let Some((mut client, relayed @ Some(_))) = arrive(shared, |it| &it.udp_ports, client, local)
    {
        client.is_udp = true;
        serve_client(shared, socket, client, relayed).await;
    }
}

/// With the host that takes all connections of its port, if there is one.
fn arrive(
    shared: &Shared,
    ports: fn(&Routing) -> &HashMap<SocketAddr, Arc<Port>>,
    client: SocketAddr,
    local: SocketAddr,
) -> Option<(Client, Option<Arc<Host>>)> {
    let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    let routing = shared.routing.load();
    let port = ports(&routing)
        .get(&plain(local))
        .map(|it| (it, routing.relay_of(it)));
    let Some((port, host)) = port.filter(|(port, host)| port.relay.is_some() == host.is_some())
    else {
        (shared.stats.unrouted).add_refusal(Reason::PortNotPublished.name());
        return None;
    };
    Some((Client::new(plain(client), port.clone()), host.cloned()))
}

/// `relayed` is the host, if that is known already and is not HTTP.
async fn serve_client(
    shared: &Shared,
    socket: Socket,
    mut client: Client,
    relayed: Option<Arc<Host>>,
) {
    let address = client.connection.client.ip();
    let seat = match shared
        .admission
        .admit(address, client.is_udp, &shared.options)
    {
        Ok(seat) => seat,
        Err(reason) => return Outcome::record_unrouted(shared, &client, reason.into(), false),
    };
    client.source = seat.source.clone();
    if let Some(host) = relayed {
        let connection = Connection::new(socket, BytesMut::new());
        return Box::pin(proxy::relay(shared, &client, host, connection)).await;
    }
    let deadline = Instant::now() + shared.options.header_timeout;
    let (connection, is_http2) = if client.port.is_tls && !client.is_secure() {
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
            Ok(Handshake::Connector(socket, hello)) => {
                if let (Some(gateway), Socket::Tcp(stream)) = (shared.gateway.get(), socket) {
                    gateway
                        .clone()
                        .admit(stream, hello, client.port.clone())
                        .await;
                }
                return;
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
