//! Tells users and other nodes what became of each object.

mod describe;
pub mod election;
pub mod node_lease;
mod overview;
pub mod publisher;
mod update;
pub mod view;
mod write;

use std::time::Duration;

use tracing::{info, warn};

use crate::api::meta::Key;
use crate::api::status::Condition;

/// Longer than this, a request is given up and made again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub fn log_transition(key: &Key, ready: &Condition) {
    let Condition {
        reason, message, ..
    } = ready;
    if ready.status == "True" {
        info!("Mapping {key} is ready: {message}");
    } else {
        warn!("Mapping {key} is not ready ({reason}): {message}");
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
