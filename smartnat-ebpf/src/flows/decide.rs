//! The slow path: tracks a packet's flow, or admits the packet and inserts a flow for it.

use smartnat_common::address::Address;
use smartnat_common::counters::Reason;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::node::Settings;
use smartnat_common::scratch::Packet;

use super::{admit, egress, insert, track};
use crate::kernel::function::global_fn;
use crate::kernel::maps::Maps;
use crate::verdict::Verdict;

/// How often a packet may lose a race with another CPU.
const ATTEMPTS: u32 = 4;

global_fn!(
    /// Decides about a packet that the fast path left, with `MISS` or `AGAIN`.
    #[symbols(sn_decide4, sn_decide6)]
    pub fn decide<A: Address>(packet: &mut Packet<A>, fast_path: Verdict) -> Verdict {
        let node_cookie = packet.cookie;
        packet.opened = false;
        let mut verdict = fast_path;
        for _ in 0..ATTEMPTS {
            if verdict == Verdict::AGAIN {
                packet.cookie = node_cookie;
                verdict = track::track(packet);
            }
            if verdict == Verdict::MISS {
                if packet.related {
                    return Verdict::PASS;
                }
                packet.cookie = node_cookie;
                verdict = admit::admit(packet);
                if verdict == Verdict::PASS && Maps.uses(Settings::EGRESS) {
                    verdict = egress::admit(packet);
                }
                if verdict == Verdict::FORWARD {
                    verdict = insert::insert(packet);
                }
            }
            if verdict != Verdict::AGAIN {
                return verdict;
            }
        }
        Verdict::drop(Reason::NoFlow)
    }
);
