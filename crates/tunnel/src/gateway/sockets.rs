//! The edge's UDP sockets. The agent binds them, since the edge may not bind a low port.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smartnat_core::edge::Port;
use smartnat_edge::lock::lock;
use socket2::SockRef;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::state::State;
use super::{quic, udp};
use crate::carrier::quic::SOCKET_BUFFER;

/// A port that could not be bound is asked for again after this long, at the agent's next turn.
const RETRY: Duration = Duration::from_secs(5);

pub struct Sockets {
    state: Arc<State>,
    ports: Mutex<BTreeMap<SocketAddr, (Port, Stage)>>,
}

enum Stage {
    Missing,
    Requested,
    Failed(Instant, String),
    Serving(AbortOnDropHandle<()>),
}

impl Sockets {
    pub fn new(state: Arc<State>) -> Self {
        Self {
            state,
            ports: Mutex::default(),
        }
    }

    pub fn want(&self, wanted: &[Port]) {
        self.edit(|ports| {
            let mut old = std::mem::take(ports);
            for port in wanted {
                let same = old.remove(&port.address).filter(|it| it.0 == *port);
                ports.insert(port.address, same.unwrap_or((port.clone(), Stage::Missing)));
            }
        });
    }

    /// An edge that has been replaced leaves the relayed ports to its successor. It keeps QUIC's, for
    /// the sessions that it still has.
    pub fn follow_phase(&self) {
        let is_replaced = self.state.phase.borrow().is_replaced;
        self.edit(|ports| {
            let relayed = ports
                .values_mut()
                .filter(|it| is_replaced && it.0.relay.is_some());
            relayed.for_each(|it| it.1 = Stage::Missing);
        });
    }

    pub fn forget_requests(&self) {
        let mut ports = lock(&self.ports);
        let requested = ports
            .values_mut()
            .filter(|it| matches!(it.1, Stage::Requested));
        requested.for_each(|it| it.1 = Stage::Missing);
    }

    pub fn take_missing(&self) -> Vec<SocketAddr> {
        let (mut ports, mut missing) = (lock(&self.ports), Vec::new());
        for (address, (_, stage)) in ports.iter_mut().filter(|_| self.is_current()) {
            match stage {
                Stage::Missing => *stage = Stage::Requested,
                Stage::Failed(since, _) if since.elapsed() >= RETRY => *since = Instant::now(),
                _ => continue,
            }
            missing.push(*address);
        }
        missing
    }

    pub fn add(&self, address: SocketAddr, socket: Result<OwnedFd, String>) {
        self.edit(|ports| {
            let Some((port, stage @ (Stage::Requested | Stage::Failed(..)))) =
                ports.get_mut(&address)
            else {
                return;
            };
            let task =
                socket.and_then(|it| self.serve(port, it.into()).map_err(|it| it.to_string()));
            if let (Err(why), Stage::Requested) = (&task, &stage) {
                warn!("cannot serve udp://{address}, and will retry: {why}");
            }
            *stage = task.map_or_else(|why| Stage::Failed(Instant::now(), why), Stage::Serving);
        });
    }

    /// Returns when the QUIC endpoints have said goodbye. Close the phase first.
    pub async fn close(&self) {
        let ports = std::mem::take(&mut *lock(&self.ports));
        for (port, stage) in ports.into_values() {
            if let (None, Stage::Serving(task)) = (port.relay, stage) {
                let _ = task.await;
            }
        }
    }

    fn is_current(&self) -> bool {
        self.state.current.load(Ordering::Relaxed) == self.state.tag
    }

    fn serve(&self, port: &Port, socket: UdpSocket) -> std::io::Result<AbortOnDropHandle<()>> {
        socket.set_nonblocking(true)?;
        let _ = SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER);
        let _ = SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER);
        Ok(AbortOnDropHandle::new(match port.relay {
            Some(_) => tokio::spawn(udp::serve(
                self.state.edge.clone(),
                socket.try_into()?,
                port.address,
            )),
            None => tokio::spawn(quic::serve(self.state.clone(), socket, port.is_floating)),
        }))
    }

    fn edit(&self, edit: impl FnOnce(&mut BTreeMap<SocketAddr, (Port, Stage)>)) {
        let mut ports = lock(&self.ports);
        edit(&mut ports);
        let outcomes = ports.values().filter_map(|(port, stage)| {
            let binding = port.relay.as_ref()?.rsplit('/').next()?.into();
            match stage {
                Stage::Serving(_) => Some((binding, Ok(()))),
                Stage::Failed(_, why) => {
                    Some((binding, Err(format!("it cannot bind the port: {why}"))))
                }
                Stage::Missing | Stage::Requested => None,
            }
        });
        let outcomes = outcomes.collect();
        self.state
            .udp
            .send_if_modified(|old| std::mem::replace(old, outcomes) != *old);
        self.state.news.send_replace(());
    }
}
