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

pub async fn relay(shared: &Shared, client: &Client, host: Arc<Host>, connection: Connection) {
    let (mut timer, mut outcome) = (Timer::default(), Outcome::default());
    let mut transfer = Transfer::new(shared, client, &mut timer, Upload::tunnel());
    let decision = decide_relay(&mut transfer, host, &mut Trace(None));
    let _active = transfer.hops.first().map(|it| it.route().stats.start());
    let relayed = match decision {
        Ok(()) => connect(&mut transfer, connection).await.map_err(Stop::from),
        Err(stop) => Err(stop),
    };
    match relayed {
        Ok(()) => {}
        Err(Stop::Refuse(refusal)) => outcome.refuse(refusal),
        Err(Stop::Close(reason)) => (outcome.reason, outcome.is_refusal) = (reason, true),
        Err(Stop::Answer(answer)) => (outcome.reason, outcome.is_refusal) = (answer.reason, true),
    }
    outcome.record(&mut transfer, None);
}

async fn connect(transfer: &mut Transfer<'_>, mut client: Connection) -> Result<(), Refusal> {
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
    transfer.tunnel(None, &mut upstream, &mut client).await
}
