//! Keeps the host from routing on what was sent to a floating address.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::policy::NODE_OBJECT;
use smartnat_common::scratch::Packet;

use crate::kernel::maps;
use crate::verdict::Verdict;

/// The verdict on a packet that no flow and no frontend has taken.
#[inline(always)]
pub fn judge<A: Address>(packet: &mut Packet<A>) -> Verdict {
    if !maps::floating(&packet.tuple.dst).is_some_and(|entry| entry.ends_here()) {
        return Verdict::PASS;
    }
    packet.object = NODE_OBJECT;
    Verdict::drop(Reason::UnmappedPort)
}
