//! The import program: it applies other nodes' replicas to the flow table.
//!
//! Its frame holds replicas after the Ethernet header. It writes each one's outcome over its first
//! byte, and returns how many it has dealt with.

mod add;
mod merge;

use core::mem::offset_of;

use smartnat_common::address::{Address, Ip4, Ip6};
use smartnat_common::flow::flag;
use smartnat_common::replica::{self, BATCH, Outcome, Replica, kind};
use smartnat_common::scratch::{CtPair, Import};
use smartnat_common::{TCP, UDP, clock};

use super::pair;
use crate::header::ETHERNET_LEN;
use crate::kernel::function::{Scalar, global_fn};
use crate::kernel::skb::Skb;
use crate::kernel::{helpers, maps};

const SIZE: u32 = size_of::<Replica>() as u32;

/// An [`Outcome`] as a number, since a global function can return nothing else.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Step(u32);

impl Step {
    /// No outcome yet.
    const GO_ON: Self = Self(u32::MAX);

    #[inline(always)]
    const fn ends(outcome: Outcome) -> Self {
        Self(outcome as u32)
    }
}

impl Scalar for Step {
    #[inline(always)]
    fn from_u32(code: u32) -> Self {
        Self(code)
    }

    #[inline(always)]
    fn into_u32(self) -> u32 {
        self.0
    }
}

#[inline(always)]
pub fn run(skb: Skb) -> i32 {
    let (Some(v4), Some(v6)) = (maps::import_scratch::<Ip4>(), maps::import_scratch::<Ip6>())
    else {
        return -1;
    };
    for index in 0..BATCH {
        let at = ETHERNET_LEN + index * SIZE;
        let step = match skb.load::<u8>(at + offset_of!(Replica, family) as u32) {
            Some(4) => import(skb, v4, at),
            Some(_) => import(skb, v6, at),
            None => Step::ends(Outcome::Busy),
        };
        if step == Step::ends(Outcome::Busy) || skb.store(at, &(step.0 as u8)).is_none() {
            return index.cast_signed();
        }
    }
    BATCH.cast_signed()
}

global_fn!(
    #[symbols(sn_import4, sn_import6)]
    fn import<A: Address>(skb: Skb, scratch: &mut Import<A>, at: u32) -> Step {
        let bytes = bytemuck::bytes_of_mut(&mut scratch.replica);
        if skb.load_into(at, bytes, SIZE).is_none() {
            return Step::ends(Outcome::Busy);
        }
        let step = find(scratch);
        if step == Step::GO_ON {
            add::add(scratch)
        } else {
            step
        }
    }
);

global_fn!(
    /// Applies the replica to its flow, if that is here. Otherwise it may go on, with the replica's
    /// tuples in `packet.tuple` and `packet.to`.
    #[symbols(sn_import_find4, sn_import_find6)]
    fn find<A: Address>(scratch: &mut Import<A>) -> Step {
        let Import { packet, replica } = scratch;
        packet.is_import = true;
        packet.now = clock::from_nanos(helpers::nanos());
        let is_tcp = replica.state().has(flag::TCP);
        packet.protocol = if is_tcp { TCP } else { UDP };
        packet.tuple = replica.key.narrow();
        packet.to = replica.to.narrow();
        if !replica.is_removal() && clock::remaining(replica.expires, packet.now) < 0 {
            return Step::ends(Outcome::Obsolete);
        }

        packet.pair.original.flow.key = packet.tuple;
        let tcp = packet.tcp();
        let found = pair::load(&mut packet.pair, tcp);
        if found == pair::BUSY {
            return Step::ends(Outcome::Busy);
        }
        let is_here = found == pair::BY_ORIGINAL && packet.pair.original.flow.to.same(&packet.to);
        if replica.is_removal() {
            let is_meant = is_here && (replica.kind == kind::KILLED || !is_carried(&packet.pair));
            return Step::ends(if !is_meant {
                Outcome::Obsolete
            } else if pair::remove(&mut packet.pair) {
                Outcome::Removed
            } else {
                Outcome::Busy
            });
        }
        if is_here && !packet.pair.has_expired(packet.now) {
            merge::merge(scratch)
        } else {
            Step::GO_ON
        }
    }
);

#[inline(always)]
fn is_carried<A: Address>(pair: &CtPair<A>) -> bool {
    replica::carried(&pair.original.flow, &pair.reply.flow) != 0
}

/// A replica lives no longer than a flow whose last packet has just passed this node.
#[inline(always)]
fn cap_deadline(replica: &mut Replica, now: u32, timeout: u32) {
    if clock::remaining(replica.expires, now) > timeout.cast_signed() {
        replica.expires = now.wrapping_add(timeout);
    }
}
