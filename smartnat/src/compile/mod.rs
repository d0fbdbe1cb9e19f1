//! Every decision about objects, without I/O.

mod backends;
mod grants;
pub mod node;
pub mod plan;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use self::backends::Target;
use self::grants::Grants;
use self::plan::{Backends, Frontend, ObjectPlan, ObjectRef, Plan};
pub use self::snapshot::Snapshot;
use crate::api::mapping::{self, Mapping};
use crate::api::meta::Key;
use crate::api::status::{GrantedPort, Reason};

static NO_BACKENDS: LazyLock<Arc<Backends>> = LazyLock::new(Arc::default);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Compiled {
    pub plan: Arc<Plan>,
    pub outcomes: BTreeMap<Key, Outcome>,
}

/// What became of one object, across all nodes.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Sorted by port.
    pub grants: Vec<Grant>,
    pub service_vip: Option<IpAddr>,
    /// The gravest thing that keeps a port from being served. The other ports are served.
    pub problem: Option<Problem>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub port: GrantedPort,
    pub backends: Arc<Backends>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    /// Names the field, the value and the remedy.
    pub message: String,
}

/// Decides every object, and plans the frontends of the node that holds the `local` addresses.
pub fn compile(snapshot: &Snapshot, local: &BTreeSet<IpAddr>) -> Compiled {
    let grants = Grants::decide(snapshot);
    let mut objects = Vec::new();
    let outcomes = snapshot.mappings.iter().map(|(key, mapping)| {
        let outcome = decide(snapshot, &grants, key, mapping);
        objects.extend(lower(mapping, &outcome, local).map(|plan| (object_ref(key), plan)));
        (key.clone(), outcome)
    });
    let outcomes = outcomes.collect();
    let objects = objects.into_iter().collect();
    Compiled {
        plan: Arc::new(Plan {
            objects,
            ..Plan::default()
        }),
        outcomes,
    }
}

pub fn object_ref(key: &Key) -> ObjectRef {
    ObjectRef {
        kind: mapping::KIND.into(),
        namespace: (*key.namespace).into(),
        name: (*key.name).into(),
    }
}

fn decide(snapshot: &Snapshot, grants: &Grants, key: &Key, mapping: &Mapping) -> Outcome {
    let mut outcome = Outcome::default();
    let target = match &mapping.spec {
        Ok(spec) => {
            let count = spec.addresses.len() * spec.ports.len();
            outcome.grants.reserve_exact(count);
            Some(Target::find(
                snapshot,
                key.sibling(spec.service_name.clone()),
            ))
        }
        Err(message) => {
            outcome.report(Problem::new(Reason::Invalid, message.clone()));
            None
        }
    };
    let service = target.as_ref().and_then(|target| target.service);
    outcome.service_vip = service.and_then(|service| service.cluster_ips.first().copied());

    for port in grants::claims(mapping) {
        if let Some(problem) = grants.refusal(key, port.listener()) {
            outcome.report(problem);
            continue;
        }
        let (backends, problem) = target
            .as_ref()
            .map_or((None, None), |target| target.backends(&port));
        if let Some(problem) = problem {
            outcome.report(problem);
        }
        let backends = backends.unwrap_or(&NO_BACKENDS).clone();
        outcome.grants.push(Grant { port, backends });
    }
    outcome.grants.sort_unstable_by_key(|grant| grant.port);
    outcome
}

fn lower(mapping: &Mapping, outcome: &Outcome, local: &BTreeSet<IpAddr>) -> Option<ObjectPlan> {
    let mut plan = ObjectPlan::default();
    for grant in &outcome.grants {
        if !local.contains(&grant.port.address) {
            continue;
        }
        let frontend = match &mapping.spec {
            Ok(spec) => Frontend::Serve {
                sources: spec.sources.clone(),
                backends: grant.backends.clone(),
                affinity: false,
                preserve_client_ip: false,
            },
            Err(_) => Frontend::Withdrawn,
        };
        plan.frontends.insert(grant.port.listener(), frontend);
    }
    if let Ok(spec) = &mapping.spec {
        plan.timeouts = spec.timeouts;
    }
    (!plan.frontends.is_empty()).then_some(plan)
}

impl Outcome {
    pub fn ports(&self) -> impl Iterator<Item = GrantedPort> {
        self.grants.iter().map(|grant| grant.port)
    }

    fn report(&mut self, new: Problem) {
        if self
            .problem
            .as_ref()
            .is_none_or(|old| new.reason < old.reason)
        {
            self.problem = Some(new);
        }
    }
}

impl Problem {
    fn new(reason: Reason, message: String) -> Self {
        Self { reason, message }
    }
}

#[cfg(test)]
mod tests;
