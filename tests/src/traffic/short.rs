//! Connections that open, carry one message and close, one after the other.

use std::io::ErrorKind;
use std::time::Duration;

use super::{Shared, Traffic};
use crate::{Client, FAMILIES, Netns, Protocol};

/// Long enough for TCP to send a lost SYN again, several times.
const STALL: Duration = Duration::from_secs(30);

pub fn run(netns: &Netns, shared: &Shared) {
    let kinds = Protocol::ALL.map(|protocol| FAMILIES.map(|family| (protocol, family)));
    for (number, (protocol, family)) in kinds.concat().into_iter().cycle().enumerate() {
        if !shared.pace(15) {
            return;
        }
        let client = Client::new(netns, family.allowed);
        let server = (family.public, Traffic::SHORT_PORT);
        let message = format!("connection {number}").into_bytes();
        let outcome = match protocol {
            Protocol::Tcp => client
                .timeout(STALL)
                .tcp(server)
                .and_then(|flow| flow.echo(&message)),
            Protocol::Udp => client.udp(server).and_then(|flow| flow.echo(&message)),
        };
        match outcome {
            Ok(()) => shared.tally().short_connections += 1,
            Err(error) if protocol == Protocol::Udp && error.kind() == ErrorKind::WouldBlock => {
                shared.tally().gaps += 1;
            }
            Err(error) => {
                return shared.fault(format!(
                    "{protocol:?} connection {number} to {server:?}: {error}"
                ));
            }
        }
    }
}
