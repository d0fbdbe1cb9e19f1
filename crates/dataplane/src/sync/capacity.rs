//! Decides which objects fit in the maps. An object is programmed whole or not at all.

use std::collections::HashSet;

use indexmap::IndexSet;
use smartnat_common::policy::Frontend;
use smartnat_core::plan::ObjectRef;
use smartnat_core::report::Fault;

use super::actual::Actual;
use super::desired::{Desired, DesiredFrontend, DesiredObject};
use super::limits::Limits;
use super::tables::Set;

/// What is left of one limit. A set that several objects share is charged once.
struct SetBudget<'a, S> {
    sets: &'a IndexSet<S>,
    used: HashSet<usize>,
    left: usize,
}

impl<'a, S: Set> SetBudget<'a, S> {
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

    fn charge(&mut self, sets: HashSet<usize>) {
        self.left -= self.cost(&sets);
        self.used.extend(sets);
    }
}

/// Gives each object that does not fit a fault, and withdraws its ports so that their traffic does
/// not reach the host. Ports that are already in the maps are always withdrawn, and new ones if
/// there is room.
pub fn enforce(desired: &mut Desired, actual: &Actual, limits: &Limits) {
    let mut sources = SetBudget::new(&desired.sources, limits.prefixes);
    let mut backends = SetBudget::new(&desired.backends, limits.backends);
    let mut frontends = limits.frontends;
    let mut ids = limits.objects.saturating_sub(actual.objects().count());
    let mut refused = Vec::new();

    // A new or grown object must not displace one that is already serving.
    let mut order: Vec<_> = desired.objects.iter().collect();
    order.sort_by_cached_key(|(name, object)| growth(name, object, desired, actual));
    for (name, object) in order {
        let (source_sets, backend_sets) = object.sets();
        let needs = [
            (
                usize::from(actual.id(name).is_none()),
                ids,
                "object ids",
                None,
            ),
            (
                object.frontends.len(),
                frontends,
                "frontends",
                Some("--max-frontends"),
            ),
            (
                sources.cost(&source_sets),
                sources.left,
                "source prefixes",
                Some("--max-prefixes"),
            ),
            (
                backends.cost(&backend_sets),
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
                .filter(|block| actual.frontend(block).is_some())
                .count();
            frontends = frontends.saturating_sub(had);
            refused.push((name.clone(), message));
            continue;
        }
        ids -= needs[0].0;
        frontends -= object.frontends.len();
        sources.charge(source_sets);
        backends.charge(backend_sets);
    }

    for (name, message) in refused {
        if let Some(mut object) = desired.objects.remove(&name) {
            let id = usize::from(actual.id(&name).is_none());
            let new = object
                .frontends
                .keys()
                .filter(|block| actual.frontend(block).is_none())
                .count();
            match frontends.checked_sub(new) {
                Some(left) => frontends = left,
                None => object
                    .frontends
                    .retain(|block, _| actual.frontend(block).is_some()),
            }
            if id <= ids && !object.frontends.is_empty() {
                ids -= id;
                let withdrawn = DesiredFrontend::only(Frontend::WITHDRAWN);
                (object.frontends.iter_mut()).for_each(|(_, frontend)| *frontend = withdrawn);
                desired.objects.insert(name.clone(), object);
            }
        }
        desired
            .faults
            .insert(name, Fault::CapacityExceeded(message));
    }
}

/// Sorts objects by priority: whether the object serves nothing now, and how many more entries it
/// would need.
fn growth(
    name: &ObjectRef,
    object: &DesiredObject,
    desired: &Desired,
    actual: &Actual,
) -> (bool, usize) {
    let id = actual.id(name);
    let present = object.frontends.keys().filter_map(|it| actual.frontend(it));
    let serving: Vec<_> = present
        .filter(|it| Some(it.object) == id && !it.has(Frontend::WITHDRAWN))
        .collect();
    if serving.is_empty() {
        return (true, 0);
    }
    let (source_sets, backend_sets) = object.sets();
    let prefixes: usize = source_sets
        .iter()
        .map(|&set| desired.sources[set].size())
        .sum();
    let backends: usize = backend_sets
        .iter()
        .map(|&set| desired.backends[set].size())
        .sum();
    let (had_prefixes, had_backends) = actual.set_sizes(&serving);
    let more = (object.frontends.len() - serving.len())
        + prefixes.saturating_sub(had_prefixes)
        + backends.saturating_sub(had_backends);
    (false, more)
}
