//! What the tasks of all connections share, and what they tell the election.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use smartnat_api::field;
use tokio::sync::{mpsc, watch};

use crate::channel::{self, Channel};
use crate::liveness::Timers;
use crate::replication::Replication;
use crate::report::{Greeting, Report, Topic};
use smartnat_dataplane::Key;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_NAME: usize = 253;

pub struct Context {
    pub key: Key,
    pub listen: SocketAddr,
    pub timers: Timers,
    pub greeting: Greeting,
    /// This node's report, encoded.
    pub report: watch::Receiver<Arc<[u8]>>,
    pub replication: Replication,
    pub events: mpsc::UnboundedSender<Event>,
}

pub enum Event {
    /// From the task with this id, which dials one peer.
    Dialled(u64, Dialled),
    /// An agent with the key has subscribed to this node's reports from this address.
    Accepted(IpAddr, Greeting),
    /// A connection from this address was refused.
    Refused(IpAddr, channel::Error),
}

pub enum Dialled {
    Greeted(Greeting),
    /// A report, or with `None` a heartbeat.
    Heard(Option<Arc<Report>>),
    Copied,
    /// The connection for this topic has failed, and is dialled again.
    Failed(Topic, channel::Error),
}

impl Context {
    pub fn tell(&self, event: Event) {
        // The receiver is dropped only as the thread ends.
        let _ = self.events.send(event);
    }

    /// Both ends send before they read.
    pub async fn greet(
        &self,
        channel: &mut Channel,
        topic: Topic,
    ) -> Result<Greeting, channel::Error> {
        let own = Greeting {
            topic,
            ..self.greeting.clone()
        };
        let own = serde_json::to_vec(&own).map_err(std::io::Error::from)?;
        channel.sender.send(&own).await?;
        let greeting: Greeting = decode(&channel.receiver.receive().await?)?;
        let is_plain = |it: &str| it.len() <= LONGEST_NAME && !it.contains(field::is_control);
        match is_plain(&greeting.name) && is_plain(&greeting.version) {
            true => Ok(greeting),
            false => Err(channel::Error::Damaged),
        }
    }
}

pub fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T, channel::Error> {
    serde_json::from_slice(message).map_err(|_| channel::Error::Damaged)
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, channel::Error>>,
) -> Result<T, channel::Error> {
    let late = || std::io::Error::from(std::io::ErrorKind::TimedOut).into();
    (tokio::time::timeout(limit, work).await).unwrap_or_else(|_| Err(late()))
}
