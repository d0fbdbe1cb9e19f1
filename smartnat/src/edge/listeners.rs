//! The sockets that the kernel steers connections to. Their own addresses do not matter.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use smartnat_edge::Edge;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// By default, Linux gives up on a handshake after 63 s.
const ADOPTION: Duration = Duration::from_secs(70);

pub struct Listeners {
    pub own: Vec<OwnedFd>,
    edge: Edge,
    /// `None` once the edge accepts no more.
    accepting: Mutex<Option<JoinSet<()>>>,
}

impl Listeners {
    pub fn bind(edge: &Edge) -> Result<Self> {
        let ipv4 = listen(Ipv4Addr::LOCALHOST.into());
        let mut own = vec![ipv4.context("cannot listen on 127.0.0.1; bring the interface lo up")?];
        match listen(Ipv6Addr::LOCALHOST.into()) {
            Ok(ipv6) => own.push(ipv6),
            Err(error) => warn!("cannot listen on ::1, so no IPv6 address is served: {error}"),
        }
        let listeners = Self {
            own,
            edge: edge.clone(),
            accepting: Mutex::new(Some(JoinSet::new())),
        };
        for listener in &listeners.own {
            listeners.accept(listener.try_clone()?, Duration::MAX)?;
        }
        Ok(listeners)
    }

    /// Serves the connections that wait in another edge's listener, or are still on their way there.
    pub fn adopt(&self, listener: OwnedFd) {
        if let Err(error) = self.accept(listener, ADOPTION) {
            warn!("cannot take over the connections that wait for the last edge: {error}");
        }
    }

    /// The sockets stay open, so connections wait in them for the next edge.
    pub async fn stop(&self) {
        let tasks = self.accepting().take();
        tasks.unwrap_or_default().shutdown().await;
    }

    fn accept(&self, listener: OwnedFd, duration: Duration) -> io::Result<()> {
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        let (listener, edge) = (TcpListener::from_std(listener)?, self.edge.clone());
        if let Some(tasks) = &mut *self.accepting() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(async move {
                let _ = timeout(duration, edge.accept(&listener)).await;
            });
        }
        Ok(())
    }

    fn accepting(&self) -> MutexGuard<'_, Option<JoinSet<()>>> {
        self.accepting
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn listen(address: IpAddr) -> io::Result<OwnedFd> {
    let address = SocketAddr::new(address, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
