//! The path of almost every packet: one slot of the flow table, and one array read.

use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::flow::{PROBE_MASK, flag};
use smartnat_common::lifecycle;
use smartnat_common::node::Settings;

use super::table;
use crate::kernel::maps;
use crate::kernel::slot::{self, MAIN, NONE, Slot};
use crate::packet::{AGE_BITS, Packet};
use crate::route;
use crate::verdict::Verdict;

/// `FORWARD`, with the rewrite and the hop in `packet`; `UNKNOWN` if there is no such flow; and
/// `AGAIN` if there is one that needs a closer look.
#[inline(always)]
pub fn follow<A: Address>(packet: &mut Packet<A>, settings: &Settings) -> Verdict {
    let tcp = packet.tcp();
    let Some(mut slot) = Slot::<A>::at(table::home(settings, &packet.tuple, tcp, MAIN)) else {
        return Verdict::AGAIN;
    };
    let mut state = slot.state();
    let occupied = slot.occupied().get();
    if occupied & 1 == 0 || !table::holds(slot, state, &packet.tuple, tcp) {
        if occupied & PROBE_MASK <= 1 && !slot::is_resizing::<A>() {
            return Verdict::UNKNOWN;
        }
        let at = table::locate(&mut packet.tuple, tcp);
        if at == NONE {
            return Verdict::UNKNOWN;
        }
        let Some(found) = Slot::<A>::at(at) else {
            return Verdict::AGAIN;
        };
        slot = found;
        state = slot.state();
        if !table::holds(slot, state, &packet.tuple, packet.tcp()) {
            return Verdict::AGAIN;
        }
    }

    let id = slot.object();
    let Some(object) = maps::object(id) else {
        return Verdict::AGAIN;
    };
    let drift = slot.cookie() ^ packet.cookie.wrapping_add(object.epoch);
    let current = (drift == 0 || (drift << AGE_BITS == 0 && can_wait(packet, settings, slot)))
        && slot.ingress() == packet.ingress
        && clock::remaining(slot.expires(), packet.now) >= 0;
    if !current || !lifecycle::is_routine(state, packet.segment) {
        return Verdict::AGAIN;
    }
    packet.to = slot.to();
    packet.hop = slot.hop();
    packet.mtu = slot.mtu();
    if slot.state().version != state.version {
        return Verdict::AGAIN;
    }

    let expires = packet
        .now
        .wrapping_add(lifecycle::routine_timeout(state, object));
    if slot.expires() != expires {
        slot.set_expires(expires);
    }
    if packet.segment.has(lifecycle::ACK) {
        slot.set_ack(packet.segment.ack);
    }
    packet.object = id;
    packet.is_reply = state.has(flag::REPLY);
    packet.is_egress = state.has(flag::EGRESS);
    Verdict::FORWARD
}

/// All stamps age at once, and a million checks in a row would cost five times what forwarding does.
/// While an agent follows the routes, they are needed only to keep each neighbour probed. One in each
/// timer tick is made anyway, for changes of which the kernel tells nobody.
#[inline(always)]
fn can_wait<A: Address>(packet: &mut Packet<A>, settings: &Settings, slot: Slot<A>) -> bool {
    clock::remaining(settings.watched_until, packet.now) >= 0
        && !core::mem::take(&mut packet.may_recheck)
        && !route::is_due(slot.hop(), packet.now)
}
