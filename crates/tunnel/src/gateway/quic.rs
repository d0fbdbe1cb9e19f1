//! Accepts connectors on one QUIC port.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::{Endpoint, Incoming};
use tokio::task::JoinSet;
use tracing::warn;

use super::session::{self, Caller};
use super::state::State;
use crate::carrier::quic_socket::SharedSocket;
use crate::carrier::{Carrier, quic};

/// Of the connectors that have yet to show their key: in all, and from one address or IPv6 /64.
const MAX_STRANGERS: usize = 1024;
const MAX_STRANGERS_PER_SOURCE: usize = 64;
const IDENTITY_RETRY: Duration = Duration::from_secs(5);

/// Ends the sessions on it, also when its task is cancelled.
struct Closing(Endpoint);

/// Returns when the edge stops.
pub async fn serve(state: Arc<State>, socket: UdpSocket, is_floating: bool) {
    let identity = loop {
        match state.identity().await {
            Ok(identity) => break identity,
            Err(_) => tokio::time::sleep(IDENTITY_RETRY).await,
        }
    };
    let socket = SharedSocket::new(socket, state.tag, state.current.clone());
    let endpoint = match socket.and_then(|it| quic::listen(it, identity)) {
        Ok(endpoint) => Closing(endpoint),
        Err(error) => return warn!("connectors cannot use QUIC: {error}"),
    };
    let (mut strangers, mut by_source) = (JoinSet::new(), HashMap::<_, usize>::new());
    let mut phase = state.phase.subscribe();
    loop {
        tokio::select! {
            Some(incoming) = endpoint.0.accept() => {
                let source = source_of(incoming.remote_address().ip());
                if !incoming.remote_address_validated() {
                    // Anyone can forge a source, so nothing is kept for one that has not answered.
                    let _ = incoming.retry();
                } else if strangers.len() < MAX_STRANGERS && by_source.get(&source) < Some(&MAX_STRANGERS_PER_SOURCE) {
                    *by_source.entry(source).or_default() += 1;
                    let admission = admit(state.clone(), incoming, is_floating);
                    strangers.spawn(async move { (admission.await, source).1 });
                }
            }
            Some(Ok(source)) = strangers.join_next() => match by_source.get_mut(&source) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(by_source.remove(&source)),
            },
            _ = phase.wait_for(|it| it.is_closed) => break,
        }
    }
    endpoint.0.close(0_u8.into(), b"");
    endpoint.0.wait_idle().await;
}

async fn admit(state: Arc<State>, incoming: Incoming, is_floating: bool) {
    let caller = Caller {
        peer: incoming.remote_address(),
        carrier: Carrier::Quic,
        is_floating,
    };
    let mut connection = None;
    let pipes = async { quic::accept(connection.insert(incoming.await?)).await };
    if session::admit(&state, caller, pipes).await {
        connection.iter().for_each(quic::trust);
    }
}

fn source_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close(0_u8.into(), b"");
    }
}
