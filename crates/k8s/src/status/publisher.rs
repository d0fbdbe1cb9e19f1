//! Schedules the status writes of compiled objects. Conditions go out at once. Counters are rate
//! limited, and the stalest go first.

use std::collections::{HashSet, VecDeque};
use std::panic::resume_unwind;
use std::time::Duration;

use jiff::Timestamp;
use smartnat_api::Details;
use smartnat_api::ingress::IngressDetails;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::status::{Condition, Status};
use smartnat_core::index::Index;
use smartnat_core::status::condition;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::held::HeldWarnings;
use super::ingress_events::{self, IngressEvents, News};
use super::queue::Queue;
use super::update::Update;
use super::writer::{Subject, Writer};
use crate::client::Failure;
use crate::stored::{Stored, StoredObjects};

const MAX_IN_FLIGHT: usize = 8;
/// Counters leave the other slots to conditions.
const MAX_IN_FLIGHT_FOR_COUNTERS: usize = 4;
const RETRY: Duration = Duration::from_secs(2);
/// All writes pause this long after a failure that is not specific to one object.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Publisher {
    writer: Writer,
    is_leader: bool,
    /// The least time between two writes of counters.
    pace: Duration,
    urgent: Queue,
    paced: Queue,
    next_paced: Instant,
    paused_until: Instant,
    retries: VecDeque<(Instant, Id)>,
    held: HeldWarnings,
    ingresses: IngressEvents,
    /// Their Warning was held back, and is due now.
    unreported: HashSet<Id>,
    in_flight: HashSet<Id>,
    /// Each write is a task, so that it goes on while the main loop compiles.
    writes: JoinSet<Done>,
    done: Option<Result<Done, JoinError>>,
}

struct Done {
    id: Id,
    /// The resource version that the write was decided on.
    based_on: String,
    is_only_event: bool,
    has_other_events: bool,
    result: Result<String, Failure>,
}

impl Publisher {
    pub fn new(writer: Writer, writes_per_second: u32) -> Self {
        Self {
            writer,
            is_leader: false,
            pace: Duration::from_secs(1) / writes_per_second.max(1),
            urgent: Queue::default(),
            paced: Queue::default(),
            next_paced: Instant::now(),
            paused_until: Instant::now(),
            retries: VecDeque::new(),
            held: HeldWarnings::default(),
            ingresses: IngressEvents::default(),
            unreported: HashSet::new(),
            in_flight: HashSet::new(),
            writes: JoinSet::new(),
            done: None,
        }
    }

    /// Starts the writes that are due. Each is decided only now, from the newest state.
    pub fn reconcile(&mut self, index: &mut Index, store: &mut StoredObjects, is_leader: bool) {
        while let Some(done) = self.done.take().or_else(|| self.writes.try_join_next()) {
            // No write is ever aborted, so an error is a panic.
            let done = done.unwrap_or_else(|error| resume_unwind(error.into_panic()));
            self.finish(done, store);
        }
        if is_leader && !self.is_leader {
            self.ingresses.clear();
            // The store also has the Services that are no longer in the index.
            store.keys().for_each(|id| index.touch(id.clone()));
        }
        self.is_leader = is_leader;
        let now = Instant::now();
        for id in index.take_changed() {
            self.urgent.push(id);
        }
        while let Some((_, id)) = self.retries.pop_front_if(|(due, _)| *due <= now) {
            self.urgent.push(id);
        }
        while let Some(id) = self.held.pop_due(now) {
            self.unreported.insert(id.clone());
            self.urgent.push(id);
        }
        self.unreported
            .retain(|id| is_leader && store.get(id).is_some_and(|it| !it.is_disowned));
        if now < self.paused_until {
            return;
        }
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some(id) = self.urgent.pop()
        {
            match self.decide(index, store, &id) {
                Some((stored, update)) if update.is_urgent => self.send(id, stored, update),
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
                self.send(id, stored, update);
            }
        }
    }

    /// Returns when `reconcile` has more to do. Safe to cancel.
    pub async fn wait(&mut self) {
        let has_room = |limit| self.in_flight.len() < limit;
        let due = [
            self.retries.front().map(|(due, _)| *due),
            self.held.next_deadline(),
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

    fn finish(&mut self, done: Done, store: &mut StoredObjects) {
        let Done {
            id,
            based_on,
            is_only_event,
            has_other_events,
            result,
        } = done;
        self.in_flight.remove(&id);
        if has_other_events && result.is_ok() {
            self.ingresses.confirm(&id);
        }
        let is_disowned = store.get(&id).is_none_or(|it| it.is_disowned);
        let (error, concerns_all) = match result {
            Ok(_) if is_only_event => return self.urgent.push(id),
            // If nothing changed, the condition is another controller's.
            Ok(_) if is_disowned => return self.await_watch(id, &based_on, store),
            Ok(version) if version != based_on => return self.await_watch(id, &based_on, store),
            Ok(_) => ("the write changed nothing; update the CRD".into(), false),
            Err(failure) => match failure.code {
                409 => return self.await_watch(id, &based_on, store),
                // The watch is about to report the deletion.
                404 => return self.retries.push_back((Instant::now() + RETRY, id)),
                code => (failure.message, matches!(code, 0 | 401 | 403 | 429 | 502..)),
            },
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

    /// The server has a newer version than `based_on`. Defers the object until the watch brings it.
    fn await_watch(&mut self, id: Id, based_on: &str, store: &mut StoredObjects) {
        match store.get_mut(&id) {
            Some(stored) if *stored.resource_version == *based_on => stored.is_outdated = true,
            _ => self.urgent.push(id),
        }
    }

    fn decide<'a>(
        &mut self,
        index: &mut Index,
        store: &'a StoredObjects,
        id: &Id,
    ) -> Option<(&'a Stored, Update)> {
        let Some(stored) = store.get(id) else {
            self.ingresses.forget(id);
            return None;
        };
        if stored.is_outdated || self.in_flight.contains(id) {
            return None;
        }
        if stored.is_disowned {
            let mut update = Update::disown(stored);
            if id.kind == Kind::Ingress {
                self.ingresses.forget(id);
                let event = ingress_events::stopped("its class is no longer smartnat's");
                update.other_events.push(event);
            }
            return self.is_leader.then_some((&**stored, update));
        }
        let description =
            index.describe(id, &stored.nodes, &stored.conditions, Timestamp::now())?;
        if description.is_pending {
            index.await_dataplane(id.clone());
            return None;
        }
        let ready = condition::ready(&description.status.conditions);
        let warning = ready.filter(|it| it.status != "True" && self.unreported.contains(id));
        let warning = warning.cloned();
        let events = self.ingress_events(index, id, stored, &description.status);
        let mut update = Update::new(index, id, stored, description.status, self.is_leader);
        update.is_urgent |= !events.is_empty();
        update.other_events.extend(events);
        if warning.is_some() {
            (update.event, update.is_urgent) = (warning, true);
        }
        (update.is_urgent || !update.writes.is_empty()).then_some((stored, update))
    }

    fn ingress_events(
        &mut self,
        index: &Index,
        id: &Id,
        stored: &Stored,
        status: &Status,
    ) -> Vec<Condition> {
        let (Details::Ingress(details), true) = (&status.details, self.is_leader) else {
            return Vec::new();
        };
        let published = IngressDetails {
            load_balancer: details.load_balancer.clone(),
            summary: None,
        };
        let is_published = !published.load_balancer.ingress.is_empty()
            && stored.has_details(&Details::Ingress(published));
        let ready = condition::ready(&status.conditions);
        let state = ready.and_then(|it| index.ingress_state(id, it));
        match self.ingresses.news(id, &stored.uid, is_published, state) {
            News::Due(events) if events.is_empty() => self.ingresses.confirm(id),
            News::Due(events) => return events,
            News::Settling => self.retries.push_back((Instant::now() + RETRY, id.clone())),
            News::None => {}
        }
        Vec::new()
    }

    fn send(&mut self, id: Id, stored: &Stored, mut update: Update) {
        if !self.unreported.remove(&id) {
            let (is_first, now) = (stored.ready().is_none(), Instant::now());
            update
                .event
                .take_if(|ready| self.held.hold(&id, is_first, ready, now));
        }
        self.in_flight.insert(id.clone());
        let based_on = stored.resource_version.to_string();
        let writer = self.writer.clone();
        let subject = Subject {
            resource: &id.kind.info().resource,
            key: id.key.clone(),
            uid: stored.uid.to_string(),
        };
        let write = async move {
            let result = update.send(&writer, &subject, based_on.clone()).await;
            Done {
                id,
                based_on,
                has_other_events: !update.other_events.is_empty(),
                is_only_event: update.writes.is_empty(),
                result,
            }
        };
        self.writes.spawn(write);
    }
}
