//! Decides which objects fit in the maps. An object is programmed whole or not at all.

use std::collections::HashSet;

use indexmap::IndexSet;
use smartnat_common::policy::Frontend;

use super::installed::Installed;
use super::lower::{Wanted, WantedFrontend, WantedObject};
use super::tables::Set;
use smartnat_core::report::Fault;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub objects: usize,
    pub frontends: usize,
    pub backends: usize,
    pub prefixes: usize,
}

/// The sets that admitted objects use.
struct Pool<'a, S> {
    sets: &'a IndexSet<S>,
    used: HashSet<usize>,
    left: usize,
}

impl<'a, S: Set> Pool<'a, S> {
    fn new(sets: &'a IndexSet<S>, limit: usize) -> Self {
        Self {
            sets,
            used: HashSet::new(),
            left: limit,
        }
    }

    fn cost(&self, sets: &HashSet<usize>) -> usize {
        sets.difference(&self.used)
            .map(|&set| self.sets[set].size())
            .sum()
    }

    fn take(&mut self, sets: HashSet<usize>) {
        self.left -= self.cost(&sets);
        self.used.extend(sets);
    }
}

/// An object that does not fit gets a fault. Its ports are withdrawn, so that they do not fall to
/// the host: those that it has always, and new ones if they fit.
pub fn admit(wanted: &mut Wanted, installed: &Installed, limits: &Limits) {
    if all_fit(wanted, installed, limits) {
        return;
    }
    let mut sources = Pool::new(&wanted.sources, limits.prefixes);
    let mut backends = Pool::new(&wanted.backends, limits.backends);
    let mut frontends = limits.frontends;
    let mut ids = limits.objects.saturating_sub(installed.objects().count());
    let mut refused = Vec::new();

    // What runs is not pushed out by what is new or has grown.
    let mut order: Vec<_> = wanted.objects.iter().collect();
    order.sort_by_cached_key(|(name, object)| installed.growth(name, object, wanted));
    for (name, object) in order {
        let (lists, pools) = sets(object);
        let needs = [
            (usize::from(!installed.knows(name)), ids, "object ids", None),
            (
                object.frontends.len(),
                frontends,
                "frontends",
                Some("--max-frontends"),
            ),
            (
                sources.cost(&lists),
                sources.left,
                "source prefixes",
                Some("--max-prefixes"),
            ),
            (
                backends.cost(&pools),
                backends.left,
                "backends",
                Some("--max-backends"),
            ),
        ];
        if let Some(&(needed, left, what, flag)) =
            needs.iter().find(|(needed, left, ..)| needed > left)
        {
            let message = match flag {
                Some(flag) => format!(
                    "it needs {needed} {what}, and this node has room for {left}; raise {flag}"
                ),
                None => format!(
                    "this node serves {} objects, which is all it can; use another node",
                    limits.objects
                ),
            };
            let had = object
                .frontends
                .keys()
                .filter(|place| installed.has(place))
                .count();
            frontends = frontends.saturating_sub(had);
            refused.push((name.clone(), message));
            continue;
        }
        ids -= needs[0].0;
        frontends -= object.frontends.len();
        sources.take(lists);
        backends.take(pools);
    }

    for (name, message) in refused {
        if let Some(mut object) = wanted.objects.remove(&name) {
            let id = usize::from(!installed.knows(&name));
            let new = object
                .frontends
                .keys()
                .filter(|place| !installed.has(place))
                .count();
            match frontends.checked_sub(new) {
                Some(left) => frontends = left,
                None => object.frontends.retain(|place, _| installed.has(place)),
            }
            if id <= ids && !object.frontends.is_empty() {
                ids -= id;
                let withdrawn = WantedFrontend::only(Frontend::WITHDRAWN);
                (object.frontends.iter_mut()).for_each(|(_, frontend)| *frontend = withdrawn);
                wanted.objects.insert(name.clone(), object);
            }
        }
        wanted.faults.insert(name, Fault::CapacityExceeded(message));
    }
}

/// The usual case, which needs no order and so is much cheaper to see.
fn all_fit(wanted: &Wanted, installed: &Installed, limits: &Limits) -> bool {
    let frontends = wanted.objects.values().map(|object| object.frontends.len());
    let new = wanted.objects.keys().filter(|name| !installed.knows(name));
    frontends.sum::<usize>() <= limits.frontends
        && wanted.sources.iter().map(Set::size).sum::<usize>() <= limits.prefixes
        && wanted.backends.iter().map(Set::size).sum::<usize>() <= limits.backends
        && installed.objects().count() + new.count() <= limits.objects
}

/// The positions of an object's source sets, and of its backend sets.
pub fn sets(object: &WantedObject) -> (HashSet<usize>, HashSet<usize>) {
    let frontends = || object.frontends.values();
    (
        frontends()
            .filter_map(|frontend| frontend.sources)
            .collect(),
        frontends()
            .filter_map(|frontend| frontend.backends)
            .collect(),
    )
}
