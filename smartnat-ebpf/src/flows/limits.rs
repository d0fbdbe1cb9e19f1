//! Checks a new flow against its object's limits and the table's capacity.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::{evict, limits};
use smartnat_common::policy::ObjectConfig;
use smartnat_common::scratch::Packet;

use super::table;
use crate::kernel::function::global_fn;
use crate::kernel::helpers;
use crate::kernel::maps::{self, Maps};
use crate::verdict::Verdict;

global_fn!(
    /// `FORWARD` if the object may have one more flow now. It sets `packet.table`, and charges the
    /// rates. `has_expired_one` skips `maxFlows`, since the caller has just removed such a flow.
    #[symbols(sn_limits4, sn_limits6)]
    pub fn check<A: Address>(packet: &mut Packet<A>, has_expired_one: bool) -> Verdict {
        let (Some(settings), Some(object)) = (maps::settings(), maps::object(packet.object)) else {
            return Verdict::AGAIN;
        };
        packet.table = table::current::<A>(settings);
        if limits::is_at_max_flows(object, || maps::usage(packet.object)) && !has_expired_one {
            return Verdict::drop(Reason::FlowLimit);
        }
        if object.flow_interval | object.source_interval != 0 && charge(packet, object).is_none() {
            return Verdict::drop(Reason::RateLimited);
        }
        let max_flows = settings.max_flows[usize::from(A::V6)];
        match maps::fill::<A>() {
            Some(fill) if evict::has_room::<A>(Maps, fill.get(), max_flows, packet.object) => {
                Verdict::FORWARD
            }
            _ => Verdict::drop(Reason::TableFull),
        }
    }
);

/// `None` if the flow is over a rate. The source's goes first, so that a source over its own rate
/// uses up none of the object's.
#[inline(always)]
fn charge<A: Address>(packet: &Packet<A>, object: &ObjectConfig) -> Option<()> {
    let now = helpers::nanos();
    if object.source_interval != 0 {
        let key = packet.client_key();
        let before = maps::source_rate(&key).unwrap_or(0);
        maps::set_source_rate(&key, limits::gcra(before, now, object.source_interval)?);
    }
    if let Some(rate) = maps::object_rate(packet.object).filter(|_| object.flow_interval != 0) {
        let before = rate.get();
        if !rate.compare_exchange(before, limits::gcra(before, now, object.flow_interval)?) {
            // Another CPU has just moved it past `now`, so adding the interval is enough.
            rate.add(object.flow_interval.into());
        }
    }
    Some(())
}
