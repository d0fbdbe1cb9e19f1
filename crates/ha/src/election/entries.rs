//! The election's state as entries of the pinned map, which is also where a new agent finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use smartnat_common::address::Ip6;
use smartnat_common::floating::Floating;
use smartnat_core::floating::{Method, Placement};
use smartnat_core::ownership::Cause;

use super::Election;
use super::candidacy::Candidacy;
use super::targets::{Link, Target, Targets};
use crate::report::Claim;

pub type Entries = BTreeMap<IpAddr, Floating>;

/// An entry stores a position in these lists, so they only ever grow at their ends.
const METHODS: [Method; 3] = [Method::Layer2, Method::Bgp, Method::Hook];
const CAUSES: [Cause; 6] = [
    Cause::Elected,
    Cause::PeerDown,
    Cause::AgentDown,
    Cause::Drained,
    Cause::Released,
    Cause::HasPod,
];

impl Election {
    /// Takes up where the last agent left off.
    pub fn adopt(&mut self, entries: &Entries) {
        for (&address, entry) in entries.iter().filter(|(_, it)| it.has(Floating::SERVED)) {
            let mut candidacy = Candidacy::default();
            candidacy.placement = Some(placement(entry));
            (candidacy.advert.term, candidacy.taken_in) = (entry.term.max(1), entry.term.max(1));
            candidacy.advert.claim = entry.has(Floating::ANNOUNCED).then(|| Claim {
                term: candidacy.advert.term,
                since: Timestamp::from_second(entry.since.cast_signed()).unwrap_or_default(),
                cause: CAUSES
                    .get(usize::from(entry.cause))
                    .copied()
                    .unwrap_or_default(),
                is_pending: entry.has(Floating::PENDING),
                ..Claim::default()
            });
            self.candidacies.insert(address, candidacy);
            if entry.has(Floating::HOME) {
                self.homes.insert(address);
            }
        }
    }

    pub fn entries(&self, targets: &Targets) -> Entries {
        let entry = |(address, target)| Some((address, self.entry(address, target)?));
        (targets.iter().map(|(address, target)| (*address, target)))
            .filter_map(entry)
            .collect()
    }

    fn entry(&self, address: IpAddr, target: &Target) -> Option<Floating> {
        let candidacy = self
            .candidacies
            .get(&address)
            .filter(|it| it.is_served() || it.is_probing())?;
        let placement = candidacy.placement.as_ref()?;
        let claim = candidacy.advert.claim.unwrap_or_default();
        let flags = [
            (Floating::SERVED, candidacy.is_served()),
            (Floating::ANNOUNCED, candidacy.is_held()),
            (
                Floating::ON_LINK,
                placement.is_on_link && !target.is_shared(),
            ),
            (Floating::SOURCE, target.is_source),
            (Floating::HOME, self.homes.contains(&address)),
            (Floating::PENDING, claim.is_pending),
        ];
        let source = self
            .home_for(target)
            .filter(|it| !target.is_source && self.holds(*it));
        Some(Floating {
            ifindex: placement.ifindex,
            flags: flags
                .iter()
                .filter(|(_, set)| *set)
                .map(|(flag, _)| flag)
                .sum(),
            source: source.map_or(Ip6::default(), Ip6::from),
            since: claim.since.as_second().cast_unsigned(),
            term: candidacy
                .advert
                .claim
                .map_or(candidacy.advert.term, |it| it.term),
            cause: position(&CAUSES, claim.cause),
            method: position(&METHODS, target.method),
            pool: target.pool_id,
            ..Floating::default()
        })
    }
}

/// The last agent's targets. They stand in for a plan while the objects cannot be listed, so that a
/// failover needs no API server even after a restart.
/// `session` stands for the BGP sessions, which only a plan can open.
pub fn targets_of(entries: &Entries, session: Link) -> Targets {
    let served = || entries.iter().filter(|(_, it)| it.has(Floating::SERVED));
    let mut homes = BTreeMap::<_, BTreeSet<IpAddr>>::new();
    for (&address, entry) in served() {
        let source = Some(entry.source).filter(|it| *it != Ip6::default());
        let home = entry
            .has(Floating::HOME)
            .then_some(address)
            .or(source.map(IpAddr::from));
        homes
            .entry((entry.pool, address.is_ipv4()))
            .or_default()
            .extend(home);
    }
    let homes: BTreeMap<_, _> = homes
        .into_iter()
        .map(|(key, it)| (key, Arc::new(it)))
        .collect();
    let target = |(&address, entry): (&IpAddr, &Floating)| {
        let mut target = Target {
            pool: Arc::default(),
            pool_id: entry.pool,
            method: *METHODS.get(usize::from(entry.method))?,
            is_source: entry.has(Floating::SOURCE),
            sources: homes.get(&(entry.pool, address.is_ipv4()))?.clone(),
            placement: Ok(placement(entry)),
            link: Link::Up,
        };
        if target.goes_by_bgp() {
            target.link = session;
        }
        Some((address, target))
    };
    served().filter_map(target).collect()
}

fn placement(entry: &Floating) -> Placement {
    let name = nix::net::if_::if_indextoname(entry.ifindex).unwrap_or_default();
    Placement {
        ifindex: entry.ifindex,
        interface: name.to_string_lossy().into_owned(),
        has_carrier: true,
        is_on_link: entry.has(Floating::ON_LINK),
    }
}

fn position<T: PartialEq>(list: &[T], item: T) -> u16 {
    list.iter().position(|it| *it == item).unwrap_or(0) as u16
}
