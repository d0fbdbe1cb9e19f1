//! The flow table, which is smartnat's conntrack.
//!
//! A flow is two entries, one for the original direction and one for the reply. Each holds the
//! whole rewrite of its direction, and its `to`, reversed, is the other's key.
//!
//! The table is a flat array with open addressing. A key hashes to a *bucket*, which is a slot, and
//! is stored at one of [`PROBES`] quadratic probes from there. As in hopscotch hashing, the
//! bucket's `occupied` bitmap says which probes hold its keys, so a lookup reads no other slot.
//! Entries are never displaced. One compare-and-swap on `occupied` both publishes an entry and
//! proves its key unique. Readers take no lock: `State::version` works as a seqlock.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip6};

/// Slots for each flow of the stated capacity. A full table is two thirds occupied.
pub const SLOTS_PER_FLOW: u32 = 3;

/// At two thirds, all probes are taken for fewer than one key in 10^8.
pub const PROBES: u32 = 48;

/// The bits of `occupied` that mark probes. The rest count insertions, against ABA.
pub const PROBE_MASK: u64 = (1 << PROBES) - 1;

/// How far past its bucket an entry at `probe` lives.
#[inline(always)]
pub const fn distance(probe: u32) -> u32 {
    probe * (probe + 1) / 2
}

/// Slots after the last bucket, so that probing never wraps.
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
    /// The bitmap of the bucket at this slot, which has nothing to do with the entry in the slot.
    /// bpftool shows it under its released name, `residents`.
    pub occupied: u64,
    pub hop: Hop,
    pub state: State,
    /// A sum of the epochs, the time and the frame's MACs when the entry was last revalidated. The
    /// fast path uses the entry only while that sum is unchanged.
    /// bpftool shows it under its released name, `stamp`.
    pub cookie: u32,
    /// In ticks. The flow has expired once both entries have.
    pub expires: u32,
    /// The interface on which this direction arrives.
    pub ingress: u32,
    /// The TCP sequence number that this direction's sender expects next. A UDP flow keeps its first
    /// deadline here, which tells for how long it has been in use.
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

/// A direction's next hop. It is read and written as one word.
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
    /// The seqlock's counter. It rises when the slot is freed, and a reader that sees it change
    /// retries.
    pub version: u8,
}

pub mod occupancy {
    pub const FREE: u8 = 0;
    /// Being filled.
    pub const CLAIMED: u8 = 1;
    pub const LIVE: u8 = 2;
    /// Live, and one CPU is adding, moving or removing the flow. Only an original entry is locked.
    pub const LOCKED: u8 = 3;
}

pub mod flag {
    pub const TCP: u8 = 1;
    /// This is the reply entry.
    pub const REPLY: u8 = 1 << 1;
    /// UDP to port 53, which has a timeout of its own.
    pub const DNS: u8 = 1 << 2;
    /// A pod opened the flow. In the phases and flags, "client" then means that pod, and "pod" the
    /// remote end.
    pub const EGRESS: u8 = 1 << 3;
    /// On a reply entry: `hop` comes from a route, not from the source MAC of the client's packets.
    pub const ROUTED: u8 = 1 << 4;
    // The original entry keeps these for both directions.
    pub const CLIENT_FIN: u8 = 1 << 4;
    pub const POD_FIN: u8 = 1 << 5;
    pub const CLIENT_RESET: u8 = 1 << 6;
    pub const POD_RESET: u8 = 1 << 7;
    /// On both entries of a UDP flow; see [`crate::decision::provisional`].
    pub const PROVISIONAL: u8 = 1 << 7;
}

pub mod phase {
    /// Only the client has sent anything (conntrack's UNREPLIED).
    pub const OPENING: u8 = 0;
    /// The pod has replied, and the client has not yet confirmed it (conntrack's SYN_RECV).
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

    /// Both ports as the first word of a TCP or UDP header.
    #[inline(always)]
    pub fn wire_ports(&self) -> u32 {
        (u32::from(self.src_port) << 16 | u32::from(self.dst_port)).to_be()
    }

    /// One 32-bit store: two 16-bit ones would defeat store forwarding when both are loaded again.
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

impl Tuple<Ip6> {
    /// The inverse of [`Tuple::widen`].
    #[inline(always)]
    pub fn narrow<A: Address>(&self) -> Tuple<A> {
        Tuple {
            src: A::narrow(&self.src),
            dst: A::narrow(&self.dst),
            src_port: self.src_port,
            dst_port: self.dst_port,
        }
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

    /// As `==`, in one comparison.
    #[inline(always)]
    pub fn same(self, other: Self) -> bool {
        bytemuck::cast::<_, u32>(self) == bytemuck::cast::<_, u32>(other)
    }

    #[inline(always)]
    pub const fn is_provisional(self) -> bool {
        self.flags & (flag::TCP | flag::PROVISIONAL) == flag::PROVISIONAL
    }
}
