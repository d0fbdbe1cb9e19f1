//! Collects the addresses in use of the announcing pools: for status, and for this node's plan.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use smartnat_api::pool::ExternalAddresses;
use smartnat_api::status::Reason;

use super::announcers::Announcers;
use super::intent::Intent;
use super::{Problem, Snapshot, bgp_peers};
use crate::floating::{BgpAttributes, Floating, FloatingPool, Method};

/// It is the same on every node.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Announcements {
    pub pools: BTreeMap<String, AnnouncedPool>,
    pub external: ExternalAddresses,
}

#[derive(Debug, PartialEq, Eq)]
pub struct AnnouncedPool {
    pub method: Method,
    /// The live nodes that are eligible.
    pub nodes: BTreeSet<String>,
    /// Set if there are none, with the remedy.
    pub why_no_node: Option<String>,
    /// The addresses that objects use, without the `refused` ones.
    pub addresses: BTreeSet<IpAddr>,
    /// The addresses that objects ask for and something else has, each with the cause and the remedy.
    pub refused: BTreeMap<IpAddr, String>,
    pub sources: BTreeSet<IpAddr>,
}

impl Announcements {
    /// Call after the ports are granted. An object keeps its ports on an address that is refused.
    pub(super) fn new(
        snapshot: &Snapshot,
        announcers: &Announcers,
        intents: &mut [Intent],
    ) -> Self {
        let pools = announcers.pools.iter().map(|pool| {
            let why = || snapshot.why_no_node(pool.name, &pool.spec.announcement);
            let announced = AnnouncedPool {
                method: pool.method,
                nodes: pool.nodes.clone(),
                why_no_node: pool.nodes.is_empty().then(why),
                addresses: BTreeSet::new(),
                refused: BTreeMap::new(),
                sources: pool.sources.clone(),
            };
            (pool.name.to_owned(), announced)
        });
        let mut pools: BTreeMap<_, _> = pools.collect();
        let has_pools = !pools.is_empty();
        for intent in (intents.iter_mut()).filter(|it| has_pools && it.has_frontends()) {
            let addresses: BTreeSet<_> = intent.outcome.ports().map(|it| it.address).collect();
            for address in addresses {
                let name = announcers.of(address).map(|it| it.name);
                let Some((name, pool)) = name.and_then(|it| Some((it, pools.get_mut(it)?))) else {
                    continue;
                };
                let Some(holder) = announcers.holder(address) else {
                    pool.addresses.insert(address);
                    continue;
                };
                let why = format!(
                    "{address} {holder}, so AddressPool {name} does not announce it; use another \
                     address, or free this one"
                );
                let message = format!("{}: {why}", intent.id.kind.address_field());
                (intent.outcome).report(Problem::new(Reason::AddressInUse, message));
                pool.refused.insert(address, why);
            }
        }
        let external = snapshot.external_addresses();
        Self { pools, external }
    }

    /// The pool of an address in use, refused or not.
    pub fn pool_of(&self, address: IpAddr) -> Option<(&str, &AnnouncedPool)> {
        let mut pools = self.pools.iter().map(|(name, pool)| (name.as_str(), pool));
        pools.find(|(_, it)| it.addresses.contains(&address) || it.refused.contains_key(&address))
    }

    /// Whether the status of objects may differ although their own addresses fare the same.
    pub fn differs_for_all(&self, other: &Self) -> bool {
        let nodes = |(name, pool): (&String, &AnnouncedPool)| (name.clone(), pool.nodes.clone());
        self.external != other.external
            || self
                .pools
                .iter()
                .map(nodes)
                .ne(other.pools.iter().map(nodes))
    }

    /// The address that clients dial.
    pub fn public(&self, address: IpAddr) -> IpAddr {
        *self.external.get(&address).unwrap_or(&address)
    }
}

/// No other node's Lease or labels decide whether this node is eligible.
pub fn plan(snapshot: &Snapshot, announcers: &Announcers, all: &Announcements) -> Floating {
    let Some(node) = &snapshot.local_node else {
        return Floating::default();
    };
    let eligible = announcers.pools.iter().filter(|it| it.nodes.contains(node));
    let pools = eligible.map(|pool| {
        let announcement = &pool.spec.announcement;
        let bgp = (pool.method == Method::Bgp).then(|| BgpAttributes {
            peers: announcement.bgp.peers.clone(),
            communities: announcement.bgp.communities.clone(),
            local_pref: announcement.bgp.local_pref,
        });
        let planned = FloatingPool {
            method: pool.method,
            addresses: all.pools[pool.name].addresses.clone(),
            sources: pool.sources.clone(),
            interfaces: announcement.interfaces.clone(),
            bgp: bgp.unwrap_or_default(),
        };
        (pool.name.to_owned(), planned)
    });
    let pools: BTreeMap<_, _> = pools.collect();
    Floating {
        is_cordoned: !pools.is_empty() && snapshot.is_cordoned(node),
        bgp_peers: bgp_peers::of(snapshot, node),
        pools,
    }
}
