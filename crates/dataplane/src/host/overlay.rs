//! Finds the way past a tunnel to a pod's node; see [`smartnat_common::bypass`].

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use smartnat_common::bypass::Bypass;

use super::links::{self, Link};
use super::state::Host;

/// They carry a pod's packets as they are. `openvswitch` is the gateway port of OVN or Antrea.
const PLAIN: [&str; 11] = [
    "bareudp",
    "geneve",
    "gre",
    "gretap",
    "ip6gre",
    "ip6gretap",
    "ip6tnl",
    "ipip",
    "openvswitch",
    "sit",
    "vxlan",
];
/// Nothing tells what the program behind a `tun` device does, and most are VPNs.
const ENCRYPTING: [&str; 7] = ["macsec", "ovpn", "tun", "vti", "vti6", "wireguard", "xfrm"];

/// What a plan says of a pod whose flows leave from floating source addresses.
#[derive(Default)]
pub struct FloatingPod {
    pub node: Option<IpAddr>,
    /// One source address of each pool that sends to it.
    pub sources: BTreeSet<IpAddr>,
}

impl Host {
    /// The tunnel that the route to this pod takes, if it takes one.
    pub(crate) fn tunnel_to(&self, pod: IpAddr) -> Option<(u32, &Link)> {
        let ifindex = self.routes.get(pod)?.ifindex;
        let link = self.links.get(&ifindex)?;
        let is_tunnel = link.kind.is_one_of(&PLAIN) || link.name == "cilium_host";
        // MACsec encrypts a link, and a pod's replies to any address come back over it.
        let is_vpn = link.kind.is_one_of(&ENCRYPTING) && !link.kind.is_one_of(&["macsec"]);
        (is_tunnel || is_vpn).then_some((ifindex, link))
    }

    /// The MTU of the way to a pod that is behind a tunnel. The pod has the same.
    pub(crate) fn overlay_mtu(&self, pod: IpAddr) -> Option<u16> {
        let (tunnel, link) = self.tunnel_to(pod)?;
        Some(self.mtu_toward(pod, tunnel, link))
    }

    pub(super) fn mtu_toward(&self, address: IpAddr, ifindex: u32, link: &Link) -> u16 {
        let mut prefixes = std::iter::successors(Some(address.into()), ipnet::IpNet::supernet);
        let of_route = prefixes.find_map(|it| self.route_mtus().get(&(ifindex, it)));
        let mtu = u16::try_from(link.mtu).unwrap_or(u16::MAX);
        of_route.map_or(mtu, |it| mtu.min(*it))
    }

    /// `None` if the pod's own route will do.
    pub(crate) fn bypass(&mut self, pod: IpAddr, plan: &FloatingPod) -> io::Result<Option<Bypass>> {
        let Some(((tunnel, _), mtu)) = self.tunnel_to(pod).zip(self.overlay_mtu(pod)) else {
            return Ok(None);
        };
        if (plan.sources.iter()).all(|&it| self.links_with(it).any(|it| it == tunnel)) {
            return Ok(None);
        }
        let way = self.link_past(tunnel, pod, plan)?;
        Ok(Some(Bypass {
            node: plan.node.map(Into::into).unwrap_or_default(),
            ifindex: way.unwrap_or(0),
            mtu,
            cause: way.err().unwrap_or(0),
        }))
    }

    /// Why flows to this pod get no floating source address, with the remedy.
    pub fn why_no_bypass(pod: IpAddr, bypass: &Bypass) -> Option<String> {
        let node = IpAddr::from(bypass.node);
        let (cause, remedy) = match bypass.cause {
            _ if bypass.ifindex != 0 => return None,
            Bypass::NODE_UNKNOWN => (
                "its node is not known".to_owned(),
                "give its endpoint a nodeName, and that Node an InternalIP of the same family",
            ),
            Bypass::MAY_BE_ENCRYPTED => (
                "that may be encrypted, so smartnat does not bypass it".to_owned(),
                "to keep connections, route the pods natively or over a plain overlay",
            ),
            Bypass::SOURCES_ELSEWHERE => (
                format!("sourceAddresses are on another link than its node {node}"),
                "take them from the nodes' subnet",
            ),
            _ => (
                format!("its node {node} is on no link of this one"),
                "put both on one subnet, or route the pods natively",
            ),
        };
        Some(format!(
            "the pod {pod} is behind a tunnel and {cause}; {remedy}"
        ))
    }

    /// The link that the pod's node is on, or a cause from [`Bypass`].
    fn link_past(
        &mut self,
        tunnel: u32,
        pod: IpAddr,
        plan: &FloatingPod,
    ) -> io::Result<Result<u32, u16>> {
        let mut ends = plan.node.into_iter().chain([pod]);
        if ends.any(|it| self.routes.ipsec.may_cover(it)) || self.may_encrypt(tunnel)? {
            return Ok(Err(Bypass::MAY_BE_ENCRYPTED));
        }
        let Some(node) = plan.node else {
            return Ok(Err(Bypass::NODE_UNKNOWN));
        };
        let way = self.way_to_worker(node)?.filter(|it| it.is_neighbour);
        let Some(link) = way.map(|it| it.ifindex) else {
            return Ok(Err(Bypass::NODE_OFF_LINK));
        };
        // A source address that is on no subnet comes back through a router.
        let is_elsewhere = |&source: &IpAddr| {
            self.links_with(source).next().is_some() && self.links_with(source).all(|it| it != link)
        };
        Ok(match plan.sources.iter().any(is_elsewhere) {
            true => Err(Bypass::SOURCES_ELSEWHERE),
            false => Ok(link),
        })
    }

    /// A plain tunnel may run over a VPN. Unless it is bound to a device, any VPN may be the one.
    pub(super) fn may_encrypt(&mut self, tunnel: u32) -> io::Result<bool> {
        let underlay = match self.routes.underlays.get(&tunnel) {
            Some(&known) => known,
            None => links::underlay(tunnel)?,
        };
        self.routes.underlays.insert(tunnel, underlay);
        let encrypts = |link: &Link| link.kind.is_one_of(&ENCRYPTING);
        // Loading the module of VTI adds a device that is down.
        let any_vpn = || (self.links.values()).any(|it| it.is_running && encrypts(it));
        Ok(self.links.get(&tunnel).is_none_or(encrypts)
            || (underlay.and_then(|it| self.links.get(&it))).map_or_else(any_vpn, encrypts))
    }

    /// The interfaces that have this address in a subnet.
    pub(crate) fn links_with(&self, address: IpAddr) -> impl Iterator<Item = u32> {
        let around = (self.addresses.iter()).filter(move |it| it.is_in_subnet(address));
        around.map(|it| it.ifindex)
    }
}
