//! Evicts a flow when the table or the source ports run out. None of this needs the agent.
//!
//! A search samples some entries and keeps the best in `packet.victim`.
//! `smartnat_common::decision::evict` ranks them.

use smartnat_common::address::Address;
use smartnat_common::decision::evict::{self, Candidate, rank};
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

/// Evicts one flow from `packet.table`, starting at a random slot. Returns whether it found one.
#[inline(always)]
pub fn make_room<A: Address>(packet: &mut Packet<A>) -> bool {
    start_anywhere(packet);
    (0..SCANS).any(|_| scan(packet, rank::UNCONFIRMED))
}

/// Scans once for an expired flow, so that an object at `maxFlows` recovers while no agent collects
/// garbage. Returns whether it removed a flow of the packet's object.
#[inline(always)]
pub fn expire_one<A: Address>(packet: &mut Packet<A>) -> bool {
    start_anywhere(packet);
    scan(packet, rank::EXPIRED) && packet.other.original.flow.object == packet.object
}

#[inline(always)]
fn start_anywhere<A: Address>(packet: &mut Packet<A>) {
    let bucket = hash::scale(helpers::random(), slot::buckets::<A>(packet.table));
    packet.cursor = packet.table | bucket;
}

global_fn!(
    /// After a failed claim of a port: considers the flow that has the port, and evicts the best
    /// victim so far if it has at least this rank.
    #[symbols(sn_free_port4, sn_free_port6)]
    pub fn free_port<A: Address>(packet: &mut Packet<A>, least_rank: u32) -> bool {
        consider(packet, packet.cursor);
        packet.victim.rank >= least_rank && evict_victim(packet)
    }
);

global_fn!(
    /// Evicts the best victim among the next slots, if it has at least this rank.
    #[symbols(sn_scan4, sn_scan6)]
    fn scan<A: Address>(packet: &mut Packet<A>, least_rank: u32) -> bool {
        packet.victim.rank = rank::PROTECTED;
        for _ in 0..SCANNED_SLOTS {
            packet.cursor += 1;
            if consider(packet, packet.cursor) == rank::EXPIRED {
                break;
            }
        }
        packet.victim.rank >= least_rank && evict_victim(packet)
    }
);

global_fn!(
    /// Returns the rank of the entry in this slot. It becomes `packet.victim` if it ranks higher,
    /// or ranks the same and is older.
    #[symbols(sn_consider4, sn_consider6)]
    fn consider<A: Address>(packet: &mut Packet<A>, index: u32) -> u32 {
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
        };
        let mut rank = evict::rank_by_phase::<A>(Maps, entry, packet.object);
        // One entry cannot show that its flow is expired or idle: the other may be in use.
        let expired = clock::remaining(entry.expires, packet.now) < 0;
        if expired || (rank == rank::PROTECTED && evict::is_idle(Maps, entry, packet.now)) {
            packet.other.original.flow.key = slot.key();
            if is_loaded(pair::load(&mut packet.other, tcp)) {
                rank = rank_of_other(packet);
            }
        }
        let victim = &mut packet.victim;
        let older = clock::remaining(slot.expires(), victim.expires) < 0;
        if rank > victim.rank || (rank == victim.rank && older) {
            victim.key = slot.key();
            victim.tcp = tcp;
            victim.rank = rank;
            victim.expires = slot.expires();
        }
        rank
    }
);

global_fn!(
    /// Removes `packet.victim`, unless it has become protected since it was considered.
    #[symbols(sn_evict4, sn_evict6)]
    fn evict_victim<A: Address>(packet: &mut Packet<A>) -> bool {
        packet.victim.rank = rank::PROTECTED;
        packet.other.original.flow.key = packet.victim.key;
        is_loaded(pair::load(&mut packet.other, packet.victim.tcp))
            && rank_of_other(packet) != rank::PROTECTED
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
        };
        evict::rank::<A>(Maps, flow, packet.object, packet.now)
    }
);

#[inline(always)]
const fn is_loaded(outcome: u32) -> bool {
    matches!(outcome, pair::BY_ORIGINAL | pair::BY_REPLY)
}
