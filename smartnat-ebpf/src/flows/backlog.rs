//! Makes room under an object's `maxFlows`, by evicting a flow from its backlog.
//!
//! `smartnat_common::backlog` has the layout, and `decision::backlog_search` picks the flow. A backlog
//! is not pinned: gc lists the flows again after a restart. The limit covers both families, so
//! either's packet may evict the other's flow.

use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::backlog::IS_V6;
use smartnat_common::decision::backlog_search::{Pick, SAMPLES};
use smartnat_common::decision::evict::{Shortage, rank};
use smartnat_common::decision::limits;
use smartnat_common::flow::{State, flag, phase};
use smartnat_common::hash;
use smartnat_common::scratch::Packet;

use super::evict;
use crate::kernel::function::global_fn;
use crate::kernel::slot::Slot;
use crate::kernel::{helpers, maps};

/// A packet gives up when it has had to put back so many cells.
const MOST_KEPT: u32 = 32;
/// Gc tops up a backlog with fewer cells. It may list flows twice, which leaves a run of stale cells.
const SHORT: u32 = 512;
/// Enough to get past the run of one top-up. A stale cell is dropped, so only one packet pays for it.
const TURNS: u32 = SHORT + MOST_KEPT + SAMPLES + 2;

/// What [`search_step`] returns.
const EMPTY: u32 = 0;
const BELOW_LIMIT: u32 = 1;
const GO_ON: u32 = 2;

/// Returns whether the packet's object is now below its `maxFlows`.
#[inline(always)]
pub fn make_room<A: Address>(packet: &mut Packet<A>) -> bool {
    packet.backlog_search.reset();
    for _ in 0..TURNS {
        match search_step(packet) {
            GO_ON => {}
            BELOW_LIMIT => return true,
            _ => break,
        }
    }
    // The turns ran out during a sample, while the oldest cell was off the backlog.
    if packet.backlog_search.pick() != Pick::Oldest {
        put_back(packet, packet.backlog_search.oldest);
    }
    evict::evict_unlisted(packet);
    !is_at_limit(packet.object)
}

global_fn!(
    /// Lists the flow that was just opened.
    #[symbols(sn_list_new4, sn_list_new6)]
    pub fn list_new<A: Address>(packet: &mut Packet<A>) {
        push::<A>(packet.object, packet.pair.original.slot);
        // Drop cells of flows that were confirmed or have ended, faster than new ones come. At the
        // limit, evictions do that, and keep the order.
        if !is_at_limit(packet.object) {
            tidy_oldest(packet);
            tidy_oldest(packet);
        }
    }
);

/// Lists a flow that gc has found, if the backlog may lack it. It may, after a restart or an edit
/// of the object, which both count as `changed`, and if it is short while the object is full.
#[inline(always)]
pub fn list_found<A: Address>(scratch: &mut Packet<A>, at: u32, changed: bool) {
    let object = scratch.object;
    let Some((pushed, popped)) = maps::backlog_ends(object) else {
        return;
    };
    let length = pushed.get().wrapping_sub(popped.get());
    let is_short = length < SHORT && is_at_limit(object);
    if (changed || is_short) && length < maps::usage(object).active().min(maps::backlog_len()) {
        evict::begin(scratch, Shortage::MAX_FLOWS);
        if evict::consider(scratch, at) != rank::PROTECTED || (changed && is_provisional::<A>(at)) {
            push::<A>(object, at);
        }
    }
}

/// Whether a live entry with this state belongs in a backlog.
#[inline(always)]
pub const fn is_listable(state: State) -> bool {
    !state.has(flag::REPLY) && (state.phase < phase::ESTABLISHED || state.is_provisional())
}

#[inline(always)]
fn tidy_oldest<A: Address>(packet: &mut Packet<A>) {
    if let Some(cell) = pop(packet.object) {
        put_back(packet, cell);
    }
}

global_fn!(
    /// Puts a cell at the end of the backlog, if its flow still belongs there.
    #[symbols(sn_put_back4, sn_put_back6)]
    fn put_back<A: Address>(packet: &mut Packet<A>, cell: u32) {
        let is_kept = if cell & IS_V6 == 0 {
            relist::<Ip4>(packet.object, cell)
        } else {
            relist::<Ip6>(packet.object, cell ^ IS_V6)
        };
        packet.backlog_search.kept += u32::from(is_kept);
    }
);

global_fn!(
    /// Looks at one flow, as `packet.backlog_search` directs.
    #[symbols(sn_search_step4, sn_search_step6)]
    fn search_step<A: Address>(packet: &mut Packet<A>) -> u32 {
        let cell = match packet.backlog_search.pick() {
            Pick::Oldest if !is_at_limit(packet.object) => return BELOW_LIMIT,
            Pick::Oldest if packet.backlog_search.kept >= MOST_KEPT => None,
            Pick::Oldest => pop(packet.object),
            Pick::Random => sample(packet.object).or(Some(packet.backlog_search.oldest)),
            Pick::Idlest(cell) => Some(cell),
        };
        let stays_listed = match cell {
            Some(cell) if cell & IS_V6 == 0 => visit::<A, Ip4>(packet, cell),
            Some(cell) => visit::<A, Ip6>(packet, cell),
            None => return EMPTY,
        };
        let search = &packet.backlog_search;
        if search.pick() == Pick::Oldest && (stays_listed || cell != Some(search.oldest)) {
            put_back(packet, search.oldest);
        }
        GO_ON
    }
);

/// Evicts the flow in this cell of the family `B`, if the search says so. Returns false for a one-way
/// stream, which would use up the turns if it stayed listed. Gc lists it again when it has stopped.
#[inline(always)]
fn visit<A: Address, B: Address>(packet: &mut Packet<A>, cell: u32) -> bool {
    let Some(scratch) = maps::backlog_scratch::<B>(packet.is_import) else {
        return true;
    };
    (scratch.object, scratch.now) = (packet.object, packet.now);
    evict::begin(scratch, Shortage::MAX_FLOWS);
    // With this as the victim, `consider` reads a flow's second entry only if the flow may be idler.
    if let Some(deadline) = packet.backlog_search.deadline_to_beat() {
        (scratch.victim).offer(rank::PROVISIONAL, packet.object, deadline);
    }
    let at = cell & !IS_V6;
    let rank = evict::consider(scratch, at);
    if (packet.backlog_search).should_evict(cell, rank, scratch.victim.expires) {
        evict::evict_victim(scratch);
    }
    rank != rank::PROTECTED || is_provisional::<B>(at)
}

#[inline(always)]
fn is_provisional<A: Address>(at: u32) -> bool {
    Slot::<A>::at(at).is_some_and(|slot| slot.state().is_provisional())
}

#[inline(always)]
fn relist<A: Address>(object: u16, at: u32) -> bool {
    let belongs = |slot: Slot<A>| {
        let state = slot.state();
        state.is_live() && is_listable(state) && slot.object() == object
    };
    let is_kept = Slot::at(at).is_some_and(belongs);
    if is_kept {
        push::<A>(object, at);
    }
    is_kept
}

#[inline(always)]
fn is_at_limit(object: u16) -> bool {
    maps::object(object).is_some_and(|it| limits::is_at_max_flows(it, || maps::usage(object)))
}

#[inline(always)]
fn push<A: Address>(object: u16, at: u32) {
    if let Some((pushed, _)) = maps::backlog_ends(object)
        && let Some(cell) = maps::backlog_cell(object, pushed.add(1))
    {
        cell.set(if A::V6 { at | IS_V6 } else { at });
    }
}

/// A random cell, which stays in the backlog.
#[inline(always)]
fn sample(object: u16) -> Option<u32> {
    let (pushed, popped) = maps::backlog_ends(object)?;
    let oldest = popped.get();
    let length = pushed.get().wrapping_sub(oldest);
    let position = oldest.wrapping_add(hash::scale(helpers::random(), length));
    (length != 0).then_some(maps::backlog_cell(object, position)?.get())
}

/// Two CPUs may get the same cell. Both then look at one flow, which does no harm.
#[inline(always)]
fn pop(object: u16) -> Option<u32> {
    let (pushed, popped) = maps::backlog_ends(object)?;
    let before = popped.get();
    let length = pushed.get().wrapping_sub(before).cast_signed();
    if length <= 0 {
        return None;
    }
    let overwritten = length.cast_unsigned().saturating_sub(maps::backlog_len());
    let oldest = before.wrapping_add(overwritten);
    popped.compare_exchange(before, oldest.wrapping_add(1));
    Some(maps::backlog_cell(object, oldest)?.get())
}
