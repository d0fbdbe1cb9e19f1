//! What each node is told: its peers, their routes, and the packet filter.

use std::time::Instant;

use ipnet::IpNet;

use super::node::Node;
use super::policy::Access;
use super::state::State;
use crate::tailscale::{Filter, Hostinfo, Netmap, NetmapNode, Rule};

const DOMAIN: &str = "tailnet.example.com";

impl State {
    pub(crate) fn poll(&mut self, hostinfo: &Hostinfo) -> Result<Netmap, String> {
        let node = self.find_node(hostinfo.id).ok_or("node not found")?;
        node.last_seen = Some(Instant::now());
        node.endpoint = hostinfo.endpoint;
        node.shields_up = hostinfo.shields_up;
        self.advertise(hostinfo.id, &hostinfo.routes);
        Ok(self.netmap(hostinfo.id))
    }

    /// Two nodes see each other if either may reach the other or a route of it. A grant for one
    /// address brings the whole route that holds it.
    #[track_caller]
    pub fn netmap(&self, id: u64) -> Netmap {
        let own = self.nodes.iter().find(|it| it.id == id);
        let own = own.expect("the node exists");
        let mut accesses = self.current_policy().accesses(&self.nodes);
        let here = reach(own);
        accesses.retain(|it| overlap(&it.sources, &here) || overlap(&it.destinations, &here));
        let is_linked = |there: &[IpNet]| {
            let leads = |it: &Access, from: &[IpNet], to: &[IpNet]| {
                overlap(&it.sources, from) && overlap(&it.destinations, to)
            };
            (accesses.iter()).any(|it| leads(it, &here, there) || leads(it, there, &here))
        };
        let others = self.nodes.iter().filter(|it| it.id != id);
        let peers: Vec<_> = others.filter(|it| is_linked(&reach(it))).collect();
        let shielded = peers.iter().filter(|it| it.shields_up);
        let filter = Filter {
            rules: accesses.iter().map(rule).collect(),
            shielded: texts(&shielded.flat_map(|it| reach(it)).collect()),
        };
        let describe_peer = |peer: &&Node| {
            let mut routes = self.primary_routes(peer);
            routes.retain(|&it| is_linked(&[it]));
            describe(peer, &routes)
        };
        Netmap {
            own: describe(own, &self.primary_routes(own)),
            peers: peers.iter().map(describe_peer).collect(),
            filter: self.filters_packets.then_some(filter),
            split_dns: self.split_dns.clone(),
        }
    }

    /// Of the nodes that have the same route, the oldest one that is online serves it.
    pub(super) fn primary_routes(&self, node: &Node) -> Vec<IpNet> {
        let is_primary = |route: &IpNet| {
            let routers = (self.nodes.iter()).filter(|it| it.routes().any(|it| it == *route));
            let first = routers.min_by_key(|it| (!it.is_online(), it.id));
            first.is_some_and(|it| it.id == node.id)
        };
        node.routes().filter(is_primary).collect()
    }
}

fn describe(node: &Node, routes: &[IpNet]) -> NetmapNode {
    NetmapNode {
        id: node.id,
        hostname: node.name.clone(),
        dns_name: format!("{}.{DOMAIN}.", node.given_name),
        tags: node.tags.clone(),
        addresses: node.addresses.clone(),
        routes: routes.iter().map(ToString::to_string).collect(),
        is_online: node.is_online(),
        public_key: node.public_key.clone(),
        endpoint: node.endpoint,
        registrations: node.registrations,
    }
}

fn rule(access: &Access) -> Rule {
    Rule {
        sources: texts(&access.sources),
        destinations: texts(&access.destinations),
        ports: access.ports.clone(),
    }
}

fn reach(node: &Node) -> Vec<IpNet> {
    node.own_prefixes().chain(node.routes()).collect()
}

fn overlap(these: &[IpNet], those: &[IpNet]) -> bool {
    (these.iter()).any(|a| those.iter().any(|b| a.contains(b) || b.contains(a)))
}

/// nftables refuses a set whose prefixes overlap.
fn texts(prefixes: &Vec<IpNet>) -> Vec<String> {
    let merged = IpNet::aggregate(prefixes);
    merged.iter().map(ToString::to_string).collect()
}
