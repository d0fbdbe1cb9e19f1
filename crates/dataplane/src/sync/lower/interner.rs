//! Turns a plan's source lists and backends into sets, and keeps each distinct set once.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use indexmap::IndexSet;
use ipnet::IpNet;
use smartnat_common::policy::Backend;
use smartnat_core::plan::{Backends, Sources};

use super::slots;
use crate::host::{BackendRoutes, Refusal, Traffic};
use crate::sync::tables::{BackendSet, Prefix, SourceSet};

/// Its methods return a position in `sources` or `backends`, or `None` for an empty set.
pub struct Interner<'a> {
    pub routes: &'a BackendRoutes,
    pub sources: IndexSet<SourceSet>,
    pub backends: IndexSet<BackendSet>,
    /// The pods that are refused for any traffic.
    pub refused: BTreeSet<IpAddr>,
    /// Frontends share their lists through an `Arc`. Caching by its pointer, and by whatever else
    /// shapes the set, converts a large list only once.
    seen_sources: HashMap<(*const (), bool, Vec<IpNet>), Option<usize>>,
    seen_backends: HashMap<(*const Backends, Option<Traffic>), LoweredBackends<'a>>,
}

#[derive(Clone, Copy)]
pub struct LoweredBackends<'a> {
    pub set: Option<usize>,
    /// Set if no pod takes new flows, and a refusal is why.
    pub refusal: Option<&'a Refusal>,
}

impl<'a> Interner<'a> {
    pub fn new(routes: &'a BackendRoutes) -> Self {
        Self {
            routes,
            sources: IndexSet::new(),
            backends: IndexSet::new(),
            refused: routes.refusals.keys().map(|(pod, _)| pod.ip()).collect(),
            seen_sources: HashMap::new(),
            seen_backends: HashMap::new(),
        }
    }

    pub fn backend_set(
        &mut self,
        backends: &Arc<Backends>,
        traffic: Traffic,
    ) -> LoweredBackends<'a> {
        let routes = self.routes;
        let traffic = Some(traffic).filter(|_| !routes.refusals.is_empty());
        let key = (Arc::as_ptr(backends), traffic);
        *self.seen_backends.entry(key).or_insert_with(|| {
            let refusal = |pod: &SocketAddr| routes.refusals.get(&(*pod, traffic?));
            let set = backend_set(backends, routes, |pod| refusal(pod).is_some());
            let mut pods = backends.active.iter().filter(|_| set.active.is_empty());
            LoweredBackends {
                refusal: pods.find_map(refusal),
                set: (!set.members.is_empty()).then(|| self.backends.insert_full(set).0),
            }
        })
    }

    /// Keeps only the prefixes of the same address family as `family`, and denies all of `barred`.
    pub fn source_set(
        &mut self,
        sources: &Sources,
        family: IpAddr,
        barred: &[IpNet],
    ) -> Option<usize> {
        match sources {
            Sources::Everyone if barred.is_empty() => None,
            Sources::Everyone => {
                let everyone = [(IpNet::new_assert(family, 0), true)].into_iter();
                self.rule_set(std::ptr::null(), family, everyone, (barred, false))
            }
            Sources::Only(list) => {
                let rules = list.iter().map(|net| (*net, true));
                self.rule_set(Arc::as_ptr(list).cast(), family, rules, (barred, false))
            }
            Sources::Rules(list) => {
                let rules = list.iter().map(|(net, allows)| (*net, *allows));
                self.rule_set(Arc::as_ptr(list).cast(), family, rules, (barred, false))
            }
        }
    }

    /// Like [`source_set`](Self::source_set), for a list that denies nothing, with `more` prefixes.
    pub fn prefix_set(
        &mut self,
        list: &Arc<BTreeSet<IpNet>>,
        family: IpAddr,
        more: &[IpNet],
    ) -> Option<usize> {
        let rules = list.iter().map(|net| (*net, true));
        self.rule_set(Arc::as_ptr(list).cast(), family, rules, (more, true))
    }

    /// The rules of the list at `owner`, but with one `verdict` for all that is inside `overrides`.
    fn rule_set(
        &mut self,
        owner: *const (),
        family: IpAddr,
        rules: impl Iterator<Item = (IpNet, bool)>,
        (overrides, verdict): (&[IpNet], bool),
    ) -> Option<usize> {
        let is_ipv4 = family.is_ipv4();
        let key = (owner, is_ipv4, overrides.to_vec());
        *self.seen_sources.entry(key).or_insert_with(|| {
            let rules = rules.filter(|(net, _)| {
                net.addr().is_ipv4() == is_ipv4 && !overrides.iter().any(|it| it.contains(net))
            });
            let rules = rules.chain(overrides.iter().map(|net| (*net, verdict)));
            let set: SourceSet = rules.map(|(net, allows)| (prefix(&net), allows)).collect();
            (!set.is_empty()).then(|| self.sources.insert_full(set).0)
        })
    }
}

fn prefix(net: &IpNet) -> Prefix {
    (
        net.network().into(),
        net.prefix_len() + (128 - net.max_prefix_len()),
    )
}

/// A pod that is refused or has no route takes no new flows. Those that it has rest until that ends.
fn backend_set(
    backends: &Backends,
    routes: &BackendRoutes,
    is_refused: impl Fn(&SocketAddr) -> bool,
) -> BackendSet {
    let route = |pod: &SocketAddr| routes.get(pod.ip()).filter(|_| !is_refused(pod));
    let reachable = backends.active.iter().filter_map(|pod| {
        Some(Backend {
            address: pod.ip().into(),
            source: route(pod)?.source.into(),
            port: pod.port(),
            reserved: 0,
        })
    });
    let members = backends.active.union(&backends.draining).map(|pod| {
        let ifindex = route(pod).map_or(0, |route| route.ifindex);
        ((pod.ip().into(), pod.port()), ifindex)
    });
    BackendSet {
        members: members.collect(),
        ..slots::place(&reachable.collect::<Vec<_>>())
    }
}
