//! Finds the route to each pod, and refuses a pod that a redirect would not reach as the node does.
//!
//! The programs send all of a pod's packets through one interface, and skip the kernel's output path.
//! They must not carry what the node would encrypt, encapsulate, drop or send another way.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use ipnet::IpNet;
use tracing::warn;

use super::addresses::lasting_source;
use super::ipsec::End;
use super::links::Kind;
use super::route::{Hop, Query, far_away};
use super::routes::{FastSet, Obstacle, Refusal, Route, Traffic};
use super::rules::Rule;
use super::state::Host;
use crate::encoding::protocol_number;

/// `LWTUNNEL_ENCAP_*` types that only tell a tunnel device its remote end: none, ip, ip6 and xfrm.
/// The programs attach the route to such a packet, so the device still finds that.
const DEVICE_ENCAPS: [u16; 4] = [0, 2, 4, 10];
static ANY_PORT: RangeInclusive<u16> = 1..=u16::MAX;

/// Where source NAT takes its addresses and ports from.
pub struct SnatSources {
    /// A family that has none uses the source of each route.
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<RangeInclusive<u16>>,
}

impl Host {
    /// Makes [`routes`](Self::routes) hold the routes to these pods, and no others.
    pub(crate) fn resolve(&mut self, pods: FastSet<IpAddr>) -> Result<()> {
        self.routes.known.retain(|pod, _| pods.contains(pod));
        for pod in pods {
            if !self.routes.known.contains_key(&pod) {
                let route = self.route_to(pod).with_context(|| context(pod))?;
                self.routes.known.insert(pod, route);
            }
        }
        Ok(())
    }

    /// Makes it hold the refusals of this traffic, and no others. The pods must be resolved.
    pub(crate) fn judge_all(
        &mut self,
        traffic: FastSet<(SocketAddr, Traffic)>,
        snat: &SnatSources,
    ) -> Result<()> {
        self.routes.refusals.retain(|key, _| traffic.contains(key));
        let mut new = Vec::new();
        for &(pod, traffic) in traffic.difference(&self.routes.judged) {
            let refusal = match self.routes.get(pod.ip()) {
                Some(route) => self.judge(pod, traffic, &route, snat),
                None => Ok(None),
            };
            let before = match refusal.with_context(|| context(pod.ip()))? {
                Some(refusal) => self.routes.refusals.insert((pod, traffic), refusal),
                None => self.routes.refusals.remove(&(pod, traffic)),
            };
            new.extend(before.is_none().then_some((pod, traffic)));
        }
        self.routes.judged = traffic;
        let mut refused = new.iter().filter_map(|it| self.routes.refusals.get(it));
        if let Some(first) = refused.next() {
            warn!("refusing backends ({} new): {first}", 1 + refused.count());
        }
        Ok(())
    }

    /// Why an agent refuses this traffic to a pod, if it does.
    pub fn refusal(
        &self,
        pod: SocketAddr,
        traffic: Traffic,
        snat: &SnatSources,
    ) -> Result<Option<Refusal>> {
        match self.route_to(pod.ip())? {
            Some(route) => Ok(self.judge(pod, traffic, &route, snat)?),
            None => Ok(None),
        }
    }

    /// [`refusal`](Self::refusal) for a pod that the maps withhold. They do not say where a range of
    /// ports ends, so if its first port is in order, this tries all that follow.
    pub fn why_withheld(
        &self,
        pod: SocketAddr,
        mut traffic: Traffic,
        snat: &SnatSources,
    ) -> Result<Option<Refusal>> {
        if let Some(refusal) = self.refusal(pod, traffic, snat)? {
            return Ok(Some(refusal));
        }
        traffic.more_ports = u16::MAX;
        self.refusal(pod, traffic, snat)
    }

    fn route_to(&self, pod: IpAddr) -> io::Result<Option<Route>> {
        let query = Query::to(pod);
        let route = query.route()?;
        let Some((hop, mut source, is_local)) =
            route.and_then(|it| Some((*it.hops.first()?, it.source?, it.is_local())))
        else {
            return Ok(None);
        };
        let mut obstacle = None;
        if !is_local && let Some(matched) = query.matched()? {
            if matched.source.is_none() {
                source = lasting_source(&self.addresses, source);
            }
            obstacle = encapsulation(&self.nexthops.hops_of(&matched));
            if self.is_local_to_cilium(hop.ifindex, matched.prefix) {
                obstacle = Some(Obstacle::CiliumHost);
            }
        }
        Ok(Some(Route {
            ifindex: hop.ifindex,
            source,
            obstacle,
        }))
    }

    /// Cilium routes each node's pod prefix through `cilium_host`, whose address is in this node's.
    /// A local pod's reply reaches the stack on that pod's `lxc` device, and no route says which that
    /// is. To accept it on any would let one pod answer for another.
    fn is_local_to_cilium(&self, ifindex: u32, prefix: IpNet) -> bool {
        (self.links.get(&ifindex)).is_some_and(|link| link.name == "cilium_host")
            && (self.addresses.iter()).any(|it| it.ifindex == ifindex && prefix.contains(&it.ip))
    }

    pub(crate) fn judge(
        &self,
        pod: SocketAddr,
        traffic: Traffic,
        route: &Route,
        snat: &SnatSources,
    ) -> io::Result<Option<Refusal>> {
        let ip = pod.ip();
        if (self.links.get(&route.ifindex)).is_some_and(|link| link.kind == Kind::Loopback) {
            return Ok(traffic.preserves_client.then(|| Refusal {
                cause: format!(
                    "{ip} is on this node's own network, so its replies to a client's address \
                     would bypass smartnat"
                ),
                remedy: "turn preserveClientIP off, or take the pod off hostNetwork",
            }));
        }
        if let Some(obstacle) = route.obstacle {
            return Ok(Some(describe(obstacle, ip)));
        }
        let given = (snat.addresses.iter().copied()).filter(|it| it.is_ipv4() == ip.is_ipv4());
        let mut sources: Vec<_> = given.collect();
        if sources.is_empty() || traffic.preserves_client {
            sources = vec![route.source];
        }
        let ports = match traffic.preserves_client {
            true => std::slice::from_ref(&ANY_PORT),
            false => &snat.ports,
        };
        let far = End {
            addresses: ip.into(),
            ports: traffic.ports(pod),
        };
        let floating = self.floating_sources(traffic, ip);
        for (position, &source) in sources.iter().chain(&floating).enumerate() {
            let addresses = match traffic.preserves_client {
                true => End::anyone(ip).addresses,
                false => source.into(),
            };
            for ports in ports.iter().cloned() {
                let near = End { addresses, ports };
                if !(self.routes.ipsec.covered(traffic.protocol, &near, &far)).is_empty() {
                    return Ok(Some(Refusal {
                        cause: format!(
                            "an IPsec policy covers the traffic to {pod}, and smartnat would send \
                             it in the clear"
                        ),
                        remedy: "route the pod through an xfrm or WireGuard interface, or exempt \
                                 its address; see `ip xfrm policy`",
                    }));
                }
            }
            if position < sources.len()
                && let Some(refusal) = self.judge_rules(pod, traffic, route, source, ports)?
            {
                return Ok(Some(refusal));
            }
        }
        self.judge_floating_rules(pod, route, &floating)
    }

    /// Asks the kernel about a packet for each rule that may tell some of this traffic apart.
    fn judge_rules(
        &self,
        pod: SocketAddr,
        traffic: Traffic,
        route: &Route,
        source: IpAddr,
        source_ports: &[RangeInclusive<u16>],
    ) -> io::Result<Option<Refusal>> {
        let ip = pod.ip();
        let rules: Vec<_> = self.rules.iter().filter(|it| it.may_match(ip)).collect();
        if rules.is_empty() && !self.tables.has_source_prefixes {
            return Ok(None);
        }
        let refuse = |what: String, hops: Option<&BTreeSet<Hop>>| {
            let way = match hops.and_then(BTreeSet::first) {
                Some(hop) => format!("sends them another way, by {}", self.name_of(hop.ifindex)),
                None => "drops them".to_owned(),
            };
            Ok(Some(Refusal {
                cause: format!("a routing rule matches packets {what} to {pod}, and {way}"),
                remedy: "route the pod by its destination alone; see `ip rule`",
            }))
        };
        // The programs follow a rule by source, as long as it keeps to the pod's interface.
        let mut own = Query {
            from: Some(source).filter(|&it| self.holds(it)),
            ..Query::to(ip)
        };
        let mut usual = self.hops(&own)?;
        if self.is_way_back(source, route, usual.as_ref()) {
            own.oif = route.ifindex;
            usual = self.hops(&own)?;
        }
        let is_on_route = |hop: &Hop| self.group(hop.ifindex) == self.group(route.ifindex);
        let Some(usual) = usual.as_ref().filter(|it| it.iter().all(is_on_route)) else {
            return refuse(format!("from {source}"), usual.as_ref());
        };
        if let Some(obstacle) = encapsulation(usual) {
            return Ok(Some(describe(obstacle, ip)));
        }

        // Unlike most senders, the programs name the interface in their lookup.
        let exit = self.name_of(route.ifindex);
        if rules.iter().any(|rule| rule.oif.as_ref() == Some(&exit)) {
            let oif = route.ifindex;
            let hops = self.hops(&Query { oif, ..own })?;
            if !hops.as_ref().is_some_and(|it| it.iter().all(is_on_route)) {
                return refuse(format!("through {exit}"), hops.as_ref());
            }
        }

        let ports = traffic.ports(pod);
        let packet = Query {
            protocol: protocol_number(traffic.protocol),
            source_port: source_ports.first().map_or(0, |it| *it.start()),
            port: pod.port(),
            ..own
        };
        let like = |rule: &Rule| Query {
            source_port: sample(source_ports, &rule.source_ports, rule.is_inverted)
                .unwrap_or(packet.source_port),
            port: sample(std::slice::from_ref(&ports), &rule.ports, rule.is_inverted)
                .unwrap_or(packet.port),
            tos: rule.tos,
            ..packet
        };
        let mut asked = HashSet::new();
        for query in rules.iter().map(|rule| like(rule)).chain([packet]) {
            if asked.insert((query.source_port, query.port, query.tos)) {
                let hops = self.hops(&query)?;
                if hops.as_ref() != Some(usual) {
                    let what = "by their protocol, ports or DSCP on the way".to_owned();
                    return refuse(what, hops.as_ref());
                }
            }
        }

        // A client's packet as the kernel would forward it.
        let plain = self.hops(&Query::to(ip))?;
        for rule in rules.iter().filter(|_| traffic.entrance != 0) {
            let names_clients = self.names_clients(rule);
            if !(rule.looks_at_entrance() || names_clients && traffic.preserves_client) {
                continue;
            }
            let client = rule.from.hosts().next().filter(|_| names_clients);
            let hops = self.hops(&Query {
                from: Some(client.unwrap_or(far_away(ip.is_ipv4()))),
                iif: traffic.entrance,
                oif: 0,
                ..like(rule)
            })?;
            let entrance = self.name_of(traffic.entrance);
            let is_steered = match &hops {
                // A rule that returns packets to where they came from is meant for replies.
                Some(way) => hops != plain && way.iter().all(|it| it.ifindex != traffic.entrance),
                // The lookup also fails without forwarding, or on a reverse path check.
                None => {
                    let names_entrance = rule.iif.as_ref().is_none_or(|it| *it == entrance);
                    let drops = rule.drops || self.tables.may_drop(rule.table, ip);
                    drops && !rule.is_inverted && rule.mark == 0 && names_entrance
                }
            };
            if is_steered {
                return refuse(format!("from clients on {entrance}"), hops.as_ref());
            }
        }
        Ok(None)
    }

    /// Rules for a neighbour or for the node's own subnets choose an uplink for local senders.
    pub(super) fn names_clients(&self, rule: &Rule) -> bool {
        (rule.is_from_afar || (1..rule.from.max_prefix_len()).contains(&rule.from.prefix_len()))
            && !self.addresses.iter().any(|it| rule.from.contains(&it.ip))
    }

    /// Whether a pod's own link has borrowed the source of an uplink, whose rule only keeps that
    /// address's replies on it. The programs' IPv4 lookup passes over such a rule.
    fn is_way_back(&self, source: IpAddr, route: &Route, hops: Option<&BTreeSet<Hop>>) -> bool {
        let holds =
            |ifindex| (self.addresses.iter()).any(|it| (it.ip, it.ifindex) == (source, ifindex));
        source.is_ipv4()
            && !holds(route.ifindex)
            && hops.is_some_and(|hops| hops.iter().all(|hop| holds(hop.ifindex)))
    }

    pub(super) fn hops(&self, query: &Query) -> io::Result<Option<BTreeSet<Hop>>> {
        Ok(query.matched()?.map(|it| self.nexthops.hops_of(&it)))
    }
}

fn context(pod: IpAddr) -> String {
    format!("cannot look up the route to {pod}")
}

/// One of our ports that a rule's range matches.
fn sample(
    ours: &[RangeInclusive<u16>],
    of_rule: &Option<RangeInclusive<u16>>,
    is_inverted: bool,
) -> Option<u16> {
    let of_rule = of_rule.as_ref()?;
    let ends = ours.iter().flat_map(|it| [*it.start(), *it.end()]);
    ends.chain([*of_rule.start()]).find(|port| {
        of_rule.contains(port) != is_inverted && ours.iter().any(|it| it.contains(port))
    })
}

pub(super) fn encapsulation(hops: &BTreeSet<Hop>) -> Option<Obstacle> {
    let mut encaps = hops.iter().map(|hop| hop.encap);
    (encaps.find(|it| !DEVICE_ENCAPS.contains(it))).map(Obstacle::Encapsulation)
}

fn describe(obstacle: Obstacle, pod: IpAddr) -> Refusal {
    match obstacle {
        Obstacle::Encapsulation(kind) => {
            let name = match kind {
                1 => "mpls",
                3 => "ila",
                5 | 7 => "seg6",
                6 => "bpf",
                8 => "rpl",
                9 => "ioam6",
                _ => "an unknown kind",
            };
            Refusal {
                cause: format!(
                    "the route to {pod} has an encap ({name}), which smartnat would not apply"
                ),
                remedy: "route the pod through a tunnel device",
            }
        }
        Obstacle::CiliumHost => Refusal {
            cause: format!(
                "Cilium routes the local pod {pod} through cilium_host, and its replies arrive on \
                 an lxc device"
            ),
            remedy: "set Cilium's endpointRoutes.enabled=true, or run the pod on another node",
        },
    }
}
