//! Whether packets can get to the pods and back, and whether there is room for more.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use smartnat_common::maps;
use smartnat_dataplane::Kind;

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

    pub(super) async fn routes(&self, check: &mut Check<'_>) -> Result<()> {
        let members = self.maps()?.entries(maps::MEMBERS)?;
        let sets = self.backend_sets()?;
        let pods: BTreeMap<IpAddr, u32> = (members.into_iter())
            .filter(|(key, _)| sets.contains(&key.set))
            .map(|(key, ifindex)| (key.address.into(), ifindex))
            .collect();
        let (mut unrouted, mut moved, mut through) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (&pod, &ifindex) in &pods {
            if self.host.next_hop(pod, None).await?.is_none() {
                unrouted.push(pod);
            } else if ifindex == 0 || self.host.next_hop(pod, Some(ifindex)).await?.is_none() {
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
        check.otherwise_ok(match pods.len() {
            0 => "no object has a pod yet".to_owned(),
            count => format!(
                "to {} through {}",
                counted(count, "endpoint"),
                show_some(through)
            ),
        });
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
                "add pods, --snat-addresses or --snat-ports",
            );
        }
        check.otherwise_ok(format!(
            "{} IPv4 and {} IPv6 flows; at most {percent:.0}% of a pod's ports",
            fill[0], fill[1]
        ));
        Ok(())
    }
}
