//! Keeps the kernel's neighbour entries fresh.
//!
//! The kernel probes only the neighbours that it sends to. It would never notice that one which
//! only gets redirected packets has died or changed its MAC. So now and then a packet goes through
//! the kernel's own output path.

use core::time::Duration;

use smartnat_common::address::Address;
use smartnat_common::clock;
use smartnat_common::flow::Hop;
use smartnat_common::scratch::Packet;

use crate::kernel::maps;

const CONFIRM_EVERY: u32 = clock::ticks(Duration::from_secs(15));

/// Whether this packet is to go through the kernel. If so, TC restarts the timer; XDP leaves both
/// the packet and the timer to TC.
#[inline(always)]
pub fn takes_confirmation<A: Address>(packet: &Packet<A>, in_xdp: bool) -> bool {
    let due = is_due(packet.hop, packet.now);
    if let Some(last) = maps::confirmed(packet.hop)
        && (last.get() == 0 || (due && !in_xdp))
    {
        last.set(packet.now);
    }
    due
}

/// Whether the neighbour's timer has run out. It starts at the neighbour's first use.
#[inline(always)]
pub fn is_due(hop: Hop, now: u32) -> bool {
    let last = maps::confirmed(hop).map_or(0, |last| last.get());
    last != 0 && now.wrapping_sub(last) > CONFIRM_EVERY
}
