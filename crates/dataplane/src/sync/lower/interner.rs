//! Turns a plan's source lists and backends into sets, and keeps each distinct set once.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use indexmap::IndexSet;
use ipnet::IpNet;
use smartnat_common::policy::Backend;
use smartnat_core::plan::{Backends, Sources};

use crate::host::Route;
use crate::sync::tables::{BackendSet, Prefix, SourceSet};

/// The route to each backend, or `None` if it has none.
pub type BackendRoutes = HashMap<IpAddr, Option<Route>>;

/// Its methods return a position in `sources` or `backends`, or `None` for an empty set.
pub struct Interner<'a> {
    pub routes: &'a BackendRoutes,
    pub sources: IndexSet<SourceSet>,
    pub backends: IndexSet<BackendSet>,
    /// Frontends share their lists through an `Arc`. Caching by its pointer, and by whether the
    /// frontend is IPv4, converts a large list only once.
    seen_sources: HashMap<(*const (), bool), Option<usize>>,
    seen_backends: HashMap<*const Backends, Option<usize>>,
}

impl<'a> Interner<'a> {
    pub fn new(routes: &'a BackendRoutes) -> Self {
        Self {
            routes,
            sources: IndexSet::new(),
            backends: IndexSet::new(),
            seen_sources: HashMap::new(),
            seen_backends: HashMap::new(),
        }
    }

    pub fn backend_set(&mut self, backends: &Arc<Backends>) -> Option<usize> {
        *(self.seen_backends.entry(Arc::as_ptr(backends))).or_insert_with(|| {
            let set = backend_set(backends, self.routes);
            (!set.members.is_empty()).then(|| self.backends.insert_full(set).0)
        })
    }

    /// Keeps only the prefixes of the same address family as `family`.
    pub fn source_set(&mut self, sources: &Sources, family: IpAddr) -> Option<usize> {
        match sources {
            Sources::Everyone => None,
            Sources::Only(list) => self.prefix_set(list, family),
            Sources::Rules(rules) => self.rule_set(rules, family, rules.iter()),
        }
    }

    /// Like [`source_set`](Self::source_set), for a list that denies nothing.
    pub fn prefix_set(&mut self, list: &Arc<BTreeSet<IpNet>>, family: IpAddr) -> Option<usize> {
        self.rule_set(list, family, list.iter().map(|net| (net, &true)))
    }

    fn rule_set<'r, T>(
        &mut self,
        owner: &Arc<T>,
        family: IpAddr,
        rules: impl Iterator<Item = (&'r IpNet, &'r bool)>,
    ) -> Option<usize> {
        let is_ipv4 = family.is_ipv4();
        let key = (Arc::as_ptr(owner).cast(), is_ipv4);
        *self.seen_sources.entry(key).or_insert_with(|| {
            let rules = rules.filter(|(net, _)| net.addr().is_ipv4() == is_ipv4);
            let set: SourceSet = rules.map(|(net, allows)| (prefix(net), *allows)).collect();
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

/// A pod without a route takes no new flows, and keeps those that it has.
fn backend_set(backends: &Backends, routes: &BackendRoutes) -> BackendSet {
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
