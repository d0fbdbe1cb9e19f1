//! The conditions that an announcing pool has beside Ready.

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_api::balancer::Family;
use smartnat_api::pool::PoolNode;
use smartnat_api::status::Reason;

use super::entry::NO_PEER_KEY;
use crate::compile::AnnouncedPool;
use crate::entries::{Availability, PoolView, State, reason_of};
use crate::floating::Method;
use crate::index::Index;
use crate::ownership::Drain;
use crate::status::condition::{ANNOUNCED, KEEPS_CONNECTIONS, Observation, REDUNDANT};
use crate::status::details::list_briefly;

type Verdict = Observation<String>;

impl Index {
    /// Each with its type. One that is `None` stays as it is.
    pub(in crate::status) fn pool_conditions(
        &self,
        name: &str,
    ) -> Vec<(&'static str, Option<Verdict>)> {
        let pool = self.compiled.announcements.pools.get(name);
        let Some((pool, view)) = pool.zip(self.floating.pools.get(name)) else {
            return Vec::new();
        };
        if let Some(why) = &pool.why_no_node {
            let none = |name| (name, Some(Verdict::no(Reason::NoEligibleNode, why.clone())));
            return [ANNOUNCED, REDUNDANT, KEEPS_CONNECTIONS].map(none).into();
        }
        let redundant = redundant(pool, view);
        let keeps = keeps_connections(pool, view, &redundant);
        vec![
            (ANNOUNCED, self.announced(pool, view)),
            (REDUNDANT, Some(redundant)),
            (KEEPS_CONNECTIONS, Some(keeps)),
        ]
    }

    /// `None` while a new address is on its way, which is no news.
    fn announced(&self, pool: &AnnouncedPool, view: &PoolView) -> Option<Verdict> {
        let all = || {
            let addresses = pool.addresses.iter().chain(pool.refused.keys());
            addresses.filter_map(|it| self.floating.availability(*it))
        };
        let blocked = all().filter_map(|it| match it {
            Availability::Blocked(reason, message) => Some((*reason, message)),
            _ => None,
        });
        let blocked: Vec<_> = blocked.collect();
        if let Some((reason, message)) = blocked.iter().min_by_key(|it| it.0) {
            let more = match blocked.len() - 1 {
                0 => String::new(),
                more => format!(" (and {more} more)"),
            };
            return Some(Verdict::no(reason, format!("{message}{more}")));
        }
        // The traffic still arrives, so no object shows this.
        for entry in view.trusted() {
            let mut failures =
                (entry.obstacles.iter()).filter(|it| reason_of(it) == Reason::HookFailed);
            if let Some(failure) = failures.find(|it| {
                pool.addresses
                    .iter()
                    .any(|address| it.addresses.contains(*address))
            }) {
                let message = format!("on {}, {}", entry.name, failure.message);
                return Some(Verdict::no(Reason::HookFailed, message));
            }
        }
        if all().any(|it| *it == Availability::Pending) {
            return None;
        }
        let active = names(view.trusted().filter(|it| it.announced > 0));
        let message = match pool.addresses.len() {
            0 => "no address is in use".into(),
            _ if active.is_empty() => return None,
            1 => format!("1 address is announced by {active}"),
            count => format!("{count} addresses are announced by {active}"),
        };
        Some(Verdict::yes(ANNOUNCED, message))
    }
}

fn redundant(pool: &AnnouncedPool, view: &PoolView) -> Verdict {
    let is_able = |it: &&PoolNode| {
        it.drain.is_empty() && it.synced && (State::Active.is_of(it) || State::Standby.is_of(it))
    };
    let able = || view.trusted().filter(is_able);
    let exposed = || view.trusted().filter(|it| it.without_standby > 0);
    let complaint = view.trusted().find(|it| !it.message.is_empty());
    let is_covered = match pool.method {
        _ if pool.addresses.is_empty() => complaint.is_none(),
        // The routers fail over, also between nodes that do not know of each other.
        Method::Bgp => able().filter(|it| it.announced > 0).count() > 1,
        Method::Layer2 | Method::Hook => exposed().next().is_none(),
    };
    if is_covered && able().count() > 1 {
        let message = format!("each of {} can take over from another", names(able()));
        return Verdict::yes(REDUNDANT, message);
    }
    if let Some(entry) = exposed().find(|it| !it.drain.is_empty()) {
        let message = format!(
            "{} {}, and keeps serving because no other node can take over; add a node, or bring \
             one back",
            entry.name,
            drained(entry)
        );
        return Verdict::no("DrainBlocked", message);
    }
    if pool.nodes.len() == 1 && view.entries.len() <= 1 {
        let message = format!(
            "only {} may announce the addresses; run an agent on a second node that nodeSelector \
             selects, and without a cluster list both in --peers",
            list_briefly(pool.nodes.iter(), 1)
        );
        return Verdict::no("SingleNode", message);
    }
    if let Some(entry) = complaint {
        let is_keyless = entry.message == NO_PEER_KEY;
        let reason = if is_keyless { "NoPeerKey" } else { "PeerError" };
        return Verdict::no(reason, format!("on {}, {}", entry.name, entry.message));
    }
    let is_trusted = |name: &str| view.trusted().any(|it| it.name == name);
    let why = view.entries.iter().find_map(|entry| {
        let name = &entry.name;
        let obstacle = entry.obstacles.first();
        match entry.peers_down.first() {
            _ if !is_trusted(name) => Some(format!("{name} is down; bring it back, or add a node")),
            _ if !entry.drain.is_empty() => Some(format!(
                "{name} {}; end that, or add a node",
                drained(entry)
            )),
            _ if obstacle.is_some() => Some(format!("on {name}, {}", obstacle?.message)),
            Some(peer) if is_trusted(peer) => Some(format!(
                "{name} does not hear {peer}, so both may announce; check the network between them"
            )),
            peer => Some(format!("{} is down; bring it back, or add a node", peer?)),
        }
    });
    match why {
        Some(why) => Verdict::no("NoStandby", why),
        None => Verdict::pending("no second node is ready to take over yet; see `smartnat peers`"),
    }
}

fn keeps_connections(pool: &AnnouncedPool, view: &PoolView, redundant: &Verdict) -> Verdict {
    let families = |addresses: &BTreeSet<IpAddr>| -> BTreeSet<_> {
        let ends = addresses.first().into_iter().chain(addresses.last());
        ends.map(|it| Family::of(*it)).collect()
    };
    let (used, offered) = (families(&pool.addresses), families(&pool.sources));
    let lacking = used.difference(&offered).next();
    if lacking.is_some() || offered.is_empty() {
        let family = lacking.map_or(String::new(), |it| format!(" {}", it.name()));
        let message = format!(
            "spec.sourceAddresses: has no{family} address, so a failover resets connections; list \
             one free address for each node, on the network that leads to the pods"
        );
        return Verdict::no("NoSourceAddresses", message);
    }
    let nodes = match pool.method {
        // One node has the whole pool, and the source address moves with it.
        Method::Hook => 1,
        Method::Layer2 | Method::Bgp => pool.nodes.len().max(view.entries.len()),
    };
    for family in &offered {
        let count = pool.sources.iter().filter(|it| Family::of(**it) == *family);
        let count = count.count();
        if count < nodes {
            let message = format!(
                "spec.sourceAddresses: has {count} {} for {nodes} nodes, so the connections of \
                 some nodes end with them; list one address for each node",
                family.name()
            );
            return Verdict::no("TooFewSourceAddresses", message);
        }
    }
    if let Some(entry) = view.trusted().find(|it| it.message == NO_PEER_KEY) {
        return Verdict::no("NoPeerKey", format!("on {}, {NO_PEER_KEY}", entry.name));
    }
    if let Some(entry) = view.trusted().find(|it| !it.own_source_cause.is_empty()) {
        let message = format!("on {}, {}", entry.name, entry.own_source_cause);
        return Verdict::no("PodBehindTunnel", message);
    }
    let mut is_waiting = false;
    for entry in view.trusted().filter(|it| it.drain.is_empty()) {
        let own = [entry.source_address, entry.second_source_address];
        let has = |family: &Family| own.iter().flatten().any(|it| Family::of(*it) == *family);
        let needed = pool.sources.iter().filter(|it| {
            own.contains(&Some(**it))
                || (used.contains(&Family::of(**it)) && !has(&Family::of(**it)))
        });
        for source in needed {
            if let Some(obstacle) =
                (entry.obstacles.iter()).find(|it| it.addresses.contains(*source))
            {
                let (node, why) = (&entry.name, &obstacle.message);
                let message =
                    format!("spec.sourceAddresses: {source} is not announced: on {node}, {why}");
                return Verdict::no(reason_of(obstacle), message);
            }
        }
        is_waiting |= State::Active.is_of(entry) && !used.iter().all(has);
    }
    match redundant.is_true {
        Some(false) => Verdict::no(
            "NotRedundant",
            "no node could take them over; see Redundant".into(),
        ),
        Some(true) if !is_waiting => {
            let message = "each node has the others' connections".into();
            Verdict::yes(KEEPS_CONNECTIONS, message)
        }
        _ => Verdict::pending("the nodes are still copying flows, or taking source addresses"),
    }
}

fn drained(entry: &PoolNode) -> &'static str {
    match entry.drain == format!("{:?}", Drain::Cordon) {
        true => "is cordoned or excluded from load balancers",
        false => "is drained by `smartnat drain`",
    }
}

fn names<'a>(entries: impl Iterator<Item = &'a PoolNode>) -> String {
    list_briefly(entries.map(|it| &it.name).collect::<Vec<_>>().iter(), 4)
}
