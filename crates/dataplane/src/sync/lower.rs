//! Turns a plan and the node's routes into the content of the maps, still without ids.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::IndexSet;
use ipnet::IpNet;
use litemap::LiteMap;
use smartnat_common::clock;
use smartnat_common::lifecycle::{DEFAULT_DNS, DEFAULT_TCP, DEFAULT_UDP};
use smartnat_common::node::Settings;
use smartnat_common::policy::{Backend, Frontend as Flag, Object};

use super::place::{Place, Side};
use super::tables::{BackendSet, Prefix, SourceSet};
use crate::host::Route;
use smartnat_core::plan::{
    Backends, Frontend, Listener, ObjectPlan, ObjectRef, Plan, Protocol, Sources, Timeouts,
};
use smartnat_core::report::{Fault, node_object};

pub type Routes = HashMap<IpAddr, Option<Route>>;

const EVERY_PORT: RangeInclusive<u16> = 0..=u16::MAX;
const PROTOCOLS: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];

#[derive(Debug, Default)]
pub struct Wanted {
    /// The objects that are replaced or removed, while all others stay. `None` is all.
    pub scope: Option<Vec<ObjectRef>>,
    pub objects: BTreeMap<ObjectRef, WantedObject>,
    /// Each distinct set once, however many frontends use it.
    pub sources: IndexSet<SourceSet>,
    pub backends: IndexSet<BackendSet>,
    pub faults: BTreeMap<ObjectRef, Fault>,
}

#[derive(Debug)]
pub struct WantedObject {
    pub frontends: LiteMap<Place, WantedFrontend>,
    /// Without an epoch.
    pub record: Object,
}

/// Its sets are positions in [`Wanted`], or `None` if they are empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct WantedFrontend {
    pub flags: u16,
    pub first_port: u16,
    pub sources: Option<usize>,
    pub backends: Option<usize>,
}

struct Lowering<'a> {
    wanted: Wanted,
    routes: &'a Routes,
    /// Frontends share their sets, and a set can be large, so each is known by its address.
    lists: HashMap<(*const (), bool), Option<usize>>,
    pools: HashMap<*const Backends, Option<usize>>,
}

impl WantedFrontend {
    pub fn only(flags: u16) -> Self {
        Self {
            flags,
            ..Self::default()
        }
    }
}

/// Collects an object's frontends, which come in any order.
#[derive(Default)]
struct Draft(BTreeMap<Place, WantedFrontend>);

impl Draft {
    fn add(
        &mut self,
        side: Side,
        address: IpAddr,
        protocol: Protocol,
        ports: RangeInclusive<u16>,
        frontend: WantedFrontend,
    ) {
        let frontend = WantedFrontend {
            first_port: *ports.start(),
            ..frontend
        };
        for place in Place::cover(side, address, protocol, ports) {
            // Where two public ports lead to one port of a pod, it sends from the lower.
            self.0.entry(place).or_insert(frontend);
        }
    }

    fn finish(self, record: Object) -> WantedObject {
        let mut frontends = LiteMap::with_capacity(self.0.len());
        frontends.extend(self.0);
        WantedObject { frontends, record }
    }
}

/// The pods that the node needs a route to.
pub fn backend_addresses(plan: &Plan) -> HashSet<IpAddr> {
    let frontends = plan
        .objects
        .values()
        .flat_map(|object| object.frontends.values());
    let mut seen = HashSet::new();
    let sets = frontends
        .filter_map(backends_of)
        .filter(|set| seen.insert(Arc::as_ptr(set)));
    let pods = sets
        .flat_map(|set| set.active.iter().chain(&set.draining))
        .map(|pod| pod.ip());
    pods.chain(
        plan.objects
            .values()
            .flat_map(|object| object.egress.keys().copied()),
    )
    .collect()
}

/// The bits of `Settings::features` that this plan needs, with source NAT from `sources`.
pub fn features(plan: &Plan, sources: &BTreeSet<IpAddr>) -> u32 {
    let mut features = if plan.dedicated.is_empty() {
        0
    } else {
        Settings::RANGES
    };
    for object in plan.objects.values() {
        if !object.egress.is_empty() {
            features |= Settings::RANGES | Settings::EGRESS | Settings::TRANSIT;
        }
        for (listener, frontend) in &object.frontends {
            if sources.contains(&listener.address) {
                features |= Settings::MAPPED_SOURCES;
            }
            if listener.last_port != listener.port {
                features |= Settings::RANGES;
            }
            if matches!(
                frontend,
                Frontend::Serve {
                    preserve_client_ip: true,
                    ..
                }
            ) {
                features |= Settings::TRANSIT;
            }
        }
    }
    features
}

pub fn lower(plan: &Plan, routes: &Routes) -> Wanted {
    let mut wanted = lower_objects(plan.objects.iter(), &plan.internal, routes);
    let mut node = Draft::default();
    for &address in &plan.dedicated {
        for protocol in PROTOCOLS {
            node.add(
                Side::Destination,
                address,
                protocol,
                EVERY_PORT,
                WantedFrontend::only(Flag::UNMAPPED),
            );
        }
    }
    if !node.0.is_empty() {
        (wanted.objects).insert(node_object(), node.finish(Object::default()));
    }
    wanted
}

pub fn lower_objects<'a>(
    objects: impl Iterator<Item = (&'a ObjectRef, &'a Arc<ObjectPlan>)>,
    internal: &Arc<BTreeSet<IpNet>>,
    routes: &Routes,
) -> Wanted {
    let mut lowering = Lowering {
        wanted: Wanted::default(),
        routes,
        lists: HashMap::new(),
        pools: HashMap::new(),
    };
    for (name, planned) in objects {
        let mut object = Draft::default();
        for (listener, frontend) in &planned.frontends {
            let frontend = lowering.frontend(listener, frontend);
            object.add(
                Side::Destination,
                listener.address,
                listener.protocol,
                listener.port..=listener.last_port,
                frontend,
            );
        }
        if let Some(fault) = lowering.unreachable(planned, &object) {
            lowering.wanted.faults.insert(name.clone(), fault);
        }
        lowering.egress(planned, internal, &mut object);
        let object = object.finish(record(planned));
        lowering.wanted.objects.insert(name.clone(), object);
    }
    lowering.wanted
}

impl Lowering<'_> {
    fn frontend(&mut self, listener: &Listener, frontend: &Frontend) -> WantedFrontend {
        let Frontend::Serve {
            sources,
            backends,
            affinity,
            preserve_client_ip,
        } = frontend
        else {
            return WantedFrontend::only(Flag::WITHDRAWN);
        };
        let flags = [
            (Flag::OPEN, matches!(sources, Sources::Everyone)),
            (Flag::AFFINITY, *affinity),
            (Flag::PRESERVE_CLIENT, *preserve_client_ip),
        ];
        let pool = self.pools.entry(Arc::as_ptr(backends)).or_insert_with(|| {
            let set = backend_set(backends, self.routes);
            (!set.members.is_empty()).then(|| self.wanted.backends.insert_full(set).0)
        });
        WantedFrontend {
            flags: flags
                .iter()
                .filter(|(_, set)| *set)
                .map(|(flag, _)| flag)
                .sum(),
            first_port: 0,
            backends: *pool,
            sources: match sources {
                Sources::Everyone => None,
                Sources::Only(list) => self.list(
                    list,
                    listener.address,
                    list.iter().zip(std::iter::repeat(&true)),
                ),
                Sources::Rules(rules) => self.list(rules, listener.address, rules.iter()),
            },
        }
    }

    /// The set of those `rules` that are of this address's family.
    fn list<'r, T>(
        &mut self,
        owner: &Arc<T>,
        family: IpAddr,
        rules: impl Iterator<Item = (&'r IpNet, &'r bool)>,
    ) -> Option<usize> {
        let is_ipv4 = family.is_ipv4();
        *self
            .lists
            .entry((Arc::as_ptr(owner).cast(), is_ipv4))
            .or_insert_with(|| {
                let rules = rules.filter(|(net, _)| net.addr().is_ipv4() == is_ipv4);
                let set: SourceSet = rules.map(|(net, admits)| (prefix(net), *admits)).collect();
                (!set.is_empty()).then(|| self.wanted.sources.insert_full(set).0)
            })
    }

    fn unreachable(&self, planned: &ObjectPlan, object: &Draft) -> Option<Fault> {
        let pod = planned
            .frontends
            .values()
            .filter_map(backends_of)
            .find_map(|set| set.active.first())?;
        let mut sets = object.0.values().filter_map(|frontend| frontend.backends);
        sets.all(|set| self.wanted.backends[set].active.is_empty()).then(|| {
            Fault::NoRoute(format!("this node has no route to any backend, such as {}; add a route to the pods' network", pod.ip()))
        })
    }

    /// Each pod gets a frontend for all of its ports, and one for each that is behind a public one.
    fn egress(
        &mut self,
        planned: &ObjectPlan,
        internal: &Arc<BTreeSet<IpNet>>,
        object: &mut Draft,
    ) {
        let mut leave = |pod: IpAddr, public: IpAddr, port: u16| {
            let ifindex = self.routes.get(&pod).copied().flatten()?.ifindex;
            let (address, source) = (public.into(), public.into());
            let set = BackendSet {
                active: [(
                    0,
                    Backend {
                        address,
                        source,
                        port,
                        reserved: 0,
                    },
                )]
                .into_iter()
                .collect(),
                members: [((pod.into(), 0), ifindex)].into_iter().collect(),
            };
            Some(WantedFrontend {
                sources: self.list(internal, pod, internal.iter().zip(std::iter::repeat(&true))),
                backends: Some(self.wanted.backends.insert_full(set).0),
                ..WantedFrontend::default()
            })
        };
        for (&pod, &public) in &planned.egress {
            for protocol in PROTOCOLS {
                if let Some(frontend) = leave(pod, public, 0) {
                    object.add(Side::Source, pod, protocol, EVERY_PORT, frontend);
                }
            }
        }
        if planned.egress.is_empty() {
            return;
        }
        for (listener, frontend) in &planned.frontends {
            let pods = backends_of(frontend)
                .into_iter()
                .flat_map(|set| set.active.iter().chain(&set.draining));
            for pod in pods.filter(|pod| planned.egress.get(&pod.ip()) == Some(&listener.address)) {
                let last = pod
                    .port()
                    .saturating_add(listener.last_port - listener.port);
                if let Some(frontend) = leave(pod.ip(), listener.address, listener.port) {
                    object.add(
                        Side::Source,
                        pod.ip(),
                        listener.protocol,
                        pod.port()..=last,
                        frontend,
                    );
                }
            }
        }
    }
}

fn backends_of(frontend: &Frontend) -> Option<&Arc<Backends>> {
    match frontend {
        Frontend::Serve { backends, .. } => Some(backends),
        Frontend::Withdrawn => None,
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
    let members = backends.active.union(&backends.draining).map(|pod| {
        let ifindex = route(pod.ip()).map_or(0, |route| route.ifindex);
        ((pod.ip().into(), pod.port()), ifindex)
    });
    BackendSet {
        active: (0..).zip(reachable).collect(),
        members: members.collect(),
    }
}

fn record(
    ObjectPlan {
        timeouts, limits, ..
    }: &ObjectPlan,
) -> Object {
    let ticks =
        |given: Option<_>, default| clock::ticks(Timeouts::MAX.min(given.unwrap_or(default)));
    let interval = |rate: Option<NonZeroU32>| rate.map_or(0, |rate| (1_000_000_000 / rate).max(1));
    Object {
        tcp_timeout: ticks(timeouts.tcp, DEFAULT_TCP),
        udp_timeout: ticks(timeouts.udp, DEFAULT_UDP),
        dns_timeout: ticks(timeouts.udp, DEFAULT_DNS),
        max_flows: limits.max_flows.map_or(0, NonZeroU32::get),
        flow_interval: interval(limits.new_flows_per_second),
        source_interval: interval(limits.new_flows_per_second_per_source),
        ..Object::default()
    }
}
