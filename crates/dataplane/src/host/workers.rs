//! The ways between NAT nodes and the nodes that have their pods, as each end sees them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::{fs, io};

use smartnat_common::return_path::obstacle;

use super::addresses::Address;
use super::links::{Kind, Link};
use super::route::Query;
use super::routes::WayToWorker;
use super::state::Host;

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

    /// On a worker: one of [`obstacle`] for each of its addresses. With `any_route`, a route of any
    /// length may be the one to the clients.
    pub(crate) fn return_obstacles(
        &self,
        attached: &BTreeSet<u32>,
        any_route: bool,
    ) -> Vec<(IpAddr, u8)> {
        let routed = self.tables.routed(&self.nexthops);
        let obstacle_of = |address: &Address, link: &Link| {
            let is_ipv4 = address.ip.is_ipv4();
            let leads_out = |ifindex: &u32| {
                (routed.get(&(*ifindex, is_ipv4)))
                    .is_some_and(|is_default| *is_default || any_route)
            };
            let is_side_door = attached.contains(&address.ifindex) && !leads_out(&address.ifindex);
            match attached.iter().any(leads_out) {
                false => obstacle::NO_ROUTE,
                true if is_ipv4 && is_side_door && is_rp_filter_strict(&link.name) => {
                    obstacle::RP_FILTER
                }
                true => obstacle::NONE,
            }
        };
        (self.held().map(|(it, link)| (it.ip, obstacle_of(it, link)))).collect()
    }
}

/// The kernel takes the higher of the two settings.
fn is_rp_filter_strict(interface: &str) -> bool {
    let setting =
        |name| fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/rp_filter")).ok();
    (setting("all").max(setting(interface))).is_some_and(|it| it.trim() == "1")
}
