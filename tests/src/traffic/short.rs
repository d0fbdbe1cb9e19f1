//! Connections that open, carry one message and close, one after the other.

use std::io::ErrorKind;
use std::time::Duration;

use super::{Shared, Traffic};
use crate::{Client, Echo, FAMILIES, Netns, Protocol};

/// Long enough for TCP to send a lost SYN again, several times.
const STALL: Duration = Duration::from_secs(30);
/// A failover may lose a connection that is just opening, and the next one should follow soon.
const LOST: Duration = Duration::from_secs(3);

pub fn run(netns: &Netns, shared: &Shared) {
    let kinds = Protocol::ALL.map(|protocol| FAMILIES.map(|family| (protocol, family)));
    for (number, (protocol, family)) in kinds.concat().into_iter().cycle().enumerate() {
        if !shared.pace(15) {
            return;
        }
        let client = Client::new(netns, family.allowed);
        let client = match protocol {
            _ if shared.expects_failover => client.timeout(LOST),
            Protocol::Tcp => client.timeout(STALL),
            Protocol::Udp => client,
        };
        let server = (family.public, Traffic::SHORT_PORT);
        let message = format!("connection {number}").into_bytes();
        let outcome = match protocol {
            Protocol::Tcp => client.tcp(server).and_then(|flow| flow.echo(&message)),
            Protocol::Udp => client.udp(server).and_then(|flow| {
                let has_stray = flow.echo_past(&message, Echo::UNRECORDED)?;
                shared.tally().late_answers += u64::from(has_stray);
                Ok(())
            }),
        };
        match outcome {
            Ok(()) => shared.tally().short_connections += 1,
            Err(error) if protocol == Protocol::Udp && error.kind() == ErrorKind::WouldBlock => {
                shared.tally().gaps += 1;
            }
            Err(error) if shared.expects_failover && error.kind() != ErrorKind::InvalidData => {
                shared.tally().lost_connections += 1;
            }
            Err(error) => {
                return shared.fault(format!(
                    "{protocol:?} connection {number} to {server:?}: {error}"
                ));
            }
        }
    }
}
