//! Lowers a plan and the node's routes to the desired content of the maps.

mod builder;
mod egress;
mod interner;
mod slots;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use ipnet::IpNet;
use smartnat_common::clock;
use smartnat_common::lifecycle::{DEFAULT_DNS, DEFAULT_TCP, DEFAULT_UDP};
use smartnat_common::policy::{Frontend as Flag, ObjectConfig};
use smartnat_core::plan::{Frontend, Listener, ObjectPlan, ObjectRef, Plan, Sources, Timeouts};
use smartnat_core::report::{Fault, node_object};

use self::builder::ObjectBuilder;
use self::interner::Interner;
#[cfg(test)]
pub use self::slots::place;
use super::block::Side;
use super::desired::{Desired, DesiredFrontend};
pub use crate::host::BackendRoutes;

/// Lowers every object. The dedicated addresses become frontends of the node's pseudo-object.
pub fn lower(plan: &Plan, routes: &BackendRoutes) -> Desired {
    let mut desired = lower_objects(plan.objects.iter(), &plan.internal, routes);
    if !plan.dedicated.is_empty() {
        let (mut node, unmapped) = (
            ObjectBuilder::default(),
            DesiredFrontend::only(Flag::UNMAPPED),
        );
        for &address in &plan.dedicated {
            node.add_all_ports(Side::Destination, address, unmapped);
        }
        (desired.objects).insert(node_object(), node.finish(ObjectConfig::default()));
    }
    desired
}

pub fn lower_objects<'a>(
    planned: impl Iterator<Item = (&'a ObjectRef, &'a Arc<ObjectPlan>)>,
    internal: &Arc<BTreeSet<IpNet>>,
    routes: &BackendRoutes,
) -> Desired {
    let mut sets = Interner::new(routes);
    let (mut objects, mut faults) = (BTreeMap::new(), BTreeMap::new());
    for (name, planned) in planned {
        let mut object = ObjectBuilder::default();
        let mut refusal = None;
        for (listener, frontend) in &planned.frontends {
            let (lowered, why) =
                lower_frontend(listener, frontend, planned.prefers_client_ip, &mut sets);
            refusal = refusal.or(why);
            object.add(
                Side::Destination,
                listener.address,
                listener.protocol,
                listener.port..=listener.last_port,
                lowered,
            );
        }
        let refusal = refusal.map(Fault::Unservable);
        if let Some(fault) = refusal.or_else(|| no_route(planned, &object, &sets)) {
            faults.insert(name.clone(), fault);
        }
        egress::add(planned, internal, &mut sets, &mut object);
        objects.insert(name.clone(), object.finish(record(planned)));
    }
    Desired {
        scope: None,
        objects,
        sources: sets.sources,
        backends: sets.backends,
        faults,
    }
}

/// Also returns why the frontend serves nobody, if the node's setup is the reason.
fn lower_frontend(
    listener: &Listener,
    frontend: &Frontend,
    hides_insiders: bool,
    sets: &mut Interner,
) -> (DesiredFrontend, Option<String>) {
    if let Frontend::Edge { sources } = frontend {
        // The host applies its IPsec policies to the edge's connections, so no client is barred.
        let is_open = matches!(sources, Sources::Everyone);
        let lowered = DesiredFrontend {
            sources: sets.source_set(sources, listener.address, &[]),
            ..DesiredFrontend::only(Flag::EDGE | if is_open { Flag::OPEN } else { 0 })
        };
        return (lowered, None);
    }
    let Frontend::Serve {
        sources,
        backends,
        affinity,
        preserve_client_ip,
    } = frontend
    else {
        return (DesiredFrontend::only(Flag::WITHDRAWN), None);
    };
    let backends = sets.backend_set(backends, sets.routes.traffic(listener, *preserve_client_ip));
    let barred = sets.routes.ipsec.clients_of(listener);
    let allowed = sets.source_set(sources, listener.address, &barred);
    let flags = [
        (
            Flag::OPEN,
            matches!(sources, Sources::Everyone) && barred.is_empty(),
        ),
        (Flag::AFFINITY, *affinity),
        (Flag::PRESERVE_CLIENT, *preserve_client_ip),
        (Flag::HIDE_INSIDERS, *preserve_client_ip && hides_insiders),
    ];
    let lowered = DesiredFrontend {
        flags: flags
            .iter()
            .filter(|(_, set)| *set)
            .map(|(flag, _)| flag)
            .sum(),
        first_port: 0,
        backends: backends.set,
        sources: allowed,
    };
    let admits_nobody = |set: usize| !sets.sources[set].values().any(|admits| *admits);
    let no_client = (!barred.is_empty() && allowed.is_some_and(admits_nobody)).then(|| {
        format!(
            "an IPsec policy covers the clients of {listener}, and smartnat would answer them in \
             the clear; use an xfrm or WireGuard interface, or exempt the address; see `ip xfrm policy`"
        )
    });
    (
        lowered,
        backends.refusal.map(ToString::to_string).or(no_client),
    )
}

/// A fault if the object has active backends, and the node has a route to none of them.
fn no_route(planned: &ObjectPlan, object: &ObjectBuilder, sets: &Interner) -> Option<Fault> {
    let mut backends = planned.frontends.values().filter_map(Frontend::backends);
    let pod = backends.find_map(|set| set.active.first())?.ip();
    let mut lowered = object.frontends().filter_map(|frontend| frontend.backends);
    let is_unreachable = lowered.all(|set| sets.backends[set].active.is_empty());
    is_unreachable.then(|| {
        Fault::NoRoute(format!(
            "this node has no route to any backend, such as {pod}; add a route to the pods' network"
        ))
    })
}

fn record(
    ObjectPlan {
        timeouts,
        limits,
        affinity_timeout,
        ..
    }: &ObjectPlan,
) -> ObjectConfig {
    let ticks =
        |given: Option<_>, default| clock::ticks(Timeouts::MAX.min(given.unwrap_or(default)));
    let interval = |rate: Option<NonZeroU32>| rate.map_or(0, |rate| (1_000_000_000 / rate).max(1));
    ObjectConfig {
        tcp_timeout: ticks(timeouts.tcp, DEFAULT_TCP),
        udp_timeout: ticks(timeouts.udp, DEFAULT_UDP),
        dns_timeout: ticks(timeouts.udp, DEFAULT_DNS),
        max_flows: limits.max_flows.map_or(0, NonZeroU32::get),
        flow_interval: interval(limits.new_flows_per_second),
        source_interval: interval(limits.new_flows_per_second_per_source),
        affinity_timeout: affinity_timeout.map_or(0, clock::ticks),
        ..ObjectConfig::default()
    }
}
