//! An object's own limits on its flows.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::policy::Object;

use super::backend::client_key;
use super::reclaim;
use crate::kernel::{helpers, maps};
use crate::packet::Packet;

/// A rate allows a burst of as many flows as it allows in this time.
const BURST: u64 = 1_000_000_000;

/// Why the packet's object may not have one more flow now. If it may, the rates are charged.
#[inline(always)]
pub fn objection<A: Address>(packet: &mut Packet<A>, object: &Object) -> Option<Reason> {
    if object.max_flows != 0
        && active(packet.object) >= object.max_flows
        && !reclaim::expire_one(packet)
    {
        return Some(Reason::FlowLimit);
    }
    if object.flow_interval | object.source_interval == 0 {
        return None;
    }
    let now = helpers::nanos();
    // The source goes first, so that one which is over its own rate spends nothing of the others'.
    if object.source_interval != 0 {
        let key = client_key(packet);
        match charged(
            maps::source_rate(&key).unwrap_or(0),
            now,
            object.source_interval,
        ) {
            Some(paid_until) => maps::set_source_rate(&key, paid_until),
            None => return Some(Reason::RateLimited),
        }
    }
    let rate = maps::object_rate(packet.object).filter(|_| object.flow_interval != 0)?;
    let before = rate.get();
    match charged(before, now, object.flow_interval) {
        // Another CPU has just brought it up to date.
        Some(paid_until) if !rate.swap(before, paid_until) => rate.add(object.flow_interval.into()),
        Some(_) => 0,
        None => return Some(Reason::RateLimited),
    };
    None
}

/// Each flow is paid for with `interval` of time, at most [`BURST`] ahead.
#[inline(always)]
fn charged(paid_until: u64, now: u64, interval: u32) -> Option<u64> {
    let paid_until = paid_until.max(now) + u64::from(interval);
    (paid_until - now <= BURST).then_some(paid_until)
}

#[inline(always)]
fn active(object: u16) -> u32 {
    match (maps::open_flows(object), maps::closed_flows(object)) {
        (Some(flows), Some(closed)) => flows.get().saturating_sub(closed.get()),
        _ => 0,
    }
}
