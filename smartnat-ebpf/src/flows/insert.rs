//! Inserts an admitted packet's flow: checks the limits, allocates a source port, and links it.
//!
//! This is inlined into `decide`, so that allocation, eviction and linking are sibling calls.
//! Nested, they would not fit the stack budget.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::evict::rank;
use smartnat_common::scratch::{Packet, SourcePort};

use super::table::{self, EXISTS, LINKED};
use super::{egress, evict, limits, pair, snat};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::slot::NONE;
use crate::verdict::Verdict;

/// Random draws of a port. With nine ports in ten taken, all of them fail for one flow in 10^11.
const DRAWS: u32 = 256;
/// After so many draws, the oldest closed flow that they collided with is evicted for its port.
const BEFORE_CLOSED: u32 = 16;
/// And after so many, the oldest unconfirmed one.
const BEFORE_UNCONFIRMED: u32 = 128;

/// The reply entry goes in first, so that no packet is forwarded before its reply can return.
#[inline(always)]
pub fn insert<A: Address>(packet: &mut Packet<A>) -> Verdict {
    if packet.source_port == SourcePort::MAPPED && egress::has_inbound_flow(packet) {
        packet.pair.original.slot = NONE;
        packet.needs_route = true;
        return Verdict::FORWARD;
    }
    let mut verdict = limits::check(packet, false);
    if verdict == Verdict::drop(Reason::FlowLimit) && evict::expire_one(packet) {
        verdict = limits::check(packet, true);
    }
    if verdict == Verdict::drop(Reason::TableFull) && evict::make_room(packet) {
        verdict = Verdict::FORWARD;
    }
    if verdict != Verdict::FORWARD {
        return verdict;
    }
    if allocate_port(packet) {
        commit(packet)
    } else {
        exhausted(packet)
    }
}

/// Links the reply entry, and completes `packet.to`. Returns whether it found a port.
#[inline(always)]
fn allocate_port<A: Address>(packet: &mut Packet<A>) -> bool {
    packet.victim.rank = rank::PROTECTED;
    if matches!(packet.source_port, SourcePort::FIXED | SourcePort::MAPPED) {
        if snat::claim_given(packet)
            || (evict::free_port(packet, rank::CLOSED) && snat::claim_given(packet))
        {
            return true;
        }
        if packet.source_port == SourcePort::FIXED {
            return false;
        }
        packet.victim.rank = rank::PROTECTED;
    }
    snat::claim_drawn(packet, 0, false)
        || (1..DRAWS).any(|draw| {
            let freed = free_port_before(packet, draw);
            snat::claim_drawn(packet, draw, freed)
        })
}

#[inline(always)]
fn free_port_before<A: Address>(packet: &mut Packet<A>, draw: u32) -> bool {
    let least_rank = match draw {
        ..BEFORE_CLOSED => rank::EXPIRED,
        BEFORE_CLOSED..BEFORE_UNCONFIRMED => rank::CLOSED,
        _ => rank::UNCONFIRMED,
    };
    evict::free_port(packet, least_rank)
}

/// A given port may be taken because another CPU has just opened this very flow.
#[inline(always)]
fn exhausted<A: Address>(packet: &mut Packet<A>) -> Verdict {
    let tcp = packet.tcp();
    if table::locate(&mut packet.tuple, tcp) == NONE {
        Verdict::drop(Reason::SnatExhausted)
    } else {
        Verdict::AGAIN
    }
}

global_fn!(
    /// Links the original entry, and counts the flow.
    #[symbols(sn_commit4, sn_commit6)]
    fn commit<A: Address>(packet: &mut Packet<A>) -> Verdict {
        packet.pair.original.flow.to = packet.to;
        match pair::link_original(&mut packet.pair, packet.table) {
            LINKED => {}
            EXISTS => return Verdict::AGAIN,
            _ => return Verdict::drop(Reason::TableFull),
        }
        pair::count::<A>(packet.object, 1);
        pair::unlock(&packet.pair);
        if let Some(counters) = maps::counters(packet.object) {
            counters.flows_total += 1;
        }
        packet.opened = true;
        packet.needs_route = true;
        Verdict::FORWARD
    }
);
