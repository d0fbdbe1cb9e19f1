//! What IPsec policies and routing rules make of the flows from floating source addresses.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use smartnat_core::floating::Floating;

use super::ipsec::Policies;
use super::presence::LOOPBACK;
use super::route::{Hop, Query};
use super::routes::{FloatingTraffic, Refusal, Route, Traffic};
use super::rules::Rule;
use super::state::Host;

impl Host {
    /// Notes where the clients of each floating address come in, and which sources its flows may
    /// have. Returns whether the pods must be judged again.
    pub(crate) fn follow_floating(&mut self, floating: &Floating) -> bool {
        let cares = !self.rules.is_empty()
            || self.tables.has_source_prefixes
            || self.routes.ipsec != Policies::default();
        let has_entrances = !self.routes.entrances.is_empty();
        let (mut addresses, mut sources) = (HashMap::new(), Vec::new());
        for pool in floating.pools.values().filter(|_| cares) {
            let has_sources = !pool.sources.is_empty();
            let index = u16::try_from(sources.len()).ok().filter(|_| has_sources);
            sources.extend(index.map(|_| Vec::from_iter(pool.sources.iter().copied())));
            for &address in &pool.addresses {
                let entrance = self.floating.get(&address).filter(|_| has_entrances);
                addresses.insert(address, (entrance.copied().unwrap_or(0), index));
            }
        }
        let new = FloatingTraffic { addresses, sources };
        let has_changed = new != self.routes.floating;
        if has_changed {
            self.routes.floating = new;
            self.routes.judged.clear();
        }
        has_changed
    }

    /// A node may adopt any source address of the pool, so each must do.
    pub(super) fn floating_sources(&self, traffic: Traffic, pod: IpAddr) -> Vec<IpAddr> {
        let index = (traffic.floating_sources).filter(|_| !traffic.preserves_client);
        let all = index.and_then(|it| self.routes.floating.sources.get(usize::from(it)));
        let all = all.into_iter().flatten().copied();
        all.filter(|it| it.is_ipv4() == pod.is_ipv4()).collect()
    }

    /// Asks the kernel about one source of each group that the rules tell apart.
    pub(super) fn judge_floating_rules(
        &self,
        pod: SocketAddr,
        route: &Route,
        sources: &[IpAddr],
    ) -> io::Result<Option<Refusal>> {
        let ip = pod.ip();
        let by_source = |rule: &&Rule| rule.from.prefix_len() != 0 && rule.may_match(ip);
        let rules: Vec<_> = self.rules.iter().filter(by_source).collect();
        let has_source_routes = ip.is_ipv6() && self.tables.has_source_prefixes;
        let mut asked = HashSet::new();
        for &source in sources {
            let matches = |it: &usize| rules[*it].from.contains(&source) != rules[*it].is_inverted;
            let matched: Vec<_> = (0..rules.len()).filter(matches).collect();
            if !has_source_routes && (matched.is_empty() || !asked.insert(matched.clone())) {
                continue;
            }
            // IPv4 routes from another's address only what has come in, here on loopback.
            let hops = self.hops(&Query {
                from: Some(source),
                iif: if ip.is_ipv4() { LOOPBACK } else { 0 },
                ..Query::to(ip)
            })?;
            let way = match hops {
                Some(hops) => {
                    let astray = hops.iter().find(|it| self.is_astray(it, source, route));
                    astray.map(|it| {
                        format!("sends them another way, by {}", self.name_of(it.ifindex))
                    })
                }
                // That lookup also fails without forwarding, or on a reverse path check.
                None => {
                    let drops = |rule: &Rule| rule.drops || self.tables.may_drop(rule.table, ip);
                    let is_certain = ip.is_ipv6() || matched.iter().any(|&it| drops(rules[it]));
                    is_certain.then(|| "drops them".to_owned())
                }
            };
            if let Some(way) = way {
                return Ok(Some(Refusal {
                    cause: format!(
                        "a routing rule matches packets from {source} to {pod}, and {way}"
                    ),
                    remedy: "exempt the pool's sourceAddresses from the rule; see `ip rule`",
                }));
            }
        }
        Ok(None)
    }

    /// The programs' IPv4 lookup passes over a rule that only keeps a subnet's replies on its link.
    fn is_astray(&self, hop: &Hop, source: IpAddr, route: &Route) -> bool {
        let is_way_back = source.is_ipv4()
            && self.floating.get(&source) == Some(&hop.ifindex)
            && !(self.addresses.iter())
                .any(|it| it.ifindex == route.ifindex && it.is_in_subnet(source));
        self.group(hop.ifindex) != self.group(route.ifindex) && !is_way_back
    }
}
