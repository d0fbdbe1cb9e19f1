//! Puts backends and sources behind the granted ports of every kind.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use litemap::LiteMap;
use smartnat_api::kind::Id;
use smartnat_api::object::Spec;

use super::access::Lists;
use super::announcers::Announcers;
use super::backends::Target;
use super::cache::Cache;
use super::endpoints::EndpointCache;
use super::intent::Intent;
use super::outcome::Grant;
use super::pod_nodes::PodNodes;
use super::{Outcome, Snapshot};
use crate::floating::Floating;
use crate::plan::{Frontend, Listener, ObjectPlan, Sources};

pub type Plans<'a> = BTreeMap<&'a Id, ObjectPlan>;

/// What the node that is planned for serves.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// Those that it holds, and the floating ones that it may announce.
    pub addresses: BTreeSet<IpAddr>,
    /// Those that it holds and an announcing pool refuses. They reach the host, so they keep their guards.
    refused: BTreeSet<IpAddr>,
    pod_nodes: PodNodes,
}

impl Site {
    /// An announcing pool's address is not served from an interface: it is some host's own.
    pub(super) fn new(
        snapshot: &Snapshot,
        held: &BTreeSet<IpAddr>,
        announcers: &Announcers,
        floating: &Floating,
    ) -> Self {
        let refused = held.iter().filter(|it| announcers.refuses(**it));
        let held = held.iter().filter(|it| announcers.of(**it).is_none());
        let announced = floating.pools.values().flat_map(|pool| &pool.addresses);
        Self {
            addresses: held.chain(announced).copied().collect(),
            refused: refused.copied().collect(),
            pod_nodes: PodNodes::new(snapshot, floating),
        }
    }
}

/// The plans of the objects that have a port on an address of the `site`.
pub fn plan_all<'a>(
    snapshot: &Snapshot,
    intents: &mut [Intent<'a>],
    cache: &mut Cache,
    site: &Site,
) -> Plans<'a> {
    let mut plans = Plans::new();
    for intent in intents
        .iter_mut()
        .filter(|it| it.id.kind.forwards() && it.has_frontends())
    {
        let (id, spec) = (intent.id, intent.spec);
        let plan = plan_object(snapshot, id, spec, &mut intent.outcome, cache, site);
        if !plan.frontends.is_empty() {
            plans.insert(intent.id, plan);
        }
    }
    plans
}

/// Without a `spec` the object is refused, and its ports drop all traffic.
pub fn plan_object(
    snapshot: &Snapshot,
    id: &Id,
    spec: Option<&Spec>,
    outcome: &mut Outcome,
    cache: &mut Cache,
    site: &Site,
) -> ObjectPlan {
    let (mut plan, local) = (ObjectPlan::default(), &site.addresses);
    let is_guarded =
        |it: &Listener| local.contains(&it.address) || site.refused.contains(&it.address);
    let Some(publication) = spec.and_then(Spec::publication) else {
        let guards = outcome.guards.iter().map(|guard| guard.listener);
        let listeners = outcome.ports().map(|port| port.listener());
        let listeners = listeners.filter(|it| local.contains(&it.address));
        let listeners = listeners.chain(guards.filter(is_guarded));
        plan.frontends = listeners.map(|it| (it, Frontend::Withdrawn)).collect();
        return plan;
    };
    let service = id.key.sibling(publication.service_name.clone());
    let target = Target::find(snapshot, id.kind, service.clone());
    find_backends(&target, outcome, &mut cache.endpoints);
    let lists = Lists::resolve(snapshot, &id.key, &publication.access);
    let lists = lists.map_err(|problem| outcome.report(problem)).ok();

    // Each listener, with the grant that it is served like.
    let granted = (outcome.grants.iter()).map(|it| (it.port.listener(), Some(it)));
    let guarded = outcome.guards.iter();
    let guarded = guarded.map(|it| (it.listener, it.grant.map(|index| &outcome.grants[index])));
    let granted = granted.filter(|(it, _)| local.contains(&it.address));
    let listeners = granted.chain(guarded.filter(|(it, _)| is_guarded(it)));
    let count = listeners.clone().count();
    if count == 0 {
        return plan;
    }
    let sources = match spec {
        Some(Spec::Service(spec)) => spec.source_rules.clone().map(Sources::Rules),
        _ => None,
    };
    let sources = sources.unwrap_or_else(|| cache.rules.sources(lists));
    let frontend = |grant: Option<&Grant>| match grant {
        Some(grant) if grant.is_suspended => Frontend::Withdrawn,
        Some(grant) => Frontend::Serve {
            sources: sources.clone(),
            backends: grant.backends.clone(),
            affinity: target.service.is_some_and(|service| service.has_affinity),
            preserve_client_ip: (publication.preserve_client_ip)
                .unwrap_or(snapshot.settings.preserve_client_ip),
        },
        None => Frontend::guard(),
    };
    plan.frontends = LiteMap::with_capacity(count);
    for (listener, grant) in listeners {
        plan.frontends.insert(listener, frontend(grant));
    }
    if let Some(service) = target.service {
        plan.prefers_client_ip = service.is_policy_local && matches!(spec, Some(Spec::Service(_)));
        plan.affinity_timeout = service.affinity_timeout;
    }
    site.pod_nodes.locate(snapshot, &service, &mut plan);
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
