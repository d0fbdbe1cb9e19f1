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
use super::seat::Seat;
use super::wanted::{Link, Want, Wanted};
use crate::report::Claim;

pub type Entries = BTreeMap<IpAddr, Floating>;

/// An entry stores a position in these lists, so they only ever grow at their ends.
const METHODS: [Method; 3] = [Method::Layer2, Method::Bgp, Method::Hook];
const CAUSES: [Cause; 5] = [
    Cause::Elected,
    Cause::PeerDown,
    Cause::AgentDown,
    Cause::Drained,
    Cause::Released,
];

impl Election {
    /// Takes up where the last agent left off.
    pub fn adopt(&mut self, entries: &Entries) {
        for (&address, entry) in entries.iter().filter(|(_, it)| it.has(Floating::SERVED)) {
            let mut seat = Seat::default();
            seat.placement = Some(placement(entry));
            seat.stance.term = entry.term.max(1);
            seat.stance.claim = entry.has(Floating::ANNOUNCED).then(|| Claim {
                term: seat.stance.term,
                since: Timestamp::from_second(entry.since.cast_signed()).unwrap_or_default(),
                cause: CAUSES
                    .get(usize::from(entry.cause))
                    .copied()
                    .unwrap_or_default(),
                is_leaving: false,
            });
            self.seats.insert(address, seat);
            if entry.has(Floating::HOME) {
                self.homes.insert(address);
            }
        }
    }

    pub fn entries(&self, wanted: &Wanted) -> Entries {
        let entry = |(address, want)| Some((address, self.entry(address, want)?));
        (wanted.iter().map(|(address, want)| (*address, want)))
            .filter_map(entry)
            .collect()
    }

    fn entry(&self, address: IpAddr, want: &Want) -> Option<Floating> {
        let seat = self
            .seats
            .get(&address)
            .filter(|it| it.is_served() || it.is_probing())?;
        let placement = seat.placement.as_ref()?;
        let claim = seat.stance.claim.unwrap_or_default();
        let flags = [
            (Floating::SERVED, seat.is_served()),
            (Floating::ANNOUNCED, seat.is_held()),
            (Floating::ON_LINK, placement.is_on_link && !want.is_shared()),
            (Floating::SOURCE, want.is_source),
            (Floating::HOME, self.homes.contains(&address)),
        ];
        let source = self
            .home_for(want)
            .filter(|it| !want.is_source && self.holds(*it));
        Some(Floating {
            ifindex: placement.ifindex,
            flags: flags
                .iter()
                .filter(|(_, set)| *set)
                .map(|(flag, _)| flag)
                .sum(),
            source: source.map_or(Ip6::default(), Ip6::from),
            since: claim.since.as_second().cast_unsigned(),
            term: seat.stance.claim.map_or(seat.stance.term, |it| it.term),
            cause: position(&CAUSES, claim.cause),
            method: position(&METHODS, want.method),
            ..Floating::default()
        })
    }
}

/// What the last agent wanted. It stands in for a plan while the objects cannot be listed, so that a
/// failover needs no API server even after a restart.
pub fn wanted_by(entries: &Entries) -> Wanted {
    let served = entries.iter().filter(|(_, it)| it.has(Floating::SERVED));
    let want = |(&address, entry): (&IpAddr, &Floating)| {
        let source = Some(entry.source).filter(|it| *it != Ip6::default());
        let mut want = Want {
            pool: Arc::default(),
            method: *METHODS.get(usize::from(entry.method))?,
            is_source: entry.has(Floating::SOURCE),
            sources: Arc::new(
                source
                    .into_iter()
                    .map(IpAddr::from)
                    .collect::<BTreeSet<_>>(),
            ),
            placement: Ok(placement(entry)),
            link: Link::Up,
        };
        if want.goes_by_bgp() {
            want.link = Link::Unknown;
        }
        Some((address, want))
    };
    served.filter_map(want).collect()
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
