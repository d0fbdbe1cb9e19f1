//! What the maps hold, and the ordered writes that take them to what is wanted.
//!
//! Every prefix of those writes is safe. Sets and objects come first, then each frontend switches
//! in one write, then epochs make open flows notice. Only [`Installed::collect`] removes what a
//! frontend has referred to.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use smartnat_common::policy::{Frontend, NODE_OBJECT, Object};

use super::admit::{Limits, sets};
use super::lower::{Wanted, WantedObject};
use super::place::Place;
use super::prefilter;
use super::tables::{BackendSet, Set, SourceSet, Tables, Write};
use smartnat_core::plan::ObjectRef;

pub struct Installed {
    frontends: HashMap<Place, Frontend>,
    sources: Sets<SourceSet>,
    backends: Sets<BackendSet>,
    ids: BTreeMap<ObjectRef, u16>,
    records: BTreeMap<u16, Object>,
    epoch: u32,
    /// Another agent or a failed sync may have switched a frontend and not raised its epoch.
    suspect: bool,
    has_garbage: bool,
}

/// Sets are found by content, so a half-written one is merely one that nobody wants.
struct Sets<S> {
    by_id: BTreeMap<u32, Arc<S>>,
    by_content: HashMap<Arc<S>, u32>,
    last_id: u32,
    /// Of all together.
    size: usize,
}

impl<S: Set> Sets<S> {
    fn adopt(sets: BTreeMap<u32, S>) -> Self {
        let by_id: BTreeMap<_, _> = sets
            .into_iter()
            .map(|(id, set)| (id, Arc::new(set)))
            .collect();
        Self {
            by_content: by_id.iter().map(|(id, set)| (set.clone(), *id)).collect(),
            size: by_id.values().map(|set| set.size()).sum(),
            last_id: by_id.keys().last().copied().unwrap_or(0),
            by_id,
        }
    }

    fn ensure(&mut self, set: &S, writes: &mut Vec<Write>) -> u32 {
        if let Some(id) = self.by_content.get(set) {
            return *id;
        }
        while self.last_id == 0 || self.by_id.contains_key(&self.last_id) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let (id, set) = (self.last_id, Arc::new(set.clone()));
        set.write(id, true, writes);
        self.size += set.size();
        self.by_content.insert(set.clone(), id);
        self.by_id.insert(id, set);
        id
    }

    fn collect(&mut self, used: &HashSet<u32>, writes: &mut Vec<Write>) {
        for (id, set) in self.by_id.extract_if(.., |id, _| !used.contains(id)) {
            set.write(id, false, writes);
            self.size -= set.size();
        }
        self.by_content.retain(|_, id| used.contains(id));
    }

    fn size_of(&self, ids: &HashSet<u32>) -> usize {
        ids.iter()
            .filter_map(|id| self.by_id.get(id))
            .map(|set| set.size())
            .sum()
    }

    /// The entries that there would be with these sets added.
    fn size_with<'a>(&self, sets: impl IntoIterator<Item = &'a S>) -> usize
    where
        S: 'a,
    {
        let new = sets
            .into_iter()
            .filter(|set| !self.by_content.contains_key(*set));
        self.size + new.map(Set::size).sum::<usize>()
    }
}

impl Installed {
    pub fn adopt(tables: Tables) -> Self {
        Self {
            frontends: tables.frontends.into_iter().collect(),
            sources: Sets::adopt(tables.sources),
            backends: Sets::adopt(tables.backends),
            ids: tables
                .names
                .into_iter()
                .map(|(id, name)| (name, id))
                .collect(),
            epoch: tables
                .objects
                .values()
                .map(|record| record.epoch)
                .max()
                .unwrap_or(0),
            records: tables.objects,
            suspect: true,
            has_garbage: true,
        }
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    pub fn objects(&self) -> impl Iterator<Item = (&ObjectRef, u16)> {
        self.ids.iter().map(|(name, id)| (name, *id))
    }

    /// With those that no frontend uses any more.
    pub fn source_sets(&self) -> impl Iterator<Item = (u32, &Arc<SourceSet>)> {
        self.sources.by_id.iter().map(|(id, set)| (*id, set))
    }

    pub fn knows(&self, name: &ObjectRef) -> bool {
        self.ids.contains_key(name)
    }

    pub fn has(&self, place: &Place) -> bool {
        self.frontends.contains_key(place)
    }

    pub fn is_suspect(&self) -> bool {
        self.suspect
    }

    /// Whether all of `wanted` would fit beside all that is here, garbage included.
    pub fn has_room_to_add(&self, limits: &Limits, wanted: &Wanted) -> bool {
        let places = wanted.objects.values().flat_map(|it| it.frontends.keys());
        let names = wanted.objects.keys();
        self.ids.len() + names.filter(|name| !self.knows(name)).count() <= limits.objects
            && self.frontends.len() + places.filter(|it| !self.has(it)).count() <= limits.frontends
            && self.sources.size_with(&wanted.sources) <= limits.prefixes
            && self.backends.size_with(&wanted.backends) <= limits.backends
    }

    /// Whether garbage may be in the way. The maps are twice as large as the limits.
    pub fn is_crowded(&self, limits: &Limits, wanted: &Wanted) -> bool {
        let new_objects = wanted
            .objects
            .keys()
            .filter(|name| !self.knows(name))
            .count();
        self.has_garbage
            && (self.ids.len() + new_objects > limits.objects
                || self.sources.size_with(&wanted.sources) > 2 * limits.prefixes
                || self.backends.size_with(&wanted.backends) > 2 * limits.backends)
    }

    /// Whether the object serves nothing now, and how many more entries it would need.
    pub fn growth(
        &self,
        name: &ObjectRef,
        object: &WantedObject,
        wanted: &Wanted,
    ) -> (bool, usize) {
        let id = self.ids.get(name);
        let present = object
            .frontends
            .keys()
            .filter_map(|key| self.frontends.get(key));
        let serving: Vec<_> = present
            .filter(|frontend| {
                Some(&frontend.object) == id && frontend.flags & Frontend::WITHDRAWN == 0
            })
            .collect();
        if serving.is_empty() {
            return (true, 0);
        }
        let (lists, pools) = sets(object);
        let prefixes: usize = lists.iter().map(|&set| wanted.sources[set].size()).sum();
        let backends: usize = pools.iter().map(|&set| wanted.backends[set].size()).sum();
        let had_prefixes = self
            .sources
            .size_of(&serving.iter().map(|frontend| frontend.sources).collect());
        let had_backends = self
            .backends
            .size_of(&serving.iter().map(|frontend| frontend.backends).collect());
        let more = (object.frontends.len() - serving.len())
            + prefixes.saturating_sub(had_prefixes)
            + backends.saturating_sub(had_backends);
        (false, more)
    }

    /// Takes on `wanted`, and returns the writes that make the maps agree.
    pub fn update(&mut self, wanted: &Wanted) -> Vec<Write> {
        let mut writes = Vec::new();
        let mut changed: BTreeSet<u16> = BTreeSet::new();
        if std::mem::take(&mut self.suspect) {
            changed.extend(self.records.keys());
        }
        let frontends = self.prepare(wanted, &mut changed, &mut writes);

        let scope: Option<BTreeSet<u16>> = (wanted.scope.as_ref()).map(|names| {
            names
                .iter()
                .filter_map(|it| self.ids.get(it))
                .copied()
                .collect()
        });
        let gone = self.frontends.iter().filter(|(key, old)| {
            scope.as_ref().is_none_or(|ids| ids.contains(&old.object))
                && !frontends.contains_key(key)
        });
        let removals = gone.map(|(key, _)| (*key, None));
        let differing = frontends
            .iter()
            .filter(|(key, new)| self.frontends.get(key) != Some(new));
        // Removals go last: a range that changes is made of other blocks, and must not lapse.
        let switches = differing
            .map(|(key, new)| (*key, Some(*new)))
            .chain(removals);
        for (key, new) in switches.collect::<Vec<_>>() {
            let old = match new {
                Some(new) => self.frontends.insert(key, new),
                None => self.frontends.remove(&key),
            };
            changed.extend(old.iter().chain(&new).map(|frontend| frontend.object));
            writes.push(Write::Frontend(key, new));
        }

        self.has_garbage |= !writes.is_empty();
        if !changed.is_empty() {
            self.epoch += 1;
        }
        for id in changed {
            let record = self.records.entry(id).or_default();
            record.epoch = self.epoch;
            writes.push(Write::Object(id, *record));
        }
        writes
    }

    /// Frees what no frontend refers to. An object's id stays while a flow may.
    pub fn collect(&mut self, mut has_flows: impl FnMut(u16) -> bool) -> Vec<Write> {
        let mut writes = Vec::new();
        if !std::mem::take(&mut self.has_garbage) {
            return writes;
        }
        let used =
            |id: fn(&Frontend) -> u32| self.frontends.values().map(id).collect::<HashSet<_>>();
        self.sources
            .collect(&used(|frontend| frontend.sources), &mut writes);
        self.backends
            .collect(&used(|frontend| frontend.backends), &mut writes);
        let objects = used(|frontend| frontend.object.into());
        self.ids.retain(|_, id| {
            if objects.contains(&(*id).into()) {
                return true;
            }
            let lingers = has_flows(*id);
            self.has_garbage |= lingers;
            if !lingers {
                self.records.remove(id);
                writes.push(Write::Name(*id, None));
            }
            lingers
        });
        writes
    }

    /// Writes all that the wanted frontends refer to, and returns them.
    fn prepare(
        &mut self,
        wanted: &Wanted,
        changed: &mut BTreeSet<u16>,
        writes: &mut Vec<Write>,
    ) -> HashMap<Place, Frontend> {
        let mut frontends = HashMap::with_capacity(wanted.objects.len());
        let mut source_ids = vec![None; wanted.sources.len()];
        let mut backend_ids = vec![None; wanted.backends.len()];
        let mut last_id = NODE_OBJECT;
        for (name, object) in &wanted.objects {
            let id = self.ids.get(name).copied().unwrap_or_else(|| {
                last_id += 1;
                while self.records.contains_key(&last_id) {
                    last_id += 1;
                }
                self.ids.insert(name.clone(), last_id);
                self.records.insert(last_id, object.record);
                writes.push(Write::ResetCounters(last_id));
                writes.push(Write::Object(last_id, object.record));
                writes.push(Write::Name(last_id, Some(name.clone())));
                last_id
            });
            let record = self.records.entry(id).or_default();
            let updated = Object {
                epoch: record.epoch,
                ..object.record
            };
            if std::mem::replace(record, updated) != updated {
                changed.insert(id);
            }
            for (key, frontend) in &object.frontends {
                let (sources, prefilter) = frontend.sources.map_or((0, 0), |set| {
                    *source_ids[set].get_or_insert_with(|| {
                        let set = &wanted.sources[set];
                        (self.sources.ensure(set, writes), prefilter::length(set))
                    })
                });
                let backends = frontend.backends.map_or(0, |set| {
                    *backend_ids[set]
                        .get_or_insert_with(|| self.backends.ensure(&wanted.backends[set], writes))
                });
                let value = Frontend {
                    object: id,
                    flags: frontend.flags,
                    sources,
                    backends,
                    active: frontend
                        .backends
                        .map_or(0, |set| wanted.backends[set].active.len() as u32),
                    first_port: frontend.first_port,
                    prefilter,
                    reserved: [0; 2],
                };
                frontends.insert(*key, value);
            }
        }
        frontends
    }
}
