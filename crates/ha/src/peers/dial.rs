//! Subscribes to one peer's reports, and to its flows.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::context::{Context, Dialled, Event, HANDSHAKE_TIMEOUT, decode, within};
use super::sockets::{self, DEAD_CONNECTION};
use crate::channel::{Channel, Error};
use crate::report::{Greeting, Report, Topic};

/// A new connection sends its SYN sooner than one that has backed off.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const REDIAL: Duration = Duration::from_secs(1);
const FIRST_REDIAL: Duration = Duration::from_millis(50);

pub struct Dialler {
    pub context: Rc<Context>,
    pub id: u64,
    pub peer: SocketAddr,
    /// Cuts the pause between two attempts short.
    pub nudge: Rc<Notify>,
    /// The maps are ready for this peer's flows.
    pub may_import: watch::Receiver<bool>,
}

impl Dialler {
    pub async fn run(self) {
        let mut pause = FIRST_REDIAL;
        loop {
            let error = match self.open(Topic::Reports).await {
                Ok((channel, greeting)) => {
                    let name = greeting.name.clone();
                    self.tell(Dialled::Greeted(greeting));
                    let Err(error) = tokio::select! {
                        ended = self.follow_reports(channel, &name) => ended,
                        never = self.follow_flows(&name) => Ok(never),
                    };
                    if error.reason().is_none() {
                        pause = FIRST_REDIAL;
                    }
                    error
                }
                Err(error) => error,
            };
            self.tell(Dialled::Failed(Topic::Reports, error));
            tokio::select! {
                () = sleep(pause) => pause = REDIAL.min(pause * 2),
                () = self.nudge.notified() => {}
            }
        }
    }

    async fn follow_reports(&self, mut channel: Channel, name: &str) -> Result<Infallible, Error> {
        let mut has_report = false;
        let patience = DEAD_CONNECTION.max(self.context.timers.heartbeat * 10);
        loop {
            let message = within(patience, channel.receiver.receive()).await?;
            let report = match message.is_empty() && has_report {
                true => None,
                false => Some(Arc::new(decode::<Report>(&message)?)),
            };
            if report.as_ref().is_some_and(|it| it.member.name != name) {
                return Err(Error::Damaged);
            }
            has_report = true;
            self.tell(Dialled::Heard(report));
        }
    }

    async fn follow_flows(&self, name: &str) -> Infallible {
        let mut pause = FIRST_REDIAL;
        loop {
            // The sender outlives this task.
            let _ = self.may_import.clone().wait_for(|it| *it).await;
            let error = match self.open(Topic::Flows).await {
                Ok((channel, _)) => {
                    let (events, id) = (self.context.events.clone(), self.id);
                    let copied = move || drop(events.send(Event::Dialled(id, Dialled::Copied)));
                    self.context.replication.follow(name, channel, copied).await
                }
                Err(error) => error,
            };
            self.tell(Dialled::Failed(Topic::Flows, error));
            sleep(pause).await;
            pause = REDIAL.min(pause * 2);
        }
    }

    async fn open(&self, topic: Topic) -> Result<(Channel, Greeting), Error> {
        let context = &self.context;
        let connect = async { Ok(sockets::connect(self.peer, context.listen).await?) };
        let stream = within(CONNECT_TIMEOUT, connect).await?;
        within(HANDSHAKE_TIMEOUT, async {
            let mut channel = Channel::connect(stream, &context.key).await?;
            let greeting = context.greet(&mut channel, topic).await?;
            Ok((channel, greeting))
        })
        .await
    }

    fn tell(&self, what: Dialled) {
        self.context.tell(Event::Dialled(self.id, what));
    }
}
