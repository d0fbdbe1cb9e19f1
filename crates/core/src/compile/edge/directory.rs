//! From each name to the objects that it concerns, so that an edit finds the others that it affects.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use smartnat_api::kind::Id;

use super::claims::DomainPools;

type Pairs = Vec<(Arc<str>, Id)>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Directory {
    /// The objects that ask for a name or reserve it, whether they have it or not.
    pub(super) askers: ByName,
    /// The objects whose policy calls a name.
    pub(super) callers: ByName,
    pub(super) domains: DomainPools,
}

/// Each list is sorted, and none is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ByName(HashMap<Arc<str>, Vec<Id>>);

impl Directory {
    pub(super) fn new(asks: Pairs, calls: Pairs, domains: DomainPools) -> Self {
        let (mut askers, mut callers) = (ByName::default(), ByName::default());
        askers.extend(asks);
        callers.extend(calls);
        Self {
            askers,
            callers,
            domains,
        }
    }
}

impl ByName {
    pub fn get(&self, name: &str) -> &[Id] {
        self.0.get(name).map_or(&[], |it| it)
    }

    pub fn extend(&mut self, mut pairs: Pairs) {
        // In this order, a new list is only ever appended to.
        pairs.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        for (name, id) in pairs {
            // Most names have one object, and a plain push would make room for four.
            let ids = self.0.entry(name).or_insert_with(|| Vec::with_capacity(1));
            if let Err(at) = ids.binary_search(&id) {
                ids.insert(at, id);
            }
        }
    }

    pub fn remove(&mut self, name: &str, id: &Id) {
        if let Some(ids) = self.0.get_mut(name) {
            ids.retain(|it| it != id);
            if ids.is_empty() {
                self.0.remove(name);
            }
        }
    }

    pub fn remove_everywhere(&mut self, gone: &BTreeSet<Id>) {
        self.0.retain(|_, ids| {
            ids.retain(|it| !gone.contains(it));
            !ids.is_empty()
        });
    }
}
