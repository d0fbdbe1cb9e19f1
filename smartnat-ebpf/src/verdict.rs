//! What becomes of a packet, and the counter that records it.

use aya_log_ebpf::debug;
use smartnat_common::address::Address;
use smartnat_common::counters::{DROP_SLOTS, Reason};
use smartnat_common::scratch::Packet;

use crate::kernel::function::Scalar;
use crate::kernel::maps;
use crate::kernel::ring::Capture;
use crate::trace;

/// A number rather than an enum, since a global function can return nothing else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Verdict(u32);

impl Verdict {
    /// Not ours: it goes on untouched.
    pub const PASS: Self = Self(0);
    pub const FORWARD: Self = Self(1);
    /// The flow table has no flow for it. Never final.
    pub const MISS: Self = Self(2);
    /// It needs the slow path, or another CPU changed its flow meanwhile. Never final.
    pub const AGAIN: Self = Self(3);
    /// It is for a port of the edge, and goes to the host with no flow.
    pub const EDGE: Self = Self(4);

    const DROP: u32 = 1 << 8;
    const REJECT: u32 = 1 << 9;

    #[inline(always)]
    pub const fn drop(reason: Reason) -> Self {
        Self(Self::DROP | reason as u32)
    }

    /// A drop with a TCP reset or an ICMP error to the sender.
    #[inline(always)]
    pub const fn reject(reason: Reason) -> Self {
        Self(Self::DROP | Self::REJECT | reason as u32)
    }

    #[inline(always)]
    pub const fn is_drop(self) -> bool {
        self.0 & Self::DROP != 0
    }

    #[inline(always)]
    pub const fn is_reject(self) -> bool {
        self.0 & Self::REJECT != 0
    }

    #[inline(always)]
    pub const fn silent(self) -> Self {
        Self(self.0 & !Self::REJECT)
    }
}

impl Scalar for Verdict {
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
pub fn count_drop<A: Address>(capture: impl Capture, packet: &mut Packet<A>, verdict: Verdict) {
    let reason = verdict.0 as usize % DROP_SLOTS;
    if let Some(counters) = maps::counters(packet.object) {
        counters.dropped.slots()[reason] += u64::from(packet.segments);
    }
    trace::dropped(capture, packet, reason as u32);
    log_drop(
        packet.object.into(),
        reason as u32,
        packet.ingress,
        packet.tuple.ports(),
    );
}

#[inline(always)]
pub fn count_forward<A: Address>(packet: &Packet<A>, bytes: u32, by_xdp: bool) {
    let Some(counters) = maps::counters(packet.object) else {
        return;
    };
    let packets = u64::from(packet.segments);
    if packet.is_from_pod() {
        counters.packets_out += packets;
        counters.bytes_out += u64::from(bytes);
    } else {
        counters.packets_in += packets;
        counters.bytes_in += u64::from(bytes);
    }
    if by_xdp {
        counters.packets_xdp += packets;
    }
}

/// The level is a constant at load time, so the verifier removes this body when logging is off.
#[inline(never)]
fn log_drop(object: u32, reason: u32, ingress: u32, ports: u32) {
    debug!(
        (),
        "dropped: object {} reason {} interface {} port {} to {}",
        object,
        reason,
        ingress,
        ports & 0xffff,
        ports >> 16
    );
}
