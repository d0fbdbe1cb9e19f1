//! The control stream of an admitted session: wishes in, answers out.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use smartnat_api::forwarding::Protocol;
use smartnat_api::status::Reason;
use smartnat_core::edge::Explanation;
use smartnat_core::tunnel::{Answers, ByWish, Claim, Drops, MAX_WISHES, Refusal, Wishes};
use smartnat_edge::SourceList;
use smartnat_edge::lock::lock;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::registry::{Inquiry, MAX_ACCOUNT_BYTES, MAX_ACCOUNT_WISHES, Member, Server};
use super::state::State;
use crate::message::{self, MAX_MESSAGE_BYTES, Reader, ToConnector, ToGateway, Welcome};
use crate::mux::Stream;

/// Each message may cost the agent a compilation. After a burst, one is read for each pause.
const PAUSE: Duration = Duration::from_millis(250);
const BURST: u32 = 16;
/// How long a site that leaves waits for the agent to take note.
const GOODBYE: Duration = Duration::from_secs(1);

pub struct Talk<'a> {
    pub state: &'a State,
    pub member: &'a Arc<Member>,
    pub beats: bool,
    /// By wish: the binding that the agent has last granted, and for what. It stays while the agent is
    /// away or at work.
    pub routed: HashMap<Arc<str>, (Arc<str>, Claim)>,
}

/// What the connector has been told.
#[derive(Default)]
struct Told {
    welcome: Option<Welcome>,
    answers: Option<Answers>,
    drops: ByWish<Drops>,
    leaving: Option<bool>,
}

impl Talk<'_> {
    /// Returns `Ok` once it has drained.
    pub async fn run(
        mut self,
        from: &mut Reader<ReadHalf<Stream>>,
        to: &mut WriteHalf<Stream>,
        mut inquiries: mpsc::Receiver<Inquiry>,
    ) -> io::Result<()> {
        let (state, member) = (self.state, self.member);
        let (mut access, mut phase) = (state.access.subscribe(), state.phase.subscribe());
        let (mut udp, mut drops) = (state.udp.subscribe(), state.drops.subscribe());
        let (mut answers, mut told) = (member.answers.subscribe(), Told::default());
        let (mut asked, mut waiting) = (0, HashMap::new());
        // A new session gets no new burst.
        let mut due = lock(&state.registry).busy_until(member);
        let mut leaves = None;
        loop {
            for news in self.news(&mut told) {
                message::send(to, &news).await?;
            }
            let next = async {
                sleep_until(due.checked_sub(PAUSE * BURST).unwrap_or(due)).await;
                from.next(MAX_MESSAGE_BYTES).await
            };
            tokio::select! {
                next = next => {
                    due = due.max(Instant::now()) + PAUSE;
                    match next? {
                        ToGateway::Wishes(serial, wishes) => {
                            due = due.max(self.charge(&wishes, from.last_size)?);
                            self.wish(serial, wishes);
                        }
                        ToGateway::Drain(is_final) => {
                            leaves = Some(is_final);
                            state.edit(|it| {
                                it.update(member, |it| it.is_draining = true);
                                it.serve(member, Vec::new());
                            });
                        }
                        ToGateway::Verdict(number, refusal, status) => {
                            let refusal = refusal.as_deref().map(message::text);
                            let verdict = Explanation { refusal, status, ..Explanation::default() };
                            if let Some(reply) = waiting.remove(&number) {
                                let _ = oneshot::Sender::send(reply, verdict);
                            }
                        }
                        ToGateway::Hello(_) => return Err(io::Error::new(ErrorKind::InvalidData, "it sent a second hello")),
                    }
                }
                Some((wish, question, reply)) = inquiries.recv() => {
                    asked += 1;
                    waiting.retain(|_, it| !it.is_closed());
                    waiting.insert(asked, reply);
                    message::send(to, &ToConnector::Explain(asked, wish, question)).await?;
                }
                () = member.mux.all_streams_end(), if leaves.is_some() => break,
                _ = answers.changed() => self.route(),
                _ = access.changed() => {}
                _ = phase.changed() => {}
                _ = udp.changed() => {}
                _ = drops.changed() => {}
            }
        }
        member.mux.deliver().await;
        if leaves == Some(true) {
            let serial = member.session().serial.wrapping_add(1);
            self.wish(serial, Arc::default());
            let _ = timeout(
                GOODBYE,
                answers.wait_for(|it| it.as_ref().is_some_and(|it| it.serial == serial)),
            )
            .await;
        }
        Ok(())
    }

    /// Returns until when the account has kept the agent busy.
    fn charge(&self, wishes: &Wishes, bytes: usize) -> io::Result<Instant> {
        let count = (wishes.items.len().max(wishes.in_doubt.len())).max(wishes.memories.len());
        let charged = (count <= MAX_WISHES)
            .then(|| lock(&self.state.registry).charge(self.member, bytes, count));
        charged.flatten().ok_or_else(|| {
            let why = format!(
                "a gateway takes {MAX_WISHES} ports and names from one connector, and {MAX_ACCOUNT_WISHES} in \
                 {MAX_ACCOUNT_BYTES} bytes from all of one account; publish fewer, or use another account"
            );
            io::Error::new(ErrorKind::QuotaExceeded, why)
        })
    }

    fn wish(&mut self, serial: u64, wishes: Arc<Wishes>) {
        (self.state).edit(|it| {
            it.update(self.member, |it| {
                (it.serial, it.wishes) = (serial, Some(wishes))
            })
        });
        self.route();
    }

    /// Tells the registry what the session serves, by its latest wishes and the answers to them.
    fn route(&mut self) {
        let (session, answers) = (self.member.session(), self.member.answers.borrow().clone());
        let Some(wishes) = &session.wishes else {
            return;
        };
        let answers = answers.iter().filter(|it| it.serial == session.serial);
        for (key, answer) in answers.flat_map(|it| &it.items) {
            match answer.served_as.clone().zip(wishes.items.get(key)) {
                Some((binding, wish)) => self
                    .routed
                    .insert(key.clone(), (binding, wish.claim.clone())),
                None => self.routed.remove(key),
            };
        }
        let mut servers = Vec::new();
        self.routed.retain(|key, (binding, claim)| {
            let wish = wishes.items.get(key).filter(|it| it.claim == *claim);
            let server = wish.and_then(|it| it.serve.as_ref()).map(|serve| Server {
                member: self.member.clone(),
                wish: key.clone(),
                protocol: claim.protocol(),
                sources: Arc::new(SourceList::new(&serve.sources)),
            });
            let is_kept = server.is_some();
            servers.extend(
                server
                    .filter(|_| !session.is_draining)
                    .map(|it| (binding.clone(), it)),
            );
            is_kept
        });
        self.state.edit(|it| it.serve(self.member, servers));
    }

    fn news(&self, told: &mut Told) -> Vec<ToConnector> {
        let (state, session, mut news) = (self.state, self.member.session(), Vec::new());
        let welcome = state
            .access
            .borrow()
            .accounts
            .get(&session.account)
            .map(|it| Welcome {
                account: session.account.to_string(),
                key: session.key.to_string(),
                offers: it.offers.clone(),
                beats: self.beats,
            });
        if welcome.is_some() && welcome != told.welcome {
            told.welcome.clone_from(&welcome);
            news.extend(welcome.map(ToConnector::Welcome));
        }
        let phase = *state.phase.borrow();
        let leaving = (phase.is_draining || phase.is_replaced).then_some(phase.is_replaced);
        if leaving > told.leaving {
            told.leaving = leaving;
            news.extend(leaving.map(ToConnector::Leaving));
        }
        let answers = self.answers(session.serial, session.wishes.as_deref());
        if answers.is_some() && answers != told.answers {
            told.answers.clone_from(&answers);
            news.extend(answers.map(ToConnector::Answers));
        }
        let all = state.drops.borrow().clone();
        let drops = (self.routed.iter())
            .filter_map(|(key, (binding, _))| Some((key.clone(), all.get(binding)?.clone())));
        let drops: ByWish<_> = drops.filter(|(_, it)| !it.is_empty()).collect();
        if drops != told.drops {
            told.drops.clone_from(&drops);
            news.push(ToConnector::Drops(drops));
        }
        news
    }

    /// The agent's, as far as the edge has done its part: it routes them, and a UDP port has its socket.
    fn answers(&self, serial: u64, wishes: Option<&Wishes>) -> Option<Answers> {
        let mut answers = Answers::clone(
            self.member
                .answers
                .borrow()
                .as_ref()
                .filter(|it| it.serial == serial)?,
        );
        let (wishes, sockets) = (wishes?, self.state.udp.borrow());
        answers.items.retain(|key, answer| {
            let Some(binding) = &answer.served_as else {
                return true;
            };
            let is_udp = wishes
                .items
                .get(key)
                .is_some_and(|it| it.claim.protocol() == Some(Protocol::Udp));
            match sockets.get(binding) {
                Some(Err(why)) => {
                    (answer.served_as, answer.refusal) =
                        (None, Some(Refusal::new(Reason::Unservable, why)));
                    true
                }
                socket => self.routed.contains_key(key) && (socket.is_some() || !is_udp),
            }
        });
        Some(answers)
    }
}
