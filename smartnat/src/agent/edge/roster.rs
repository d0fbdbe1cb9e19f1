//! The edges that are connected, and what those that are gone have left.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use smartnat_core::edge::{EdgeCounters, EdgeState};
use smartnat_core::plan::ObjectRef;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::check::MAX_REASONS;
use crate::link::{CountersByObject, Query, Reply, Standing, ToEdge};

/// Of edges that are gone: whose listeners are held, and whose counters are kept apart in case they
/// connect again.
pub const MAX_GONE: usize = 4;
/// Status has signed numbers, and adds up the nodes'.
const MAX_COUNT: u64 = i64::MAX as u64 >> 8;

pub type Listeners = Arc<[OwnedFd]>;
pub type Outgoing = (ToEdge, Option<Listeners>);

/// No listener is closed while it is locked, since other threads read it and a close can block.
#[derive(Default)]
pub struct Roster {
    /// By the number of the connection.
    pub edges: BTreeMap<u64, Member>,
    /// The listeners of edges that accept no more. Connections wait in them for the next edge.
    pub orphans: VecDeque<Listeners>,
    pub last_departure: Option<Instant>,
    pub totals: Totals,
}

pub struct Member {
    pub peer: Arc<Peer>,
    pub started: u64,
    pub offer: Option<(Standing, Listeners)>,
    pub state: Option<Arc<EdgeState>>,
}

/// The way to one edge.
pub struct Peer {
    pub outbox: mpsc::Sender<Outgoing>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Option<Reply>>>>,
    queries: AtomicU64,
}

/// Each edge's counters are kept by when it started.
#[derive(Default)]
pub struct Totals {
    connected: BTreeMap<u64, CountersByObject>,
    gone: BTreeMap<u64, CountersByObject>,
    long_gone: CountersByObject,
}

impl Roster {
    /// The edge that should get new connections.
    pub fn best(&self) -> Option<(u64, &Member)> {
        let offers = self.edges.iter().filter_map(|(id, member)| {
            let rank = (member.offer.as_ref()?.0, member.started, *id);
            Some((rank, member))
        });
        let ((.., id), member) = offers.max_by_key(|(rank, _)| *rank)?;
        Some((id, member))
    }

    pub fn peers(&self) -> Vec<Arc<Peer>> {
        self.edges.values().map(|it| it.peer.clone()).collect()
    }

    /// The edge accepts no more.
    pub fn withdraw(&mut self, id: u64) {
        if let Some((_, listeners)) = self.edges.get_mut(&id).and_then(|it| it.offer.take()) {
            self.orphans.push_back(listeners);
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.withdraw(id);
        if let Some(member) = self.edges.remove(&id) {
            self.last_departure = Some(Instant::now());
            self.totals.retire(member.started);
        }
    }
}

impl Peer {
    pub fn new(outbox: mpsc::Sender<Outgoing>) -> Self {
        Self {
            outbox,
            waiting: Mutex::default(),
            queries: AtomicU64::new(0),
        }
    }

    /// Returns once the edge has answered or gone. Counters go to the roster.
    pub async fn ask(&self, query: Query) -> Option<Reply> {
        let number = self.queries.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        self.waiting().retain(|_, it| !it.is_closed());
        self.waiting().insert(number, sender);
        self.outbox
            .send((ToEdge::Ask(number, query), None))
            .await
            .ok()?;
        tokio::select! {
            biased;
            answer = answer => answer.ok()?,
            () = self.outbox.closed() => None,
        }
    }

    pub fn answer(&self, number: u64, answer: Option<Reply>) {
        if let Some(asker) = self.waiting().remove(&number) {
            let _ = asker.send(answer);
        }
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<u64, oneshot::Sender<Option<Reply>>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Totals {
    /// Also forgets every object but `objects`.
    pub fn set(&mut self, started: u64, counters: CountersByObject, objects: &HashSet<&ObjectRef>) {
        self.gone.remove(&started);
        for old in self.gone.values_mut().chain([&mut self.long_gone]) {
            old.retain(|object, _| objects.contains(object));
        }
        self.connected.insert(started, counters);
    }

    pub fn sum(&self) -> CountersByObject {
        let mut sum = self.long_gone.clone();
        (self.connected.values().chain(self.gone.values())).for_each(|it| add(&mut sum, it));
        sum
    }

    fn retire(&mut self, started: u64) {
        if let Some(mut counters) = self.connected.remove(&started) {
            counters.values_mut().for_each(|it| it.active = 0);
            self.gone.insert(started, counters);
        }
        if self.gone.len() > MAX_GONE
            && let Some((_, oldest)) = self.gone.pop_first()
        {
            add(&mut self.long_gone, &oldest);
        }
    }
}

fn add(sum: &mut CountersByObject, more: &CountersByObject) {
    let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more).min(MAX_COUNT);
    for (object, more) in more {
        let sum: &mut EdgeCounters = sum.entry(object.clone()).or_default();
        (sum.responses.iter_mut().zip(more.responses)).for_each(|(sum, more)| add(sum, more));
        add(&mut sum.active, more.active);
        add(&mut sum.total, more.total);
        add(&mut sum.bytes_in, more.bytes_in);
        add(&mut sum.bytes_out, more.bytes_out);
        for (reason, count) in &more.refused {
            if sum.refused.len() < MAX_REASONS || sum.refused.contains_key(reason) {
                add(sum.refused.entry(reason.clone()).or_default(), *count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(roster: &mut Roster, id: u64, started: u64, standing: Standing) {
        let member = Member {
            peer: Peer::new(mpsc::channel(1).0).into(),
            started,
            offer: Some((standing, Arc::default())),
            state: None,
        };
        roster.edges.insert(id, member);
    }

    #[test]
    fn the_newest_of_the_fittest_wins_whatever_the_order_of_arrival() {
        let mut roster = Roster::default();
        join(&mut roster, 0, 40, Standing::Partial);
        join(&mut roster, 1, 30, Standing::Draining);
        join(&mut roster, 2, 20, Standing::Whole);
        join(&mut roster, 3, 10, Standing::Whole);
        for expected in [2, 3, 1, 0] {
            assert_eq!(roster.best().unwrap().0, expected);
            roster.remove(expected);
        }
        assert!(roster.best().is_none());
        assert_eq!(roster.orphans.len(), 4);
    }

    #[test]
    fn totals_outlast_edges_and_count_one_that_reconnects_once() {
        let object = ObjectRef {
            kind: "Ingress".into(),
            namespace: "shop".into(),
            name: "web".into(),
        };
        let counters = |total| {
            let counters = EdgeCounters {
                total,
                active: 1,
                ..Default::default()
            };
            CountersByObject::from([(object.clone(), counters)])
        };
        let mut totals = Totals::default();
        for started in 0..10 {
            totals.set(started, counters(2), &[&object].into());
            totals.retire(started);
        }
        totals.set(9, counters(5), &[&object].into());
        assert_eq!(totals.sum(), counters(23));
        totals.set(9, counters(u64::MAX), &[&object].into());
        assert_eq!(totals.sum(), counters(MAX_COUNT));
        totals.set(9, CountersByObject::new(), &HashSet::new());
        assert!(totals.sum().is_empty());
    }
}
