//! Limits the rate of resets, ICMP errors and echo replies. `smartnat_common::budget` has the rates.

use smartnat_common::address::Address;
use smartnat_common::budget::{OBJECT_INTERVAL, PURPOSES, SOURCE_INTERVAL, purpose};
use smartnat_common::counters::Reason;
use smartnat_common::decision::limits;
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, hash};

use crate::flows;
use crate::kernel::function::global_fn;
use crate::kernel::{helpers, maps};
use crate::verdict::Verdict;

global_fn!(
    /// Whether the rejected packet may be answered. If so, the answer is charged.
    #[symbols(sn_spend4, sn_spend6)]
    pub fn spend<A: Address>(packet: &mut Packet<A>, verdict: Verdict) -> bool {
        let budget = u32::from(packet.object) * PURPOSES + purpose_of(packet, verdict);
        charge(packet, budget).is_some()
    }
);

#[inline(always)]
fn purpose_of<A: Address>(packet: &mut Packet<A>, verdict: Verdict) -> u32 {
    let kind = if verdict == Verdict::reject(Reason::NoBackend) {
        purpose::NO_BACKEND
    } else if verdict != Verdict::reject(Reason::TooBig) {
        purpose::STRAY
    } else if flows::is_confirmed(packet) {
        purpose::TOO_BIG
    } else {
        purpose::TOO_BIG_UNCONFIRMED
    };
    kind + if packet.protocol == TCP {
        purpose::TCP
    } else {
        0
    }
}

/// Neither budget is charged unless both allow it, so that one flood drains no other's.
#[inline(always)]
fn charge<A: Address>(packet: &Packet<A>, budget: u32) -> Option<()> {
    let secret = maps::settings()?.secret[0];
    let line = (hash::client(&packet.tuple.src, 0) ^ secret).wrapping_add(budget);
    let source = maps::source_budget(line.wrapping_mul(0x9e37_79b9))?;
    let now = helpers::nanos();
    let arrival = limits::gcra(source.get(), now, SOURCE_INTERVAL)?;
    flows::charge_rate(maps::object_budget(budget)?, now, OBJECT_INTERVAL)?;
    source.set(arrival);
    Some(())
}
