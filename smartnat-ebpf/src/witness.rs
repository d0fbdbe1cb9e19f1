//! Shows single packets to people: each object's recent drops, and a trace while someone reads it.
//!
//! No packet of an established flow comes here. A flood pays two array reads for each packet.

use smartnat_common::address::{Address, Ip6};
use smartnat_common::clock;
use smartnat_common::trace::{Event, RECENT, RecentDrop};

use crate::kernel::function::separate;
use crate::kernel::ring::{self, Capture};
use crate::kernel::{helpers, maps};
use crate::packet::Packet;

#[inline(always)]
pub fn dropped<A: Address>(capture: impl Capture, packet: &mut Packet<A>, reason: u32) {
    if let Some(recent) = maps::recent_drops(packet.object)
        && (recent.tick != packet.now || recent.spent < RECENT as u32)
    {
        note(packet, reason);
    }
    trace(capture, packet, reason);
}

/// Only after `flows::decide`, which alone sets `opened`.
#[inline(always)]
pub fn decided<A: Address>(capture: impl Capture, packet: &mut Packet<A>) {
    if packet.opened {
        trace(capture, packet, Event::OPENED);
    }
}

#[inline(always)]
fn trace<A: Address>(capture: impl Capture, packet: &mut Packet<A>, outcome: u32) {
    let is_on = maps::trace().is_some_and(|trace| trace.outcomes >> outcome & 1 != 0);
    if is_on && is_wanted(packet) != 0 {
        publish(capture, packet, outcome);
    }
}

separate! {
    /// Takes the place of the same drop, or else of the oldest.
    [sn_note4, sn_note6]
    fn note<A>(packet: &mut Packet<A>, reason: u32) -> u32 {
        let Some(recent) = maps::recent_drops(packet.object) else { return 0 };
        recent.spent = if recent.tick == packet.now { recent.spent + 1 } else { 1 };
        recent.tick = packet.now;
        let (tuple, reason) = (&packet.tuple, reason as u8);
        let fingerprint =
            RecentDrop::fingerprint(&tuple.src.widen(), &tuple.dst.widen(), tuple.dst_port, packet.protocol, reason);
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
        // Field by field: its callers leave it 96 bytes of stack on Linux 6.1.
        let new = &mut recent.drops[core::hint::black_box(place) % RECENT];
        copy(&tuple.src.widen(), &mut new.source);
        copy(&tuple.dst.widen(), &mut new.destination);
        (new.port, new.protocol, new.reason) = (tuple.dst_port, packet.protocol, reason);
        (new.tick, new.check) = (packet.now, fingerprint.wrapping_add(packet.now));
        0
    }
}

/// An assignment would call `memmove`, whose frame there is no room for.
#[inline(always)]
fn copy(from: &Ip6, to: &mut Ip6) {
    for (index, word) in bytemuck::cast_mut::<_, [u32; 4]>(to).iter_mut().enumerate() {
        *word = core::hint::black_box(from.word(index));
    }
}

separate! {
    /// Applies the reader's filter, and then its rate.
    [sn_is_wanted4, sn_is_wanted6]
    fn is_wanted<A>(packet: &mut Packet<A>) -> u32 {
        let (Some(trace), Some(budget)) = (maps::trace(), maps::trace_budget()) else { return 0 };
        let fits = |wanted: u32, actual: u32| wanted == 0 || wanted == actual;
        let wanted = clock::remaining(trace.until, packet.now) >= 0
            && fits(trace.object, u32::from(packet.object) + 1)
            && fits(trace.port.into(), packet.tuple.dst_port.into())
            && fits(trace.protocol.into(), packet.protocol.into())
            && trace.source.holds(&packet.tuple.src.widen())
            && trace.destination.holds(&packet.tuple.dst.widen());
        if !wanted {
            return 0;
        }
        if budget.tick != packet.now {
            (budget.tick, budget.spent) = (packet.now, 0);
        }
        if budget.spent >= trace.per_tick {
            budget.lost += 1;
            return 0;
        }
        budget.spent += 1;
        1
    }
}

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
