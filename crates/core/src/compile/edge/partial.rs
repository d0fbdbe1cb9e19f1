//! Compiles only the Ingresses and Tunnels that an edit can affect.
//!
//! Objects affect each other through names alone: they ask for the same one, a wildcard covers it, or
//! a policy calls it. So the edited objects are compiled together with all that are linked to them in
//! these ways, by the passes of a whole compilation. A conflict can reach further, for example from a
//! wildcard to every name under it. Wherever there is one, a whole compilation is asked for.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use smartnat_api::kind::{Id, Kind};
use smartnat_api::object::Spec;

use super::claims::{self, wildcard_over};
use super::pools::EdgePools;
use super::{Directory, Hosted, host, ports};
use crate::compile::cache::Cache;
use crate::compile::frontends::Plans;
use crate::compile::intent::{Intent, by_age};
use crate::compile::{Compiled, Hosting, Outcome, Snapshot, object_ref, users};
use crate::edge::Table;

/// Each round finds the objects that are linked to the last round's, and compiles all again.
const MAX_ROUNDS: usize = 6;
/// With more objects than this, and more than an eighth of all, a whole compilation is cheaper.
const FEW: usize = 64;

/// The result for the edited objects and all that are linked to them.
struct Part {
    hosted: Hosted,
    outcomes: Vec<(Id, Outcome)>,
}

/// The objects to compile. Each method returns `None` once they are too many.
struct Members<'a> {
    directory: &'a Directory,
    ids: BTreeSet<Id>,
    limit: usize,
}

impl Compiled {
    /// Gives the result of a whole compilation, provided that only the `edited` objects have changed,
    /// and that each is a valid Ingress or Tunnel with hosts, or was one. Returns the objects whose
    /// status may differ. Returns `None`, with nothing changed, if a whole compilation is needed.
    pub(in crate::compile) fn update_hosts(
        &mut self,
        snapshot: &Snapshot,
        edited: &BTreeSet<Id>,
        cache: &mut Cache,
    ) -> Option<Vec<Id>> {
        let pools = by_age(snapshot.of_kind(Kind::AddressPool));
        let pools = pools.filter_map(|(id, object)| Some((id, object, self.outcomes.get(id)?)));
        let pools = EdgePools::new(snapshot, pools, &self.announcements);
        let part = self.compile_part(snapshot, &pools, edited, cache)?;
        let mut ids = Vec::from_iter(part.outcomes.iter().map(|(id, _)| id.clone()));
        ids.extend(users::update(snapshot, edited, &mut self.outcomes));
        if let Some(table) = self.merge(edited, part) {
            let mut plans = Plans::new();
            ports::plan(
                snapshot,
                &pools,
                &table.hosts,
                &self.site,
                &mut plans,
                cache,
            );
            let plan = Arc::make_mut(&mut self.plan);
            plan.edge = Arc::new(table);
            for (id, new) in plans {
                let pool = object_ref(id);
                if plan.objects.get(&pool).is_none_or(|old| **old != new) {
                    plan.objects.insert(pool, Arc::new(new));
                    ids.push(id.clone());
                }
            }
        }
        cache.prune_unused();
        Some(ids)
    }

    fn compile_part<'a>(
        &self,
        snapshot: &'a Snapshot,
        pools: &EdgePools<'a>,
        edited: &BTreeSet<Id>,
        cache: &mut Cache,
    ) -> Option<Part> {
        let mut members = Members {
            directory: &self.directory,
            ids: edited.clone(),
            limit: FEW.max(self.outcomes.len() / 8),
        };
        members.add_affected(edited.iter().flat_map(|it| self.names_of(it)))?;
        for _ in 0..MAX_ROUNDS {
            let count = members.ids.len();
            let was_sound = |id| self.outcomes.get(id).is_none_or(has_all_rules);
            if count > members.limit || !members.ids.iter().all(was_sound) {
                return None;
            }
            let objects = (members.ids.iter()).filter_map(|id| snapshot.objects.get_key_value(id));
            let intents = by_age(objects).map(|(id, object)| Intent::new(id, object));
            let mut intents: Vec<_> = intents.collect();
            let is_special = |it: &Intent| match it.spec {
                None | Some(Spec::TunnelBinding(_)) => true,
                Some(Spec::Tunnel(it)) => it.api_key_secret().is_some(),
                Some(_) => false,
            };
            if intents.iter().any(is_special) {
                return None;
            }
            let claims = claims::of_domains(snapshot, pools, &mut intents);
            let domains = (claims, &self.directory.domains);
            let hosted = host(snapshot, pools, domains, &mut intents, cache);

            let own = hosted.asks.iter().filter(|(_, id)| edited.contains(id));
            members.add_affected(own.map(|(name, _)| name))?;
            members.add_askers(
                hosted
                    .asks
                    .iter()
                    .chain(&hosted.calls)
                    .map(|(name, _)| name),
            )?;
            let reservations = intents.iter().flat_map(|it| it.object.domain_reservation());
            (members.ids).extend(reservations.filter_map(|it| it.owner_id()));
            if members.ids.len() == count {
                let is_sound = intents.iter().all(|it| has_all_rules(&it.outcome));
                let outcomes = intents.into_iter().map(|it| (it.id.clone(), it.outcome));
                let outcomes = outcomes.collect();
                return (is_sound && hosted.changes.is_empty())
                    .then_some(Part { hosted, outcomes });
            }
        }
        None
    }

    /// All that it asked for, if it [`has_all_rules`].
    fn names_of(&self, id: &Id) -> &[Arc<str>] {
        let hosting = self.outcomes.get(id).and_then(Outcome::hosting);
        hosting.map_or(&[], |it| &it.hosts)
    }

    /// Takes over the outcomes. Returns the new table if that differs.
    fn merge(&mut self, edited: &BTreeSet<Id>, Part { hosted, outcomes }: Part) -> Option<Table> {
        let (mut names, mut keys) = (Vec::new(), HashSet::new());
        for id in edited {
            let old = self.outcomes.remove(id);
            if let Some(old) = old.as_ref().and_then(Outcome::hosting) {
                (old.hosts.iter()).for_each(|name| self.directory.askers.remove(name, id));
                names.extend(old.hosts.iter().cloned());
                keys.extend(endpoint_keys(old).cloned());
            }
        }
        let mut used = Vec::new();
        for (id, new) in outcomes {
            used.extend(new.hosting().into_iter().flat_map(endpoint_keys).cloned());
            let old = self.outcomes.insert(id, new);
            keys.extend(
                (old.iter()
                    .flat_map(Outcome::hosting)
                    .flat_map(endpoint_keys))
                .cloned(),
            );
        }
        for key in &used {
            keys.remove(key);
        }
        // What no member uses any more stays for the other objects that do.
        if !keys.is_empty() {
            let all = self.outcomes.values().filter_map(Outcome::hosting);
            for key in all.flat_map(endpoint_keys) {
                keys.remove(key);
            }
        }
        names.extend(hosted.asks.iter().map(|(name, _)| name.clone()));
        let members = BTreeSet::from_iter(hosted.asks.iter().map(|(_, id)| id.clone()));
        (self.directory.callers).remove_everywhere(&(&members | edited));
        self.directory.callers.extend(hosted.calls);
        self.directory.askers.extend(hosted.asks);

        let old = &self.plan.edge;
        names.retain(|it| old.hosts.get(it) != hosted.hosts.get(it));
        used.extend(keys);
        used.retain(|it| old.endpoints.get(it) != hosted.endpoints.get(it));
        (!names.is_empty() || !used.is_empty()).then(|| {
            let mut new = Table::clone(old);
            replace(&mut new.hosts, names, &hosted.hosts);
            replace(&mut new.endpoints, used, &hosted.endpoints);
            new
        })
    }
}

impl Members<'_> {
    /// For the names of edited objects. Also `None` for a wildcard: nothing lists the names under it.
    fn add_affected<'a>(&mut self, names: impl Iterator<Item = &'a Arc<str>>) -> Option<()> {
        let names: BTreeSet<_> = names.collect();
        if names.iter().any(|it| it.starts_with('*')) {
            return None;
        }
        (names.iter()).try_for_each(|it| self.add(self.directory.callers.get(it)))?;
        self.add_askers(names.into_iter())
    }

    /// Those of each name, and of the wildcard over it.
    fn add_askers<'a>(&mut self, names: impl Iterator<Item = &'a Arc<str>>) -> Option<()> {
        let names = names.flat_map(|it| [Some(it.to_string()), wildcard_over(it)]);
        let names: BTreeSet<_> = names.flatten().collect();
        (names.iter()).try_for_each(|it| self.add(self.directory.askers.get(it)))
    }

    fn add(&mut self, ids: &[Id]) -> Option<()> {
        self.ids.extend(ids.iter().cloned());
        (self.ids.len() <= self.limit).then_some(())
    }
}

/// Whether it got every host and path that it asked for.
fn has_all_rules(outcome: &Outcome) -> bool {
    (outcome.hosting()).is_none_or(|it| it.skipped_rules.is_empty())
}

fn endpoint_keys(hosting: &Hosting) -> impl Iterator<Item = &Arc<str>> {
    hosting.services.iter().map(|it| &it.endpoints)
}

/// Gives each of the `keys` its value in `new`, or removes it.
pub fn replace<T: Clone>(
    map: &mut BTreeMap<Arc<str>, T>,
    keys: Vec<Arc<str>>,
    new: &BTreeMap<Arc<str>, T>,
) {
    for key in keys {
        match new.get(&key) {
            Some(value) => map.insert(key, value.clone()),
            None => map.remove(&key),
        };
    }
}
