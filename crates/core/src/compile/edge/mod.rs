//! Compiles Ingresses, Tunnels and Domains into the edge's table, and plans the pools' edge ports.

mod claims;
mod guards;
mod holders;
mod hosts;
mod pools;
mod reservations;
mod upstreams;

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;

use self::claims::{Claim, Part};
use self::guards::Resolver;
use self::hosts::Builder;
use self::pools::EdgePools;
use self::upstreams::Endpoints;
use super::cache::Cache;
use super::frontends::{Plans, Site};
use super::intent::Intent;
use super::{Announcements, Change, Facts, Outcome, Snapshot};
use crate::edge::{self, Certificate, Host, Mode, Port, Table};
use crate::plan::{Frontend, Sources};

type Hosts = BTreeMap<Arc<str>, Arc<Host>>;

/// Call after the ports are granted. What has not changed since the last table keeps its `Arc`.
pub fn compile<'a>(
    snapshot: &'a Snapshot,
    intents: &mut [Intent<'a>],
    (site, announcements): (&Site, &Announcements),
    plans: &mut Plans<'a>,
    cache: &mut Cache,
) -> (Arc<Table>, Vec<Change<DomainReservation>>) {
    let pools = EdgePools::new(snapshot, intents, announcements);
    let mut claims = claims::collect(snapshot, &pools, intents);
    let decision = holders::decide(snapshot, &pools, &claims, intents);
    let mut changes = reservations::reconcile(snapshot, &claims, &decision, intents);
    changes.retain(|_| snapshot.unreadable_kinds.is_empty());
    let reserved = (snapshot.domain_reservations())
        .filter(|it| it.is_kept() || decision.dormant.contains(&*it.domain));
    let reserved: Vec<_> = reserved.collect();
    let mut is_granted = decision.is_granted.into_iter();
    claims.retain(|_| is_granted.next() == Some(true));
    claims.sort_by(|a, b| a.name.cmp(&b.name));

    let mut hosts = build_hosts(snapshot, &pools, &claims, intents, cache);
    for reservation in reserved {
        (hosts.entry(reservation.domain.as_str().into())).or_insert_with_key(|name| {
            reuse(
                snapshot.last_table.hosts.get(name),
                idle_host(reservation, &pools),
            )
        });
    }
    let mut endpoints = Endpoints::new();
    for intent in intents.iter_mut() {
        let outcome = &mut intent.outcome;
        if let Some(routing) = intent.object.routing() {
            routing
                .warnings
                .iter()
                .for_each(|it| outcome.warn(it.clone()));
            let problem = outcome.problem.clone();
            outcome.hosting_mut().finish(problem);
            upstreams::find_pods(snapshot, outcome, &mut cache.endpoints, &mut endpoints);
        }
    }
    let ports = plan_ports(snapshot, &pools, &hosts, intents, site, plans, cache);
    let public = (pools.all.iter()).map(|it| (it.site.pool.clone(), it.site.public.clone()));
    let site = edge::Site {
        ports,
        public_addresses: public.collect(),
        allows_external_upstreams: snapshot.settings.allow_external_upstreams,
        requires_domain: snapshot.settings.require_domain,
    };
    let table = Table {
        site: reuse(Some(&snapshot.last_table.site), site),
        hosts,
        endpoints,
    };
    (reuse(Some(&snapshot.last_table), table), changes)
}

/// For a change of only these Services' slices. Returns the objects that use them, and the table if
/// that differs.
pub fn update_endpoints(
    snapshot: &Snapshot,
    services: &HashSet<Key>,
    (table, outcomes): (&Table, &mut BTreeMap<Id, Outcome>),
    cache: &mut Cache,
) -> (Vec<Id>, Option<Arc<Table>>) {
    let (mut users, mut found, mut keys) = (Vec::new(), Endpoints::new(), Vec::new());
    for (id, outcome) in outcomes.iter_mut().filter(|_| !table.hosts.is_empty()) {
        let Facts::Hosting(hosting) = &outcome.facts else {
            continue;
        };
        let known = keys.len();
        let changed = hosting
            .services
            .iter()
            .filter(|it| services.contains(&it.service));
        keys.extend(changed.map(|it| it.endpoints.clone()));
        if keys.len() > known {
            upstreams::find_pods(snapshot, outcome, &mut cache.endpoints, &mut found);
            users.push(id.clone());
        }
    }
    keys.sort_unstable();
    keys.dedup();
    keys.retain(|key| table.endpoints.get(key) != found.get(key));
    let new = (!keys.is_empty()).then(|| {
        let mut new = table.clone();
        for key in keys {
            match found.remove(&key) {
                Some(pods) => new.endpoints.insert(key, pods),
                None => new.endpoints.remove(&key),
            };
        }
        Arc::new(new)
    });
    (users, new)
}

/// `claims` are the granted ones, sorted by name.
fn build_hosts<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    claims: &[Claim<'a>],
    intents: &mut [Intent<'a>],
    cache: &mut Cache,
) -> Hosts {
    let mut resolver = Resolver {
        snapshot,
        rules: &mut cache.rules,
        served: claims
            .iter()
            .map(|it| (&*it.name, it.namespace()))
            .collect(),
    };
    let mut has_routes = vec![false; intents.len()];
    for claim in claims
        .iter()
        .filter(|it| !matches!(it.part, Part::Domain(_)))
    {
        has_routes[claim.intent] = true;
    }
    let guards = intents.iter_mut().zip(has_routes).map(|(it, has_routes)| {
        has_routes.then(|| Box::new(resolver.resolve(it.id, it.object, &mut it.outcome)))
    });
    let guards: Vec<_> = guards.collect();
    let mut builder = Builder {
        snapshot,
        pools,
        guards: &guards,
        intents,
    };
    let hosts = claims.chunk_by(|a, b| a.name == b.name).map(|claims| {
        let old = snapshot.last_table.hosts.get_key_value(&claims[0].name);
        let name = old.map_or(&claims[0].name, |it| it.0).clone();
        (name, reuse(old.map(|it| it.1), builder.host(claims)))
    });
    hosts.collect()
}

/// Keeps the requests for a reserved name from another namespace's rules without a host.
fn idle_host(reservation: &DomainReservation, pools: &EdgePools) -> Host {
    Host {
        namespace: reservation.namespace.as_str().into(),
        pools: pools.names(),
        mode: Mode::Http,
        certificate: Certificate::None,
        tls: None,
        routes: Vec::new(),
        has_domain: false,
    }
}

/// Adds the frontends of the pools to `plans`, and returns the ports that this node serves.
fn plan_ports<'a>(
    snapshot: &Snapshot,
    pools: &EdgePools<'a>,
    hosts: &Hosts,
    intents: &[Intent<'a>],
    site: &Site,
    plans: &mut Plans<'a>,
    cache: &mut Cache,
) -> Vec<Port> {
    let mut ports = Vec::new();
    for intent in intents.iter().filter(|it| it.id.kind == Kind::AddressPool) {
        let Some(pool) = pools.all.iter().find(|it| it.id == intent.id) else {
            continue;
        };
        let (name, https_port) = (&pool.site.pool, pool.site.https_port);
        let mut union = None;
        let grants = intent.outcome.grants.iter();
        for grant in grants.filter(|it| site.addresses.contains(&it.port.address)) {
            let is_tls = grant.port.port == https_port;
            let frontend = if grant.is_suspended {
                Frontend::Withdrawn
            } else if snapshot.challenged_pools.contains(name) && !is_tls {
                let sources = Sources::Everyone;
                Frontend::Edge { sources }
            } else {
                let sources = union.get_or_insert_with(|| {
                    let own = hosts.values().filter(|it| it.pools.contains(name));
                    let lists = own.flat_map(|it| &it.routes).map(|it| &it.sources);
                    cache.unions.union(name, lists)
                });
                let sources = sources.clone();
                Frontend::Edge { sources }
            };
            ports.extend((!grant.is_suspended).then(|| Port {
                address: SocketAddr::new(grant.port.address, grant.port.port),
                is_tls,
                pool: name.clone(),
                https_port,
            }));
            let plan = plans.entry(intent.id).or_default();
            plan.frontends.insert(grant.port.listener(), frontend);
        }
    }
    (cache.unions).retain(|name| ports.iter().any(|it| &*it.pool == name));
    ports
}

fn reuse<T: PartialEq>(old: Option<&Arc<T>>, new: T) -> Arc<T> {
    let same = old.filter(|it| ***it == new).cloned();
    same.unwrap_or_else(|| Arc::new(new))
}
