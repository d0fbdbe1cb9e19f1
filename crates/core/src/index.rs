//! The index that a source feeds. It holds the snapshot, compiles it when it has changed, and tracks
//! which objects' status may be out of date.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;
use std::sync::Arc;

use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::service::Service;

use crate::broker_view::BrokerView;
use crate::compile::{
    Cache, Change, Compiled, Edits, Outcome, Snapshot, compile_cached, differing, object_id,
};
use crate::edge_view::EdgeView;
use crate::entries::Entries;
use crate::health::{Failures, Health, Targets};
use crate::node::Node;
use crate::plan::{ObjectRef, Plan};
use crate::report::{Counters, NodeState};
use crate::service_faults::ServiceFaults;
use crate::tunnel::{KeyRef, LinkState};

pub type CounterMap = BTreeMap<ObjectRef, Counters>;

pub struct Index {
    pub node_name: String,
    pub(crate) snapshot: Snapshot,
    pub(crate) compiled: Compiled,
    /// `None` in a process that runs no dataplane.
    pub(crate) local: Option<NodeState>,
    pub(crate) counters: CounterMap,
    /// By node, for the others that report any.
    pub(crate) faults: BTreeMap<String, ServiceFaults>,
    pub(crate) floating: Entries,
    pub(crate) edge: EdgeView,
    pub(crate) broker: BrokerView,
    /// A connector's links to its gateway.
    pub(crate) links: BTreeMap<KeyRef, Arc<LinkState>>,
    /// Makes the plan that is published from the one that is compiled.
    pub(crate) health: Health,
    cache: Cache,
    /// A full compilation is needed.
    pub(crate) is_stale: bool,
    /// The Services whose slices have changed since the last compilation.
    stale_endpoints: HashSet<Key>,
    /// The other changes since then that may need no full compilation.
    edits: Edits,
    has_compiled: bool,
    /// Since [`Self::keep_record`] was last called.
    pub(crate) has_new_edge_records: bool,
    /// Objects whose status may be out of date.
    changed: BTreeSet<Id>,
    /// Objects whose status waits for the dataplane.
    pending: BTreeSet<Id>,
}

impl Index {
    pub fn new(node_name: String, snapshot: Snapshot) -> Self {
        Self {
            node_name,
            snapshot,
            compiled: Compiled::default(),
            local: None,
            counters: CounterMap::new(),
            faults: BTreeMap::new(),
            floating: Entries::default(),
            edge: EdgeView::default(),
            broker: BrokerView::default(),
            links: BTreeMap::new(),
            health: Health::default(),
            cache: Cache::default(),
            is_stale: true,
            stale_endpoints: HashSet::new(),
            edits: Edits::default(),
            has_compiled: false,
            has_new_edge_records: false,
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

    /// The writes that the reservations need, as of the last compilation.
    pub fn reservation_changes(&self) -> &[Change] {
        &self.compiled.changes
    }

    pub fn domain_reservation_changes(&self) -> &[Change<DomainReservation>] {
        &self.compiled.domain_changes
    }

    pub fn local(&self) -> Option<&NodeState> {
        self.local.as_ref()
    }

    pub fn is_local(&self, node: &str) -> bool {
        (self.local.is_some() || self.snapshot.settings.is_connector) && self.node_name == node
    }

    pub fn has_compiled(&self) -> bool {
        self.has_compiled
    }

    /// For the kinds without a status. `edit` returns whether it changed anything.
    pub fn edit(&mut self, edit: impl FnOnce(&mut Snapshot) -> bool) {
        self.is_stale |= edit(&mut self.snapshot);
    }

    pub fn set_slice(&mut self, key: Key, slice: Option<EndpointSlice>) {
        let versions = [self.snapshot.slice(&key), slice.as_ref()];
        let services = versions.map(|it| Some(key.sibling(it?.service.clone())));
        if self.snapshot.set_slice(key, slice) && !self.is_stale {
            self.stale_endpoints.extend(services.into_iter().flatten());
        }
    }

    pub fn set_service(&mut self, key: Key, service: Option<Service>) {
        let versions = [self.snapshot.service(&key), service.as_ref()];
        if versions[0] != versions[1] {
            self.is_stale = self.is_stale || !self.edits.note_service(&key, versions);
            self.snapshot.set_service(key, service);
        }
    }

    pub fn replace_objects(&mut self, snapshot: Snapshot) {
        let old = mem::replace(&mut self.snapshot, snapshot);
        self.changed.extend(old.objects.into_keys());
        self.touch_all();
        self.is_stale = true;
    }

    pub fn set_object(&mut self, id: Id, object: Option<Object>) {
        let Some(mut new) = object else {
            if let Some(old) = self.snapshot.objects.remove(&id) {
                self.is_stale = self.is_stale || !self.edits.note_object(&id, [Some(&old), None]);
                self.changed.insert(id);
            }
            return;
        };
        let old = self.snapshot.objects.get(&id);
        // This process's own record is no older than the status.
        if let Some(record) = old
            .filter(|it| it.uid == new.uid)
            .and_then(|it| it.edge_record.clone())
        {
            new.edge_record = Some(record);
        }
        // Most changes are our own status writes, which only record the last outcome and need no
        // compilation. The exception is one that drops a refused port, so another can be allocated.
        let is_decided = |old: &Object| {
            let outcome = self.compiled.outcomes.get(&id);
            let outcome = outcome.filter(|it| it.problem.is_none() || old.recorded.is_empty());
            (
                &old.spec,
                &old.dedicated,
                old.created,
                &old.uid,
                old.has_adopted,
                &old.draft,
                &old.closed_routing,
                &old.closed_name,
            ) == (
                &new.spec,
                &new.dedicated,
                new.created,
                &new.uid,
                new.has_adopted,
                &new.draft,
                &new.closed_routing,
                &new.closed_name,
            ) && (old.recorded == new.recorded
                || outcome.is_some_and(|it| it.ports().eq(new.recorded.iter().copied())))
        };
        self.changed.insert(id.clone());
        match self
            .snapshot
            .objects
            .get_mut(&id)
            .filter(|old| is_decided(old))
        {
            // The old spec stays, since the plan shares its parts.
            Some(old) => (old.generation, old.recorded) = (new.generation, new.recorded),
            None => {
                let versions = [self.snapshot.objects.get(&id), Some(&new)];
                self.is_stale = self.is_stale || !self.edits.note_object(&id, versions);
                self.snapshot.objects.insert(id, new);
            }
        }
    }

    pub fn is_stale(&self) -> bool {
        self.is_stale
            || !self.stale_endpoints.is_empty()
            || !self.edits.is_empty()
            || self.floating.is_stale
            || self.health.is_stale()
    }

    /// What this node is to probe, as of the last compilation. The `Arc` changes only with its content.
    pub fn probe_targets(&self) -> &Arc<Targets> {
        self.health.targets()
    }

    pub fn set_probe_failures(&mut self, failures: Arc<Failures>) {
        self.health.set_failures(failures);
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

    pub fn set_service_faults(&mut self, node: &str, faults: ServiceFaults) {
        let old = self.faults.remove(node).unwrap_or_default();
        let waiting = old.differing_certificates(&faults);
        self.changed
            .extend(waiting.map(|key| Kind::Ingress.id(key)));
        if !old.has_same_faults(&faults) {
            let kinds = [Kind::Service, Kind::Ingress].into_iter();
            let objects = kinds.flat_map(|kind| self.snapshot.of_kind(kind));
            self.changed.extend(objects.map(|(id, _)| id.clone()));
        }
        if !faults.is_empty() {
            self.faults.insert(node.to_owned(), faults);
        }
    }

    pub fn set_local(&mut self, state: NodeState, node: Node) {
        self.snapshot.local_node = Some(self.node_name.clone());
        self.set_node(&self.node_name.clone(), Some(node));
        self.release_pending();
        let mut has_pool_changed = false;
        match &self.local {
            Some(old) if shown(old).eq(shown(&state)) && old.error == state.error => {
                let none = BTreeMap::new();
                let states = [old, &state].map(|it| it.programmed.as_ref());
                let [old, new] = states.map(|it| it.map_or(&none, |it| &it.faults));
                let faulty: Vec<_> = differing(old, new).filter_map(object_id).collect();
                has_pool_changed = faulty.iter().any(|it| it.kind == Kind::AddressPool);
                self.changed.extend(faulty);
                let none = BTreeMap::new();
                let [old, new] = states.map(|it| it.map_or(&none, |it| &it.hidden_clients));
                (self.changed).extend(differing(old, new).filter_map(object_id));
            }
            _ => self.touch_all(),
        }
        if has_pool_changed {
            self.touch_hosting();
        }
        self.is_stale |= self
            .local
            .as_ref()
            .is_some_and(|old| old.address_grace != state.address_grace);
        if let Some(old) = &self.local {
            let placed: BTreeSet<_> = differing(&old.placements, &state.placements)
                .copied()
                .collect();
            self.floating.is_stale |= !placed.is_empty() || old.unkept != state.unkept;
            self.touch_users(&placed);
        }
        self.local = Some(state);
    }

    pub fn set_counters(&mut self, counters: CounterMap) {
        (self.changed).extend(differing(&self.counters, &counters).filter_map(object_id));
        self.counters = counters;
    }

    /// Compiles if anything has changed, and calls `publish` if the plan differs. Returns the number
    /// of objects that were compiled.
    pub fn compile(&mut self, publish: impl FnOnce(Arc<Plan>)) -> usize {
        let (is_first, is_full) = (!self.has_compiled, self.is_stale);
        let has_edits = !self.edits.is_empty();
        let count = self.compile_objects();
        // What was decided without some of the objects gives nobody a standing.
        if self.snapshot.unreadable_kinds.is_empty() {
            self.snapshot.last_table = self.compiled.plan.edge.clone();
            if is_full || has_edits {
                self.has_new_edge_records |=
                    self.snapshot.keep_edge_records(&self.compiled.outcomes);
            }
        }
        if is_full {
            self.health.find_checks(&self.snapshot);
            self.broker.is_stale = true;
            self.keep_aliases();
            (self.snapshot.own_keys).clone_from(&self.compiled.requests.own_keys);
        }
        if is_full || self.health.is_behind(&self.compiled.plan) {
            let before = self.health.plan.clone();
            self.changed.extend(self.health.apply(&self.compiled.plan));
            if is_first || !Arc::ptr_eq(&before, &self.health.plan) {
                publish(self.health.plan.clone());
            }
        }
        self.derive_floating();
        count
    }

    fn compile_objects(&mut self) -> usize {
        let (edits, slices) = (
            mem::take(&mut self.edits),
            mem::take(&mut self.stale_endpoints),
        );
        if !self.is_stale && edits.is_empty() && slices.is_empty() {
            return 0;
        }
        let before = self.compiled.plan.clone();
        if !mem::take(&mut self.is_stale)
            && let Some(count) = self.compile_partly(&edits, slices)
        {
            return count;
        }
        let addresses = self
            .local
            .iter()
            .flat_map(|it| it.addresses.keys().chain(&it.address_grace));
        let addresses = addresses.copied().collect();
        self.snapshot.remember_valid();
        let mut new = compile_cached(&self.snapshot, &addresses, &mut self.cache);
        if self.has_compiled && new.plan == before {
            new.plan = before;
        }
        (self.changed).extend(differing(&self.compiled.outcomes, &new.outcomes).cloned());
        if self
            .compiled
            .announcements
            .differs_for_all(&new.announcements)
        {
            self.touch_all();
        }
        let askers = differing(&self.compiled.requests.wishes, &new.requests.wishes).next();
        if askers.is_some() {
            self.touch_all();
        }
        self.floating.is_stale = true;
        self.compiled = new;
        self.has_compiled = true;
        self.compiled.outcomes.len()
    }

    /// `None` if a full compilation is needed.
    fn compile_partly(&mut self, edits: &Edits, mut services: HashSet<Key>) -> Option<usize> {
        let edited = (self.compiled).update(&self.snapshot, edits, &mut self.cache)?;
        let count = edited.len();
        let has_new_ports = edited.iter().any(|it| it.kind == Kind::AddressPool);
        self.changed.extend(edited);
        // A dataplane that keeps failing in the same way reports nothing new about these ports.
        if has_new_ports && self.local.as_ref().is_some_and(|it| it.error.is_some()) {
            self.touch_hosting();
        }
        services.extend(edits.services().cloned());
        if services.is_empty() {
            return Some(count);
        }
        let users = (self.compiled).update_endpoints(&self.snapshot, &services, &mut self.cache)?;
        let count = count + users.len();
        self.changed.extend(users);
        Some(count)
    }

    /// The objects whose status may differ since the last call, deleted ones included.
    pub fn take_changed(&mut self) -> BTreeSet<Id> {
        mem::take(&mut self.changed)
    }

    /// What [`Self::take_changed`] would return.
    pub fn changed(&self) -> &BTreeSet<Id> {
        &self.changed
    }

    pub fn touch(&mut self, id: Id) {
        self.changed.insert(id);
    }

    /// Marks the object as changed again when the dataplane or the edge next reports.
    pub fn await_dataplane(&mut self, id: Id) {
        self.pending.insert(id);
    }

    pub(crate) fn release_pending(&mut self) {
        self.changed.append(&mut self.pending);
    }

    /// Marks every object whose status depends on an edge or on its ports.
    pub(crate) fn touch_hosting(&mut self) {
        let all = self.compiled.outcomes.iter();
        let all = all.filter(|(id, it)| it.hosting().is_some() || id.kind == Kind::AddressPool);
        self.changed.extend(all.map(|(id, _)| id.clone()));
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
