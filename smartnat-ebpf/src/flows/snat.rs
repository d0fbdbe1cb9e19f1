//! Claims a source address and port for a new flow.
//!
//! A port is free if no entry has the reply's tuple as its key, so linking the reply entry claims
//! it. After a failed claim, `packet.cursor` is the slot of the entry that has the port, or `NONE`.

use smartnat_common::address::Address;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::decision::{backend, frontend, ports};
use smartnat_common::hash;
use smartnat_common::node::Settings;
use smartnat_common::policy::Frontend;
use smartnat_common::scratch::Packet;

use super::free_port;
use super::table::{self, LINKED};
use crate::kernel::function::global_fn;
use crate::kernel::helpers;
use crate::kernel::maps::{self, Maps};
use crate::kernel::slot::{self, NONE};

/// So many draws keep to the SNAT address that the client's address hashes to.
const PAIRED_DRAWS: u32 = 32;

global_fn!(
    /// Claims the source in `packet.to`.
    #[symbols(sn_claim_given4, sn_claim_given6)]
    pub fn claim_given<A: Address>(packet: &mut Packet<A>) -> bool {
        claim(packet, false)
    }
);

global_fn!(
    /// Claims a random port, or that of `packet.victim` if the `last` step was to free it.
    #[symbols(sn_claim_drawn4, sn_claim_drawn6)]
    pub fn claim_drawn<A: Address>(packet: &mut Packet<A>, draw: u32, last: u32) -> bool {
        let freed = last == free_port::FREED;
        if freed {
            packet.to = packet.victim.key.reversed();
        } else if !draw_source(packet, draw) {
            packet.cursor = NONE;
            return false;
        }
        claim(packet, draw != 0 && !freed)
    }
);

/// A lookup finds a port that is `likely_taken` at half the cost of a failed link.
#[inline(always)]
fn claim<A: Address>(packet: &mut Packet<A>, likely_taken: bool) -> bool {
    let (tcp, reply) = (packet.tcp(), &mut packet.pair.reply);
    reply.flow.key = packet.to.reversed();
    // `link` looks for duplicates only in its own table, and a resize has two.
    if likely_taken || slot::is_resizing::<A>() {
        packet.cursor = table::locate(&mut reply.flow.key, tcp);
        if packet.cursor != NONE {
            return false;
        }
    }
    if table::link(reply, packet.table) == LINKED {
        return true;
    }
    packet.cursor = table::locate(&mut reply.flow.key, tcp);
    false
}

global_fn!(
    /// Sets the source in `packet.to`, and returns whether it is usable. It is global to keep its
    /// map keys out of the frame that calls `link`.
    #[symbols(sn_draw4, sn_draw6)]
    fn draw_source<A: Address>(packet: &mut Packet<A>, draw: u32) -> bool {
        let Some(settings) = maps::settings() else {
            return false;
        };
        let flows = Maps.flows(packet.object).unwrap_or(0);
        let index = ports::draw(settings, flows, draw, helpers::random());
        packet.to.src_port = settings.snat_port(index);
        let addresses = settings.snat_addresses[usize::from(A::V6)];
        if addresses != 0 && !packet.is_egress && !packet.has_floating_source {
            let index = if draw < PAIRED_DRAWS {
                backend::by_address(&packet.tuple.src, addresses)
            } else {
                hash::scale(helpers::random(), addresses)
            };
            let Some(address) = maps::snat_address(index) else {
                return false;
            };
            packet.to.src = address;
        }
        if !packet.is_egress && settings.features & Settings::MAPPED_SOURCES == 0 {
            return true;
        }
        // Skip a port that has a frontend: replies that outlive the flow would go to its object.
        let mapped = frontend::by_destination(Maps, &packet.to.reversed(), packet.tcp());
        // Without `black_box`, LLVM tests the flags of a `None` too, and the verifier refuses that.
        mapped.is_none_or(|found| core::hint::black_box(found.has(Frontend::UNMAPPED)))
    }
);
