//! Keeps a session with one address of a key.
//!
//! A session that is to be replaced serves until its successor does. That is so for an edge that hands
//! over, for an address that may have moved, and for a return to the preferred carrier.

use std::future::pending;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use smartnat_api::status::Reason;
use smartnat_core::tunnel::Refusal;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::board::{Board, View};
use super::dial::dial;
use super::session::{Failure, Session};
use crate::carrier::Carrier;
use crate::key::Address;
use crate::mux::{Mux, PING_INTERVAL};

/// The bounds of the pause after a failure, which doubles.
const MIN_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(4);
/// The same for trying the preferred carrier again.
const MIN_RETURN: Duration = Duration::from_secs(5);
const MAX_RETURN: Duration = Duration::from_secs(60);
/// A gateway that beats is late after this silence, and two round trips.
const LATE: Duration = Duration::from_millis(300);
/// The longest that a session serves beside a successor that gets no answers.
const OVERLAP: Duration = Duration::from_secs(10);
const METRICS_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// There is no session, or its edge has been replaced.
    Connect,
    Rescue,
    Return,
}

struct Uplink<'a> {
    board: &'a Arc<Board>,
    position: usize,
    address: &'a Address,
    session: Option<(Session, Instant)>,
    view: View,
    /// Each ends with an earlier session.
    predecessors: JoinSet<()>,
    next_dial: Instant,
    retry: Duration,
    next_return: Instant,
    return_pause: Duration,
}

/// Returns once it has drained.
pub async fn run(board: Arc<Board>, position: usize) {
    let mut uplink = Uplink {
        board: &board,
        position,
        address: &board.key.addresses[position],
        session: None,
        view: View::default(),
        predecessors: JoinSet::new(),
        next_dial: Instant::now(),
        retry: MIN_RETRY,
        next_return: Instant::now(),
        return_pause: MIN_RETURN,
    };
    let mut drain = board.drain.subscribe();
    tokio::select! {
        () = uplink.keep() => {}
        _ = drain.wait_for(Option::is_some) => {}
    }
    if let Some((session, _)) = uplink.session {
        let _ = session.task.await;
    }
    uplink.predecessors.join_all().await;
}

impl<'a> Uplink<'a> {
    async fn keep(&mut self) {
        let mut dialing: Option<(Purpose, BoxFuture<'a, _>)> = None;
        loop {
            self.export();
            let (need, wake) = self.need();
            if need != dialing.as_ref().map(|it| it.0) {
                dialing = need.map(|it| (it, self.dial(it)));
            }
            let dialed = async {
                match &mut dialing {
                    Some((purpose, dial)) => (*purpose, dial.await),
                    None => pending().await,
                }
            };
            tokio::select! {
                (purpose, result) = dialed => {
                    dialing = None;
                    match result {
                        Ok(session) => self.adopt(session),
                        Err(refusal) => self.note_failed_dial(purpose, refusal),
                    }
                }
                event = next_event(&mut self.session) => match event {
                    None => self.note_report(),
                    Some(failure) => self.note_end(failure),
                },
                Some(_) = self.predecessors.join_next() => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// Why it should be dialing now, and when to ask again.
    fn need(&self) -> (Option<Purpose>, Instant) {
        let (now, mut due) = (Instant::now(), Vec::new());
        match &self.session {
            Some((session, _)) if !session.report.borrow().is_replaced => {
                let mux = &session.live.mux;
                if session
                    .report
                    .borrow()
                    .welcome
                    .as_ref()
                    .is_some_and(|it| it.beats)
                {
                    due.push((late(mux).max(self.next_dial), Purpose::Rescue));
                }
                if session.live.carrier != self.board.settings.carriers[0] {
                    due.push((self.next_return, Purpose::Return));
                }
            }
            _ => due.push((self.next_dial, Purpose::Connect)),
        }
        let need = due.iter().find(|it| it.0 <= now).map(|it| it.1);
        let recheck = now
            + if need == Some(Purpose::Rescue) {
                LATE / 4
            } else {
                METRICS_INTERVAL
            };
        (
            need,
            due.iter()
                .map(|it| it.0)
                .filter(|it| *it > now)
                .fold(recheck, Instant::min),
        )
    }

    fn dial(&self, purpose: Purpose) -> BoxFuture<'a, Result<Session, Refusal>> {
        let (board, address) = (self.board, self.address);
        let (mut carriers, current) = (
            board.settings.carriers.clone(),
            self.session.as_ref().map(|it| it.0.live.carrier),
        );
        match purpose {
            Purpose::Return => carriers.truncate(1),
            _ => carriers.sort_by_key(|it| current.is_some_and(|current| *it != current)),
        }
        async move { dial(board, address, &carriers, purpose == Purpose::Rescue).await }.boxed()
    }

    fn adopt(&mut self, session: Session) {
        let (carrier, now) = (session.live.carrier, Instant::now());
        let account = session
            .report
            .borrow()
            .welcome
            .as_ref()
            .map(|it| it.account.clone());
        info!(
            "connected to {} over {carrier}, as account {}",
            self.address,
            account.unwrap_or_default()
        );
        if carrier == self.board.settings.carriers[0] {
            self.return_pause = MIN_RETURN;
        }
        // A gateway that keeps sending it away must not have it dial without a pause.
        (self.next_return, self.next_dial) = (now + self.return_pause, now + MIN_RETRY);
        let mut successor = session.report.clone();
        (self.view.session, self.view.failure) = (Some(session.live.clone()), None);
        if let Some((old, _)) = self.session.replace((session, now)) {
            self.predecessors.spawn(async move {
                let _ = timeout(OVERLAP, successor.wait_for(|it| it.is_settled)).await;
                // A replaced edge still needs streams for the clients that it has, and closes the session itself.
                if !old.report.borrow().is_replaced {
                    old.drain.send_replace(true);
                }
                let _ = old.task.await;
            });
        }
        self.note_report();
    }

    /// What a predecessor was told stands until this session has heard it all.
    fn note_report(&mut self) {
        if let Some((session, _)) = &mut self.session {
            let report = session.report.borrow_and_update().clone();
            let earlier = std::mem::replace(&mut self.view.report, report);
            if !self.view.report.is_settled {
                for (key, answer) in earlier.answers {
                    self.view.report.answers.entry(key).or_insert(answer);
                }
            }
        }
        self.board.set_view(self.position, self.view.clone());
    }

    fn note_end(&mut self, failure: Failure) {
        let Some((session, since)) = self.session.take() else {
            return;
        };
        // The gateway may give up on a stalled path first, and its small goodbye may still get through.
        // A gateway that does not beat still pings.
        let was_silent = late(&session.live.mux) + PING_INTERVAL < Instant::now();
        if since.elapsed() > MAX_RETRY {
            self.retry = MIN_RETRY;
        }
        self.view = View::default();
        self.next_dial = Instant::now() + self.retry - MIN_RETRY;
        self.retry = MAX_RETRY.min(self.retry * 2);
        match failure {
            Failure::Refused(refusal) => return self.fail(refusal),
            Failure::Io(error) if was_silent || error.kind() == ErrorKind::TimedOut => {
                let message = format!(
                    "lost the gateway at {}: {error}; dialing again",
                    self.address
                );
                return self.fail(Refusal::new(Reason::GatewayUnreachable, message));
            }
            Failure::Io(error) => info!("the session with {} has ended: {error}", self.address),
        }
        self.board.set_view(self.position, self.view.clone());
    }

    fn note_failed_dial(&mut self, purpose: Purpose, refusal: Refusal) {
        if purpose == Purpose::Return {
            self.return_pause = MAX_RETURN.min(self.return_pause * 2);
            self.next_return = Instant::now() + self.return_pause;
            return;
        }
        // The jitter keeps the connectors of a gateway that comes back from dialing together.
        self.next_dial = Instant::now() + self.retry.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.retry = MAX_RETRY.min(self.retry * 2);
        if let Some(metrics) = &self.board.settings.metrics {
            metrics
                .failures
                .with_label_values(&[&self.address.to_string(), &refusal.reason])
                .inc();
        }
        if self.session.is_none() {
            self.fail(refusal);
        }
    }

    fn fail(&mut self, refusal: Refusal) {
        if self.view.failure.as_ref() != Some(&refusal) {
            warn!("{}: {}", refusal.reason, refusal.message);
        }
        self.view.failure = Some(refusal);
        self.board.set_view(self.position, self.view.clone());
    }

    fn export(&self) {
        let Some(metrics) = &self.board.settings.metrics else {
            return;
        };
        let (gateway, live) = (self.address.to_string(), self.view.session.as_ref());
        metrics
            .connected
            .with_label_values(&[&gateway])
            .set(live.is_some().into());
        for carrier in [Carrier::Tcp, Carrier::Quic] {
            let labels = [&gateway, &carrier.to_string()];
            match live
                .filter(|it| it.carrier == carrier)
                .and_then(|it| it.mux.round_trip())
            {
                Some(time) => metrics
                    .round_trip
                    .with_label_values(&labels)
                    .set(time.as_secs_f64()),
                None => drop(metrics.round_trip.remove_label_values(&labels)),
            }
        }
    }
}

/// When a gateway that beats is late, unless something arrives before.
fn late(mux: &Mux) -> Instant {
    mux.heard() + LATE + 2 * mux.round_trip().unwrap_or_default()
}

/// `None` for a new report, or else why the session has ended.
async fn next_event(session: &mut Option<(Session, Instant)>) -> Option<Failure> {
    let Some((session, _)) = session else {
        return pending().await;
    };
    tokio::select! {
        Ok(()) = session.report.changed() => None,
        ended = &mut session.task => Some(ended.unwrap_or_else(|it| Failure::Io(it.into()))),
    }
}
