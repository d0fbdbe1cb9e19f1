//! Checks a client against a route's own source list. The kernel knows only the union of all.

use std::net::IpAddr;

use ipnet::IpNet;
use smartnat_core::plan::Sources;

pub struct SourceList {
    sources: Sources,
    /// The prefix lengths that occur, the longest first, each with whether it is of IPv6.
    lengths: Box<[(u8, bool)]>,
}

impl SourceList {
    pub fn new(sources: &Sources) -> Self {
        let length = |net: &IpNet| (net.prefix_len(), net.addr().is_ipv6());
        let mut lengths: Vec<_> = match sources {
            Sources::Everyone => Vec::new(),
            Sources::Only(prefixes) => prefixes.iter().map(length).collect(),
            Sources::Rules(rules) => rules.keys().map(length).collect(),
        };
        lengths.sort_unstable_by(|a, b| b.cmp(a));
        lengths.dedup();
        Self {
            sources: sources.clone(),
            lengths: lengths.into(),
        }
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        matches!(self.sources, Sources::Everyone) || self.rule(client).is_some_and(|it| it.1)
    }

    /// For `explain`.
    pub fn describe(&self, client: IpAddr) -> String {
        match (&self.sources, self.rule(client)) {
            (Sources::Everyone, _) => "everyone is admitted".into(),
            (_, Some((prefix, true))) => format!("{client} is admitted by {prefix}"),
            (_, Some((prefix, false))) => format!("{client} is denied by {prefix}"),
            (_, None) => format!("{client} is in no allowed prefix"),
        }
    }

    /// The longest prefix that has the client, and whether it admits.
    fn rule(&self, client: IpAddr) -> Option<(IpNet, bool)> {
        let mut lengths = self.lengths.iter().filter(|it| it.1 == client.is_ipv6());
        lengths.find_map(|(length, _)| {
            let prefix = IpNet::new(client, *length).ok()?.trunc();
            match &self.sources {
                Sources::Everyone => None,
                Sources::Only(prefixes) => prefixes.contains(&prefix).then_some((prefix, true)),
                Sources::Rules(rules) => Some((prefix, *rules.get(&prefix)?)),
            }
        })
    }
}

impl smartnat_policy::SourceList for SourceList {
    fn admits(&self, client: IpAddr) -> bool {
        self.admits(client)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::net::{Ipv4Addr, Ipv6Addr};
    use std::sync::Arc;

    use super::*;

    #[test]
    fn the_longest_prefix_decides_as_a_search_of_all_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let address = |random: &mut fastrand::Rng| match random.bool() {
            true => IpAddr::from(Ipv4Addr::from(u32::from(random.u8(..)) << 24)),
            false => IpAddr::from(Ipv6Addr::from(u128::from(random.u8(..)) << 120)),
        };
        for _ in 0..200 {
            let rules: BTreeMap<_, _> = (0..random.usize(..12))
                .map(|_| {
                    let prefix = IpNet::new(address(&mut random), random.u8(..=8)).unwrap();
                    (prefix.trunc(), random.bool())
                })
                .collect();
            let only = SourceList::new(&Sources::Only(Arc::new(rules.keys().copied().collect())));
            let list = SourceList::new(&Sources::Rules(Arc::new(rules.clone())));
            for client in (0..50).map(|_| address(&mut random)) {
                let matching = rules.iter().filter(|(net, _)| net.contains(&client));
                let longest = matching.max_by_key(|(net, _)| net.prefix_len());
                assert_eq!(list.admits(client), longest.is_some_and(|it| *it.1));
                assert_eq!(only.admits(client), longest.is_some());
            }
        }
    }
}
