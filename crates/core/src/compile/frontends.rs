//! Puts backends and sources behind the granted ports of every kind.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use litemap::LiteMap;
use smartnat_api::kind::Id;
use smartnat_api::object::Spec;
use smartnat_api::publication::Publication;

use super::access::Lists;
use super::backends::Target;
use super::cache::Cache;
use super::endpoints::EndpointCache;
use super::intent::Intent;
use super::{Outcome, Snapshot};
use crate::plan::{Frontend, ObjectPlan};

pub type Plans<'a> = BTreeMap<&'a Id, ObjectPlan>;

/// The plans of the objects that have a port on a `local` address.
pub fn plan_all<'a>(
    snapshot: &Snapshot,
    intents: &mut [Intent<'a>],
    cache: &mut Cache,
    local: &BTreeSet<IpAddr>,
) -> Plans<'a> {
    let mut plans = Plans::new();
    for intent in intents.iter_mut().filter(|it| it.id.kind.forwards()) {
        let (id, publication) = (intent.id, intent.spec.and_then(Spec::publication));
        let plan = plan_object(snapshot, id, publication, &mut intent.outcome, cache, local);
        if !plan.frontends.is_empty() {
            plans.insert(intent.id, plan);
        }
    }
    plans
}

/// Without a `publication` the object is invalid, and its ports drop all traffic.
pub fn plan_object(
    snapshot: &Snapshot,
    id: &Id,
    publication: Option<&Publication>,
    outcome: &mut Outcome,
    cache: &mut Cache,
    local: &BTreeSet<IpAddr>,
) -> ObjectPlan {
    let mut plan = ObjectPlan::default();
    let Some(publication) = publication else {
        let ports = outcome.ports().filter(|port| local.contains(&port.address));
        plan.frontends = ports
            .map(|it| (it.listener(), Frontend::Withdrawn))
            .collect();
        return plan;
    };
    let target = Target::find(
        snapshot,
        id.kind,
        id.key.sibling(publication.service_name.clone()),
    );
    find_backends(&target, outcome, &mut cache.endpoints);
    let lists = Lists::resolve(snapshot, &id.key, &publication.access);
    let lists = lists.map_err(|problem| outcome.report(problem)).ok();

    let grants = outcome.grants.iter();
    let mut grants = grants
        .filter(|it| local.contains(&it.port.address))
        .peekable();
    if grants.peek().is_none() {
        return plan;
    }
    let sources = cache.rules.sources(lists);
    plan.frontends = LiteMap::with_capacity(grants.clone().count());
    for grant in grants {
        if grant.is_suspended {
            plan.frontends
                .insert(grant.port.listener(), Frontend::Withdrawn);
            continue;
        }
        let frontend = Frontend::Serve {
            sources: sources.clone(),
            backends: grant.backends.clone(),
            affinity: target.service.is_some_and(|service| service.has_affinity),
            preserve_client_ip: (publication.preserve_client_ip)
                .unwrap_or(snapshot.settings.preserve_client_ip),
        };
        plan.frontends.insert(grant.port.listener(), frontend);
    }
    plan.timeouts = publication.timeouts;
    plan.limits = publication.limits;
    plan
}

fn find_backends(target: &Target, outcome: &mut Outcome, cache: &mut EndpointCache) {
    outcome.service_vip = target
        .service
        .and_then(|it| it.cluster_ips.first().copied());
    let problems = outcome
        .grants
        .iter_mut()
        .filter(|grant| !grant.is_suspended)
        .filter_map(|grant| target.fill(grant, cache));
    if let Some(worst) = problems.min_by_key(|problem| problem.reason) {
        outcome.report(worst);
    }
}
