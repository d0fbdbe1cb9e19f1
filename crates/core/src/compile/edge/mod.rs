//! Compiles Ingresses, Tunnels and Domains into the edge's table, and plans the pools' edge ports.

mod bindings;
mod claims;
mod directory;
mod guards;
mod holders;
mod hosts;
mod partial;
mod pools;
mod ports;
mod relays;
mod reservations;
mod upstreams;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use smartnat_api::domain_reservation::DomainReservation;
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;

use self::claims::{Claim, DomainPools, Part};
pub use self::directory::Directory;
use self::guards::Resolver;
use self::hosts::Builder;
use self::pools::EdgePools;
pub use self::relays::host as relay;
use self::upstreams::Endpoints;
use super::cache::Cache;
use super::frontends::{Plans, Site};
use super::intent::Intent;
use super::{Announcements, Change, Facts, Outcome, Snapshot};
use crate::edge::{self, Certificate, Host, Mode, Table};
use crate::plan::Protocol;

type Hosts = BTreeMap<Arc<str>, Arc<Host>>;

pub struct Compiled {
    pub table: Arc<Table>,
    pub changes: Vec<Change<DomainReservation>>,
    pub directory: Directory,
}

/// What some objects make of the hosts that they ask for.
pub struct Hosted {
    pub hosts: Hosts,
    pub endpoints: Endpoints,
    pub changes: Vec<Change<DomainReservation>>,
    /// Each name with an object that asks for it, whether it gets the name or not.
    asks: Vec<(Arc<str>, Id)>,
    /// Each name with an object whose policy calls it.
    calls: Vec<(Arc<str>, Id)>,
}

/// Call after the ports are granted. What has not changed since the last table keeps its `Arc`.
pub fn compile<'a>(
    snapshot: &'a Snapshot,
    intents: &mut [Intent<'a>],
    (site, announcements): (&Site, &Announcements),
    plans: &mut Plans<'a>,
    cache: &mut Cache,
) -> Compiled {
    let pools = intents.iter().filter(|it| it.id.kind == Kind::AddressPool);
    let pools = pools.map(|it| (it.id, it.object, &it.outcome));
    let pools = EdgePools::new(snapshot, pools, announcements);
    let (claims, domains) = claims::of_all_domains(snapshot, &pools, intents);
    let mut hosted = host(snapshot, &pools, (claims, &domains), intents, cache);
    (hosted.changes).retain(|_| snapshot.unreadable_kinds.is_empty());
    let mut ports = ports::plan(snapshot, &pools, &hosted.hosts, site, plans, cache);
    ports.extend(bindings::plan_ports(
        snapshot,
        intents,
        site,
        (&mut hosted.hosts, plans),
    ));
    let of = |protocol| {
        Vec::from_iter(
            ports
                .iter()
                .filter(|it| it.0 == protocol)
                .map(|it| it.1.clone()),
        )
    };
    let public = (pools.all.iter()).map(|it| (it.site.pool.clone(), it.site.public.clone()));
    let site = edge::Site {
        ports: of(Protocol::Tcp),
        udp_ports: of(Protocol::Udp),
        accounts: bindings::accounts(snapshot, &pools),
        public_addresses: public.collect(),
        allows_external_upstreams: snapshot.settings.allow_external_upstreams,
        requires_domain: snapshot.settings.require_domain,
    };
    let table = Table {
        site: reuse(Some(&snapshot.last_table.site), site),
        hosts: hosted.hosts,
        endpoints: hosted.endpoints,
    };
    Compiled {
        table: reuse(Some(&snapshot.last_table), table),
        changes: hosted.changes,
        directory: Directory::new(hosted.asks, hosted.calls, domains),
    }
}

/// The hosts of a connector, on the pools of its gateway.
pub fn host_offered<'a>(
    snapshot: &'a Snapshot,
    intents: &mut [Intent<'a>],
    cache: &mut Cache,
) -> Hosted {
    let pools = EdgePools::offered(snapshot);
    let (claims, domains) = claims::of_all_domains(snapshot, &pools, intents);
    host(snapshot, &pools, (claims, &domains), intents, cache)
}

/// The passes that a whole compilation and a [`partial`] one share. `domains` has the claims of the
/// Domains among `intents`.
fn host<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    domains: (Vec<Claim<'a>>, &DomainPools),
    intents: &mut [Intent<'a>],
    cache: &mut Cache,
) -> Hosted {
    let mut claims = claims::with_routes(snapshot, pools, domains, intents);
    let mut asks = Vec::from_iter(claims.iter().map(|it| (it.name.clone(), it.id.clone())));
    let mut reserved = Vec::new();
    for intent in intents.iter() {
        if let Some(reservation) = intent.object.domain_reservation() {
            asks.push((reservation.domain.as_str().into(), intent.id.clone()));
            reserved.push((intent.id, reservation));
        }
    }
    reserved.sort_unstable_by_key(|(id, _)| *id);
    let reserved = Vec::from_iter(reserved.into_iter().map(|(_, it)| it));
    let decision = holders::decide(snapshot, pools, (&claims, &reserved), intents);
    let changes = reservations::reconcile(snapshot, (&claims, &reserved), &decision, intents);
    let (dormant, mut is_granted) = (decision.dormant, decision.is_granted.into_iter());
    let idle = (reserved.iter()).filter(|it| it.is_kept() || dormant.contains(&*it.domain));
    let idle = Vec::from_iter(idle.map(|it| (Arc::from(&*it.domain), idle_host(it, pools))));
    claims.retain(|_| is_granted.next() == Some(true));
    claims.sort_by(|a, b| a.name.cmp(&b.name));

    let (mut hosts, calls) = build_hosts(snapshot, pools, &claims, intents, cache);
    for (name, host) in idle {
        (hosts.entry(name)).or_insert_with_key(|it| reuse(snapshot.last_table.hosts.get(it), host));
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
    Hosted {
        hosts,
        endpoints,
        changes,
        asks,
        calls,
    }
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
        partial::replace(&mut new.endpoints, keys, &found);
        Arc::new(new)
    });
    (users, new)
}

/// `claims` are the granted ones, sorted by name. Also returns [`Hosted::calls`].
fn build_hosts<'a>(
    snapshot: &'a Snapshot,
    pools: &EdgePools<'a>,
    claims: &[Claim<'a>],
    intents: &mut [Intent<'a>],
    cache: &mut Cache,
) -> (Hosts, Vec<(Arc<str>, Id)>) {
    let mut resolver = Resolver {
        snapshot,
        rules: &mut cache.rules,
        served: claims
            .iter()
            .map(|it| (&*it.name, it.namespace()))
            .collect(),
        calls: Vec::new(),
    };
    let mut has_routes = vec![false; intents.len()];
    for claim in claims
        .iter()
        .filter(|it| !matches!(it.part, Part::Domain(_) | Part::Binding(_)))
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
    (hosts.collect(), resolver.calls)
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

pub fn reuse<T: PartialEq>(old: Option<&Arc<T>>, new: T) -> Arc<T> {
    let same = old.filter(|it| ***it == new).cloned();
    same.unwrap_or_else(|| Arc::new(new))
}
