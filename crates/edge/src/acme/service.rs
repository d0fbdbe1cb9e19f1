//! Runs the lookups, orders and writes that the state asks for.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use smartnat_core::edge::Table;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::authority::Authority;
use super::dns_check::{self, Answer};
use super::options::Options;
use super::order::Replica;
use super::state::{Outcome, State};
use super::store::Store;
use super::{replicas, resolver, wanted};

/// A pass looks at every host, so events are gathered for this long.
const GATHER: Duration = Duration::from_millis(50);
const TICK: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Service {
    resolvers: Vec<SocketAddr>,
    /// `None` while ACME is off.
    authority: Option<Authority>,
}

struct Worker {
    resolvers: Vec<SocketAddr>,
    replica: Option<Replica>,
}

enum Done {
    Lookup(Arc<str>, Answer),
    Order(Arc<str>, Result<()>),
    Write(Result<()>),
}

type Jobs<'a> = FuturesUnordered<BoxFuture<'a, Done>>;

impl Service {
    /// It checks the flags, and contacts nobody.
    pub fn new(options: &Options) -> Result<Self> {
        let directory = options.acme_directory.as_deref();
        Ok(Self {
            resolvers: options.dns_resolver.clone(),
            authority: directory
                .map(|it| Authority::new(it, options))
                .transpose()?,
        })
    }

    /// It opens the store after the first table, and only if ACME is on. The first outcome has every
    /// stored certificate. After `stop`, it frees its locks and returns.
    pub async fn run(
        self,
        mut tables: BoxStream<'static, Arc<Table>>,
        open: impl FnOnce() -> Result<Arc<dyn Store>>,
        outcomes: watch::Sender<Option<Outcome>>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let (mut stop, token) = (pin!(stop), CancellationToken::new());
        let first = tokio::select! {
            () = &mut stop => return Ok(()),
            Some(table) = tables.next() => table,
        };
        let replica = self.authority.map(|authority| {
            anyhow::Ok(Replica {
                id: format!("{:016x}", fastrand::u64(..)),
                authority,
                store: open()?,
            })
        });
        let worker = Worker {
            resolvers: self.resolvers,
            replica: replica.transpose()?,
        };
        let cancel = stop.map(|()| token.cancel());
        tokio::join!(cancel, worker.run(first, tables, outcomes, &token));
        Ok(())
    }
}

impl Worker {
    async fn run(
        &self,
        first: Arc<Table>,
        mut tables: BoxStream<'static, Arc<Table>>,
        outcomes: watch::Sender<Option<Outcome>>,
        stop: &CancellationToken,
    ) {
        let (replica, mut state, mut jobs) = (self.replica.as_ref(), State::new(), Jobs::new());
        let store = replica.map(|it| &*it.store);
        let mut changes = store.map_or_else(|| stream::pending().boxed(), Store::watch);
        if let Some(it) = replica {
            jobs.push(replicas::join(&*it.store, &it.id).map(Done::Write).boxed());
        }
        let (mut next_pass, mut next_sweep) = (Instant::now(), Instant::now() + SWEEP_INTERVAL);
        let mut new_table = Some(first);
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(table) = tables.next() => new_table = Some(table),
                Some(change) = changes.next() => {
                    if let Some(failure) = state.apply(change) {
                        warn!("{failure}");
                    }
                }
                Some(done) = jobs.next() => finish(&mut state, done),
                () = sleep_until(next_pass) => {
                    if let Some(table) = new_table.take() {
                        let directory = replica.map(|it| &*it.authority.directory);
                        state.set_hosts(wanted::hosts(&table, directory));
                    }
                    if state.is_listed || store.is_none() {
                        publish(&outcomes, state.outcome(store, Timestamp::now()));
                    }
                    self.start(&mut state, &mut jobs, stop);
                    if let Some(store) = store.filter(|_| next_sweep < Instant::now()) {
                        next_sweep = Instant::now() + SWEEP_INTERVAL;
                        let abandoned = state.abandoned(Timestamp::now());
                        jobs.push(sweep(store, abandoned).map(Done::Write).boxed());
                    }
                    next_pass = Instant::now() + TICK;
                    continue;
                }
            }
            next_pass = next_pass.min(Instant::now() + GATHER);
        }
        if let Some(it) = replica {
            let leave = async {
                jobs.for_each(async |_| {}).await;
                replicas::remove(&*it.store, &[it.id.clone()].into()).await
            };
            if !matches!(timeout(LEAVE_TIMEOUT, leave).await, Ok(Ok(()))) {
                debug!("could not tell the other replicas that this one leaves");
            }
        }
    }

    fn start<'a>(&'a self, state: &mut State, jobs: &mut Jobs<'a>, stop: &'a CancellationToken) {
        let now = Timestamp::now();
        for host in state.dns.start(now) {
            jobs.push(Box::pin(async move {
                let name = dns_check::probe_name(&host);
                let answer = stop.run_until_cancelled(resolver::resolve(&self.resolvers, &name));
                let answer = answer.await.map(|it| it.map_err(|it| format!("{it:#}")));
                Done::Lookup(host, answer.unwrap_or_else(|| Err("the edge stops".into())))
            }));
        }
        let Some(replica) = &self.replica else {
            return;
        };
        for (host, key) in state.start_orders(now) {
            jobs.push(Box::pin(async move {
                let result = replica.order(&host, &key, stop).await;
                Done::Order(host, result)
            }));
        }
        for (key, token) in state.confirmations(&replica.id, now) {
            let confirm = async move { Done::Write(replica.confirm(&key, &token).await) };
            jobs.push(confirm.boxed());
        }
    }
}

/// An Ingress has no status for what is wrong, so that is logged too.
fn publish(outcomes: &watch::Sender<Option<Outcome>>, new: Outcome) {
    outcomes.send_if_modified(|old| {
        for (host, report) in &new.hosts {
            let before = old.as_ref().and_then(|it| it.hosts.get(host));
            let wrong = report.dns.as_ref().and_then(|it| it.as_ref().err());
            if let Some(why) = (report.acme.as_ref().or(wrong)).filter(|_| before != Some(report)) {
                info!("{host}: {why}");
            }
        }
        let is_new = old.as_ref() != Some(&new);
        *old = Some(new);
        is_new
    });
}

fn finish(state: &mut State, done: Done) {
    let logged = |result: Result<()>| {
        let error = result.err().map(|it| format!("{it:#}"));
        error.inspect(|it| warn!("{it}"))
    };
    match done {
        Done::Lookup(host, answer) => {
            if let (Err(why), None) = (&answer, state.dns.failure(&host)) {
                warn!("cannot look up {host}: {why}");
            }
            state.dns.finish(&host, answer, Timestamp::now());
        }
        Done::Order(host, result) => state.finish_order(host, logged(result), Timestamp::now()),
        Done::Write(result) => drop(logged(result)),
    }
}

async fn sweep(store: &dyn Store, abandoned: Vec<(String, String)>) -> Result<()> {
    for (key, version) in abandoned {
        if store.swap(&key, Some(&version), None).await? {
            info!("deleted {}, which no host uses", store.locate(&key));
        }
    }
    Ok(())
}
