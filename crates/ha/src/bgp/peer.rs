//! Keeps one router's session up: it dials, moves the session's bytes, and dials again.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus::IntCounter;
use smartnat_core::floating::BgpPeer;
use smartnat_core::ownership::BgpSession;
use socket2::SockRef;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::last_error::{Kind, LastError};
use super::message::Family;
use super::notification as code;
use super::open::Restart;
use super::rib::{NextHops, Routes};
use super::session::{End, Session};
use super::{dial, next_hop};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// How often the next hops are looked up. A session that has lasted this long resets the backoff.
const REVIEW: Duration = Duration::from_secs(5);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

const NO_HELPER: &str = "the router does not offer graceful restart, so it drops this node's routes \
    when the agent restarts; enable it there, or set enableGracefulRestart to false";
const BFD_FAILED: &str = "BFD failed and ended the session; check the link, or raise bfd.interval";

#[derive(Clone, PartialEq, Eq)]
pub struct Input {
    pub peer: BgpPeer,
    pub routes: Arc<Routes>,
    pub has_forwarded: bool,
    pub bfd_failures: u32,
}

pub struct Peer<'a> {
    pub name: String,
    pub secrets_dir: &'a Path,
    /// For how long the router is asked to keep the routes.
    pub restart_seconds: u16,
    /// Closes when the peer is removed.
    pub input: watch::Receiver<Input>,
    pub report: Box<dyn Fn(BgpSession) + Send + Sync + 'a>,
    pub refused: IntCounter,
}

#[derive(Default)]
struct History {
    error: LastError,
    was_established: bool,
    is_withdrawn: bool,
    retry: Duration,
}

/// A failure, or `None` for an edit or a removal.
type Outcome = Option<(Kind, String)>;

impl Peer<'_> {
    /// Returns once the peer is removed and its routes are withdrawn. Dropping it sends nothing.
    pub async fn run(mut self) {
        let mut history = History::default();
        while self.input.has_changed().is_ok() {
            self.report_down(&history);
            let peer = self.input.borrow().peer.clone();
            let outcome = tokio::select! {
                dialled = dial::dial(&peer, self.secrets_dir) => Some(dialled),
                () = edited(&mut self.input, &peer) => None,
            };
            let outcome = match outcome {
                Some(Ok(stream)) => self.converse(stream, &peer, &mut history).await,
                Some(Err(error)) => Some((Kind::Specific, format!("{error:#}"))),
                None => None,
            };
            let Some((kind, text)) = outcome else {
                (history.error, history.retry) = Default::default();
                continue;
            };
            if history.error.record(kind, &text, Instant::now()) {
                warn!(peer = self.name, "BGP: {text}");
            }
            self.report_down(&history);
            history.retry = (history.retry * 2).clamp(FIRST_RETRY, LAST_RETRY);
            let pause = history.retry.mul_f32(1.0 - fastrand::f32() / 2.0);
            tokio::select! {
                () = sleep(pause) => {}
                () = edited(&mut self.input, &peer) => history.error = LastError::default(),
            }
        }
    }

    async fn converse(
        &mut self,
        mut stream: TcpStream,
        peer: &BgpPeer,
        history: &mut History,
    ) -> Outcome {
        let (outcome, last_words) = match self.exchange(&stream, peer, history).await {
            Ok(ending) => ending,
            Err(error) => {
                let text = format!(
                    "the connection ended ({error}); check that the router has this node's address \
                     as a neighbour, and see its log"
                );
                return Some((Kind::Vague, text));
            }
        };
        if !last_words.is_empty() {
            self.report_down(history);
            // Closing with unread bytes would send a reset, which may overtake the NOTIFICATION.
            let goodbye = async {
                stream.write_all(&last_words).await?;
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
            };
            let _ = timeout(GOODBYE_TIMEOUT, goodbye).await;
        }
        outcome
    }

    /// Runs a session to its end. Also returns what is left to send.
    async fn exchange(
        &mut self,
        stream: &TcpStream,
        peer: &BgpPeer,
        history: &mut History,
    ) -> io::Result<(Outcome, Vec<u8>)> {
        let local = stream.local_addr()?.ip();
        let find_next_hops = async || spawn_blocking(move || next_hop::find(local)).await?;
        let mut next_hops: NextHops = find_next_hops().await?;
        let start = self.input.borrow().clone();
        let restart = peer.has_graceful_restart.then_some(Restart {
            seconds: self.restart_seconds,
            is_restarting: start.has_forwarded && !history.was_established,
            has_forwarded: start.has_forwarded || history.was_established,
        });
        let mut session = Session::new(peer, local, restart, Instant::now());
        let mut review_at = Instant::now() + REVIEW;
        let (mut is_established, mut bfd_failures) = (false, start.bfd_failures);
        let outcome = loop {
            let input = self.input.borrow_and_update().clone();
            if self.input.has_changed().is_err() {
                session.cease(code::DECONFIGURED);
                break None;
            }
            if needs_new_session(peer, &input.peer) {
                if session.is_graceful() && keeps_routes(peer, &input.peer) {
                    return Ok((None, Vec::new()));
                }
                session.cease(code::RECONFIGURED);
                break None;
            }
            // A failure before this session was established is none of its own.
            if std::mem::replace(&mut bfd_failures, input.bfd_failures) != input.bfd_failures
                && is_established
            {
                session.cease(code::BFD_DOWN);
                break Some((Kind::Specific, BFD_FAILED.into()));
            }
            session.announce(&input.routes, &next_hops);
            let now = Instant::now();
            if let Err(end) = step(stream, &mut session, now)? {
                break Some(self.explain(end));
            }
            if let Some(rib) = session.rib() {
                if !std::mem::replace(&mut is_established, true) {
                    info!(peer = self.name, "BGP session established");
                }
                history.was_established = true;
                history.is_withdrawn = !session.is_graceful();
                history.error.recover(now);
                let lacks_helper = peer.has_graceful_restart && !session.is_graceful();
                (self.report)(BgpSession {
                    session: BgpSession::ESTABLISHED.into(),
                    bfd: None,
                    prefixes: rib.prefixes(),
                    is_withdrawn: false,
                    last_error: (history.error.text().or_else(|| rib.problem.clone()))
                        .or_else(|| lacks_helper.then(|| NO_HELPER.into())),
                });
            }
            if now >= review_at {
                review_at = now + REVIEW;
                history.retry = Duration::ZERO;
                if (input.routes.groups.keys()).any(|it| it.family != Family::of(local)) {
                    next_hops = find_next_hops().await.unwrap_or(next_hops);
                    continue;
                }
            }
            let interest = match session.output() {
                [] => Interest::READABLE,
                _ => Interest::READABLE | Interest::WRITABLE,
            };
            let deadline = session.deadline().map_or(review_at, |it| it.min(review_at));
            // A peer that never stops sending must not starve the others.
            tokio::task::yield_now().await;
            tokio::select! {
                ready = stream.ready(interest) => drop(ready?),
                _ = self.input.changed() => {}
                () = sleep_until(deadline.into()) => {}
            }
        };
        history.is_withdrawn |= is_established;
        Ok((outcome, session.output().to_vec()))
    }

    fn explain(&self, end: End) -> (Kind, String) {
        match end {
            End::Refused(reason) => {
                self.refused.inc();
                (Kind::Refusal, reason)
            }
            End::Notified(notification) => (Kind::Specific, notification.explain()),
            End::HoldTimerExpired => {
                let text = "the router was silent for the hold time; check the link, the \
                            password and the router, or raise holdTime";
                (Kind::Specific, text.into())
            }
        }
    }

    /// The states of each attempt are not shown, since every change is a write to the API server.
    fn report_down(&self, history: &History) {
        let last_error = history.error.text();
        let state = last_error.as_ref().map_or("Connect", |_| "Active");
        (self.report)(BgpSession {
            session: state.into(),
            last_error,
            is_withdrawn: history.is_withdrawn,
            ..BgpSession::default()
        });
    }
}

/// Reads, runs the timers and writes, without waiting.
fn step(stream: &TcpStream, session: &mut Session, now: Instant) -> io::Result<Result<(), End>> {
    let mut buffer = [0; 16 << 10];
    let read = match stream.try_read(&mut buffer) {
        // After a freeze the timer can fire before tokio knows of the KEEPALIVEs that are waiting.
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            (&*SockRef::from(stream)).read(&mut buffer)
        }
        read => read,
    };
    let count = match read {
        Ok(0) => return Err(io::Error::other("the router closed it")),
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        count => count?,
    };
    let mut outcome = session.receive(&buffer[..count], now);
    while outcome.is_ok() {
        outcome = session.poll(now);
        if outcome.is_err() || session.output().is_empty() {
            break;
        }
        match stream.try_write(session.output()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            count => session.sent(count?),
        }
    }
    Ok(outcome)
}

async fn edited(input: &mut watch::Receiver<Input>, peer: &BgpPeer) {
    let _ = input.wait_for(|it| needs_new_session(peer, &it.peer)).await;
}

fn needs_new_session(old: &BgpPeer, new: &BgpPeer) -> bool {
    let bfd = old.bfd;
    *old != BgpPeer { bfd, ..new.clone() }
}

/// Whether the router will take the next session for a graceful restart of this one.
fn keeps_routes(old: &BgpPeer, new: &BgpPeer) -> bool {
    let ends = |it: &BgpPeer| {
        (
            it.address,
            it.port,
            it.source_address,
            it.my_asn,
            it.peer_asn,
        )
    };
    ends(old) == ends(new) && new.has_graceful_restart
}
