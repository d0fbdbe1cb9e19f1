//! Evicts a flow for its source port. `smartnat_common::decision::ports` says when.

use smartnat_common::address::Address;
use smartnat_common::decision::evict::rank;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::decision::ports::{self, DRAWS, Pressure};
use smartnat_common::decision::provisional;
use smartnat_common::hash;
use smartnat_common::scratch::Packet;

use super::evict;
use crate::kernel::function::global_fn;
use crate::kernel::maps::{self, Maps};

/// What [`after_collision`] returns.
pub const GIVE_UP: u32 = 0;
pub const DRAW_AGAIN: u32 = 1;
/// The port of `packet.victim` is free.
pub const FREED: u32 = 2;

/// Evicts the flow in the slot `packet.cursor`, if it is closed or expired.
#[inline(always)]
pub fn if_ended<A: Address>(packet: &mut Packet<A>) -> bool {
    evict::consider(packet, packet.cursor) >= rank::CLOSED && evict::evict_victim(packet)
}

global_fn!(
    /// Considers the flow in the slot `packet.cursor`, which has the port that was last drawn.
    #[symbols(sn_free_port4, sn_free_port6)]
    pub fn after_collision<A: Address>(packet: &mut Packet<A>, collisions: u32) -> u32 {
        if collisions == 1 {
            load_hint(packet);
        }
        let (Some(settings), Some(fill)) = (maps::settings(), maps::fill::<A>()) else {
            return GIVE_UP;
        };
        if provisional::are_ports_short(settings, fill.get(), collisions) {
            packet.mark_provisional();
        }
        let flows = Maps.flows(packet.object).unwrap_or(0);
        if !ports::goes_to_reserve(settings, flows, collisions - 1) {
            evict::consider(packet, packet.cursor);
        }
        let rank = packet.victim.rank;
        if rank >= packet.pressure.least_rank(collisions)
            && ports::is_outvoted(Maps, &packet.victim, collisions)
            && evict::evict_victim(packet)
        {
            let pressure = packet.pressure.after_evicting(rank);
            if pressure != packet.pressure {
                packet.pressure = pressure;
                store_hint(packet);
            }
            return FREED;
        }
        if collisions == DRAWS {
            packet.pressure = Pressure::EXHAUSTED;
            store_hint(packet);
        }
        // Go on if there is a victim: the pool is not exhausted after all.
        if rank == rank::PROTECTED && packet.pressure.gives_up(collisions) {
            GIVE_UP
        } else {
            DRAW_AGAIN
        }
    }
);

global_fn!(
    /// Sets `packet.pressure`. A pool counts as exhausted only until a flow of the object ends.
    #[symbols(sn_load_hint4, sn_load_hint6)]
    fn load_hint<A: Address>(packet: &mut Packet<A>) {
        let key = hint_key(packet);
        packet.pressure = Pressure::UNKNOWN;
        if let Some(hint) = maps::pool_hint(key).filter(|hint| hint.key == key)
            && (hint.pressure != Pressure::EXHAUSTED || hint.usage == maps::usage(packet.object))
        {
            packet.pressure = hint.pressure;
        }
    }
);

global_fn!(
    #[symbols(sn_store_hint4, sn_store_hint6)]
    fn store_hint<A: Address>(packet: &mut Packet<A>) {
        let key = hint_key(packet);
        if let Some(hint) = maps::pool_hint(key) {
            (hint.key, hint.pressure) = (key, packet.pressure);
            hint.usage = maps::usage(packet.object);
        }
    }
);

/// It changes with each tick, which ends the hint.
#[inline(always)]
fn hint_key<A: Address>(packet: &Packet<A>) -> u32 {
    let owner = (u32::from(packet.object) << 1 | packet.tcp()).wrapping_mul(0x9e37_79b9);
    (hash::client(&packet.to.dst, packet.to.dst_port) ^ owner).wrapping_add(packet.now)
}
