//! The maps about floating addresses: those that smartnat announces itself, and that are on no
//! interface. The agent's election writes them, and they keep working while no agent runs.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip6};
use crate::clock;

pub const MAX_FLOATING: u32 = 65_536;
pub const MAX_PEERS: u32 = 4096;

/// A liveness probe is a UDP payload of this length that starts with [`PROBE_REQUEST`]. The TC
/// program sends it back, with [`PROBE_REPLY`] in place of those bytes.
pub const PROBE_LEN: usize = 32;
pub const PROBE_REQUEST: [u8; 8] = *b"snatping";
pub const PROBE_REPLY: [u8; 8] = *b"snatpong";

/// The value of an address in `sn_floating`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Floating {
    /// The interface that its traffic comes in on, and on which neighbours are answered.
    pub ifindex: u32,
    pub flags: u32,
    /// For a public address: the source of its new flows. Zeros use that of the route to the pod.
    pub source: Ip6,
    /// The programs set it to one when another host claims the address on that interface.
    pub has_rival: u16,
    /// That host's MAC.
    pub rival: [u8; 6],
    /// No program reads the rest. A restarted agent takes its part in the election from it.
    pub since: u64,
    pub term: u32,
    pub cause: u16,
    pub method: u16,
    pub pool: u32,
    pub reserved: [u32; 3],
}

impl Floating {
    /// The address is smartnat's, so its packets are handled. Without this flag it is only being
    /// probed, and may be another host's.
    pub const SERVED: u32 = 1;
    /// This node draws its traffic. While no agent runs, a rival makes the programs clear this.
    pub const ANNOUNCED: u32 = 1 << 1;
    /// While it is announced, ARP and NDP are answered.
    pub const ON_LINK: u32 = 1 << 2;
    /// It is an address of source NAT, not a public one.
    pub const SOURCE: u32 = 1 << 3;
    /// It is the source address that this node opens its flows from.
    pub const HOME: u32 = 1 << 4;
    /// Its hook has not succeeded since this node took it.
    pub const PENDING: u32 = 1 << 5;

    #[inline(always)]
    pub const fn has(&self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub const fn is_announced(&self) -> bool {
        self.has(Self::SERVED) && self.has(Self::ANNOUNCED)
    }

    /// Packets to it end at this node, whether or not an object takes them. Those to another
    /// node's source address are a local pod's replies, and must go on.
    #[inline(always)]
    pub const fn ends_here(&self) -> bool {
        self.has(Self::SERVED) && (self.has(Self::ANNOUNCED) || !self.has(Self::SOURCE))
    }

    #[inline(always)]
    pub fn source<A: Address>(&self) -> Option<A> {
        Some(A::narrow(&self.source)).filter(A::is_unicast)
    }
}

/// The one entry of `sn_failover`. Times are in ticks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Failover {
    /// Until then an agent takes part in the election, and the programs leave rivals to it.
    pub agent_until: u32,
    /// Until then a segment without a flow gets no reset, since its replica may be on its way.
    pub quiet_until: u32,
    /// Which flows the programs export for replication.
    pub export: u32,
    pub reserved: [u32; 13],
}

impl Failover {
    pub const EXPORT_NONE: u32 = 0;
    pub const EXPORT_CONFIRMED: u32 = 1;
    /// Also those that only the pod has answered, so that a drain loses no handshake.
    pub const EXPORT_ANSWERED: u32 = 2;

    #[inline(always)]
    pub const fn has_agent(&self, now: u32) -> bool {
        clock::remaining(self.agent_until, now) > 0
    }

    #[inline(always)]
    pub const fn is_quiet(&self, now: u32) -> bool {
        clock::remaining(self.quiet_until, now) > 0
    }
}
