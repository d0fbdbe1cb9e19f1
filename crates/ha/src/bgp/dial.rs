//! Opens the TCP connection to a router.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use smartnat_core::floating::BgpPeer;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::md5::Password;
use crate::hops;

/// Time for two SYNs. A new attempt reaches a router that has returned sooner than a third would.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1900);
/// Ends a connection whose router reads nothing, or is gone while the hold time is zero.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn dial(peer: &BgpPeer, secrets_dir: &Path) -> Result<TcpStream> {
    let router = SocketAddr::new(peer.address, peer.port);
    let socket = open(peer, router).context("cannot open a TCP socket")?;
    if let Some(name) = &peer.password_secret {
        let path = secrets_dir.join(name).join("password");
        let password = spawn_blocking(move || Password::read(&path)).await??;
        (password.protect(&socket, router))
            .context("cannot turn TCP MD5 on; use a kernel with CONFIG_TCP_MD5SIG")?;
    }
    if let Some(source) = peer.source_address {
        (socket.bind(&SocketAddr::new(source, 0).into())).with_context(|| {
            format!(
                "cannot use sourceAddress {source}; give an address of this node, and select only \
                 this node with nodeSelectors"
            )
        })?;
    }
    let connecting = TcpSocket::from_std_stream(socket.into()).connect(router);
    let outcome = timeout(CONNECT_TIMEOUT, connecting).await;
    (outcome.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))).map_err(|error| {
        anyhow!(
            "cannot connect to {router}: {error}; {}",
            remedy(peer, &error)
        )
    })
}

fn open(peer: &BgpPeer, router: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(router), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(STALL_TIMEOUT.max(peer.hold_time)))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL_TIMEOUT / 2))?;
    let limit = if is_direct(peer) { 1 } else { hops::MOST };
    hops::prepare(&socket, peer.address, limit)?;
    Ok(socket)
}

fn is_direct(peer: &BgpPeer) -> bool {
    peer.my_asn != peer.peer_asn && !peer.is_multihop
}

fn remedy(peer: &BgpPeer, error: &io::Error) -> String {
    let cause = match (error.kind(), &peer.password_secret) {
        (ErrorKind::ConnectionRefused, _) => {
            return "start BGP on the router, and check peerPort".into();
        }
        // A segment with the wrong signature, or with none, gets no answer at all.
        (ErrorKind::TimedOut, Some(_)) => "check that the router is up and has the same password",
        (ErrorKind::TimedOut, None) => {
            "check that the router is up, and set passwordSecret if it has a password"
        }
        _ => "check peerAddress and this node's route to it",
    };
    if is_direct(peer) {
        format!("{cause}. A router on another link needs ebgpMultiHop")
    } else {
        cause.into()
    }
}
