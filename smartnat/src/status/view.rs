//! What this process knows, and which objects' status may have changed with it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use tracing::debug;

use crate::api::kind::{Id, Kind};
use crate::api::object::Object;
use crate::compile::node::Node;
use crate::compile::plan::{ObjectRef, Plan};
use crate::compile::{Change, Compiled, Facts, Outcome, Snapshot, compile, object_id};
use crate::dataplane::report::{Counters, NodeState};

pub type CounterMap = BTreeMap<ObjectRef, Counters>;

pub struct View {
    pub(super) node_name: String,
    pub(super) snapshot: Snapshot,
    pub(super) compiled: Compiled,
    /// `None` in a process that runs no dataplane.
    pub(super) local: Option<NodeState>,
    pub(super) counters: CounterMap,
    is_stale: bool,
    has_compiled: bool,
    changed: BTreeSet<Id>,
    /// Objects whose status waits for the dataplane.
    pending: BTreeSet<Id>,
}

impl View {
    pub fn new(node_name: String, snapshot: Snapshot) -> Self {
        Self {
            node_name,
            snapshot,
            compiled: Compiled::default(),
            local: None,
            counters: CounterMap::new(),
            is_stale: true,
            has_compiled: false,
            changed: BTreeSet::new(),
            pending: BTreeSet::new(),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn outcomes(&self) -> &BTreeMap<Id, Outcome> {
        &self.compiled.outcomes
    }

    /// What the reservations lack, as of the last compilation.
    pub fn reservation_changes(&self) -> &[Change] {
        &self.compiled.changes
    }

    pub fn local(&self) -> Option<&NodeState> {
        self.local.as_ref()
    }

    pub fn is_local(&self, node: &str) -> bool {
        self.local.is_some() && self.node_name == node
    }

    pub fn has_compiled(&self) -> bool {
        self.has_compiled
    }

    /// For the kinds without a status. `edit` returns whether it changed anything.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Snapshot) -> bool) {
        self.is_stale |= edit(&mut self.snapshot);
    }

    pub fn replace_objects(&mut self, snapshot: Snapshot) {
        let old = mem::replace(&mut self.snapshot, snapshot);
        self.changed.extend(old.objects.into_keys());
        self.touch_all();
        self.is_stale = true;
    }

    pub fn set_object(&mut self, id: Id, object: Option<Object>) {
        let Some(new) = object else {
            if self.snapshot.objects.remove(&id).is_some() {
                self.is_stale = true;
                self.changed.insert(id);
            }
            return;
        };
        // Most changes are status writes. One that records what was decided anyway cannot change
        // any decision, unless it takes a refused port off the record and so lets another be found.
        let is_decided = |old: &Object| {
            let outcome = self.compiled.outcomes.get(&id);
            let outcome = outcome.filter(|it| it.problem.is_none() || old.recorded.is_empty());
            (
                &old.spec,
                &old.dedicated,
                old.created,
                &old.uid,
                old.has_adopted,
            ) == (
                &new.spec,
                &new.dedicated,
                new.created,
                &new.uid,
                new.has_adopted,
            ) && (old.recorded == new.recorded
                || outcome.is_some_and(|it| it.ports().eq(new.recorded.iter().copied())))
        };
        self.is_stale |= !self.snapshot.objects.get(&id).is_some_and(is_decided);
        self.changed.insert(id.clone());
        self.snapshot.objects.insert(id, new);
    }

    /// Does what the leader and the API server do in a cluster: puts the last compilation's ports
    /// and reservations on record. Returns whether that changed the record.
    pub fn keep_record(&mut self) -> bool {
        let mut has_changed = false;
        let outcomes = self.compiled.outcomes.values();
        for ((id, object), outcome) in self.snapshot.objects.iter_mut().zip(outcomes) {
            let record = (outcome.record(), outcome.facts == Facts::Adopted);
            if id.kind != Kind::PortReservation
                && (&object.recorded, object.has_adopted) != (&record.0, record.1)
            {
                (object.recorded, object.has_adopted) = record;
                has_changed = true;
                self.is_stale |= !outcome.offers.is_empty() || outcome.problem.is_some();
            }
        }
        for change in mem::take(&mut self.compiled.changes) {
            let id = change.reservation().id();
            let reservation = match change {
                Change::Create(it) | Change::Update(it) => Some(it),
                Change::Delete(_) => None,
            };
            self.set_object(id, reservation.map(Object::from));
            has_changed = true;
        }
        has_changed
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn set_node(&mut self, name: &str, node: Option<Node>) {
        if self.snapshot.nodes.get(name) == node.as_ref() {
            return;
        }
        match node {
            Some(node) => self.snapshot.nodes.insert(name.to_owned(), node),
            None => self.snapshot.nodes.remove(name),
        };
        self.touch_all();
        self.is_stale = true;
    }

    pub fn set_local(&mut self, state: NodeState, node: Node) {
        self.set_node(&self.node_name.clone(), Some(node));
        self.changed.append(&mut self.pending);
        match &self.local {
            Some(old) if shown(old).eq(shown(&state)) && old.error == state.error => {
                let none = BTreeMap::new();
                let [old, new] = [old, &state]
                    .map(|state| state.programmed.as_ref().map_or(&none, |it| &it.faults));
                self.changed
                    .extend(differing(old, new).filter_map(object_id));
            }
            _ => self.touch_all(),
        }
        self.is_stale |= self
            .local
            .as_ref()
            .is_some_and(|old| old.lingering != state.lingering);
        self.local = Some(state);
    }

    pub fn set_counters(&mut self, counters: CounterMap) {
        (self.changed).extend(differing(&self.counters, &counters).filter_map(object_id));
        self.counters = counters;
    }

    /// Compiles if anything has changed, and hands `apply` the plan if that has.
    pub fn compile(&mut self, apply: impl FnOnce(Arc<Plan>)) {
        if !mem::take(&mut self.is_stale) {
            return;
        }
        let started = Instant::now();
        let addresses = self
            .local
            .iter()
            .flat_map(|it| it.addresses.keys().chain(&it.lingering));
        let mut new = compile(&self.snapshot, &addresses.copied().collect());
        if self.has_compiled && new.plan == self.compiled.plan {
            new.plan = self.compiled.plan.clone();
        } else {
            apply(new.plan.clone());
        }
        debug!(objects = new.outcomes.len(), took = ?started.elapsed(), "compiled");
        (self.changed).extend(differing(&self.compiled.outcomes, &new.outcomes).cloned());
        self.compiled = new;
        self.has_compiled = true;
    }

    /// The objects whose status may differ since the last call, deleted ones included.
    pub fn take_changed(&mut self) -> BTreeSet<Id> {
        mem::take(&mut self.changed)
    }

    /// Reports the object as changed once the dataplane has news.
    pub fn await_dataplane(&mut self, id: Id) {
        self.pending.insert(id);
    }

    pub fn touch_all(&mut self) {
        self.changed.extend(self.snapshot.objects.keys().cloned());
    }
}

/// The part of a node's interfaces that status shows. Pods' interfaces come and go all the time.
fn shown(state: &NodeState) -> impl Iterator<Item = impl PartialEq> {
    state.addresses.iter().map(|(address, local)| {
        let interface = state
            .interfaces
            .iter()
            .find(|it| it.name == local.interface);
        (address, interface)
    })
}

/// The keys that only one map has, or whose values differ, in one pass over both.
fn differing<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    let mut keys = Vec::new();
    let mut old = old.iter().peekable();
    for (key, value) in new {
        let mut is_same = false;
        while let Some((old_key, old_value)) = old.next_if(|(old_key, _)| *old_key <= key) {
            match old_key == key {
                true => is_same = old_value == value,
                false => keys.push(old_key),
            }
        }
        keys.extend((!is_same).then_some(key));
    }
    keys.into_iter().chain(old.map(|(key, _)| key))
}
