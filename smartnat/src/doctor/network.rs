//! Whether packets can get to the pods and back, and whether there is room for more.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::flow::{flag, phase};
use smartnat_common::maps;
use smartnat_common::policy::Frontend;
use smartnat_dataplane::{Kind, SnatSources};

use super::check::Check;
use super::node::Node;
use crate::text::{counted, show_some};

const CROWDED: f64 = 0.8;

impl Node {
    pub(super) fn forwarding(&self, check: &mut Check) -> Result<()> {
        let used: BTreeSet<_> = self
            .attached()?
            .iter()
            .map(|&(_, ifindex)| ifindex)
            .collect();
        let mut off = BTreeMap::<_, Vec<_>>::new();
        for (ifindex, link) in &self.host.links {
            let matters =
                link.kind != Kind::Loopback && (self.maps.is_none() || used.contains(ifindex));
            if let Some(sysctl) = self.host.forwarding_off(*ifindex).filter(|_| matters) {
                off.entry(sysctl).or_default().push(&link.name);
            }
        }
        for (sysctl, names) in off {
            check.warn(
                format!(
                    "off on {}, so each packet takes the slowest path",
                    show_some(names)
                ),
                format!("sysctl -w {sysctl}=1"),
            );
        }
        check.otherwise_ok("on wherever there is an address");
        Ok(())
    }

    pub(super) fn routes(&self, check: &mut Check) -> Result<()> {
        let members = self.maps()?.entries(maps::MEMBERS)?;
        let sets = self.backend_sets()?;
        let pods: BTreeMap<IpAddr, u32> = (members.into_iter())
            .filter(|(key, _)| sets.contains(&key.set))
            .map(|(key, ifindex)| (key.address.into(), ifindex))
            .collect();
        let refused: BTreeSet<_> = self.refusals()?.iter().map(|it| it.pod.ip()).collect();
        let (mut unrouted, mut moved, mut through) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (&pod, &ifindex) in pods.iter().filter(|(pod, _)| !refused.contains(pod)) {
            if self.host.next_hop(pod, None)?.is_none() {
                unrouted.push(pod);
            } else if ifindex == 0 || self.host.next_hop(pod, Some(ifindex))?.is_none() {
                moved.push(pod);
            } else {
                through.insert(self.host.name_of(ifindex));
            }
        }
        if !unrouted.is_empty() {
            check.fail(
                format!("no route to {}", show_some(unrouted)),
                "add routes to the pod networks, or run the CNI on this node",
            );
        }
        if !moved.is_empty() {
            check.fail(
                format!("the maps have an old route to {}", show_some(moved)),
                "start the agent, or see its log",
            );
        }
        let silent = show_some(self.silent_pods()?);
        if !silent.is_empty() {
            check.warn(
                format!("with preserveClientIP, {silent} answered no client's connection"),
                "run `--role return` on the pods' nodes, route their replies to clients through this \
                 node, or turn preserveClientIP off",
            );
        }
        check.otherwise_ok(match pods.len().saturating_sub(refused.len()) {
            0 if !refused.is_empty() => "every pod is refused; see steering".to_owned(),
            0 => "no object has a pod yet".to_owned(),
            count => format!(
                "to {} through {}",
                counted(count, "endpoint"),
                show_some(through)
            ),
        });
        Ok(())
    }

    /// The pods that see clients' own addresses, and whose TCP flows are all unanswered. Only that
    /// shows where a pod on another node sends its replies. UDP may rightly go unanswered.
    fn silent_pods(&self) -> Result<Vec<SocketAddr>> {
        let frontends = self.frontends()?;
        if !(frontends.iter()).any(|(_, it)| it.has(Frontend::PRESERVE_CLIENT)) {
            return Ok(Vec::new());
        }
        let mut has_answered = BTreeMap::<_, bool>::new();
        self.maps()?.each_flow(1.0, |flow| {
            if flow.state.has(flag::TCP) && !flow.is_egress() && flow.source_nat().is_none() {
                *has_answered.entry(flow.pod()).or_default() |= flow.state.phase != phase::OPENING;
            }
        })?;
        has_answered.retain(|_, has_answered| !*has_answered);
        Ok(has_answered.into_keys().collect())
    }

    pub(super) fn addresses(&self, check: &mut Check) -> Result<()> {
        let wide = show_some(self.host.wide_local_routes());
        if !wide.is_empty() {
            check.warn(
                format!("a local route for {wide} is too wide for its addresses to be served"),
                "add a local route for each address that an object uses",
            );
        }
        let mut unused = Vec::new();
        if let Some(maps) = &self.maps {
            // Only an entry of --snat-addresses is listed without an interface.
            let mut foreign = maps.entries(maps::ADDRESSES)?;
            foreign.retain(|(_, ifindex)| *ifindex == 0);
            foreign.sort_unstable();
            let used = SnatSources::read(maps)?.addresses;
            let foreign = foreign
                .into_iter()
                .map(|(address, _)| IpAddr::from(address));
            let has_other = |it: &IpAddr| used.iter().any(|used| used.is_ipv4() == it.is_ipv4());
            let missed: Vec<_>;
            (unused, missed) = foreign.partition(has_other);
            if !missed.is_empty() {
                check.warn(
                    format!(
                        "--snat-addresses has {}, not this node's: pods see the source of their \
                         route instead",
                        show_some(missed)
                    ),
                    "list an address of each NAT node; for one that is routed here, run \
                     `ip route add local ADDRESS dev lo`",
                );
            }
        }
        let primary = self.host.held().filter(|(it, _)| it.primary);
        let mut text = match show_some(primary.map(|(it, _)| it.ip)).as_str() {
            "" => "none is primary".to_owned(),
            primary => format!("primary: {primary}"),
        };
        if !unused.is_empty() {
            let unused = show_some(unused);
            text += &format!("; of --snat-addresses, not this node's and so unused: {unused}");
        }
        check.otherwise_ok(text);
        Ok(())
    }

    pub(super) fn capacity(&self, check: &mut Check) -> Result<()> {
        let maps = self.maps()?;
        let (fill, most) = (maps.fill()?, maps.settings()?.max_flows);
        for (family, name, flag) in [(0, "IPv4", "--max-flows"), (1, "IPv6", "--max-flows-v6")] {
            let (fill, most) = (fill[family], most[family]);
            if f64::from(fill) >= CROWDED * f64::from(most) {
                let message = format!("the {name} table holds {fill} of {most} flows");
                check.warn(message, format!("raise {flag}; that ends no flow"));
            }
        }
        let busiest = maps.busiest_pool()?;
        let percent = busiest.map_or(0.0, |(_, share)| 100.0 * share);
        if let Some((pool, _)) = busiest.filter(|(_, share)| *share >= CROWDED) {
            check.warn(
                format!(
                    "{percent:.0}% of the source ports toward {}://{} are in use",
                    pool.protocol, pool.toward
                ),
                match pool.from {
                    Some(_) => "add pods or --snat-ports",
                    None => "add pods, --snat-addresses or --snat-ports",
                },
            );
        }
        check.otherwise_ok(format!(
            "{} IPv4 and {} IPv6 flows; at most {percent:.0}% of a pod's ports",
            fill[0], fill[1]
        ));
        Ok(())
    }
}
