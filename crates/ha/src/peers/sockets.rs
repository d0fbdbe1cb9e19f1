//! The sockets between agents.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A connection whose other end has gone is closed after this.
pub const DEAD_CONNECTION: Duration = Duration::from_secs(10);
/// DSCP CS6, as routing protocols use.
const NETWORK_CONTROL: u32 = 0xc0;

/// A non-blocking socket that sends from the address where this node listens, since that is the one
/// that its peers know.
pub fn toward(peer: SocketAddr, listen: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(peer), kind, None)?;
    socket.set_nonblocking(true)?;
    if listen.is_ipv4() == peer.is_ipv4() && !listen.ip().is_unspecified() {
        socket.bind(&SocketAddr::new(listen.ip(), 0).into())?;
    }
    match (kind == Type::DGRAM, peer.is_ipv4()) {
        (true, true) => socket.set_tos_v4(NETWORK_CONTROL)?,
        (true, false) => socket.set_tclass_v6(NETWORK_CONTROL)?,
        (false, _) => {}
    }
    Ok(socket)
}

pub async fn connect(peer: SocketAddr, listen: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpSocket::from_std_stream(toward(peer, listen, Type::STREAM)?.into());
    let stream = socket.connect(peer).await?;
    watch_over(&stream)?;
    Ok(stream)
}

pub fn watch_over(stream: &TcpStream) -> io::Result<()> {
    let (socket, pause) = (SockRef::from(stream), DEAD_CONNECTION / 4);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(pause).with_interval(pause))?;
    socket.set_tcp_user_timeout(Some(DEAD_CONNECTION))
}

/// `[::]` takes both families, or IPv4 alone on a kernel without IPv6.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// A list may name the node itself. Its greeting would show that, but only after it had counted
/// as a peer that came and went.
pub fn leads_here(address: SocketAddr, listen: SocketAddr) -> bool {
    let ip = address.ip();
    let is_local = || {
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        interfaces.filter_map(|it| it.address).any(|it| {
            it.as_sockaddr_in().is_some_and(|it| it.ip() == ip)
                || it.as_sockaddr_in6().is_some_and(|it| it.ip() == ip)
        })
    };
    address == listen
        || address.port() == listen.port() && listen.ip().is_unspecified() && is_local()
}
