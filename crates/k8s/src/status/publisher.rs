//! Schedules status writes: conditions at once, counters within a rate and the stalest first.

use std::collections::{HashMap, HashSet, VecDeque};
use std::panic::resume_unwind;
use std::time::Duration;

use kube::Client;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, error::Elapsed, sleep_until, timeout};
use tracing::warn;

use super::update::Update;
use super::write::Writer;
use super::{REQUEST_TIMEOUT, explain};
use crate::source::stored::Stored;
use smartnat_api::kind::Id;
use smartnat_core::status::index::Index;

const MAX_IN_FLIGHT: usize = 8;
/// Counters leave the other slots to conditions.
const MAX_IN_FLIGHT_FOR_COUNTERS: usize = 4;
const RETRY: Duration = Duration::from_secs(2);
/// For all objects, after a failure that is not about one of them.
const PAUSE: Duration = Duration::from_secs(1);

pub type Store = HashMap<Id, Box<Stored>>;

pub struct Publisher {
    client: Client,
    is_leader: bool,
    /// The time that one write of counters uses up.
    pace: Duration,
    urgent: Queue,
    paced: Queue,
    next_paced: Instant,
    paused_until: Instant,
    retries: VecDeque<(Instant, Id)>,
    in_flight: HashSet<Id>,
    /// Tasks of their own, so that they go on while the loop compiles.
    writes: JoinSet<Done>,
    done: Option<Result<Done, JoinError>>,
}

struct Done {
    id: Id,
    based_on: String,
    result: Result<kube::Result<String>, Elapsed>,
}

/// First in, first out, and each id at most once.
#[derive(Default)]
struct Queue {
    order: VecDeque<Id>,
    members: HashSet<Id>,
}

impl Publisher {
    pub fn new(client: Client, writes_per_second: u32) -> Self {
        Self {
            client,
            is_leader: false,
            pace: Duration::from_secs(1) / writes_per_second.max(1),
            urgent: Queue::default(),
            paced: Queue::default(),
            next_paced: Instant::now(),
            paused_until: Instant::now(),
            retries: VecDeque::new(),
            in_flight: HashSet::new(),
            writes: JoinSet::new(),
            done: None,
        }
    }

    /// Starts the writes that are due. Each is decided only now, from the newest state.
    pub fn pump(&mut self, index: &mut Index, store: &mut Store, is_leader: bool) {
        while let Some(done) = self.done.take().or_else(|| self.writes.try_join_next()) {
            // No write is ever aborted, so an error is a panic.
            let done = done.unwrap_or_else(|error| resume_unwind(error.into_panic()));
            self.finish(done, store);
        }
        if is_leader && !self.is_leader {
            index.touch_all();
        }
        self.is_leader = is_leader;
        let now = Instant::now();
        for id in index.take_changed() {
            self.urgent.push(id);
        }
        while let Some((_, id)) = self.retries.pop_front_if(|(due, _)| *due <= now) {
            self.urgent.push(id);
        }
        if now < self.paused_until {
            return;
        }
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some(id) = self.urgent.pop()
        {
            match self.decide(index, store, &id) {
                Some((stored, update)) if update.is_urgent => self.send(index, id, stored, update),
                Some(_) => self.paced.push(id),
                None => {}
            }
        }
        while self.in_flight.len() < MAX_IN_FLIGHT_FOR_COUNTERS
            && self.next_paced <= now
            && let Some(id) = self.paced.pop()
        {
            if let Some((stored, update)) = self.decide(index, store, &id) {
                self.next_paced = now + self.pace * update.writes.len() as u32;
                self.send(index, id, stored, update);
            }
        }
    }

    /// Returns when `pump` has more to do. Safe to cancel.
    pub async fn wait(&mut self) {
        let has_room = |limit| self.in_flight.len() < limit;
        let due = [
            self.retries.front().map(|(due, _)| *due),
            (!self.urgent.is_empty() && has_room(MAX_IN_FLIGHT)).then_some(self.paused_until),
            (!self.paced.is_empty() && has_room(MAX_IN_FLIGHT_FOR_COUNTERS))
                .then(|| self.next_paced.max(self.paused_until)),
        ];
        let due = due.into_iter().flatten().min();
        tokio::select! {
            Some(done) = self.writes.join_next() => self.done = Some(done),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            else => std::future::pending().await,
        }
    }

    fn finish(&mut self, done: Done, store: &mut Store) {
        let Done {
            id,
            based_on,
            result,
        } = done;
        self.in_flight.remove(&id);
        let (error, concerns_all) = match result {
            Ok(Ok(version)) if version != based_on => return self.outdate(id, &based_on, store),
            Ok(Ok(_)) => ("the write changed nothing; update the CRD".into(), false),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                409 => return self.outdate(id, &based_on, store),
                // The watch is about to report the deletion.
                404 => return self.retries.push_back((Instant::now() + RETRY, id)),
                code => (status.message, matches!(code, 401 | 403 | 429 | 502..)),
            },
            Ok(Err(error)) => (explain(&error), true),
            Err(_) => ("the API server did not answer in time".into(), true),
        };
        let now = Instant::now();
        if now >= self.paused_until {
            warn!("cannot write the status of {id}, and will retry: {error}");
        }
        if concerns_all {
            self.paused_until = now + PAUSE;
        }
        self.retries.push_back((now + RETRY, id));
    }

    /// The server has moved on. The next decision waits until the watch has too.
    fn outdate(&mut self, id: Id, based_on: &str, store: &mut Store) {
        match store.get_mut(&id) {
            Some(stored) if *stored.resource_version == *based_on => stored.is_outdated = true,
            _ => self.urgent.push(id),
        }
    }

    fn decide<'a>(
        &self,
        index: &mut Index,
        store: &'a Store,
        id: &Id,
    ) -> Option<(&'a Stored, Update)> {
        let stored = store.get(id)?;
        if stored.is_outdated || self.in_flight.contains(id) {
            return None;
        }
        let description = index.describe(id, &stored.nodes, stored.ready.as_ref())?;
        if description.is_pending {
            index.await_dataplane(id.clone());
            return None;
        }
        let update = Update::new(index, id, stored, description.status, self.is_leader);
        (!update.writes.is_empty()).then_some((stored, update))
    }

    fn send(&mut self, index: &Index, id: Id, stored: &Stored, update: Update) {
        self.in_flight.insert(id.clone());
        let based_on = stored.resource_version.to_string();
        let writer = Writer {
            client: self.client.clone(),
            node_name: index.node_name.clone(),
            id,
            uid: stored.uid.to_string(),
        };
        let write = async move {
            let result = timeout(REQUEST_TIMEOUT, writer.send(based_on.clone(), update)).await;
            Done {
                id: writer.id,
                based_on,
                result,
            }
        };
        self.writes.spawn(write);
    }
}

impl Queue {
    fn push(&mut self, id: Id) {
        if self.members.insert(id.clone()) {
            self.order.push_back(id);
        }
    }

    fn pop(&mut self) -> Option<Id> {
        let id = self.order.pop_front()?;
        self.members.remove(&id);
        Some(id)
    }

    fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
