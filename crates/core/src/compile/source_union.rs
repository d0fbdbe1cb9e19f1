//! The sources that any of several lists admits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ipnet::IpNet;

use crate::plan::Sources;

/// By pool: its lists as of the last compilation, and their union.
#[derive(Debug, Default)]
pub struct UnionCache(HashMap<Arc<str>, (Vec<Sources>, Sources)>);

impl UnionCache {
    /// Without any list, everyone is admitted.
    pub fn union<'a>(
        &mut self,
        pool: &Arc<str>,
        all: impl Iterator<Item = &'a Sources>,
    ) -> Sources {
        let (mut seen, mut lists) = (HashSet::new(), Vec::new());
        for list in all {
            let identity = match list {
                Sources::Everyone => return Sources::Everyone,
                Sources::Only(prefixes) => Arc::as_ptr(prefixes).addr(),
                Sources::Rules(rules) => Arc::as_ptr(rules).addr(),
            };
            lists.extend(seen.insert(identity).then(|| list.clone()));
        }
        if let Some((_, union)) = self.0.get(pool).filter(|(known, _)| *known == lists) {
            return union.clone();
        }
        let union = of(&lists);
        self.0.insert(pool.clone(), (lists, union.clone()));
        union
    }

    pub fn retain(&mut self, is_in_use: impl Fn(&str) -> bool) {
        self.0.retain(|pool, _| is_in_use(pool));
    }
}

/// Without any list, everyone is admitted.
pub fn of(lists: &[Sources]) -> Sources {
    match lists {
        [] => Sources::Everyone,
        [first, rest @ ..] if rest.iter().all(|it| it == first) => first.clone(),
        several => merge(several),
    }
}

/// Each prefix changes, by one at most for each list, how many lists admit the addresses in it.
fn merge(lists: &[Sources]) -> Sources {
    let mut steps = Vec::new();
    for list in lists {
        let rules: Vec<_> = match list {
            Sources::Everyone => return Sources::Everyone,
            Sources::Only(prefixes) => prefixes.iter().map(|it| (*it, 1)).collect(),
            Sources::Rules(rules) => {
                (rules.iter().map(|(net, it)| (*net, i32::from(*it)))).collect()
            }
        };
        walk(rules, |net, outer, own| {
            steps.push((net, own - outer));
            own
        });
    }
    let mut merged = BTreeMap::new();
    walk(steps, |net, outer, step| {
        if (outer + step > 0) != (outer > 0) {
            merged.insert(net, outer + step > 0);
        }
        outer + step
    });
    match merged.values().all(|admits| *admits) {
        true => Sources::Only(Arc::new(merged.into_keys().collect())),
        false => Sources::Rules(Arc::new(merged)),
    }
}

/// Calls `visit` for each prefix, with what it returned for the nearest one around it and with the
/// sum of the prefix's own numbers.
fn walk(mut entries: Vec<(IpNet, i32)>, mut visit: impl FnMut(IpNet, i32, i32) -> i32) {
    entries.sort_unstable_by_key(|(net, _)| (net.addr(), net.prefix_len()));
    let mut enclosing: Vec<(IpNet, i32)> = Vec::new();
    for same in entries.chunk_by(|a, b| a.0 == b.0) {
        let net = same[0].0;
        while enclosing.pop_if(|(it, _)| !it.contains(&net)).is_some() {}
        let outer = enclosing.last().map_or(0, |(_, value)| *value);
        enclosing.push((net, visit(net, outer, same.iter().map(|it| it.1).sum())));
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn admits(sources: &Sources, address: IpAddr) -> bool {
        match sources {
            Sources::Everyone => true,
            Sources::Only(prefixes) => prefixes.iter().any(|it| it.contains(&address)),
            Sources::Rules(rules) => (rules.iter().filter(|(it, _)| it.contains(&address)))
                .max_by_key(|(it, _)| it.prefix_len())
                .is_some_and(|(_, admits)| *admits),
        }
    }

    #[test]
    fn the_union_admits_exactly_whom_some_list_admits() {
        let mut random = fastrand::Rng::with_seed(14);
        let address = |last: u8| IpAddr::from([192, 0, 2, last]);
        for _ in 0..300 {
            let lists = [(); 3].map(|()| {
                let rules = (0..random.usize(..6)).map(|_| {
                    let net = IpNet::new(address(random.u8(..32)), random.u8(27..=32));
                    (net.unwrap().trunc(), random.bool())
                });
                let rules: BTreeMap<_, _> = rules.collect();
                match random.bool() {
                    true => Sources::Only(Arc::new(rules.into_keys().collect())),
                    false => Sources::Rules(Arc::new(rules)),
                }
            });
            let union = UnionCache::default().union(&"pool".into(), lists.iter());
            for client in (0..=32).map(address) {
                let expected = lists.iter().any(|it| admits(it, client));
                assert_eq!(admits(&union, client), expected, "{client} in {lists:?}");
            }
        }
    }
}
