//! The source or backend sets in the maps, deduplicated by content.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::tables::{Set, Write};

/// A set that a failed sync left half-written matches no desired content, so it becomes garbage.
pub struct SetStore<S> {
    by_id: BTreeMap<u32, Arc<S>>,
    by_content: HashMap<Arc<S>, u32>,
    last_id: u32,
    /// The sum of the sizes of all sets.
    size: usize,
}

impl<S: Set> SetStore<S> {
    pub fn adopt(sets: BTreeMap<u32, S>) -> Self {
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

    pub fn iter(&self) -> impl Iterator<Item = (u32, &Arc<S>)> {
        self.by_id.iter().map(|(id, set)| (*id, set))
    }

    /// Returns the id of the set with this content, and adds the set if there is none. Zero is
    /// never an id.
    pub fn intern(&mut self, set: &S, writes: &mut Vec<Write>) -> u32 {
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

    pub fn retain(&mut self, used: &HashSet<u32>, writes: &mut Vec<Write>) {
        for (id, set) in self.by_id.extract_if(.., |id, _| !used.contains(id)) {
            set.write(id, false, writes);
            self.size -= set.size();
        }
        self.by_content.retain(|_, id| used.contains(id));
    }

    pub fn size_of(&self, ids: &HashSet<u32>) -> usize {
        ids.iter()
            .filter_map(|id| self.by_id.get(id))
            .map(|set| set.size())
            .sum()
    }

    /// The total size if these sets were added.
    pub fn size_with<'a>(&self, sets: impl IntoIterator<Item = &'a S>) -> usize
    where
        S: 'a,
    {
        let new = sets
            .into_iter()
            .filter(|set| !self.by_content.contains_key(*set));
        self.size + new.map(Set::size).sum::<usize>()
    }
}
