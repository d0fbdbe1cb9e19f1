//! Records each object's recent drops, and sends events to `smartnat trace` while it runs.
//!
//! The fast path never comes here. Under a flood, a dropped packet costs two array reads.

use smartnat_common::address::{Address, Ip6};
use smartnat_common::clock;
use smartnat_common::scratch::Packet;
use smartnat_common::trace::{Event, RECENT, RecentDrop};

use crate::kernel::function::global_fn;
use crate::kernel::ring::{self, Capture};
use crate::kernel::{helpers, maps};

#[inline(always)]
pub fn dropped<A: Address>(capture: impl Capture, packet: &mut Packet<A>, reason: u32) {
    if let Some(recent) = maps::recent_drops(packet.object)
        && (recent.tick != packet.now || recent.spent < RECENT as u32)
    {
        record_drop(packet, reason);
    }
    trace(capture, packet, reason);
}

/// Traces a new flow. Call it only after `flows::decide`, since `opened` is stale otherwise.
#[inline(always)]
pub fn decided<A: Address>(capture: impl Capture, packet: &mut Packet<A>) {
    if packet.opened {
        trace(capture, packet, Event::OPENED);
    }
}

#[inline(always)]
fn trace<A: Address>(capture: impl Capture, packet: &mut Packet<A>, outcome: u32) {
    let is_on = maps::trace().is_some_and(|trace| trace.outcomes >> outcome & 1 != 0);
    if is_on && is_wanted(packet) {
        publish(capture, packet, outcome);
    }
}

global_fn!(
    /// Overwrites the record of the same drop, or else the oldest.
    #[symbols(sn_record_drop4, sn_record_drop6)]
    fn record_drop<A: Address>(packet: &mut Packet<A>, reason: u32) {
        let Some(recent) = maps::recent_drops(packet.object) else {
            return;
        };
        recent.spent = if recent.tick == packet.now {
            recent.spent + 1
        } else {
            1
        };
        recent.tick = packet.now;
        let (tuple, reason) = (&packet.tuple, reason as u8);
        let fingerprint = RecentDrop::fingerprint(
            &tuple.src.widen(),
            &tuple.dst.widen(),
            tuple.dst_port,
            packet.protocol,
            reason,
        );
        let (mut place, mut oldest) = (0, 0);
        for (index, old) in recent.drops.iter().enumerate() {
            if old.has_fingerprint(fingerprint) {
                place = index;
                break;
            }
            let age = packet.now.wrapping_sub(old.tick);
            if age > oldest {
                (place, oldest) = (index, age);
            }
        }
        // Field by field: a whole record would be built on the stack first.
        let new = &mut recent.drops[core::hint::black_box(place) % RECENT];
        copy(&tuple.src.widen(), &mut new.source);
        copy(&tuple.dst.widen(), &mut new.destination);
        (new.port, new.protocol, new.reason) = (tuple.dst_port, packet.protocol, reason);
        (new.tick, new.check) = (packet.now, fingerprint.wrapping_add(packet.now));
    }
);

/// An assignment would call `memmove`, whose frame there is no room for.
#[inline(always)]
fn copy(from: &Ip6, to: &mut Ip6) {
    for (index, word) in bytemuck::cast_mut::<_, [u32; 4]>(to).iter_mut().enumerate() {
        *word = core::hint::black_box(from.word(index));
    }
}

global_fn!(
    /// Applies the reader's filter, and then its rate limit.
    #[symbols(sn_is_wanted4, sn_is_wanted6)]
    fn is_wanted<A: Address>(packet: &mut Packet<A>) -> bool {
        let (Some(trace), Some(budget)) = (maps::trace(), maps::trace_budget()) else {
            return false;
        };
        let fits = |wanted: u32, actual: u32| wanted == 0 || wanted == actual;
        let wanted = clock::remaining(trace.until, packet.now) >= 0
            && fits(trace.object, u32::from(packet.object) + 1)
            && fits(trace.port.into(), packet.tuple.dst_port.into())
            && fits(trace.protocol.into(), packet.protocol.into())
            && trace.source.holds(&packet.tuple.src.widen())
            && trace.destination.holds(&packet.tuple.dst.widen());
        if !wanted {
            return false;
        }
        if budget.tick != packet.now {
            (budget.tick, budget.spent) = (packet.now, 0);
        }
        if budget.spent >= trace.per_tick {
            budget.lost += 1;
            return false;
        }
        budget.spent += 1;
        true
    }
);

#[inline(never)]
fn publish<A: Address, C: Capture>(capture: C, packet: &Packet<A>, outcome: u32) {
    let sent = ring::publish(|event| {
        event.nanos = helpers::exact_nanos();
        event.tuple = packet.tuple.widen();
        event.to = packet.to.widen();
        event.outcome = outcome;
        event.ingress = packet.ingress;
        event.length = packet.length;
        event.object = packet.object;
        event.protocol = packet.protocol;
        event.by_xdp = C::IN_XDP.into();
        event.captured = capture.copy(packet.layout.network, packet.length, &mut event.packet);
    });
    if !sent && let Some(budget) = maps::trace_budget() {
        budget.lost += 1;
    }
}
