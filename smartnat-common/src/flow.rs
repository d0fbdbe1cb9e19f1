//! The flow table's entries.
//!
//! A flow is two entries, the request half and the reply half. Each holds the whole rewrite of its
//! direction, and its `to`, reversed, is the other's key.
//!
//! The table is a flat array. A key hashes to its *home* slot and lives at one of [`PROBES`] places
//! near it. The home's `occupied` has a bit for each place in use, so a lookup reads no slot in
//! vain, and one compare-and-swap on it both publishes an entry and proves its key unique.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip6};

/// Slots for each flow of the stated capacity. A full table is two thirds occupied.
pub const SLOTS_PER_FLOW: u32 = 3;

/// At two thirds, all of these places are taken for fewer than one key in 10^8.
pub const PROBES: u32 = 48;

/// The bits of `occupied` that mark places. The rest count insertions.
pub const PROBE_MASK: u64 = (1 << PROBES) - 1;

/// How far past its home an entry at `probe` lives.
#[inline(always)]
pub const fn distance(probe: u32) -> u32 {
    probe * (probe + 1) / 2
}

/// Slots after the last home, so that probing never wraps.
pub const OVERHANG: u32 = distance(PROBES - 1);

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple<A> {
    pub src: A,
    pub dst: A,
    pub src_port: u16,
    pub dst_port: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow<A> {
    /// Belongs to the slot as a home, not to the entry that lives in it. bpftool shows it under its
    /// released name, `residents`.
    pub occupied: u64,
    pub hop: Hop,
    pub state: State,
    /// The epochs and link-layer addresses under which the source, the backend and `hop` were
    /// last checked. bpftool shows it under its released name, `stamp`.
    pub cookie: u32,
    /// The flow lives while either half's deadline lies ahead.
    pub expires: u32,
    /// The interface on which this direction arrives.
    pub ingress: u32,
    /// The TCP sequence number that this direction's sender expects next.
    pub ack: u32,
    pub object: u16,
    pub mtu: u16,
    pub key: Tuple<A>,
    pub to: Tuple<A>,
}

/// An IPv6 entry, padded to two cache lines.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WideFlow {
    pub flow: Flow<Ip6>,
    pub reserved: [u64; 2],
}

/// Where a direction's packets go. It is read and written as one word.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Hop {
    pub mac: [u8; 6],
    /// An index into `sn_devices`.
    pub device: u16,
}

/// Read and swapped as one word.
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct State {
    pub occupancy: u8,
    pub flags: u8,
    pub phase: u8,
    /// Rises when the slot is freed, which shows a reader that what it read may be torn.
    pub version: u8,
}

pub mod occupancy {
    pub const FREE: u8 = 0;
    /// Being filled.
    pub const CLAIMED: u8 = 1;
    pub const LIVE: u8 = 2;
    /// Live, while one CPU adds, moves or removes the pair. Only a request half is ever held.
    pub const HELD: u8 = 3;
}

pub mod flag {
    pub const TCP: u8 = 1;
    /// This is the reply half.
    pub const REPLY: u8 = 1 << 1;
    /// UDP to port 53, which has a timeout of its own.
    pub const DNS: u8 = 1 << 2;
    /// A pod opened the flow, so it has the part that the phases and flags here give the client.
    pub const EGRESS: u8 = 1 << 3;
    /// On a reply half: `hop` comes from a route, not from the request's link-layer source.
    pub const ROUTED: u8 = 1 << 4;
    // The request half keeps these for both sides.
    pub const CLIENT_FIN: u8 = 1 << 4;
    pub const POD_FIN: u8 = 1 << 5;
    pub const CLIENT_RESET: u8 = 1 << 6;
    pub const POD_RESET: u8 = 1 << 7;
}

pub mod phase {
    /// Only the client has spoken.
    pub const OPENING: u8 = 0;
    /// The pod has answered, and the client has not yet shown that it heard.
    pub const ANSWERED: u8 = 1;
    pub const ESTABLISHED: u8 = 2;
    pub const CLOSED: u8 = 3;
}

impl<A: Address> Tuple<A> {
    #[inline(always)]
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self {
            src: self.dst,
            dst: self.src,
            src_port: self.dst_port,
            dst_port: self.src_port,
        }
    }

    #[inline(always)]
    pub fn widen(&self) -> Tuple<Ip6> {
        Tuple {
            src: self.src.widen(),
            dst: self.dst.widen(),
            src_port: self.src_port,
            dst_port: self.dst_port,
        }
    }

    #[inline(always)]
    pub fn ports(&self) -> u32 {
        u32::from(self.src_port) | u32::from(self.dst_port) << 16
    }

    /// Both ports as they lie in a packet.
    #[inline(always)]
    pub fn wire_ports(&self) -> u32 {
        (u32::from(self.src_port) << 16 | u32::from(self.dst_port)).to_be()
    }

    /// One store, since a load of both ports would have to wait for two.
    #[inline(always)]
    pub fn set_wire_ports(&mut self, word: u32) {
        let words: &mut [u32] = bytemuck::cast_slice_mut(core::slice::from_mut(self));
        words[2 * A::WORDS] = u32::from_be(word).rotate_left(16);
    }

    /// Both addresses' part of an Internet checksum.
    #[inline(always)]
    pub fn address_sum(&self) -> u64 {
        self.src.sum() + self.dst.sum()
    }

    #[inline(always)]
    pub fn same(&self, other: &Self) -> bool {
        let addresses = self.src.difference(&other.src) | self.dst.difference(&other.dst);
        addresses | (self.ports() ^ other.ports()) == 0
    }
}

impl State {
    #[inline(always)]
    pub const fn has(self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub const fn is_live(self) -> bool {
        self.occupancy >= occupancy::LIVE
    }
}
