//! The edge's end of the link. While the agent is away, the edge serves the last table.

use std::future::pending;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use nix::unistd::geteuid;
use smartnat_core::edge::Site;
use smartnat_edge::Edge;
use smartnat_tunnel::gateway::Gateway;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tracing::{info, warn};

use super::listeners::Listeners;
use super::loader::{Received, Served};
use crate::link::{
    self, Decoder, Query, Receiver, Reply, Sender, Standing, ToAgent, ToEdge, VERSION,
};

const RECONNECT: Duration = Duration::from_millis(50);
/// After the agent has sent something that makes no sense.
const SLOW_RECONNECT: Duration = Duration::from_secs(1);
/// An agent that starts opens its folder late. So an edge that is shut out gives up only after this
/// long, or after the longer time if it is serving.
const DENIAL: Duration = Duration::from_secs(2);
const LONG_DENIAL: Duration = Duration::from_secs(60);
/// Shows the agent that the edge is alive, and bounds what the totals lose when it is killed.
const COUNTERS_INTERVAL: Duration = Duration::from_secs(10);
const SESSIONS_PER_MESSAGE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Serving,
    Draining,
    /// It accepts no more.
    Stopped,
    /// The counters are final.
    Done,
}

pub struct Agent {
    pub path: PathBuf,
    pub allows_external_upstreams: bool,
    pub requires_domain: bool,
    /// Nanoseconds from the boot.
    pub started: u64,
    pub edge: Edge,
    pub gateway: Gateway,
    pub listeners: Arc<Listeners>,
    pub tables: watch::Sender<Option<Arc<Received>>>,
    pub served: watch::Receiver<Option<Arc<Served>>>,
    pub phase: watch::Receiver<Phase>,
    /// Whether an agent holds the listeners now.
    pub admitted: watch::Sender<bool>,
}

/// How a connection has ended, unless the edge was refused.
enum End {
    HungUp,
    Garbled(anyhow::Error),
    Done,
}

impl Agent {
    /// Returns once the edge is done, or with the reason why it may not serve.
    pub async fn run(self) -> Result<()> {
        let (mut decoder, mut last_failure) = (Decoder::default(), None);
        let mut denied_since = None;
        for connection in 0.. {
            let mut pause = RECONNECT;
            let connected = UnixStream::connect(&self.path).await;
            match &connected {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.bear_denial(*denied_since.get_or_insert_with(Instant::now))?
                }
                _ => denied_since = None,
            }
            match connected {
                Ok(stream) => match self.talk(stream, connection, &mut decoder).await? {
                    End::Done => break,
                    End::HungUp => {
                        last_failure = Some(ErrorKind::ConnectionRefused);
                        info!("the agent has gone; serving as before until it is back");
                    }
                    End::Garbled(error) => {
                        warn!(
                            "cannot understand the agent; run the same version of both: {error:#}"
                        );
                        pause = SLOW_RECONNECT;
                    }
                },
                Err(error) if last_failure.replace(error.kind()) != Some(error.kind()) => {
                    warn!(
                        "waiting for the agent at {}: {error}; start `smartnat run`, or give its --state-dir",
                        self.path.display()
                    );
                }
                Err(_) => {}
            }
            self.admitted.send_if_modified(std::mem::take);
            if *self.phase.borrow() == Phase::Done {
                break;
            }
            sleep(pause).await;
        }
        Ok(())
    }

    fn bear_denial(&self, since: Instant) -> Result<()> {
        let has_served = self.tables.borrow().is_some();
        let (path, uid) = (self.path.display(), geteuid());
        ensure!(
            since.elapsed() < if has_served { LONG_DENIAL } else { DENIAL },
            "not allowed to open {path}; start the agent with --edge-user {uid}, or the edge under the \
         account that the agent admits"
        );
        Ok(())
    }

    async fn talk(
        &self,
        stream: UnixStream,
        connection: u64,
        decoder: &mut Decoder,
    ) -> Result<End> {
        let (mut sender, mut receiver) = link::split(stream, link::MAX_TO_AGENT, link::MAX_TO_EDGE);
        let (answers, outgoing) = mpsc::unbounded_channel();
        decoder.restart();
        let write = async {
            match self.write(&mut sender, connection, outgoing).await {
                Ok(()) => Ok(End::Done),
                // The agent has hung up, and may have said why.
                Err(_) => pending().await,
            }
        };
        tokio::select! {
            end = self.read(&mut receiver, connection, decoder, answers) => end,
            end = write => end,
        }
    }

    async fn read(
        &self,
        link: &mut Receiver,
        connection: u64,
        decoder: &mut Decoder,
        answers: mpsc::UnboundedSender<ToAgent>,
    ) -> Result<End> {
        let mut is_first_table = true;
        loop {
            let (json, descriptors) = match link.next().await {
                Ok(frame) => frame,
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Ok(End::Garbled(error.into()));
                }
                Err(_) => return Ok(End::HungUp),
            };
            match decoder.read(json) {
                Err(error) => return Ok(End::Garbled(error)),
                Ok(Some(ToEdge::Hello(version))) => {
                    VERSION.check(version).map_err(|it| anyhow!(it))?
                }
                Ok(Some(ToEdge::Refused(why))) => bail!("the agent refuses this edge: {why}"),
                Ok(Some(ToEdge::Commit(number))) => {
                    let (table, faults) = decoder.commit();
                    if std::mem::take(&mut is_first_table) {
                        self.check_flags(&table.site)?;
                        info!(hosts = table.hosts.len(), "connected to the agent");
                    }
                    self.gateway.set_site(&table.site);
                    let received = Received {
                        connection,
                        number,
                        table,
                        faults,
                    };
                    self.tables.send_replace(Some(received.into()));
                }
                Ok(Some(ToEdge::Admitted)) => {
                    self.admitted
                        .send_if_modified(|it| !std::mem::replace(it, true));
                }
                Ok(Some(ToEdge::Adopt)) => {
                    descriptors
                        .into_iter()
                        .for_each(|it| self.listeners.adopt(it));
                }
                Ok(Some(ToEdge::Current(started))) => self.gateway.set_current(started),
                Ok(Some(ToEdge::Answers(session, it))) => self.gateway.set_answers(session, it),
                Ok(Some(ToEdge::Drops(drops))) => self.gateway.set_drops(drops),
                Ok(Some(ToEdge::Socket(address, failure))) => {
                    let socket = descriptors.into_iter().next();
                    self.gateway
                        .add_socket(address, socket.ok_or(failure.unwrap_or_default()));
                }
                Ok(Some(ToEdge::Ask(number, Query::Fingerprint))) => {
                    let (gateway, answers) = (self.gateway.clone(), answers.clone());
                    tokio::spawn(async move {
                        let found = gateway.fingerprint().await.map_err(|it| format!("{it:#}"));
                        let _ = answers.send(ToAgent::Reply(number, Reply::Fingerprint(found)));
                    });
                }
                Ok(Some(ToEdge::Ask(number, Query::Sessions))) => {
                    let _ = answers.send(ToAgent::Reply(
                        number,
                        Reply::Sessions(self.gateway.sessions()),
                    ));
                }
                Ok(Some(ToEdge::Ask(number, Query::Counters))) => {
                    let _ = answers.send(self.counters(Some(number)));
                }
                Ok(Some(ToEdge::Ask(number, Query::Explain(question)))) => {
                    let (edge, answers) = (self.edge.clone(), answers.clone());
                    tokio::spawn(async move {
                        let explanation = edge.explain(&question).await;
                        let _ = answers.send(ToAgent::Reply(
                            number,
                            Reply::Explanation(explanation.into()),
                        ));
                    });
                }
                Ok(_) => {}
            }
        }
    }

    /// Returns `Ok` once the last counters are sent.
    async fn write(
        &self,
        link: &mut Sender,
        connection: u64,
        mut outgoing: mpsc::UnboundedReceiver<ToAgent>,
    ) -> io::Result<()> {
        let (version, started) = (VERSION, self.started);
        link.send(&ToAgent::Hello { version, started }).await?;
        let (mut served, mut phase) = (self.served.clone(), self.phase.clone());
        let (mut offered, mut reported) = (None, None);
        let mut ticks = interval(COUNTERS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut news = self.gateway.news();
        self.gateway.start_over();
        loop {
            news.mark_unchanged();
            self.send_tunnel_news(link).await?;
            let now = *phase.borrow_and_update();
            let latest = served.borrow_and_update().clone();
            if let Some(latest) = latest {
                if latest.connection == connection
                    && !reported.as_ref().is_some_and(|it| Arc::ptr_eq(it, &latest))
                {
                    send(link, ToAgent::Report(latest.report.clone())).await?;
                    reported = Some(latest.clone());
                }
                let standing = match now {
                    Phase::Stopped | Phase::Done => Standing::Stopped,
                    _ if !latest.is_whole => Standing::Partial,
                    Phase::Draining => Standing::Draining,
                    Phase::Serving => Standing::Whole,
                };
                if offered.is_none() {
                    // Even stopped listeners are offered, since connections may wait in them.
                    let first = ToAgent::Offer(*offered.insert(standing.max(Standing::Partial)));
                    link.send_with(&first, &self.listeners.own).await?;
                }
                if offered.replace(standing) != Some(standing) {
                    link.send(&ToAgent::Offer(standing)).await?;
                }
            }
            if now == Phase::Done {
                return send(link, self.counters(None)).await;
            }
            tokio::select! {
                Ok(()) = served.changed() => {}
                Ok(()) = phase.changed() => {}
                Ok(()) = news.changed() => {}
                Some(answer) = outgoing.recv() => send(link, answer).await?,
                _ = ticks.tick() => send(link, self.counters(None)).await?,
            }
        }
    }

    async fn send_tunnel_news(&self, link: &mut Sender) -> io::Result<()> {
        let missing = self.gateway.missing_sockets();
        if !missing.is_empty() {
            link.send(&ToAgent::Bind(missing)).await?;
        }
        let changes = self.gateway.take_changes();
        for batch in changes.chunks(SESSIONS_PER_MESSAGE) {
            match link.send(&ToAgent::Sessions(batch.to_vec())).await {
                Err(error) if error.kind() == ErrorKind::InvalidInput => {
                    for change in batch {
                        send(link, ToAgent::Sessions(vec![change.clone()])).await?;
                    }
                }
                sent => sent?,
            }
        }
        Ok(())
    }

    fn counters(&self, query: Option<u64>) -> ToAgent {
        ToAgent::Counters(query, self.edge.counters().into_iter().collect())
    }

    /// An edge that already serves goes on, since the agent decides and may be the first to change.
    fn check_flags(&self, site: &Site) -> Result<()> {
        for (flag, here, there) in [
            (
                "--allow-external-upstreams",
                self.allows_external_upstreams,
                site.allows_external_upstreams,
            ),
            (
                "--require-domain",
                self.requires_domain,
                site.requires_domain,
            ),
        ] {
            if here && !there {
                let why = format!(
                    "the agent runs without {flag}, and only it can enforce that; give it to `smartnat run` too"
                );
                match self.tables.borrow().is_some() {
                    true => warn!("{why}"),
                    false => bail!(why),
                }
            }
        }
        Ok(())
    }
}

/// A message that is too large is sent in part. The agent sends more tables only to an edge that
/// reports on them.
async fn send(link: &mut Sender, mut message: ToAgent) -> io::Result<()> {
    loop {
        match link.send(&message).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput && message.shrink() => {
                warn!("status will be incomplete: {error}");
            }
            result => return result,
        }
    }
}
