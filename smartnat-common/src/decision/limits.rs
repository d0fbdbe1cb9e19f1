//! An object's own limits: `maxFlows`, and the rates of new flows.

use crate::counters::Usage;
use crate::policy::ObjectConfig;

/// The burst that a rate allows, in nanoseconds' worth of flows.
const BURST: u64 = 1_000_000_000;

/// Whether the object has as many flows as it may. Closed ones do not count.
#[inline(always)]
pub fn is_at_max_flows(object: &ObjectConfig, usage: impl FnOnce() -> Usage) -> bool {
    object.max_flows != 0 && usage().active() >= object.max_flows
}

/// A GCRA rate limiter with a one-second burst. Takes the theoretical arrival time and returns the
/// next one, or `None` if the flow is over the rate. All are in nanoseconds.
#[inline(always)]
pub fn gcra(arrival: u64, now: u64, interval: u32) -> Option<u64> {
    let arrival = arrival.max(now) + u64::from(interval);
    (arrival - now <= BURST).then_some(arrival)
}
