//! The ways between NAT nodes and the nodes that have their pods, as each end sees them.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use super::links::Kind;
use super::route::Query;
use super::state::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WayToWorker {
    /// An Ethernet link.
    pub ifindex: u32,
    /// The source address of the route.
    pub own: IpAddr,
    /// No router is between.
    pub is_neighbour: bool,
    pub mtu: u16,
}

impl Host {
    /// `None` if the node has no plain route there over Ethernet.
    pub(crate) fn way_to_worker(&mut self, node: IpAddr) -> io::Result<Option<WayToWorker>> {
        if let Some(&known) = self.routes.node_links.get(&node) {
            return Ok(known);
        }
        let route = Query::to(node).route()?.filter(|it| !it.is_local());
        let way = route.and_then(|route| {
            let hop = route.hops.first().filter(|hop| hop.encap == 0)?;
            let link = self.links.get(&hop.ifindex).filter(|it| it.mac.is_some())?;
            Some(WayToWorker {
                ifindex: hop.ifindex,
                own: route.source?,
                is_neighbour: hop.gateway.is_none(),
                mtu: self.mtu_toward(node, hop.ifindex, link),
            })
        });
        self.routes.node_links.insert(node, way);
        Ok(way)
    }

    /// Whether the node may encrypt its own traffic with this pod, which the return path would not.
    pub(crate) fn may_encrypt_toward(&mut self, pod: IpAddr, node: IpAddr) -> io::Result<bool> {
        if [pod, node]
            .iter()
            .any(|it| self.routes.ipsec.may_cover(*it))
        {
            return Ok(true);
        }
        match self.tunnel_to(pod) {
            Some((tunnel, _)) => self.may_encrypt(tunnel),
            None => Ok(false),
        }
    }

    /// On a worker: the Ethernet links with a default route, and the NICs, bonds and VLANs with an address.
    pub(crate) fn uplinks(&self) -> BTreeSet<u32> {
        let routed = self.tables.routed(&self.nexthops).into_iter();
        let by_default =
            routed.filter_map(|((ifindex, _), is_default)| is_default.then_some(ifindex));
        let addressed = self.held().filter(|(_, link)| {
            matches!(link.kind, Kind::Nic(_)) || link.kind.is_one_of(&["bond", "team", "vlan"])
        });
        (by_default.chain(addressed.map(|(address, _)| address.ifindex))).collect()
    }

    /// Whether replies to any client of this family would get as far as an interface.
    pub fn has_default_route(&self, is_ipv4: bool) -> bool {
        let routed = self.tables.routed(&self.nexthops);
        (routed.iter()).any(|(key, is_default)| key.1 == is_ipv4 && *is_default)
    }
}
