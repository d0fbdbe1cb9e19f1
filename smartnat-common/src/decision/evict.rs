//! When a new flow needs an eviction, and which flows are evictable.
//!
//! An established flow that neither side has closed is never evicted before it expires.

use super::lookup::Lookup;
use crate::address::Address;
use crate::clock;
use crate::flow::{State, flag, phase};
use crate::lifecycle::TRANSITORY;

/// The highest rank is evicted first.
pub mod rank {
    /// Not evictable.
    pub const PROTECTED: u32 = 0;
    /// Its handshake is not complete, or it is half-closed and idle.
    pub const UNCONFIRMED: u32 = 1;
    pub const CLOSED: u32 = 2;
    pub const EXPIRED: u32 = 3;
}

/// What a flow's rank depends on.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// The original entry's.
    pub state: State,
    pub object: u16,
    /// The later of its entries' deadlines.
    pub expires: u32,
}

/// Whether a table with `fill` of `max_flows` takes a flow of this object without an eviction. Its
/// last sixteenth is reserved for objects that have less than their fair share.
#[inline(always)]
pub fn has_room<A: Address>(maps: impl Lookup, fill: u32, max_flows: u32, object: u16) -> bool {
    fill < max_flows - max_flows / 16 || (fill < max_flows && !exceeds_share::<A>(maps, object))
}

/// How evictable a flow is, for a new flow of the object `newcomer`.
#[inline(always)]
pub fn rank<A: Address>(maps: impl Lookup, flow: Candidate, newcomer: u16, now: u32) -> u32 {
    if clock::remaining(flow.expires, now) < 0 {
        rank::EXPIRED
    } else if flow.state.has(flag::CLIENT_FIN | flag::POD_FIN) && is_idle(maps, flow, now) {
        // A host in FIN-WAIT-2 may time out without sending anything.
        rank::UNCONFIRMED
    } else {
        rank_by_phase::<A>(maps, flow, newcomer)
    }
}

/// The rank of a flow that is neither expired nor idle. Either entry's state will do for it.
///
/// Another object's unconfirmed flows are evictable only while that object exceeds its share, so a
/// flood on one object does not break the handshakes of the others.
#[inline(always)]
pub fn rank_by_phase<A: Address>(maps: impl Lookup, flow: Candidate, newcomer: u16) -> u32 {
    match flow.state.phase {
        phase::CLOSED => rank::CLOSED,
        phase::ESTABLISHED => rank::PROTECTED,
        _ if flow.object == newcomer || exceeds_share::<A>(maps, flow.object) => rank::UNCONFIRMED,
        _ => rank::PROTECTED,
    }
}

/// Whether an established TCP flow has been silent for longer than the timeout of a closing one.
#[inline(always)]
pub fn is_idle(maps: impl Lookup, flow: Candidate, now: u32) -> bool {
    let silence = |timeout: u32| clock::remaining(now.wrapping_add(timeout), flow.expires);
    flow.state.has(flag::TCP)
        && flow.state.phase == phase::ESTABLISHED
        && (maps.tcp_timeout(flow.object)).is_some_and(|it| silence(it) > TRANSITORY.cast_signed())
}

/// An object's fair share is the table's capacity divided by the number of objects.
#[inline(always)]
fn exceeds_share<A: Address>(maps: impl Lookup, object: u16) -> bool {
    let (Some(settings), Some(flows)) = (maps.settings(), maps.flows(object)) else {
        return false;
    };
    u64::from(flows) * u64::from(settings.objects) >= settings.max_flows[usize::from(A::V6)].into()
}
