//! Turns a plan and the node's routes into the content of the maps, still without ids.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use indexmap::IndexSet;
use ipnet::IpNet;
use smartnat_common::lifecycle::{DEFAULT_DNS, DEFAULT_TCP, DEFAULT_UDP};
use smartnat_common::policy::{self, Backend, FrontendKey, Object};
use smartnat_common::{TCP, UDP, clock};

use super::tables::{BackendSet, Prefix, SourceSet};
use crate::compile::plan::{
    Backends, Frontend, Listener, ObjectRef, Plan, Protocol, Sources, Timeouts,
};
use crate::dataplane::host::Route;
use crate::dataplane::report::Fault;

type Routes = HashMap<IpAddr, Option<Route>>;

#[derive(Debug, Default)]
pub struct Wanted {
    pub objects: BTreeMap<ObjectRef, WantedObject>,
    /// Each distinct set once, however many frontends use it.
    pub sources: IndexSet<SourceSet>,
    pub backends: IndexSet<BackendSet>,
    pub faults: BTreeMap<ObjectRef, Fault>,
}

#[derive(Debug)]
pub struct WantedObject {
    pub frontends: Vec<(FrontendKey, WantedFrontend)>,
    /// Without an epoch.
    pub record: Object,
}

/// Its sets are positions in [`Wanted`], or `None` if they are empty.
#[derive(Clone, Copy, Debug)]
pub struct WantedFrontend {
    pub flags: u16,
    pub sources: Option<usize>,
    pub backends: Option<usize>,
}

impl WantedFrontend {
    pub const WITHDRAWN: Self = Self {
        flags: policy::Frontend::WITHDRAWN,
        sources: None,
        backends: None,
    };
}

pub fn backend_addresses(plan: &Plan) -> HashSet<IpAddr> {
    let frontends = plan
        .objects
        .values()
        .flat_map(|object| object.frontends.values());
    let mut seen = HashSet::new();
    let sets = frontends
        .filter_map(backends_of)
        .filter(|set| seen.insert(Arc::as_ptr(set)));
    sets.flat_map(|set| set.active.iter().chain(&set.draining))
        .map(|pod| pod.ip())
        .collect()
}

pub fn lower(plan: &Plan, routes: &Routes) -> Wanted {
    let mut wanted = Wanted::default();
    // An object's frontends share their sets, and a set can be large.
    let mut lists = HashMap::new();
    let mut pools = HashMap::new();
    for (name, object) in &plan.objects {
        let mut frontends = Vec::new();
        for (listener, frontend) in &object.frontends {
            let Frontend::Serve { sources, backends, .. } = frontend else {
                frontends.push((key(listener), WantedFrontend::WITHDRAWN));
                continue;
            };
            let is_ipv4 = listener.address.is_ipv4();
            let (flags, sources) = match sources {
                Sources::Everyone => (policy::Frontend::OPEN, None),
                Sources::Rules(_) => (0, None),
                Sources::Only(list) => {
                    let position = lists
                        .entry((Arc::as_ptr(list), is_ipv4))
                        .or_insert_with(|| {
                            let family = list.iter().filter(|net| net.addr().is_ipv4() == is_ipv4);
                            let set: SourceSet = family.map(prefix).collect();
                            (!set.is_empty()).then(|| wanted.sources.insert_full(set).0)
                        });
                    (0, *position)
                }
            };
            let backends = *pools.entry(Arc::as_ptr(backends)).or_insert_with(|| {
                let set = backend_set(backends, routes);
                (!set.members.is_empty()).then(|| wanted.backends.insert_full(set).0)
            });
            frontends.push((
                key(listener),
                WantedFrontend {
                    flags,
                    sources,
                    backends,
                },
            ));
        }

        let mut pods = object
            .frontends
            .values()
            .filter_map(backends_of)
            .flat_map(|set| &set.active);
        let mut sets = frontends
            .iter()
            .filter_map(|(_, frontend)| frontend.backends);
        if let Some(pod) = pods
            .next()
            .filter(|_| sets.all(|set| wanted.backends[set].active.is_empty()))
        {
            let message = format!(
                "this node has no route to any backend, such as {}; add a route to the pods' network",
                pod.ip()
            );
            wanted.faults.insert(name.clone(), Fault::NoRoute(message));
        }
        let record = record(object.timeouts);
        wanted
            .objects
            .insert(name.clone(), WantedObject { frontends, record });
    }
    wanted
}

fn backends_of(frontend: &Frontend) -> Option<&Arc<Backends>> {
    match frontend {
        Frontend::Serve { backends, .. } => Some(backends),
        Frontend::Withdrawn => None,
    }
}

pub fn key(listener: &Listener) -> FrontendKey {
    FrontendKey {
        address: listener.address.into(),
        port: listener.port,
        protocol: match listener.protocol {
            Protocol::Tcp => TCP,
            Protocol::Udp => UDP,
        },
        family: if listener.address.is_ipv4() { 4 } else { 6 },
    }
}

fn prefix(net: &IpNet) -> Prefix {
    (
        net.network().into(),
        net.prefix_len() + (128 - net.max_prefix_len()),
    )
}

/// A pod without a route takes no new flows, and keeps those that it has.
fn backend_set(backends: &Backends, routes: &Routes) -> BackendSet {
    let route = |address: IpAddr| routes.get(&address).copied().flatten();
    let reachable = backends.active.iter().filter_map(|pod| {
        Some(Backend {
            address: pod.ip().into(),
            source: route(pod.ip())?.source.into(),
            port: pod.port(),
            reserved: 0,
        })
    });
    let members = backends.active.iter().chain(&backends.draining).map(|pod| {
        let ifindex = route(pod.ip()).map_or(0, |route| route.ifindex);
        ((pod.ip().into(), pod.port()), ifindex)
    });
    BackendSet {
        active: (0..).zip(reachable).collect(),
        members: members.collect(),
    }
}

fn record(timeouts: Timeouts) -> Object {
    let ticks =
        |given: Option<_>, default| clock::ticks(Timeouts::MAX.min(given.unwrap_or(default)));
    Object {
        tcp_timeout: ticks(timeouts.tcp, DEFAULT_TCP),
        udp_timeout: ticks(timeouts.udp, DEFAULT_UDP),
        dns_timeout: ticks(timeouts.udp, DEFAULT_DNS),
        ..Object::default()
    }
}
