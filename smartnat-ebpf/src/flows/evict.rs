//! Evicts a flow when the table, the source ports or an object's `maxFlows` run out. None of this
//! needs the agent.
//!
//! A search samples some entries and keeps the best in `packet.victim`.
//! `smartnat_common::decision::evict` ranks them.

use smartnat_common::address::Address;
use smartnat_common::decision::evict::{self, Candidate, Newcomer, Shortage, rank};
use smartnat_common::flow::flag;
use smartnat_common::scratch::Packet;
use smartnat_common::{clock, hash};

use super::pair;
use crate::kernel::function::global_fn;
use crate::kernel::helpers;
use crate::kernel::maps::Maps;
use crate::kernel::slot::{self, Slot};

/// A scan samples so many consecutive slots.
const SCANNED_SLOTS: u32 = 32;
const SCANS: u32 = 16;
/// The first scans evict a provisional flow only once it has been compared with a few others.
const PATIENT_SCANS: u32 = 4;

/// Starts a search for a victim.
#[inline(always)]
pub fn begin<A: Address>(packet: &mut Packet<A>, shortage: Shortage) {
    packet.victim.rank = rank::PROTECTED;
    packet.victim.newcomer = Newcomer {
        object: packet.object,
        shortage,
    };
}

/// Evicts one flow from `packet.table`. Returns whether it found one.
#[inline(always)]
pub fn make_room<A: Address>(packet: &mut Packet<A>) -> bool {
    begin(packet, Shortage::TABLE);
    (0..SCANS).any(|done| scan(packet, (done < PATIENT_SCANS).into()))
}

/// Scans once for a flow of the packet's object that its backlog does not list, such as one that has
/// expired while no agent collects garbage. Returns whether it evicted one.
#[inline(always)]
pub fn evict_unlisted<A: Address>(packet: &mut Packet<A>) -> bool {
    begin(packet, Shortage::MAX_FLOWS);
    scan(packet, false.into())
}

global_fn!(
    /// Evicts the best victim among some slots at a random place.
    #[symbols(sn_scan4, sn_scan6)]
    fn scan<A: Address>(packet: &mut Packet<A>, is_patient: u32) -> bool {
        let bucket = hash::scale(helpers::random(), slot::buckets::<A>(packet.table));
        packet.cursor = packet.table | bucket;
        for _ in 0..SCANNED_SLOTS {
            packet.cursor += 1;
            if consider(packet, packet.cursor) == rank::EXPIRED {
                break;
            }
        }
        let looks_further = is_patient != 0 && packet.victim.lacks_rivals();
        packet.victim.rank != rank::PROTECTED && !looks_further && evict_victim(packet)
    }
);

global_fn!(
    /// Offers the entry in this slot as `packet.victim`, and returns its rank.
    #[symbols(sn_consider4, sn_consider6)]
    pub fn consider<A: Address>(packet: &mut Packet<A>, index: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(index) else {
            return rank::PROTECTED;
        };
        let state = slot.state();
        if !state.is_live() {
            return rank::PROTECTED;
        }
        let tcp = (state.flags & flag::TCP).into();
        let entry = Candidate {
            state,
            object: slot.object(),
            expires: slot.expires(),
            first_deadline: slot.ack(),
        };
        let mut rank = evict::rank_by_phase::<A>(Maps, entry, packet.victim.newcomer, packet.now);
        // One entry cannot show that its flow is expired, idle or no stream: the other may be in use.
        let expired = clock::remaining(entry.expires, packet.now) < 0;
        let is_unsure = if rank == rank::PROTECTED {
            evict::is_idle(Maps, entry, packet.now)
        } else {
            tcp == 0
                && packet
                    .victim
                    .is_challenged_by(rank, entry.object, entry.expires)
        };
        let mut expires = entry.expires;
        if expired || is_unsure {
            packet.other.original.flow.key = slot.key();
            if is_loaded(pair::load(&mut packet.other, tcp)) {
                (rank, expires) = (rank_of_other(packet), packet.other.expires());
            }
        }
        let victim = &mut packet.victim;
        if victim.offer(rank, slot.object(), expires) {
            victim.key = slot.key();
            victim.tcp = tcp;
        }
        rank
    }
);

global_fn!(
    /// Removes `packet.victim`, unless its rank has fallen since it was considered.
    #[symbols(sn_evict4, sn_evict6)]
    pub fn evict_victim<A: Address>(packet: &mut Packet<A>) -> bool {
        let rank = core::mem::replace(&mut packet.victim.rank, rank::PROTECTED);
        packet.other.original.flow.key = packet.victim.key;
        is_loaded(pair::load(&mut packet.other, packet.victim.tcp))
            && rank_of_other(packet) >= rank.max(rank::PROVISIONAL)
            && pair::remove(&mut packet.other)
    }
);

global_fn!(
    /// The rank of the flow in `packet.other`.
    #[symbols(sn_rank4, sn_rank6)]
    fn rank_of_other<A: Address>(packet: &mut Packet<A>) -> u32 {
        let flow = Candidate {
            state: packet.other.original.flow.state,
            object: packet.other.original.flow.object,
            expires: packet.other.expires(),
            first_deadline: packet.other.original.flow.ack,
        };
        evict::rank::<A>(Maps, flow, packet.victim.newcomer, packet.now)
    }
);

#[inline(always)]
const fn is_loaded(outcome: u32) -> bool {
    matches!(outcome, pair::BY_ORIGINAL | pair::BY_REPLY)
}
