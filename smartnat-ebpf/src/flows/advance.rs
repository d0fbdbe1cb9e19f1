//! Applies a packet to its flow's phase, ACK numbers and deadline.
//!
//! Other CPUs do the same to the same flow. The original entry's state decides between them, and
//! everything else is derived from it.

use smartnat_common::address::Address;
use smartnat_common::flow::{State, occupancy, phase};
use smartnat_common::lifecycle::{self, Progress};
use smartnat_common::scratch::Packet;

use super::{export, pair};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::shared::fence;
use crate::kernel::slot::Slot;

/// How often the derived fields may be written while the state changes under them.
const ATTEMPTS: u32 = 3;

global_fn!(
    /// Returns false if it lost a race.
    #[symbols(sn_advance4, sn_advance6)]
    pub fn advance<A: Address>(packet: &mut Packet<A>) -> bool {
        let (old_original, old_reply) = (&packet.pair.original, &packet.pair.reply);
        let before = Progress {
            state: old_original.flow.state,
            client_ack: old_original.flow.ack,
            pod_ack: old_reply.flow.ack,
        };
        let mut after = before;
        after.advance(packet.is_reply, packet.segment);

        let (Some(original), Some(reply)) = (Slot::of(old_original), Slot::of(old_reply)) else {
            return false;
        };
        let changed = !after.state.same(before.state);
        // The CPU that has locked the flow may be about to copy or count its state.
        let locked = before.state.occupancy == occupancy::LOCKED;
        if changed && (locked || !original.compare_exchange_state(before.state, after.state)) {
            return false;
        }
        let (was_closed, closed) = (
            before.state.phase == phase::CLOSED,
            after.state.phase == phase::CLOSED,
        );
        if closed != was_closed {
            pair::count_closed(packet.object, closed);
        }
        original.replace_ack(before.client_ack, after.client_ack);
        reply.replace_ack(before.pod_ack, after.pod_ack);
        if changed {
            export::changed(packet, after);
        }
        settle(packet);
        true
    }
);

/// Brings the reply entry and both deadlines in line with the original entry's state.
#[inline(always)]
pub fn settle<A: Address>(packet: &mut Packet<A>) {
    for _ in 0..ATTEMPTS {
        if derive(packet) {
            break;
        }
    }
}

global_fn!(
    /// Gives the reply entry the original's phase, and both entries that phase's deadline. Returns
    /// false if it may have written a stale one, and must be called again.
    #[symbols(sn_derive4, sn_derive6)]
    fn derive<A: Address>(packet: &mut Packet<A>) -> bool {
        let pair = &packet.pair;
        let (Some(original), Some(reply), Some(object)) = (
            Slot::<A>::at(pair.original.slot),
            Slot::<A>::at(pair.reply.slot),
            maps::object(packet.object),
        ) else {
            return true;
        };
        let deadlines = (original.expires(), reply.expires());
        fence(&mut packet.tuple);
        let (state, mirror) = (original.state(), reply.state());
        let versions = (
            pair.original.flow.state.version,
            pair.reply.flow.state.version,
        );
        if (state.version, mirror.version) != versions {
            return true;
        }
        let expires = packet.now.wrapping_add(lifecycle::timeout(state, object));
        let mirrored = State {
            phase: state.phase,
            ..mirror
        };
        (mirror.phase == state.phase || reply.compare_exchange_state(mirror, mirrored))
            && original.replace_expires(deadlines.0, expires)
            && reply.replace_expires(deadlines.1, expires)
            && original.state().same(state)
    }
);
