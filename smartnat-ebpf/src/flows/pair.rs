//! Loads, adds and removes whole flows. Whoever holds the request half owns both.

use smartnat_common::address::Address;
use smartnat_common::flow::{State, flag, occupancy, phase};

use super::table::{self, LINKED};
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::slot::{NONE, Slot};
use crate::packet::Pair;

/// What [`load`] returns.
pub const ABSENT: u32 = 0;
pub const BY_REQUEST: u32 = 1;
pub const BY_REPLY: u32 = 2;
/// Another CPU is adding or removing it.
pub const IN_FLUX: u32 = 3;

const MINUS_ONE: u32 = 1_u32.wrapping_neg();

separate! {
    /// Copies the flow that has `pair.request.flow.key` as the key of either half.
    [sn_load4, sn_load6]
    pub fn load<A>(pair: &mut Pair<A>, tcp: u32) -> u32 {
        let Pair { request, reply, .. } = pair;
        reply.at = table::locate(&mut request.flow.key, tcp);
        if reply.at == NONE {
            return ABSENT;
        }
        if !table::copy(reply) || !reply.flow.key.same(&request.flow.key) {
            return IN_FLUX;
        }
        let by_reply = reply.flow.state.has(flag::REPLY);
        if by_reply {
            request.flow.key = reply.flow.to.reversed();
            request.at = table::locate(&mut request.flow.key, tcp);
        } else {
            request.at = reply.at;
            reply.flow.key = reply.flow.to.reversed();
            reply.at = table::locate(&mut reply.flow.key, tcp);
        }
        let whole = table::copy(request) && (by_reply || table::copy(reply));
        if !whole || !belong_together(pair, tcp) {
            return IN_FLUX;
        }
        if by_reply { BY_REPLY } else { BY_REQUEST }
    }
}

#[inline(always)]
fn belong_together<A: Address>(pair: &Pair<A>, tcp: u32) -> bool {
    let (request, reply) = (&pair.request.flow, &pair.reply.flow);
    let kind = |state: State| u32::from(state.flags & (flag::TCP | flag::REPLY));
    kind(request.state) == tcp
        && kind(reply.state) == tcp | u32::from(flag::REPLY)
        && request.to.reversed().same(&reply.key)
        && reply.to.reversed().same(&request.key)
}

/// Takes the flow, if its state is still the one that was loaded.
#[inline(always)]
pub fn hold<A: Address>(pair: &Pair<A>) -> bool {
    let state = pair.request.flow.state;
    let held = State {
        occupancy: occupancy::HELD,
        ..state
    };
    state.occupancy == occupancy::LIVE
        && Slot::<A>::at(pair.request.at).is_some_and(|slot| slot.swap_state(state, held))
}

#[inline(always)]
pub fn release<A: Address>(pair: &Pair<A>) {
    if let Some(slot) = Slot::<A>::at(pair.request.at) {
        slot.release();
    }
}

/// Adds the request half, held, to a reply half that is in the table. Otherwise it takes the reply
/// half out again, and returns why.
#[inline(always)]
pub fn complete<A: Address>(pair: &mut Pair<A>, table: u32) -> u32 {
    pair.request.flow.state.occupancy = occupancy::HELD;
    let outcome = table::link(&mut pair.request, table);
    if outcome != LINKED {
        let tcp = pair.reply.tcp();
        table::unlink(&mut pair.reply.flow.key, tcp, pair.reply.at);
    }
    outcome
}

/// Takes both halves of a held flow out of the table.
#[inline(always)]
pub fn unlink<A: Address>(pair: &mut Pair<A>) {
    let tcp = pair.request.tcp();
    // A resize may have moved it since it was loaded.
    let reply_at = table::locate(&mut pair.reply.flow.key, tcp);
    table::unlink(&mut pair.reply.flow.key, tcp, reply_at);
    table::unlink(&mut pair.request.flow.key, tcp, pair.request.at);
}

separate! {
    /// Ends a loaded flow. Returns zero if another CPU has changed it since.
    [sn_remove4, sn_remove6]
    pub fn remove<A>(pair: &mut Pair<A>) -> u32 {
        if !hold(pair) {
            return 0;
        }
        unlink(pair);
        let request = &pair.request.flow;
        if request.state.phase == phase::CLOSED {
            count_closed(request.object, false);
        }
        count::<A>(request.object, MINUS_ONE);
        1
    }
}

#[inline(always)]
pub fn count<A: Address>(object: u16, change: u32) {
    if let Some(flows) = maps::open_flows(object) {
        flows.add(change);
    }
    if let Some(fill) = maps::fill::<A>() {
        fill.add(change);
    }
}

#[inline(always)]
pub fn count_closed(object: u16, more: bool) {
    if let Some(closed) = maps::closed_flows(object) {
        closed.add(if more { 1 } else { MINUS_ONE });
    }
}
