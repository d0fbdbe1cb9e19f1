//! What the programs tell people about single packets: recent drops, and a trace.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip6};
use crate::counters::DROP_SLOTS;
use crate::flow::Tuple;

/// How many of an object's drops are kept.
pub const RECENT: usize = 8;
/// How much of a packet a trace shows, from the IP header on.
pub const CAPTURED: usize = 256;

/// An object's latest drops: one for each source, destination and reason, in no order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RecentDrops {
    /// `spent` drops were recorded in `tick`. At most [`RECENT`] are, so a flood writes little.
    pub tick: u32,
    pub spent: u32,
    pub drops: [RecentDrop; RECENT],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RecentDrop {
    pub source: Ip6,
    pub destination: Ip6,
    pub port: u16,
    pub protocol: u8,
    pub reason: u8,
    pub tick: u32,
    /// A checksum: the fingerprint plus the tick. Entries are not locked, and may be torn.
    pub check: u32,
}

impl RecentDrop {
    /// A hash of the drop. On a collision, the later drop replaces the earlier.
    #[inline(always)]
    pub fn fingerprint(
        source: &Ip6,
        destination: &Ip6,
        port: u16,
        protocol: u8,
        reason: u8,
    ) -> u32 {
        let kind = u32::from(port) | u32::from(protocol) << 16 | u32::from(reason) << 24;
        let sum = (source.sum() as u32).wrapping_mul(0x9e37_79b1);
        let sum = sum.wrapping_add(destination.sum() as u32);
        sum.wrapping_mul(0x85eb_ca6b).wrapping_add(kind) ^ 0x736e_6174
    }

    #[inline(always)]
    pub fn has_fingerprint(&self, fingerprint: u32) -> bool {
        self.check == fingerprint.wrapping_add(self.tick)
    }

    pub fn is_whole(&self) -> bool {
        self.has_fingerprint(Self::fingerprint(
            &self.source,
            &self.destination,
            self.port,
            self.protocol,
            self.reason,
        ))
    }
}

/// The one entry of `sn_trace`: which packets `smartnat trace` wants. Zeros want none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Trace {
    /// A bit for each reason, and for [`Event::OPENED`].
    pub outcomes: u32,
    /// The reader keeps moving this tick ahead, so a trace ends even if the reader is killed.
    pub until: u32,
    /// The most events for each CPU and tick.
    pub per_tick: u32,
    /// The object's id plus one. Zero matches any, here and in the next two.
    pub object: u32,
    pub port: u16,
    pub protocol: u16,
    pub source: Masked,
    pub destination: Masked,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Masked {
    pub address: Ip6,
    pub mask: Ip6,
}

impl Masked {
    #[inline(always)]
    pub fn holds(&self, address: &Ip6) -> bool {
        let differs = |i: usize| (address.word(i) ^ self.address.word(i)) & self.mask.word(i);
        differs(0) | differs(1) | differs(2) | differs(3) == 0
    }
}

/// Per CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TraceBudget {
    pub tick: u32,
    pub spent: u32,
    /// Wanted events that were over the rate, or found the ring full.
    pub lost: u64,
}

/// A record in the ring `sn_events`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// On the monotonic clock.
    pub nanos: u64,
    pub tuple: Tuple<Ip6>,
    /// What a new flow's packets become.
    pub to: Tuple<Ip6>,
    /// A reason, or [`Event::OPENED`].
    pub outcome: u32,
    pub ingress: u32,
    pub length: u32,
    pub captured: u32,
    pub object: u16,
    pub protocol: u8,
    pub by_xdp: u8,
    pub reserved: u32,
    pub packet: [u8; CAPTURED],
}

impl Event {
    pub const OPENED: u32 = DROP_SLOTS as u32;
}
