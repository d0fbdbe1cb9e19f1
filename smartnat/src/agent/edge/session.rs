//! One edge's connection.

use std::collections::{BTreeSet, VecDeque};
use std::future::pending;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use smartnat_core::edge::Table;
use smartnat_core::plan::Plan;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::check;
use super::roster::{Member, Outgoing, Peer, Roster};
use super::tunnel::{self, Tunnel};
use crate::link::{self, Encoder, Receiver, Sender, Standing, ToAgent, ToEdge, VERSION};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// An edge sends its counters three times as often.
const SILENCE: Duration = Duration::from_secs(30);
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(100);
/// With this many tables unreported, the edge gets no more. Its next is then the latest.
const MAX_UNREPORTED: usize = 16;
/// After each message the agent rests this many times as long as it has worked on it, and at least a
/// tick. So an edge cannot keep it busy.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(1);
/// A further report on the same table may cost a compilation and writes of status. After a burst,
/// there is one for each pause.
const REPEAT_PAUSE: Duration = Duration::from_millis(250);
const REPEAT_BURST: u32 = 8;
/// A failed connection keeps its place for this long, which bounds how often that can be logged.
const PENALTY: Duration = Duration::from_secs(1);

struct Session {
    id: u64,
    roster: watch::Sender<Roster>,
    tunnel: Tunnel,
    /// By number: the last table that the edge has reported on, and those sent after it.
    sent: watch::Sender<VecDeque<(u64, Arc<Table>)>>,
}

pub async fn run(
    id: u64,
    stream: UnixStream,
    (roster, tunnel): (watch::Sender<Roster>, Tunnel),
    plans: watch::Receiver<Option<Arc<Plan>>>,
) {
    let (mut sender, mut receiver) = link::split(stream, link::MAX_TO_EDGE, link::MAX_TO_AGENT);
    let (outbox, outgoing) = mpsc::channel(16);
    let sent = watch::Sender::default();
    let session = Session {
        id,
        roster,
        tunnel,
        sent,
    };
    let write = async {
        match session.write(&mut sender, outgoing, plans).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error.into()),
            // The edge has hung up, and its last messages are still to be read.
            _ => pending().await,
        }
    };
    let ended = tokio::select! {
        ended = session.read(&mut receiver, Peer::new(outbox).into()) => ended,
        ended = write => ended,
    };
    session.roster.send_modify(|it| it.remove(id));
    session.tunnel.forget(id);
    let Err(error) = ended else {
        return info!("an edge has disconnected");
    };
    let mut why = format!("{error:#}");
    check::text(&mut why);
    warn!("hung up on an edge: {why}");
    if error.is::<Unfit>() {
        let _ = timeout(REFUSAL_TIMEOUT, sender.send(&<ToEdge>::Refused(why))).await;
    }
    drop((sender, receiver));
    sleep(PENALTY).await;
}

pub async fn refuse(stream: UnixStream, why: String) {
    let (mut sender, _) = link::split(stream, link::MAX_TO_EDGE, 0);
    let _ = timeout(REFUSAL_TIMEOUT, sender.send(&<ToEdge>::Refused(why))).await;
}

/// Marks an error that connecting again would not mend.
#[derive(Debug)]
struct Unfit;

impl std::fmt::Display for Unfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the edge cannot serve")
    }
}

impl Session {
    async fn write(
        &self,
        link: &mut Sender,
        mut outgoing: mpsc::Receiver<Outgoing>,
        mut plans: watch::Receiver<Option<Arc<Plan>>>,
    ) -> io::Result<()> {
        link.send(&<ToEdge>::Hello(VERSION)).await?;
        let (mut encoder, mut sent) = (Encoder::default(), self.sent.subscribe());
        let (mut current, mut answers) = (
            self.tunnel.current.subscribe(),
            self.tunnel.answers.subscribe(),
        );
        let mut answered = Arc::default();
        plans.mark_changed();
        current.mark_changed();
        loop {
            let has_room = sent.borrow_and_update().len() <= MAX_UNREPORTED;
            tokio::select! {
                Some((message, listeners)) = outgoing.recv() => {
                    link.send_with(&message, listeners.as_deref().unwrap_or_default()).await?;
                }
                _ = sent.changed(), if !has_room => {}
                Ok(()) = current.changed() => {
                    let started = *current.borrow_and_update();
                    if started != 0 {
                        link.send(&<ToEdge>::Current(started)).await?;
                    }
                }
                Ok(()) = answers.changed() => {
                    let latest = answers.borrow_and_update().clone();
                    for (session, it) in tunnel::new_answers(self.id, &answered, &latest) {
                        link.send(&<ToEdge>::Answers(session, it.clone())).await?;
                    }
                    answered = latest;
                }
                Ok(()) = plans.changed(), if has_room => {
                    let table = plans.borrow_and_update().as_ref().map(|it| it.edge.clone());
                    let last = sent.borrow().back().cloned();
                    let is_new = |table: &_| !last.as_ref().is_some_and(|it| Arc::ptr_eq(&it.1, table));
                    if let Some(table) = table.filter(is_new) {
                        let number = last.map_or(1, |(number, _)| number + 1);
                        self.sent.send_modify(|it| it.push_back((number, table.clone())));
                        encoder.send(link, &table, number).await?;
                    }
                }
                else => return Ok(()),
            }
        }
    }

    /// Returns `Ok` when the edge hangs up.
    async fn read(&self, link: &mut Receiver, peer: Arc<Peer>) -> Result<()> {
        let (json, _) = timeout(HELLO_TIMEOUT, link.next())
            .await?
            .context("it sent no hello")?;
        let Ok(ToAgent::Hello { version, started }) = serde_json::from_slice(json) else {
            bail!("it sent no hello");
        };
        VERSION
            .check(version)
            .map_err(|why| anyhow!(why).context(Unfit))?;
        let member = Member {
            peer: peer.clone(),
            started,
            offer: None,
            state: None,
        };
        self.roster
            .send_modify(|it| drop(it.edges.insert(self.id, member)));
        info!("an edge has connected");
        let (mut last_reported, mut repeats_due) = (None, Instant::now());
        loop {
            let next = timeout(SILENCE, link.next()).await;
            let (json, descriptors) = match next.context("it hangs; restart it")? {
                Ok(frame) => frame,
                Err(error) if error.kind() == ErrorKind::InvalidData => return Err(error.into()),
                Err(_) => return Ok(()),
            };
            let (before, mut rest) = (Instant::now(), Duration::ZERO);
            match serde_json::from_slice(json).context("it sent a malformed message")? {
                ToAgent::Hello { .. } => bail!("it sent a second hello"),
                ToAgent::Offer(standing) => self.offer(standing, descriptors).context(Unfit)?,
                ToAgent::Report(report) => {
                    if last_reported.replace(report.table) == Some(report.table) {
                        repeats_due = repeats_due.max(before) + REPEAT_PAUSE;
                        rest = (repeats_due - before).saturating_sub(REPEAT_PAUSE * REPEAT_BURST);
                    }
                    let table = self.reported(report.table)?;
                    let state = Arc::new(check::report(report, table));
                    self.update(|member| member.state = Some(state));
                }
                ToAgent::Counters(query, counters) => {
                    let table = self.sent.borrow().back().map(|(_, it)| it.clone());
                    if let Some(table) = table {
                        let objects = check::objects(&table);
                        let counters = check::counters(counters, &objects);
                        self.roster
                            .send_modify(|it| it.totals.set(started, counters, &objects));
                    }
                    match query {
                        Some(query) => peer.answer(query, None),
                        None => self.send_drops(&peer).await,
                    }
                }
                ToAgent::Reply(query, it) => peer.answer(query, Some(check::reply(it))),
                ToAgent::Sessions(changes) => self.tunnel.note(self.id, changes)?,
                ToAgent::Bind(addresses) => self.send_sockets(&peer, addresses).await,
            }
            sleep(MAX_REST.min(before.elapsed() * REST_FACTOR).max(rest)).await;
        }
    }

    async fn send_drops(&self, peer: &Peer) {
        let has_sessions = !self.tunnel.sessions.borrow().is_empty();
        if has_sessions && let Ok(drops) = self.tunnel.drops().await {
            let _ = peer.outbox.try_send((ToEdge::Drops(drops), None));
        }
    }

    /// Only for the ports of a table that it was sent.
    async fn send_sockets(&self, peer: &Peer, addresses: Vec<SocketAddr>) {
        let tables = self.sent.borrow().clone();
        let mut ports = BTreeSet::from_iter(
            tables
                .iter()
                .flat_map(|it| &it.1.site.udp_ports)
                .map(|it| it.address),
        );
        for address in addresses.into_iter().filter(|it| ports.remove(it)) {
            let message = match tunnel::bind(address) {
                Ok(socket) => (ToEdge::Socket(address, None), Some(Arc::from([socket]))),
                Err(why) => (ToEdge::Socket(address, Some(why)), None),
            };
            let _ = timeout(SILENCE, peer.outbox.send(message)).await;
        }
    }

    fn offer(&self, standing: Standing, listeners: Vec<OwnedFd>) -> Result<()> {
        if standing == Standing::Stopped {
            self.roster.send_modify(|it| it.withdraw(self.id));
            return Ok(());
        }
        let known = self
            .roster
            .borrow()
            .edges
            .get(&self.id)
            .and_then(|it| it.offer.clone());
        let listeners = match known {
            Some((_, listeners)) => listeners,
            None => check::listeners(&listeners).map(|()| listeners.into())?,
        };
        self.update(|member| member.offer = Some((standing, listeners)));
        Ok(())
    }

    /// The table with this number. The earlier ones are forgotten.
    fn reported(&self, number: u64) -> Result<Arc<Table>> {
        let table = self.sent.borrow().iter().find(|it| it.0 == number).cloned();
        let (_, table) = table.context("it reported on a table that it does not have")?;
        self.sent
            .send_modify(|sent| sent.retain(|it| it.0 >= number));
        Ok(table)
    }

    fn update(&self, change: impl FnOnce(&mut Member)) {
        self.roster.send_modify(|it| {
            it.edges.get_mut(&self.id).map(change);
        });
    }
}
