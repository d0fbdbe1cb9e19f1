//! Follows EndpointSlices without deciding every object again.
//!
//! Pods come and go far more often than anything else changes, and they decide no port.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::access::Merger;
use super::request::Request;
use super::{Compiled, Problem, Snapshot, object_ref, serve};
use smartnat_api::kind::Id;
use smartnat_api::meta::Key;
use smartnat_api::object::Spec;

/// By Service, the objects that have a port for it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Users(HashMap<Key, Vec<User>>);

#[derive(Debug, PartialEq, Eq)]
struct User {
    id: Id,
    /// What was wrong with it before its pods were looked at.
    problem: Option<Box<Problem>>,
    /// Such objects contend for pods.
    wants_egress: bool,
}

impl Users {
    /// Call when the ports are decided, and nothing stands behind them yet.
    pub(super) fn index(snapshot: &Snapshot, requests: &[Request]) -> Self {
        let mut users = HashMap::<_, Vec<_>>::with_capacity(requests.len());
        for request in requests.iter().filter(|it| !it.outcome.grants.is_empty()) {
            let Some(publication) = request.spec.and_then(Spec::publication) else {
                continue;
            };
            let service = request.id.key.sibling(publication.service_name.clone());
            let known = users.entry(service);
            known.or_insert_with(|| Vec::with_capacity(1)).push(User {
                id: request.id.clone(),
                problem: request.outcome.problem.clone().map(Box::new),
                wants_egress: publication.egress.unwrap_or(snapshot.settings.egress),
            });
        }
        Self(users)
    }
}

impl Compiled {
    /// Becomes what [`compile`](super::compile) would return, given that only slices of these
    /// Services have changed. Returns the objects that it has looked at again, or `None`, with
    /// nothing done, if that takes a whole compilation.
    pub fn follow_endpoints(
        &mut self,
        snapshot: &Snapshot,
        local: &BTreeSet<IpAddr>,
        services: &HashSet<Key>,
    ) -> Option<Vec<Id>> {
        let users = services.iter().filter_map(|key| self.users.0.get(key));
        let users = users.flatten().map(|user| {
            let spec = snapshot.objects.get(&user.id)?.spec.as_ref().ok();
            let publication = spec?.publication();
            (!user.wants_egress).then_some((user, publication))
        });
        let users: Vec<_> = users.collect::<Option<_>>()?;

        let mut merger = Merger::continuing(snapshot);
        for (user, publication) in &users {
            let Some(outcome) = self.outcomes.get_mut(&user.id) else {
                continue;
            };
            outcome.problem = user.problem.as_deref().cloned();
            let new = serve::lower(
                snapshot,
                &user.id,
                *publication,
                outcome,
                &mut merger,
                local,
            );
            let name = object_ref(&user.id);
            // A plan that was handed out is copied, and shares all other objects with the copy.
            if self.plan.objects.get(&name).is_some_and(|old| **old != new) {
                (Arc::make_mut(&mut self.plan).objects).insert(name, Arc::new(new));
            }
        }
        merger.finish();

        if self.has_egress {
            let internal = snapshot.internal();
            if internal != *self.plan.internal {
                Arc::make_mut(&mut self.plan).internal = Arc::new(internal);
            }
        }
        Some(users.iter().map(|(user, _)| user.id.clone()).collect())
    }
}
