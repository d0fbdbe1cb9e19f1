//! Flows: finding, following, opening and ending them. Nothing here knows the hook.

pub mod backend;
mod egress;
pub mod established;
mod limits;
mod open;
mod pair;
pub mod policy;
pub mod recall;
mod reclaim;
mod snat;
mod table;
pub mod tend;
mod track;

use smartnat_common::counters::Reason;
use smartnat_common::node::Settings;

pub use self::track::follow_client;
use crate::kernel::function::separate;
use crate::packet::Packet;
use crate::verdict::Verdict;

/// How often a packet may lose a race with another CPU.
const ATTEMPTS: u32 = 4;

separate! {
    /// Judges a packet that [`established::follow`] could not; `hint` is what that returned.
    [sn_decide4, sn_decide6]
    pub fn decide<A>(packet: &mut Packet<A>, hint: u32) -> Verdict {
        let base = packet.cookie;
        packet.opened = false;
        let mut verdict = Verdict::from(hint);
        for _ in 0..ATTEMPTS {
            if verdict == Verdict::AGAIN {
                packet.cookie = base;
                verdict = track::track(packet);
            }
            if verdict == Verdict::UNKNOWN {
                if packet.related {
                    return Verdict::PASS;
                }
                packet.cookie = base;
                verdict = open::admit(packet);
                if verdict == Verdict::PASS && policy::uses(Settings::EGRESS) {
                    verdict = egress::admit(packet);
                }
                if verdict == Verdict::FORWARD {
                    verdict = open::insert(packet);
                }
            }
            if verdict != Verdict::AGAIN {
                return verdict;
            }
        }
        Verdict::drop(Reason::NoFlow)
    }
}
