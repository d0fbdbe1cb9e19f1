//! Tells users and other nodes what became of each object.

pub mod election;
pub mod node_lease;
pub mod publisher;
pub mod reserver;
mod update;
pub mod write;

use std::time::Duration;

use tracing::{info, warn};

use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::Condition;

/// Longer than this, a request is given up and made again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A reservation that is in order only repeats what its owner says.
pub fn is_news(id: &Id, ready: &Condition) -> bool {
    id.kind != Kind::PortReservation || ready.status != "True"
}

pub fn log_transition(id: &Id, ready: &Condition) {
    let Condition {
        reason, message, ..
    } = ready;
    if ready.status == "True" {
        info!("{id} is ready: {message}");
    } else {
        warn!("{id} is not ready ({reason}): {message}");
    }
}

/// The server's own words, where there are any.
fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests;
