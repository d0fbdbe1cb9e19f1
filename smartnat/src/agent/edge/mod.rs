//! The agent's end of the link to `smartnat edge`.
//!
//! The agent is privileged and an edge faces the internet. So all that an edge sends is bounded in
//! size and rate, and is checked against the table that it was given. The link has a thread of its
//! own, because closing a descriptor that an edge has sent can block.

mod account;
mod check;
mod roster;
mod session;
mod steering;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use prometheus::IntGauge;
use smartnat_config::state::{self, StateDir};
use smartnat_core::edge::{EdgeState, Explanation, Question};
use smartnat_core::plan::Plan;
use smartnat_core::tunnel::SessionStatus;
use smartnat_dataplane::Dataplane;
use smartnat_tunnel::Fingerprint;
use tokio::net::UnixListener;
use tokio::runtime::Builder;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use self::account::Account;
use self::roster::Roster;
pub use self::tunnel::Sessions;
use self::tunnel::Tunnel;
use crate::link::{CountersByObject, Query, Reply};
use crate::supervisor::Supervisor;

/// An upgrade needs two.
const MAX_EDGES: usize = 8;
/// After this, the counters are those that the edge last sent by itself.
const COUNTERS_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const REFUSAL_PAUSE: Duration = Duration::from_millis(10);
const REFUSAL_LOG_PAUSE: Duration = Duration::from_secs(10);

type Plans = watch::Receiver<Option<Arc<Plan>>>;

/// The edges of this node.
#[derive(Clone)]
pub struct Edges {
    roster: watch::Sender<Roster>,
    state: watch::Receiver<Option<Arc<EdgeState>>>,
    plans: Plans,
    connected: IntGauge,
    pub tunnel: Tunnel,
}

impl Edges {
    pub fn serve(
        supervisor: &Supervisor,
        (edge_user, is_from_files): (Option<&str>, bool),
        state_dir: &StateDir,
        dataplane: &Dataplane,
        plans: &watch::Sender<Option<Arc<Plan>>>,
    ) -> Result<Self> {
        let account = Account::find(edge_user)?;
        let path = state::edge::free_socket_path(state_dir.path())?;
        account.open_folders(state_dir.path(), is_from_files);
        let context = || format!("cannot listen on {}", path.display());
        let listener = std::os::unix::net::UnixListener::bind(&path).with_context(context)?;
        (account
            .open_socket(&path)
            .and_then(|()| listener.set_nonblocking(true)))
        .with_context(context)?;

        let (publish, state) = watch::channel(None);
        let help = "1 while an edge is connected and takes this node's HTTP and TLS connections.";
        let edges = Self {
            roster: watch::Sender::default(),
            state,
            plans: plans.subscribe(),
            connected: IntGauge::new("edge_connected", help)?,
            tunnel: Tunnel::new(dataplane.clone()),
        };
        let (roster, gauge) = (edges.roster.clone(), edges.gauge());
        let publish = (publish, edges.tunnel.current.clone());
        let steer = steering::run(roster, dataplane.clone(), plans.subscribe(), publish, gauge);
        let own = edges.clone();
        let serve = async move {
            tokio::join!(
                steer,
                own.accept(UnixListener::from_std(listener)?, account)
            );
            anyhow::Ok(())
        };
        supervisor.spawn_thread("edge link", || {
            let runtime = Builder::new_current_thread().enable_all().build();
            let ended = runtime
                .map_err(Into::into)
                .and_then(|it| it.block_on(serve));
            ended.err().unwrap_or_else(|| anyhow!("it has ended"))
        })?;
        Ok(edges)
    }

    /// It first changes once an edge has reported, or has had time to.
    pub fn state(&self) -> watch::Receiver<Option<Arc<EdgeState>>> {
        self.state.clone()
    }

    pub fn gauge(&self) -> IntGauge {
        self.connected.clone()
    }

    /// Asks each edge, and adds what those that are gone had counted.
    pub async fn counters(&self) -> CountersByObject {
        let peers = self.roster.borrow().peers();
        let answers = join_all(peers.iter().map(|it| it.ask(Query::Counters)));
        let _ = timeout(COUNTERS_TIMEOUT, answers).await;
        self.roster.borrow().totals.sum()
    }

    /// `None` while no edge serves.
    pub async fn explain(&self, question: Question) -> Result<Option<Explanation>> {
        match self.ask(Query::Explain(question)).await? {
            Some(Reply::Explanation(it)) => Ok(Some(*it)),
            _ => Ok(None),
        }
    }

    /// `None` while no edge serves.
    pub async fn fingerprint(&self) -> Result<Option<Fingerprint>> {
        match self.ask(Query::Fingerprint).await? {
            Some(Reply::Fingerprint(it)) => it.map(Some).map_err(anyhow::Error::msg),
            _ => Ok(None),
        }
    }

    /// Of the edges that answer in time.
    pub async fn sessions(&self) -> Vec<SessionStatus> {
        let mut peers = self.roster.borrow().peers();
        peers.retain(|_| !self.tunnel.sessions.borrow().is_empty());
        let replies = join_all(
            peers
                .iter()
                .map(|it| timeout(COUNTERS_TIMEOUT, it.ask(Query::Sessions))),
        );
        let lists = replies.await.into_iter().flat_map(|reply| match reply {
            Ok(Some(Reply::Sessions(sessions))) => sessions,
            _ => Vec::new(),
        });
        lists.collect()
    }

    async fn ask(&self, query: Query) -> Result<Option<Reply>> {
        let peer = self.roster.borrow().best().map(|(_, it)| it.peer.clone());
        let Some(peer) = peer else { return Ok(None) };
        let reply = timeout(REPLY_TIMEOUT, peer.ask(query)).await.ok().flatten();
        reply
            .context("the edge did not answer; see its log")
            .map(Some)
    }

    async fn accept(self, listener: UnixListener, account: Account) {
        let vacancies = Arc::new(Semaphore::new(MAX_EDGES));
        let mut next_log = Instant::now();
        for id in 0.. {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    warn!("cannot accept an edge: {error}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let vacancy = account.admit(&stream).and_then(|()| {
                let full = |_| format!("{MAX_EDGES} edges are connected already; stop one");
                vacancies.clone().try_acquire_owned().map_err(full)
            });
            match vacancy {
                Ok(vacancy) => {
                    let session = session::run(
                        id,
                        stream,
                        (self.roster.clone(), self.tunnel.clone()),
                        self.plans.clone(),
                    );
                    tokio::spawn(async move {
                        session.await;
                        drop(vacancy);
                    });
                }
                Err(why) => {
                    if next_log <= Instant::now() {
                        next_log = Instant::now() + REFUSAL_LOG_PAUSE;
                        warn!("refused an edge: {why}");
                    }
                    session::refuse(stream, why).await;
                    sleep(REFUSAL_PAUSE).await;
                }
            }
        }
    }
}
