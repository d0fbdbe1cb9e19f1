//! One session with one gateway.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use smartnat_api::status::Reason;
use smartnat_api::values;
use smartnat_core::tunnel::{Answers, ByWish, Drops, Refusal, Wishes};
use smartnat_edge::remote::Arrival;
use smartnat_edge::{Signal, TunnelStream};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::board::{Board, Live, Report};
use crate::carrier::{Carrier, Pipes};
use crate::message::{
    self, Hello, MAX_MESSAGE_BYTES, Open, Reader, ToConnector, ToGateway, VERSION, Welcome,
};
use crate::mux::{Acceptor, Mux, Stream};

/// A gateway that names more than this is not believed.
const MAX_OFFERS: usize = 256;
const MAX_ADDRESSES: usize = 64;
const MAX_REASONS: usize = 64;

/// Dropping it cuts it.
pub struct Session {
    pub live: Live,
    pub report: watch::Receiver<Report>,
    /// Has this session drain, while the others of its key go on.
    pub drain: watch::Sender<bool>,
    pub task: AbortOnDropHandle<Failure>,
}

pub enum Failure {
    Io(io::Error),
    Refused(Refusal),
}

struct Talk {
    board: Arc<Board>,
    from: Reader<ReadHalf<Stream>>,
    to: WriteHalf<Stream>,
    /// What is yet to be written. The gateway does not read while it writes, so this end must.
    unsent: BytesMut,
    report: watch::Sender<Report>,
    /// For the clients' connections.
    draining: Arc<Signal>,
    /// The last wishes that were sent, with their serial.
    sent: (u64, Arc<Wishes>),
}

impl Session {
    /// The pipes lead to the gateway that the key names, so it may have the key.
    pub async fn start(
        board: Arc<Board>,
        pipes: Pipes,
        carrier: Carrier,
        peer: String,
    ) -> Result<Self, Failure> {
        let draining = Arc::<Signal>::default();
        let (mux, control, driver) =
            Mux::new(pipes, Some(acceptor(board.clone(), draining.clone())));
        let mut driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let (from, to) = tokio::io::split(control);
        let (report, drain) = (watch::Sender::default(), watch::Sender::new(false));
        let mut talk = Talk {
            board,
            from: Reader::new(from),
            to,
            unsent: BytesMut::new(),
            report,
            draining,
            sent: Default::default(),
        };
        talk.greet().await?;
        let (report, drains) = (talk.report.subscribe(), drain.subscribe());
        let task = tokio::spawn(async move {
            let Err(failure) = talk.run(drains).await;
            match failure {
                // The driver knows why the control stream has failed.
                Failure::Io(error) if error.kind() == ErrorKind::ConnectionReset => {
                    let cause =
                        tokio::time::timeout(std::time::Duration::from_millis(100), &mut driver)
                            .await;
                    Failure::Io(cause.ok().and_then(Result::ok).unwrap_or(error))
                }
                other => other,
            }
        });
        Ok(Self {
            live: Live { mux, carrier, peer },
            report,
            drain,
            task: AbortOnDropHandle::new(task),
        })
    }
}

/// A stream names a wish and never an address, so a gateway can reach only this key's upstreams.
fn acceptor(board: Arc<Board>, draining: Arc<Signal>) -> Acceptor {
    let budget = board.budget.clone();
    let serve = move |mut stream: Stream, payload: Vec<u8>| {
        let open = serde_json::from_slice::<Open>(&payload).ok();
        let Some(Open { wish, origin }) = open.filter(|it| board.serves(&it.wish)) else {
            return stream.abort();
        };
        let (edge, draining) = (board.settings.edge.clone(), draining.clone());
        tokio::spawn(async move {
            edge.serve_tunnelled(Box::new(stream), Arrival { host: wish, origin }, draining)
                .await
        });
    };
    Acceptor {
        budget,
        serve: Box::new(serve),
    }
}

impl Talk {
    async fn greet(&mut self) -> Result<(), Failure> {
        let settings = &self.board.settings;
        let hello = Hello {
            version: VERSION,
            key: self.board.key.reveal().into(),
            site: settings.site.clone(),
            connector: settings.name.clone(),
            instance: settings.instance,
            is_transient: settings.is_transient,
        };
        message::send(&mut self.to, &ToGateway::Hello(hello)).await?;
        while self.report.borrow().welcome.is_none() {
            let message = self.from.next(MAX_MESSAGE_BYTES).await?;
            self.hear(message).await?;
        }
        Ok(())
    }

    async fn run(&mut self, mut own_drain: watch::Receiver<bool>) -> Result<Infallible, Failure> {
        let (mut wishes, mut drain) = (
            self.board.outgoing.subscribe(),
            self.board.drain.subscribe(),
        );
        wishes.mark_changed();
        drain.mark_changed();
        loop {
            tokio::select! {
                message = self.from.next(MAX_MESSAGE_BYTES) => self.hear(message?).await?,
                written = self.to.write(&self.unsent), if !self.unsent.is_empty() => {
                    self.unsent.advance(written?);
                    if self.unsent.is_empty() {
                        self.unsent = BytesMut::new();
                    }
                }
                Ok(()) = wishes.changed(), if self.unsent.is_empty() => {
                    let latest = wishes.borrow_and_update().clone();
                    if let Some(latest) = latest {
                        self.sent = (self.sent.0 + 1, latest.clone());
                        self.send(&ToGateway::Wishes(self.sent.0, latest))?;
                    }
                }
                Ok(()) = own_drain.changed() => self.drain(false)?,
                Ok(()) = drain.changed() => {
                    let order = *drain.borrow_and_update();
                    if let Some(leaves) = order {
                        self.drain(leaves)?;
                    }
                }
            }
        }
    }

    fn send(&mut self, message: &ToGateway) -> io::Result<()> {
        self.unsent.extend_from_slice(&message::encode(message)?);
        Ok(())
    }

    fn drain(&mut self, leaves: bool) -> io::Result<()> {
        self.draining.raise();
        self.send(&ToGateway::Drain(leaves))
    }

    async fn hear(&mut self, message: ToConnector) -> Result<(), Failure> {
        match message {
            ToConnector::Refused(refusal) => return Err(Failure::Refused(sanitized(refusal))),
            ToConnector::Welcome(welcome) => {
                let welcome = checked(welcome)?;
                self.report.send_modify(|it| it.welcome = Some(welcome));
            }
            ToConnector::Answers(answers) if answers.serial == self.sent.0 => {
                self.note_answers(answers)
            }
            ToConnector::Answers(_) => {}
            ToConnector::Drops(drops) => self.note_drops(drops),
            ToConnector::Leaving(is_replaced) => {
                self.draining.raise();
                self.report.send_modify(|it| it.is_replaced |= is_replaced);
            }
            ToConnector::Explain(number, wish, question)
                if self.board.serves(&wish) && self.unsent.len() < MAX_MESSAGE_BYTES =>
            {
                let verdict = self
                    .board
                    .settings
                    .edge
                    .explain_tunnelled(wish, &question)
                    .await;
                self.send(&ToGateway::Verdict(number, verdict.refusal, verdict.status))?;
            }
            ToConnector::Explain(..) => {}
        }
        Ok(())
    }

    /// A wish without an answer keeps its earlier one.
    fn note_answers(&self, answers: Answers) {
        let wishes = &self.sent.1.items;
        self.report.send_modify(|report| {
            report
                .answers
                .retain(|key, (wish, _)| wishes.get(key) == Some(wish));
            for (key, mut answer) in answers.items {
                answer.refusal = answer.refusal.map(sanitized);
                report
                    .answers
                    .extend(wishes.get(&key).map(|it| (key, (it.clone(), answer))));
            }
            report.is_settled |= report.answers.len() == wishes.len();
        });
    }

    fn note_drops(&self, mut drops: ByWish<Drops>) {
        drops.retain(|key, _| self.sent.1.items.contains_key(key));
        for counts in drops.values_mut() {
            let all = std::mem::take(counts).into_iter();
            *counts = all
                .filter(|(reason, _)| is_word(reason))
                .take(MAX_REASONS)
                .collect();
        }
        self.report.send_modify(|it| it.drops = drops);
    }
}

/// The offers end up in statuses, URLs and certificate orders.
fn checked(mut welcome: Welcome) -> io::Result<Welcome> {
    let is_sound = welcome.offers.len() <= MAX_OFFERS
        && welcome.offers.iter().all(|offer| {
            let is_public = |name: &String| {
                values::hostname(name).as_ref() == Ok(name)
                    && !values::is_internal(&format!(".{name}"))
            };
            values::name(&offer.pool).is_ok()
                && offer.base_domain.iter().all(is_public)
                && offer.addresses.len() <= MAX_ADDRESSES
        });
    (welcome.account, welcome.key) = (message::text(&welcome.account), message::text(&welcome.key));
    (is_sound.then_some(welcome))
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "it names pools that cannot be"))
}

fn sanitized(refusal: Refusal) -> Refusal {
    let reason = Reason::named(&refusal.reason).filter(|_| !Reason::is_ready(&refusal.reason));
    Refusal::new(
        reason.unwrap_or(Reason::Invalid),
        message::text(&refusal.message),
    )
}

fn is_word(text: &str) -> bool {
    text.len() <= 64 && text.bytes().all(|it| it.is_ascii_alphanumeric())
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => {
                Self::Refused(Refusal::new(Reason::CapacityExceeded, error.to_string()))
            }
            _ => Self::Io(error),
        }
    }
}
