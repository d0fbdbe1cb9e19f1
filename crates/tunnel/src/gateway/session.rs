//! One connector's session, from its hello to its end.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use smartnat_api::status::Reason;
use smartnat_core::tunnel::{Refusal, Session};
use smartnat_edge::lock::lock;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::registry::Member;
use super::state::State;
use super::talk::Talk;
use crate::carrier::{Carrier, Pipes};
use crate::key::digest;
use crate::message::{self, Hello, MAX_HELLO_BYTES, Reader, ToConnector, ToGateway, VERSION};
use crate::mux::{Mux, Stream};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// For a refusal to reach the connector.
const PARTING: Duration = Duration::from_millis(300);
/// How long the sessions of a full account get to show that they live.
const ROLL_CALL: Duration = Duration::from_secs(1);
const BEAT_INTERVAL: Duration = Duration::from_millis(100);
/// The clock may be set while a key waits to expire.
const CLOCK_CHECK: Duration = Duration::from_secs(60);
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Caller {
    pub peer: SocketAddr,
    pub carrier: Carrier,
    pub is_floating: bool,
}

/// Takes the session out of the registry.
struct Seat<'a>(&'a State, Arc<Member>);

enum End {
    Failed(io::Error),
    Refused(Refusal),
    Finished(&'static str),
}

type Control = (Reader<ReadHalf<Stream>>, WriteHalf<Stream>);

/// Returns whether the connector was admitted. Its session then goes on in a task of its own.
pub async fn admit(
    state: &Arc<State>,
    caller: Caller,
    pipes: impl Future<Output = io::Result<Pipes>>,
) -> bool {
    let pipes = match timeout(HELLO_TIMEOUT, pipes)
        .await
        .unwrap_or_else(|it| Err(it.into()))
    {
        Ok(pipes) => pipes,
        Err(error) => {
            state.refused.with_label_values(&["HandshakeFailed"]).inc();
            debug!("no session with {}: {error}", caller.peer);
            return false;
        }
    };
    let (state, (admitted, verdict)) = (state.clone(), oneshot::channel());
    tokio::spawn(async move { run(&state, caller, pipes, admitted).await });
    verdict.await.is_ok()
}

async fn run(state: &State, caller: Caller, pipes: Pipes, admitted: oneshot::Sender<()>) {
    let (mux, control, driver) = Mux::new(pipes, None);
    // In a task of its own, so that moving bytes polls nothing else.
    let mut driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(driver));
    let (from, to) = tokio::io::split(control);
    let (mut control, mut who, mut admitted) = ((Reader::new(from), to), None, Some(admitted));
    let end = tokio::select! {
        biased;
        error = &mut driver => End::Failed(error.unwrap_or_else(io::Error::other)),
        Err(end) = serve(state, (caller, mux), &mut control, (&mut who, &mut admitted)) => end,
    };
    let why = match &end {
        End::Failed(error) => error.to_string(),
        End::Refused(refusal) => format!("{}: {}", refusal.reason, refusal.message),
        End::Finished(why) => (*why).to_owned(),
    };
    match who {
        Some(who) => info!("the session of {who} has ended: {why}"),
        None if state.may_log() => warn!("refused a connector at {}: {why}", caller.peer),
        None => {}
    }
    if let End::Refused(refusal) = end {
        state.refused.with_label_values(&[&refusal.reason]).inc();
        let _ = timeout(PARTING, async {
            let _ = message::send(&mut control.1, &ToConnector::Refused(refusal)).await;
            driver.await
        })
        .await;
    }
}

/// It sets `who` and takes `admitted` once the key is accepted.
async fn serve(
    state: &State,
    (caller, mux): (Caller, Arc<Mux>),
    (from, to): &mut Control,
    (who, admitted): (&mut Option<String>, &mut Option<oneshot::Sender<()>>),
) -> Result<Infallible, End> {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    let first = timeout(HELLO_TIMEOUT, from.next(MAX_HELLO_BYTES)).await;
    let ToGateway::Hello(hello) = first.map_err(io::Error::from)?? else {
        return Err(End::Finished("it sent no hello"));
    };
    check(&hello)?;
    let (hash, access) = (digest(&hello.key), state.access.borrow().clone());
    let grant = access.check(&hash, Timestamp::now())?;
    let session = Session {
        account: grant.name.clone(),
        key: grant.key.name.clone(),
        site: hello.site.clone(),
        connector: hello.connector.clone(),
        peer: SocketAddr::new(caller.peer.ip().to_canonical(), caller.peer.port()),
        carrier: caller.carrier.to_string().into(),
        is_transient: hello.is_transient,
        is_draining: false,
        serial: 0,
        wishes: None,
    };
    let name = format!(
        "{} (key {} of account {})",
        session.connector, session.key, session.account
    );
    let (inquiries, asked) = mpsc::channel(4);
    let member = Arc::new(Member {
        id: LAST_ID.fetch_add(1, Ordering::Relaxed),
        instance: hello.instance,
        mux,
        session: Mutex::new(Arc::new(session)),
        answers: watch::Sender::new(None),
        inquiries,
        eviction: Default::default(),
        doubted_at: Mutex::default(),
    });
    let limit = grant.account.max_sessions;
    drop((hello, access));
    let Seat(_, member) = &join(state, member, limit).await?;
    info!(
        "{name} has connected from {} over {}",
        caller.peer, caller.carrier
    );
    *who = Some(name);
    admitted.take().map(|it| it.send(()));

    let talk = Talk {
        state,
        member,
        beats: caller.is_floating,
        routed: HashMap::new(),
    };
    let mut phase = state.phase.subscribe();
    Err(tokio::select! {
        ended = talk.run(from, to, asked) => ended.map_or_else(End::from, |()| End::Finished("it has drained")),
        end = revocation(state, &hash, member) => end,
        () = member.eviction.notified() => End::Finished("it is silent, and another needs its place"),
        _ = phase.wait_for(|it| it.is_closed) => End::Finished("the edge is stopping"),
        () = beat(member, caller.is_floating) => End::Finished("it has no beat"),
    })
}

fn check(hello: &Hello) -> Result<(), Refusal> {
    let is_name = |it: &str| {
        (1..=MAX_NAME_BYTES).contains(&it.len()) && it.bytes().all(|it| it.is_ascii_graphic())
    };
    let why = if hello.version.oldest > VERSION.newest || hello.version.newest < VERSION.oldest {
        "the connector and the gateway are too many releases apart; upgrade the older one".into()
    } else if !is_name(&hello.site) || !is_name(&hello.connector) {
        format!(
            "give a --site and a --node-name of up to {MAX_NAME_BYTES} ASCII characters, without spaces"
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(Reason::Invalid, why))
}

/// A connector that has died silently must not keep its successor out.
async fn join(state: &State, member: Arc<Member>, limit: u32) -> Result<Seat<'_>, Refusal> {
    if let Err(others) = state.edit(|it| it.join(&member, limit)) {
        let began = Instant::now();
        others.iter().for_each(|it| it.doubt());
        sleep(ROLL_CALL).await;
        for silent in others
            .iter()
            .filter(|it| it.is_in_doubt() && it.mux.heard() < began)
        {
            state.edit(|it| it.leave(silent));
            silent.eviction.notify_one();
        }
        state.edit(|it| it.join(&member, limit)).map_err(|_| {
            let account = &member.session().account;
            let message = format!("account {account} has all of its {limit} sessions; stop a connector, or have spec.limits.sessions raised");
            Refusal::new(Reason::QuotaExceeded, message)
        })?;
    }
    Ok(Seat(state, member))
}

/// Returns when the key no longer stands for what it did.
async fn revocation(state: &State, hash: &str, member: &Member) -> End {
    let (mut changes, session) = (state.access.subscribe(), lock(&member.session).clone());
    loop {
        let (access, now) = (changes.borrow_and_update().clone(), Timestamp::now());
        let expires = match access.check(hash, now) {
            Err(refusal) => return End::Refused(refusal),
            Ok(it) if (it.name, &it.key.name) != (&session.account, &session.key) => {
                return End::Finished("its key has been renamed");
            }
            Ok(it) => it.key.expires,
        };
        drop(access);
        let left = expires.map(|it| it.duration_since(now).unsigned_abs().min(CLOCK_CHECK));
        let _ = timeout(left.unwrap_or(Duration::MAX), changes.changed()).await;
    }
}

async fn beat(member: &Member, is_wanted: bool) {
    if !is_wanted {
        pending().await
    }
    loop {
        sleep(BEAT_INTERVAL).await;
        member.mux.beat();
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.edit(|it| it.leave(&self.1));
    }
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::QuotaExceeded => {
                Refusal::new(Reason::CapacityExceeded, error.to_string()).into()
            }
            _ => Self::Failed(error),
        }
    }
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
