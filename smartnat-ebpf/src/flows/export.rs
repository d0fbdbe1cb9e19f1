//! Tells the agent of a flow's changes, so that it can replicate them. Expiry and eviction are each
//! node's own business, and are never exported.

use smartnat_common::address::Address;
use smartnat_common::decision::replica;
use smartnat_common::floating::Failover;
use smartnat_common::lifecycle::{self, Progress};
use smartnat_common::replica::{direction, kind};
use smartnat_common::scratch::{CtPair, Packet};

use crate::kernel::function::global_fn;
use crate::kernel::{helpers, maps, ring};

/// The packet has taken its flow from the state in `packet.pair` to `after`.
#[inline(always)]
pub fn changed<A: Address>(packet: &mut Packet<A>, after: Progress) {
    let (original, reply) = (&mut packet.pair.original.flow, &mut packet.pair.reply.flow);
    let Some(kind) = replica::kind_of_change(original.state, after.state, mode()) else {
        return;
    };
    let Some(object) = maps::object(packet.object) else {
        return;
    };
    original.state = after.state;
    original.expires = (packet.now).wrapping_add(lifecycle::timeout(after.state, object));
    (original.ack, reply.ack) = (after.client_ack, after.pod_ack);
    // The entry gets its cookie only once the packet has been routed.
    let own = if packet.is_reply {
        direction::REPLY
    } else {
        direction::ORIGINAL
    };
    write(&mut packet.pair, kind.into(), own.into());
}

#[inline(always)]
pub fn killed<A: Address>(pair: &mut CtPair<A>) {
    if mode() != Failover::EXPORT_NONE {
        write(pair, kind::KILLED.into(), 0);
    }
}

#[inline(always)]
fn mode() -> u32 {
    maps::failover().map_or(Failover::EXPORT_NONE, |failover| failover.export)
}

global_fn!(
    #[symbols(sn_export4, sn_export6)]
    fn write<A: Address>(pair: &mut CtPair<A>, kind: u32, also_carried: u32) {
        let (original, reply) = (&pair.original.flow, &pair.reply.flow);
        if !replica::can_move(original, |address| maps::floating(address).is_some()) {
            return;
        }
        let is_written = ring::export(|record| {
            record.nanos = helpers::exact_nanos();
            record.replica.describe(original, reply, original.expires);
            record.replica.kind = kind as u8;
            record.replica.carried |= also_carried as u8;
        });
        if !is_written && let Some(lost) = maps::exports_lost() {
            lost.add(1);
        }
    }
);
