//! The maps that say what is published: frontends, and the sets that they refer to.
//!
//! A set is never edited. The agent writes a new one under a new id and switches the frontend.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;

/// The object that is charged with drops which belong to no other.
pub const NODE_OBJECT: u16 = 0;

/// Object ids on one node, with the node's own.
pub const OBJECT_IDS: u32 = 16_384;

/// The size of a new `sn_counters`, on a node that is sized for so many flows. Each id costs 176 bytes
/// on every CPU, so higher ids get their counters only while they are in use, in `sn_more_counts`.
/// That costs their packets a hash lookup.
pub fn preallocated_counters(max_flows: u32) -> u32 {
    (max_flows / 128).clamp(512, 2048)
}

/// The programs cache frontends and backends for at most 2^this ticks.
pub const CACHE_SHIFT: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct FrontendKey {
    pub address: Ip6,
    pub port: u16,
    pub protocol: u8,
    /// 4 or 6. Without it, an IPv6 packet to an IPv4-mapped address would match.
    pub family: u8,
}

/// The data of a key in the `sn_ranges` trie, which holds the frontends of more than one port.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RangeKey {
    pub address: Ip6,
    pub family: u8,
    pub protocol: u8,
    /// High byte first, as a trie needs it.
    pub port: [u8; 2],
}

impl FrontendKey {
    /// Added to `family` for egress: the key matches a packet's source, which is a pod.
    pub const BY_SOURCE: u8 = 128;
}

impl RangeKey {
    pub const BITS_BEFORE_PORT: u32 = 144;
    pub const ALL_BITS: u32 = Self::BITS_BEFORE_PORT + u16::BITS;
}

impl From<FrontendKey> for RangeKey {
    #[inline(always)]
    fn from(key: FrontendKey) -> Self {
        Self {
            address: key.address,
            family: key.family,
            protocol: key.protocol,
            port: key.port.to_be_bytes(),
        }
    }
}

impl From<RangeKey> for FrontendKey {
    fn from(key: RangeKey) -> Self {
        Self {
            address: key.address,
            family: key.family,
            protocol: key.protocol,
            port: u16::from_be_bytes(key.port),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Frontend {
    pub object: u16,
    pub flags: u16,
    /// A set in `sn_sources`. Without [`Frontend::OPEN`], zero admits nobody.
    pub sources: u32,
    /// A set in `sn_backends` and `sn_members`.
    pub backends: u32,
    /// How many of that set take new flows.
    pub active: u32,
    /// The first port of the range. It maps to a backend's `port`, and later ones keep their
    /// offset.
    pub first_port: u16,
    /// The prefix length at which the prefilter holds the set `sources`. Zero if it does not.
    /// bpftool shows it under its released name, `sieve`.
    pub prefilter: u16,
    pub reserved: [u16; 2],
}

impl Frontend {
    /// Every source is allowed.
    pub const OPEN: u16 = 1;
    pub const WITHDRAWN: u16 = 1 << 1;
    /// The catch-all of a dedicated address, for the ports that no other frontend has.
    pub const UNMAPPED: u16 = 1 << 2;
    pub const AFFINITY: u16 = 1 << 3;
    pub const PRESERVE_CLIENT: u16 = 1 << 4;
    /// The clients in `sn_insiders` get source NAT all the same, whichever node has the pod.
    pub const HIDE_INSIDERS: u16 = 1 << 5;
    /// A port of the edge. Admitted packets go to the host, with no flow.
    pub const EDGE: u16 = 1 << 6;

    #[inline(always)]
    pub const fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub const fn offset(&self, port: u16) -> u16 {
        port.wrapping_sub(self.first_port)
    }

    /// Maps a port of this frontend into the range that starts at `first`.
    #[inline(always)]
    pub const fn translate_port(&self, port: u16, first: u16) -> u16 {
        first.wrapping_add(self.offset(port))
    }
}

/// The data of a key in the `sn_sources` trie. The prefix length counts `set` too.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Source {
    pub set: u32,
    pub address: Ip6,
}

impl Source {
    pub const SET_BITS: u32 = 32;
    pub const ALL_BITS: u32 = Self::SET_BITS + 128;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct BackendKey {
    pub set: u32,
    pub index: u32,
}

/// A pod that takes new flows.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Backend {
    pub address: Ip6,
    /// The source address of the node's route to it.
    pub source: Ip6,
    pub port: u16,
    pub reserved: u16,
}

/// A pod that may keep its flows. The value is the interface that routes to it, or zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct MemberKey {
    pub set: u32,
    pub address: Ip6,
    pub port: u16,
    pub reserved: u16,
}

/// One source of one object.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ClientKey {
    pub address: Ip6,
    pub object: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Affinity {
    pub pod: Ip6,
    /// A hint: the pod's index in the backend set when it was last used.
    pub index: u32,
    pub expires: u32,
}

/// An object's epoch, timeouts and limits. Timeouts are in clock ticks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ObjectConfig {
    /// Rises after each change of the object's frontends, so that its flows are revalidated.
    pub epoch: u32,
    pub tcp_timeout: u32,
    pub udp_timeout: u32,
    pub dns_timeout: u32,
    /// Zero is no limit, in these three.
    pub max_flows: u32,
    /// GCRA emission intervals in nanoseconds: for the whole object, and for one source.
    pub flow_interval: u32,
    pub source_interval: u32,
    /// How long a client stays tied to its pod. Zero is Kubernetes' default.
    pub affinity_timeout: u32,
}

/// `kind/namespace/name`, padded with zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Name {
    /// Signed, which the build marks as text for bpftool.
    pub name: [i8; 384],
}
