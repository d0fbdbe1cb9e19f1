//! Applies a replica to the equal flow that is here.

use smartnat_common::address::Address;
use smartnat_common::decision::replica::{self, SKEW};
use smartnat_common::flow::{flag, occupancy, phase};
use smartnat_common::replica::{Outcome, direction};
use smartnat_common::scratch::Import;
use smartnat_common::{clock, lifecycle};

use super::{Step, is_carried};
use crate::flows::{advance, pair};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::slot::Slot;

global_fn!(
    /// The flow is in `packet.pair`.
    #[symbols(sn_import_merge4, sn_import_merge6)]
    pub(super) fn merge<A: Address>(scratch: &mut Import<A>) -> Step {
        let Import { packet, replica } = scratch;
        let before = packet.pair.original.flow.state;
        let after = replica::merge(before, is_carried(&packet.pair), replica);
        packet.object = packet.pair.original.flow.object;
        let (Some(original), Some(reply), Some(object)) = (
            Slot::of(&packet.pair.original),
            Slot::of(&packet.pair.reply),
            maps::object(packet.object),
        ) else {
            return Step::ends(Outcome::Busy);
        };
        if !after.same(before)
            && (before.occupancy == occupancy::LOCKED
                || !original.compare_exchange_state(before, after))
        {
            return Step::ends(Outcome::Busy);
        }
        let is_closed = after.phase == phase::CLOSED;
        if is_closed != (before.phase == phase::CLOSED) {
            pair::count_closed(packet.object, is_closed);
        }
        let timeout = lifecycle::timeout(after, object);
        if after.phase != before.phase {
            // Each side's number comes from the other's SYN, whoever carries it.
            if after.has(flag::TCP) && !is_closed {
                original.replace_ack(packet.pair.original.flow.ack, replica.acks[0]);
                reply.replace_ack(packet.pair.reply.flow.ack, replica.acks[1]);
            }
            advance::settle(packet);
        } else if timeout != lifecycle::timeout(before, object) {
            advance::settle(packet);
        } else if after.phase == replica.phase {
            super::cap_deadline(replica, packet.now, timeout);
            refresh(scratch, false);
            refresh(scratch, true);
        }
        Step::ends(Outcome::Merged)
    }
);

global_fn!(
    /// Gives one entry the replica's deadline and ACK number, if they are newer than its own.
    #[symbols(sn_import_refresh4, sn_import_refresh6)]
    fn refresh<A: Address>(scratch: &mut Import<A>, is_reply: bool) {
        let Import { packet, replica } = scratch;
        let (entry, side, ack) = if is_reply {
            (&packet.pair.reply, direction::REPLY, replica.acks[1])
        } else {
            (&packet.pair.original, direction::ORIGINAL, replica.acks[0])
        };
        let is_second_hand = replica.carried == 0;
        let Some(slot) = Slot::of(entry).filter(|_| is_second_hand || replica.carried & side != 0)
        else {
            return;
        };
        let lead = clock::remaining(replica.expires, entry.flow.expires);
        let is_newer = if is_second_hand || entry.flow.cookie != 0 {
            lead > SKEW
        } else {
            lead >= -SKEW
        };
        if !is_newer {
            return;
        }
        if lead > 0 {
            if !slot.replace_expires(entry.flow.expires, replica.expires) {
                return;
            }
            // Another node has taken this direction over. If this one went on exporting the
            // deadline as its own, the two could keep an idle flow alive between them.
            slot.set_cookie(0);
        }
        if entry.flow.state.has(flag::TCP) {
            slot.replace_ack(entry.flow.ack, ack);
        }
    }
);
