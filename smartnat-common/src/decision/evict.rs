//! When a new flow needs an eviction, and which flows are evictable.
//!
//! An established flow that neither side has closed is never evicted before it expires, unless it
//! is [provisional](super::provisional). The same holds for a one-way UDP stream while it runs.

use core::time::Duration;

use super::lookup::Lookup;
use crate::address::Address;
use crate::clock;
use crate::flow::{State, flag, phase};
use crate::lifecycle::TRANSITORY;

/// An unconfirmed UDP flow counts as a one-way stream once it has run for so long.
pub const SHORTEST_STREAM: u32 = clock::ticks(Duration::from_millis(250));

/// The highest rank is evicted first.
pub mod rank {
    /// Not evictable.
    pub const PROTECTED: u32 = 0;
    /// A confirmed or streaming UDP flow that was opened in a shortage, or one whose answer may be
    /// on its way.
    pub const PROVISIONAL: u32 = 1;
    /// Its handshake is not complete, or it is half-closed and idle.
    pub const UNCONFIRMED: u32 = 2;
    pub const CLOSED: u32 = 3;
    pub const EXPIRED: u32 = 4;
}

/// What a new flow lacks. Not an enum, since map memory may hold any bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage(u32);

impl Shortage {
    pub const TABLE: Self = Self(0);
    pub const PORTS: Self = Self(1);
    pub const MAX_FLOWS: Self = Self(2);
}

/// The new flow that needs an eviction.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Newcomer {
    pub object: u16,
    pub shortage: Shortage,
}

/// What a flow's rank depends on.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// The original entry's.
    pub state: State,
    pub object: u16,
    /// The later of its entries' deadlines.
    pub expires: u32,
    /// For UDP: the deadline that its first packet gave it.
    pub first_deadline: u32,
}

/// The fill at which a table's reserve begins. That last sixteenth is for objects that have less
/// than their fair share.
#[inline(always)]
pub fn reserve_start(max_flows: u32) -> u32 {
    max_flows - max_flows / 16
}

/// Whether a table with `fill` of `max_flows` takes a flow of this object without an eviction.
#[inline(always)]
pub fn has_room<A: Address>(maps: impl Lookup, fill: u32, max_flows: u32, object: u16) -> bool {
    fill < reserve_start(max_flows) || (fill < max_flows && !exceeds_share::<A>(maps, object))
}

/// How evictable a flow is for this newcomer.
#[inline(always)]
pub fn rank<A: Address>(maps: impl Lookup, flow: Candidate, newcomer: Newcomer, now: u32) -> u32 {
    let is_half_closed = flow.state.has(flag::CLIENT_FIN | flag::POD_FIN);
    if !would_help(flow, newcomer) {
        rank::PROTECTED
    } else if clock::remaining(flow.expires, now) < 0 {
        rank::EXPIRED
    } else if is_half_closed && is_idle(maps, flow, now) {
        // A host in FIN-WAIT-2 may time out without sending anything.
        rank::UNCONFIRMED
    } else {
        rank_by_phase::<A>(maps, flow, newcomer, now)
    }
}

/// The rank of a flow that is neither expired nor half-closed. Either entry's state will do for it.
/// With only one entry's deadline, a one-way UDP stream can rank too high.
///
/// A full table takes a live flow from another object only while that object exceeds its share, or
/// has over twice as many flows as the newcomer's. For source ports, the
/// [`Victim`](super::victim::Victim)'s votes decide whose flow goes.
#[inline(always)]
pub fn rank_by_phase<A: Address>(
    maps: impl Lookup,
    flow: Candidate,
    newcomer: Newcomer,
    now: u32,
) -> u32 {
    if !would_help(flow, newcomer) {
        return rank::PROTECTED;
    }
    let rank = match flow.state.phase {
        phase::CLOSED => return rank::CLOSED,
        phase if phase == phase::ESTABLISHED || is_stream(maps, flow, now) => {
            if !is_evictable_provisional(maps, flow, now) {
                return rank::PROTECTED;
            }
            rank::PROVISIONAL
        }
        _ if may_await_answer(maps, flow, newcomer, now) => rank::PROVISIONAL,
        _ => rank::UNCONFIRMED,
    };
    let is_spared = newcomer.shortage == Shortage::TABLE
        && flow.object != newcomer.object
        && !exceeds_share::<A>(maps, flow.object)
        && maps.flows(flow.object).unwrap_or(0) / 2 <= maps.flows(newcomer.object).unwrap_or(0);
    if is_spared { rank::PROTECTED } else { rank }
}

/// Whether an established TCP flow has been silent for longer than the timeout of a closing one.
#[inline(always)]
pub fn is_idle(maps: impl Lookup, flow: Candidate, now: u32) -> bool {
    flow.state.has(flag::TCP)
        && flow.state.phase == phase::ESTABLISHED
        && flow.is_silent_for(maps, TRANSITORY, now)
}

impl Candidate {
    /// For a UDP or an established flow. Its last packet came one idle timeout before its deadline.
    #[inline(always)]
    fn is_silent_for(self, maps: impl Lookup, ticks: u32, now: u32) -> bool {
        let silence = |timeout: u32| clock::remaining(now.wrapping_add(timeout), self.expires);
        (maps.idle_timeout(self.object, self.state))
            .is_some_and(|timeout| silence(timeout) > ticks.cast_signed())
    }
}

#[inline(always)]
fn is_evictable_provisional(maps: impl Lookup, flow: Candidate, now: u32) -> bool {
    /// An object with no more flows than this keeps the provisional ones that are in use, so that a
    /// small `maxFlows` turns further clients away.
    const FEW_FLOWS: u32 = 256;
    /// Calls and games never pause for so long.
    const SILENCE: u32 = clock::ticks(Duration::from_secs(1));
    flow.state.is_provisional()
        && (maps.flows(flow.object).is_some_and(|it| it > FEW_FLOWS)
            || flow.is_silent_for(maps, SILENCE, now))
}

/// Logs, or video in either direction, never confirm their flow. They differ from a flood's single
/// datagrams in that they go on.
#[inline(always)]
fn is_stream(maps: impl Lookup, flow: Candidate, now: u32) -> bool {
    const LONGEST_PAUSE: u32 = clock::ticks(Duration::from_secs(10));
    !flow.state.has(flag::TCP)
        && flow.state.phase < phase::ESTABLISHED
        && clock::remaining(flow.expires, flow.first_deadline) >= SHORTEST_STREAM.cast_signed()
        && !flow.is_silent_for(maps, LONGEST_PAUSE, now)
}

/// A datagram that the pod sends to an evicted flow reaches the next owner of its port. So a UDP flow
/// that has just sent ranks no higher than the provisional ones, and the one idle longest goes.
#[inline(always)]
fn may_await_answer(maps: impl Lookup, flow: Candidate, newcomer: Newcomer, now: u32) -> bool {
    // Short for the newcomer's own object, or a fast flood would rank no higher than its streams.
    let wait = if flow.object == newcomer.object {
        const { clock::ticks(Duration::from_millis(50)) }
    } else {
        const { clock::ticks(Duration::from_secs(1)) }
    };
    newcomer.shortage == Shortage::PORTS
        && !flow.state.has(flag::TCP)
        && !flow.is_silent_for(maps, wait, now)
}

/// Only the flows that count toward an object's `maxFlows` make room under it.
#[inline(always)]
fn would_help(flow: Candidate, newcomer: Newcomer) -> bool {
    newcomer.shortage != Shortage::MAX_FLOWS
        || (flow.object == newcomer.object && flow.state.phase != phase::CLOSED)
}

/// An object's fair share is the table's capacity divided by the number of objects.
#[inline(always)]
fn exceeds_share<A: Address>(maps: impl Lookup, object: u16) -> bool {
    let (Some(settings), Some(flows)) = (maps.settings(), maps.flows(object)) else {
        return false;
    };
    u64::from(flows) * u64::from(settings.objects) >= settings.max_flows[usize::from(A::V6)].into()
}
