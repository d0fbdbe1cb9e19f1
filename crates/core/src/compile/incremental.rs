//! Recompiles only the objects whose EndpointSlices have changed.
//!
//! Pods come and go far more often than anything else changes, and they affect no port grant.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smartnat_api::kind::Id;
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;

use super::cache::Cache;
use super::intent::Intent;
use super::mapping_addresses::Families;
use super::{Compiled, Problem, Snapshot, edge, frontends, object_ref};

/// By Service, the objects that have a port for it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Users {
    by_service: HashMap<Key, Vec<User>>,
    /// The families of the Services of Mappings with a `pool`. A new one needs a new address.
    families: HashMap<Key, Families>,
}

#[derive(Debug, PartialEq, Eq)]
struct User {
    id: Id,
    /// Its problem before backends were looked up, which a change of slices cannot affect.
    problem: Option<Box<Problem>>,
    /// Objects with egress compete for pods, so a change to one needs a full compilation.
    wants_egress: bool,
}

impl Users {
    /// Call after the ports are granted, and before their backends are looked up.
    pub(super) fn index(snapshot: &Snapshot, intents: &[Intent]) -> Self {
        let mut users = HashMap::<_, Vec<_>>::with_capacity(intents.len());
        for intent in intents.iter().filter(|it| !it.outcome.grants.is_empty()) {
            let Some(publication) = intent.spec.and_then(Spec::publication) else {
                continue;
            };
            let service = intent.id.key.sibling(publication.service_name.clone());
            let known = users.entry(service);
            known.or_insert_with(|| Vec::with_capacity(1)).push(User {
                id: intent.id.clone(),
                problem: intent.outcome.problem.clone().map(Box::new),
                wants_egress: snapshot.settings.wants_egress(publication),
            });
        }
        let pooled = intents.iter().filter_map(|intent| match intent.spec? {
            Spec::Mapping(spec) if spec.pool.is_some() => {
                let service = intent.id.key.sibling(spec.publication.service_name.clone());
                let families = Families::of(snapshot, &service);
                Some((service, families))
            }
            _ => None,
        });
        Self {
            by_service: users,
            families: pooled.collect(),
        }
    }

    /// Tells each object how many use its Service.
    pub(super) fn count_sharers(&self, intents: &mut [Intent]) {
        for intent in intents {
            if let Some(publication) = intent.spec.and_then(Spec::publication) {
                let service = intent.id.key.sibling(publication.service_name.clone());
                let count = self.by_service.get(&service).map_or(0, Vec::len);
                intent.outcome.sharers = count.next_power_of_two();
            }
        }
    }
}

impl Compiled {
    /// Gives the result of a full compilation, provided that only the slices of `services` have
    /// changed. Returns the recompiled objects. Returns `None`, with nothing changed, if a full
    /// compilation is needed.
    pub fn update_endpoints(
        &mut self,
        snapshot: &Snapshot,
        services: &HashSet<Key>,
        cache: &mut Cache,
    ) -> Option<Vec<Id>> {
        let mut pooled = (services.iter()).filter_map(|key| self.users.families.get_key_value(key));
        if pooled.any(|(key, families)| Families::of(snapshot, key) != *families) {
            return None;
        }
        let users = services
            .iter()
            .filter_map(|key| self.users.by_service.get(key));
        let users = users.flatten().map(|user| {
            let spec = snapshot.objects.get(&user.id)?.spec.as_ref().ok();
            (!user.wants_egress).then_some((user, spec?))
        });
        let users: Vec<_> = users.collect::<Option<_>>()?;

        let site = &self.site;
        for (user, spec) in &users {
            let Some(outcome) = self.outcomes.get_mut(&user.id) else {
                continue;
            };
            outcome.problem = user.problem.as_deref().cloned();
            let new = frontends::plan_object(snapshot, &user.id, Some(spec), outcome, cache, site);
            let name = object_ref(&user.id);
            // Copy on write: consumers keep the old plan, which shares all other objects with this.
            if self.plan.objects.get(&name).is_some_and(|old| **old != new) {
                (Arc::make_mut(&mut self.plan).objects).insert(name, Arc::new(new));
            }
        }

        if self.plan.has_egress() {
            let internal = snapshot.internal();
            if internal != *self.plan.internal {
                Arc::make_mut(&mut self.plan).internal = Arc::new(internal);
            }
        }
        let hosted = (&*self.plan.edge, &mut self.outcomes);
        let (mut ids, table) = edge::update_endpoints(snapshot, services, hosted, cache);
        if let Some(table) = table {
            Arc::make_mut(&mut self.plan).edge = table;
        }
        ids.extend(users.iter().map(|(user, _)| user.id.clone()));
        Some(ids)
    }
}
