//! A TCP server whose every byte a test writes.

use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::{Netns, scaled};

/// So that a script's thread ends even if its peer never does.
const PATIENCE: Duration = Duration::from_secs(60);

/// Stops listening when it is dropped.
pub struct RawServer(Arc<TcpListener>);

impl RawServer {
    /// Runs `script` for each connection, on a thread of its own.
    pub fn start(
        netns: &Netns,
        port: u16,
        script: impl Fn(TcpStream) + Send + Sync + 'static,
    ) -> Self {
        let (listener, script) = (Arc::new(listen(netns, port)), Arc::new(script));
        let server = Self(listener.clone());
        thread::spawn(move || {
            while let Ok((socket, _)) = listener.accept() {
                let _ = socket.set_nodelay(true);
                let _ = socket.set_read_timeout(Some(scaled(PATIENCE)));
                let script = script.clone();
                thread::spawn(move || script(socket));
            }
        });
        server
    }
}

impl Drop for RawServer {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.0).shutdown(Shutdown::Both);
    }
}

/// On every address of both families.
pub(super) fn listen(netns: &Netns, port: u16) -> TcpListener {
    let bound = netns.enter(|| {
        let socket = Socket::new(Domain::IPV6, Type::STREAM, None)?;
        socket.set_only_v6(false)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
        socket.listen(4096).map(|()| socket.into())
    });
    bound.unwrap_or_else(|error| panic!("cannot listen on port {port}: {error}"))
}
