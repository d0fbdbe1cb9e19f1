//! Gives up flows that matter less than a new one, when slots or ports run out.
//!
//! A flow that is open both ways is never one of them. None of this needs the agent.

use smartnat_common::address::Address;
use smartnat_common::flow::{State, flag, phase};
use smartnat_common::lifecycle::TRANSITORY;
use smartnat_common::node::Settings;
use smartnat_common::policy::Object;
use smartnat_common::{clock, hash};

use super::{pair, table};
use crate::kernel::function::separate;
use crate::kernel::slot::{self, Slot};
use crate::kernel::{helpers, maps};
use crate::packet::Packet;

/// How readily a flow gives way.
pub mod rank {
    pub const NEEDED: u32 = 0;
    pub const UNCONFIRMED: u32 = 1;
    pub const CLOSED: u32 = 2;
    pub const EXPIRED: u32 = 3;
}

/// A search looks at so many slots in a row before it takes the best of them, or goes on.
const STRETCH: u32 = 32;
const STRETCHES: u32 = 16;

/// Whether the packet's object may have one more flow, if need be at another flow's cost.
#[inline(always)]
pub fn make_room<A: Address>(packet: &mut Packet<A>, settings: &Settings) -> bool {
    let Some(fill) = maps::fill::<A>().map(|fill| fill.get()) else {
        return false;
    };
    // The last sixteenth is kept for objects that have less than their share.
    let most = settings.max_flows[usize::from(A::V6)];
    if fill < most - most / 16 || (fill < most && !exceeds_share::<A>(packet.object, settings)) {
        return true;
    }
    start_anywhere(packet, settings);
    (0..STRETCHES).any(|_| scan(packet, rank::UNCONFIRMED) != 0)
}

/// Sweeps one stretch, so that an object's limit recovers while no agent sweeps. Returns whether the
/// object has a flow less.
#[inline(always)]
pub fn expire_one<A: Address>(packet: &mut Packet<A>) -> bool {
    maps::settings().is_some_and(|settings| {
        start_anywhere(packet, settings);
        scan(packet, rank::EXPIRED) != 0 && packet.other.request.flow.object == packet.object
    })
}

#[inline(always)]
fn start_anywhere<A: Address>(packet: &mut Packet<A>, settings: &Settings) {
    let table = table::current::<A>(settings);
    packet.cursor = table | hash::scale(helpers::random(), slot::homes::<A>(table));
}

#[inline(always)]
fn exceeds_share<A: Address>(object: u16, settings: &Settings) -> bool {
    let most = u64::from(settings.max_flows[usize::from(A::V6)]);
    maps::open_flows(object)
        .is_some_and(|flows| u64::from(flows.get()) * u64::from(settings.objects) >= most)
}

separate! {
    /// Looks at the next stretch of slots. Returns zero if it freed none.
    [sn_scan4, sn_scan6]
    fn scan<A>(packet: &mut Packet<A>, will_do: u32) -> u32 {
        packet.victim.rank = rank::NEEDED;
        for _ in 0..STRETCH {
            packet.cursor += 1;
            if consider(packet, packet.cursor) == rank::EXPIRED {
                break;
            }
        }
        if packet.victim.rank < will_do { 0 } else { evict(packet) }
    }
}

separate! {
    /// Makes the entry at this slot `packet.victim`, if it gives way sooner. Returns its rank.
    [sn_consider4, sn_consider6]
    pub fn consider<A>(packet: &mut Packet<A>, at: u32) -> u32 {
        let Some(slot) = Slot::<A>::at(at) else { return rank::NEEDED };
        let state = slot.state();
        if !state.is_live() {
            return rank::NEEDED;
        }
        let tcp = (state.flags & flag::TCP).into();
        let mut rank = living_rank(packet, state.phase, slot.object());
        let expired = clock::remaining(slot.expires(), packet.now) < 0;
        if expired || (rank == rank::NEEDED && is_quiet(packet, state, slot.object(), slot.expires())) {
            packet.other.request.flow.key = slot.key();
            if is_loaded(pair::load(&mut packet.other, tcp)) {
                rank = loaded_rank(packet);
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
}

separate! {
    /// Removes `packet.victim`, unless it has become needed. Returns zero if it did not.
    [sn_evict4, sn_evict6]
    pub fn evict<A>(packet: &mut Packet<A>) -> u32 {
        packet.victim.rank = rank::NEEDED;
        packet.other.request.flow.key = packet.victim.key;
        if !is_loaded(pair::load(&mut packet.other, packet.victim.tcp)) {
            return 0;
        }
        if loaded_rank(packet) == rank::NEEDED { 0 } else { pair::remove(&mut packet.other) }
    }
}

separate! {
    /// The rank of the flow in `packet.other`.
    [sn_rank4, sn_rank6]
    fn loaded_rank<A>(packet: &mut Packet<A>) -> u32 {
        let (request, reply) = (&packet.other.request.flow, &packet.other.reply.flow);
        // A side that has sent a FIN may give up on the other without a word.
        let abandoned = request.state.has(flag::CLIENT_FIN | flag::POD_FIN)
            && is_quiet(packet, request.state, request.object, request.expires)
            && is_quiet(packet, request.state, request.object, reply.expires);
        if packet.other.has_expired(packet.now) {
            rank::EXPIRED
        } else if abandoned {
            rank::UNCONFIRMED
        } else {
            living_rank(packet, request.state.phase, request.object)
        }
    }
}

/// Whether an established TCP half has been idle for longer than a closing connection would be.
#[inline(always)]
fn is_quiet<A: Address>(packet: &Packet<A>, state: State, object: u16, expires: u32) -> bool {
    let idle =
        |object: &Object| clock::remaining(packet.now.wrapping_add(object.tcp_timeout), expires);
    state.has(flag::TCP)
        && state.phase == phase::ESTABLISHED
        && maps::object(object).is_some_and(|object| idle(object) > TRANSITORY.cast_signed())
}

/// A flood on one object costs no other object within its share a flow.
#[inline(always)]
fn living_rank<A: Address>(packet: &Packet<A>, phase: u8, object: u16) -> u32 {
    let greedy = || maps::settings().is_some_and(|settings| exceeds_share::<A>(object, settings));
    match phase {
        phase::CLOSED => rank::CLOSED,
        phase::ESTABLISHED => rank::NEEDED,
        _ if object == packet.object || greedy() => rank::UNCONFIRMED,
        _ => rank::NEEDED,
    }
}

#[inline(always)]
const fn is_loaded(outcome: u32) -> bool {
    matches!(outcome, pair::BY_REQUEST | pair::BY_REPLY)
}
