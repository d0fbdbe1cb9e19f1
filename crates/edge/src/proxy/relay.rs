//! Relays a whole connection, for a host that is not HTTP.

use std::sync::Arc;

use bytes::BytesMut;

use super::attempts::Attempts;
use super::client::Client;
use super::decide::{Stop, Trace, decide_relay};
use super::outcome::Outcome;
use super::transfer::Transfer;
use super::upload::Upload;
use crate::reason::{Reason, Refusal};
use crate::routing::Host;
use crate::shared::Shared;
use crate::wait::Timer;
use crate::wire::http1::Connection;

pub async fn relay(shared: &Shared, client: &Client, host: Arc<Host>, mut connection: Connection) {
    let (mut timer, mut outcome) = (Timer::default(), Outcome::default());
    let mut transfer = Transfer::new(shared, client, &mut timer, Upload::tunnel());
    let decision = decide_relay(&mut transfer, host, &mut Trace(None));
    let _active = transfer.hops.first().map(|it| it.route().stats.start());
    let relayed = match decision {
        Ok(()) => connect(&mut transfer, &mut connection)
            .await
            .map_err(Stop::from),
        Err(stop) => Err(stop),
    };
    if relayed.is_err() && crosses_tunnel(&transfer) {
        connection.into_parts().0.abort();
    }
    match relayed {
        Ok(()) => {}
        Err(Stop::Refuse(refusal)) => outcome.refuse(refusal),
        Err(Stop::Close(reason)) => (outcome.reason, outcome.is_refusal) = (reason, true),
        Err(Stop::Answer(answer)) => (outcome.reason, outcome.is_refusal) = (answer.reason, true),
    }
    outcome.record(&mut transfer, None);
}

async fn connect(transfer: &mut Transfer<'_>, client: &mut Connection) -> Result<(), Refusal> {
    let host = transfer.hops.last().ok_or(Reason::NoRoute)?.host.clone();
    let backend = host.routes[0].backend().ok_or(Reason::NoRoute)?;
    let mut attempts = Attempts::new(backend, host.options(0), &transfer.shared.stats);
    transfer.set_timeouts(host.options(0));
    backend.service.resolve().await;
    let socket = loop {
        let (pod, from) = (attempts.next_pod()?, &transfer.client.connection);
        transfer.upstream = Some(pod.address);
        let dialing = (backend.dialer).dial(pod.address, from, false, attempts.connect_timeout);
        match dialing.await {
            Ok(socket) => break socket,
            Err(error) => attempts.note_no_connection(&pod, &error),
        }
    };
    let mut upstream = Connection::new(socket, BytesMut::new());
    upstream.become_tunnel();
    client.become_tunnel();
    let relayed = transfer.tunnel(None, &mut upstream, client).await;
    if relayed.is_err() && crosses_tunnel(transfer) {
        upstream.into_parts().0.abort();
    }
    relayed
}

/// The far end sees no TCP connection of the client's, so a failure must reach it as a reset.
fn crosses_tunnel(transfer: &Transfer) -> bool {
    transfer.client.only_host.is_some() || transfer.hops.iter().any(|it| it.host.is_remote())
}
