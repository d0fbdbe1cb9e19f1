//! Accepts the peers' subscriptions, and serves them this node's reports and flows.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::convert::Infallible;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;
use tracing::warn;

use super::context::{Context, Event, HANDSHAKE_TIMEOUT, within};
use super::sockets;
use crate::channel::{Channel, Error};
use crate::report::{Greeting, Topic};

/// So many handshakes may be under way from each peer's address, and so many from all others together.
/// A further one ends the oldest, so connections that send nothing keep no peer out.
const HANDSHAKES: usize = 32;

type Opened = (IpAddr, Result<(Channel, Greeting), Error>);

pub struct Server {
    pub context: Rc<Context>,
    /// The addresses of the peers.
    pub known: watch::Receiver<BTreeSet<IpAddr>>,
}

impl Server {
    /// Returns only if a task panics.
    pub async fn run(self, listener: TcpListener) -> anyhow::Error {
        let mut handshakes = JoinSet::new();
        let mut under_way: HashMap<Option<IpAddr>, VecDeque<AbortHandle>> = HashMap::new();
        let mut subscriptions = JoinSet::new();
        let mut latest: HashMap<(String, Topic), AbortHandle> = HashMap::new();
        loop {
            let opened = tokio::select! {
                accepted = listener.accept() => {
                    match accepted {
                        Ok((stream, from)) => {
                            let from = from.ip().to_canonical();
                            let peer = self.known.borrow().get(&from).copied();
                            let queue = under_way.entry(peer).or_default();
                            queue.retain(|task| !task.is_finished());
                            if queue.len() >= HANDSHAKES {
                                queue.pop_front().iter().for_each(AbortHandle::abort);
                            }
                            let handshake = open(self.context.clone(), stream, from);
                            queue.push_back(handshakes.spawn_local(handshake));
                        }
                        Err(error) => {
                            warn!("cannot accept a peer: {error}");
                            sleep(Duration::from_millis(200)).await;
                        }
                    }
                    continue;
                }
                Some(opened) = handshakes.join_next() => opened,
                Some(ended) = subscriptions.join_next() => match ended {
                    Err(error) if error.is_panic() => Err(error),
                    _ => {
                        latest.retain(|_, task| !task.is_finished());
                        continue;
                    }
                },
            };
            let (from, (channel, greeting)) = match opened {
                Ok((from, Ok(opened))) => (from, opened),
                Ok((from, Err(error))) => {
                    self.context.tell(Event::Refused(from, error));
                    continue;
                }
                Err(error) if error.is_cancelled() => continue,
                Err(panic) => return anyhow!(panic),
            };
            // A peer that subscribes again has given up its earlier connection.
            let key = (greeting.name.clone(), greeting.topic);
            let task =
                subscriptions.spawn_local(serve(self.context.clone(), from, channel, greeting));
            if let Some(earlier) = latest.insert(key, task) {
                earlier.abort();
            }
        }
    }
}

async fn open(context: Rc<Context>, stream: TcpStream, from: IpAddr) -> Opened {
    let opened = within(HANDSHAKE_TIMEOUT, async {
        sockets::watch_over(&stream)?;
        let mut channel = Channel::accept(stream, &context.key).await?;
        let greeting = context.greet(&mut channel, Topic::Unknown).await?;
        Ok((channel, greeting))
    });
    (from, opened.await)
}

async fn serve(context: Rc<Context>, from: IpAddr, channel: Channel, greeting: Greeting) {
    let error = match greeting.topic {
        Topic::Reports => {
            let theirs = Duration::from_millis(greeting.heartbeat_millis.max(10).into());
            context.tell(Event::Accepted(from, greeting));
            let Err(error) = send_reports(&context, channel, theirs).await;
            error
        }
        Topic::Flows => context.replication.serve(&greeting.name, channel).await,
        Topic::Unknown => return,
    };
    context.tell(Event::Refused(from, error));
}

/// Heartbeats go as often as the subscriber expects them.
async fn send_reports(
    context: &Context,
    mut channel: Channel,
    heartbeat: Duration,
) -> Result<Infallible, Error> {
    let mut reports = context.report.clone();
    reports.mark_changed();
    loop {
        let message = tokio::select! {
            biased;
            Ok(()) = reports.changed() => reports.borrow_and_update().clone(),
            () = sleep(heartbeat) => Default::default(),
            // A subscriber sends nothing that this release reads. This sees it leave.
            received = channel.receiver.receive() => {
                received?;
                continue;
            }
        };
        channel.sender.send(&message).await?;
    }
}
