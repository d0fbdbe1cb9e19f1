//! Loads, adds and removes whole flows. The lock on the original entry covers both entries.

use smartnat_common::address::Address;
use smartnat_common::flow::{State, flag, occupancy, phase};
use smartnat_common::scratch::CtPair;

use super::table::{self, LINKED};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::slot::{NONE, Slot};

/// What [`load`] returns.
pub const ABSENT: u32 = 0;
pub const BY_ORIGINAL: u32 = 1;
pub const BY_REPLY: u32 = 2;
/// Another CPU is adding or removing it.
pub const BUSY: u32 = 3;

const MINUS_ONE: u32 = 1_u32.wrapping_neg();

global_fn!(
    /// Copies the flow that has `pair.original.flow.key` as the key of either entry.
    #[symbols(sn_load4, sn_load6)]
    pub fn load<A: Address>(pair: &mut CtPair<A>, tcp: u32) -> u32 {
        let CtPair {
            original, reply, ..
        } = pair;
        reply.slot = table::locate(&mut original.flow.key, tcp);
        if reply.slot == NONE {
            return ABSENT;
        }
        if !table::copy(reply) || !reply.flow.key.same(&original.flow.key) {
            return BUSY;
        }
        let by_reply = reply.flow.state.has(flag::REPLY);
        if by_reply {
            original.flow.key = reply.flow.to.reversed();
            original.slot = table::locate(&mut original.flow.key, tcp);
        } else {
            original.slot = reply.slot;
            reply.flow.key = reply.flow.to.reversed();
            reply.slot = table::locate(&mut reply.flow.key, tcp);
        }
        let whole = table::copy(original) && (by_reply || table::copy(reply));
        if !whole || !belong_together(pair, tcp) {
            return BUSY;
        }
        if by_reply { BY_REPLY } else { BY_ORIGINAL }
    }
);

#[inline(always)]
fn belong_together<A: Address>(pair: &CtPair<A>, tcp: u32) -> bool {
    let (original, reply) = (&pair.original.flow, &pair.reply.flow);
    let kind = |state: State| u32::from(state.flags & (flag::TCP | flag::REPLY));
    kind(original.state) == tcp
        && kind(reply.state) == tcp | u32::from(flag::REPLY)
        && original.to.reversed().same(&reply.key)
        && reply.to.reversed().same(&original.key)
}

/// Locks the flow, unless its state has changed since it was loaded.
#[inline(always)]
pub fn try_lock<A: Address>(pair: &CtPair<A>) -> bool {
    let state = pair.original.flow.state;
    let locked = State {
        occupancy: occupancy::LOCKED,
        ..state
    };
    state.occupancy == occupancy::LIVE
        && Slot::<A>::at(pair.original.slot)
            .is_some_and(|slot| slot.compare_exchange_state(state, locked))
}

#[inline(always)]
pub fn unlock<A: Address>(pair: &CtPair<A>) {
    if let Some(slot) = Slot::<A>::at(pair.original.slot) {
        slot.unlock();
    }
}

/// Links the original entry, locked, after the reply entry has been linked. If that fails, it
/// unlinks the reply entry again. Returns what [`table::link`] did.
#[inline(always)]
pub fn link_original<A: Address>(pair: &mut CtPair<A>, table: u32) -> u32 {
    pair.original.flow.state.occupancy = occupancy::LOCKED;
    let outcome = table::link(&mut pair.original, table);
    if outcome != LINKED {
        let tcp = pair.reply.tcp();
        table::unlink(&mut pair.reply.flow.key, tcp, pair.reply.slot);
    }
    outcome
}

/// Takes both entries of a locked flow out of the table.
#[inline(always)]
pub fn unlink<A: Address>(pair: &mut CtPair<A>) {
    let tcp = pair.original.tcp();
    // A resize may have moved it since it was loaded.
    let reply_at = table::locate(&mut pair.reply.flow.key, tcp);
    table::unlink(&mut pair.reply.flow.key, tcp, reply_at);
    table::unlink(&mut pair.original.flow.key, tcp, pair.original.slot);
}

global_fn!(
    /// Removes a loaded flow. Returns false if another CPU has changed it since.
    #[symbols(sn_remove4, sn_remove6)]
    pub fn remove<A: Address>(pair: &mut CtPair<A>) -> bool {
        if !try_lock(pair) {
            return false;
        }
        unlink(pair);
        let original = &pair.original.flow;
        if original.state.phase == phase::CLOSED {
            count_closed(original.object, false);
        }
        count::<A>(original.object, MINUS_ONE);
        true
    }
);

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
