//! Picks a new flow's source address and port.
//!
//! A port is free if no entry has the reply's key, so adding the reply half is the claim.

use smartnat_common::address::Address;
use smartnat_common::hash;
use smartnat_common::node::Settings;
use smartnat_common::policy::Frontend;

use super::policy;
use super::reclaim::{self, rank};
use super::table::{self, LINKED};
use crate::kernel::function::separate;
use crate::kernel::slot::{self, NONE};
use crate::kernel::{helpers, maps};
use crate::packet::{Packet, SourcePort};

/// Random draws. With nine ports in ten taken, all of them fail for one flow in 10^11.
const DRAWS: u32 = 256;
/// So many draws keep to the one address that the client's own hashes to (RFC 4787, REQ-2).
const PAIRED_DRAWS: u32 = 32;
/// After so many draws, the oldest closed flow that they met gives up its port.
const BEFORE_CLOSED: u32 = 16;
/// And after so many, the oldest unconfirmed one.
const BEFORE_UNCONFIRMED: u32 = 128;

/// Adds the reply half, and completes `packet.to`. Returns whether it found a port.
#[inline(always)]
pub fn claim_port<A: Address>(packet: &mut Packet<A>, table: u32) -> bool {
    packet.victim.rank = rank::NEEDED;
    let given = matches!(packet.source_port, SourcePort::FIXED | SourcePort::MAPPED);
    if given && claim_given(packet, table) != 0 {
        return true;
    }
    packet.victim.rank = rank::NEEDED;
    packet.source_port != SourcePort::FIXED
        && (0..DRAWS).any(|draw| try_port(packet, table, draw) != 0)
}

separate! {
    [sn_try_port4, sn_try_port6]
    fn try_port<A>(packet: &mut Packet<A>, table: u32, draw: u32) -> u32 {
        let will_do = match draw {
            ..BEFORE_CLOSED => rank::EXPIRED,
            BEFORE_CLOSED..BEFORE_UNCONFIRMED => rank::CLOSED,
            _ => rank::UNCONFIRMED,
        };
        if packet.victim.rank >= will_do && reclaim::evict(packet) != 0 {
            packet.to = packet.victim.key.reversed();
        } else if draw_source(packet, draw) == 0 {
            return 0;
        }

        claim(packet, table).into()
    }
}

separate! {
    /// Claims the port in `packet.to`, if need be from a flow that has ended.
    [sn_claim_given4, sn_claim_given6]
    fn claim_given<A>(packet: &mut Packet<A>, table: u32) -> u32 {
        let freed = |packet: &mut Packet<A>| packet.victim.rank >= rank::CLOSED && reclaim::evict(packet) != 0;
        (claim(packet, table) || (freed(packet) && claim(packet, table))).into()
    }
}

/// If another flow has the port, that is considered as a victim.
#[inline(always)]
fn claim<A: Address>(packet: &mut Packet<A>, table: u32) -> bool {
    let tcp = packet.tcp();
    let key = &mut packet.pair.reply.flow.key;
    *key = packet.to.reversed();
    // Linking looks in its own table only.
    let elsewhere = slot::is_resizing::<A>() && table::locate(key, tcp) != NONE;
    if !elsewhere && table::link(&mut packet.pair.reply, table) == LINKED {
        return true;
    }
    let at = table::locate(&mut packet.pair.reply.flow.key, tcp);
    reclaim::consider(packet, at);
    false
}

separate! {
    /// Separate, so that its keys are not on the stack during the deepest calls.
    [sn_draw4, sn_draw6]
    fn draw_source<A>(packet: &mut Packet<A>, draw: u32) -> u32 {
        pick_source(packet, draw).is_some().into()
    }
}

#[inline(always)]
fn pick_source<A: Address>(packet: &mut Packet<A>, draw: u32) -> Option<()> {
    let settings = maps::settings()?;
    packet.to.src_port = settings.snat_port(hash::scale(helpers::random(), settings.snat_ports));
    let addresses = settings.snat_addresses[usize::from(A::V6)];
    if addresses != 0 && !packet.is_egress {
        let choice = if draw < PAIRED_DRAWS {
            hash::client(&packet.tuple.src, 0)
        } else {
            helpers::random()
        };
        packet.to.src = maps::snat_address(hash::scale(choice, addresses))?;
    }
    if !packet.is_egress && settings.features & Settings::MAPPED_SOURCES == 0 {
        return Some(());
    }
    // Answers that outlive the flow would otherwise go to the object that has this port.
    let mapped = policy::frontend(&packet.to.reversed(), packet.tcp());
    mapped
        .is_none_or(|frontend| frontend.has(Frontend::UNMAPPED))
        .then_some(())
}
