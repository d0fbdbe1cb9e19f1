//! The programs' per-CPU scratch memory.
//!
//! It lives in maps because the stack is too small, and because the verifier does not track values
//! in maps. Only the clock's fields carry over from one packet to the next.

use core::hint::black_box;

use crate::address::Address;
use crate::bypass::Gateway;
use crate::counters::Usage;
use crate::decision::backlog_search::BacklogSearch;
use crate::decision::ports::Pressure;
use crate::decision::victim::Victim;
use crate::flow::{Flow, Hop, Tuple, flag};
use crate::fragment::{Early, MAX_PACKET};
use crate::lifecycle::Segment;
use crate::policy::{ClientKey, Frontend};
use crate::replica::Replica;
use crate::{TCP, clock};

/// Each CPU has hints for so many pools.
pub const POOL_HINTS: usize = 128;

/// Everything that is known about the packet at hand.
#[repr(C)]
pub struct Packet<A> {
    // What arrived.
    pub tuple: Tuple<A>,
    pub segment: Segment,
    pub protocol: u8,
    pub ttl: u8,
    pub malformed: bool,
    /// An ICMP error or a later fragment. It is translated by its flow, and does not update it.
    pub related: bool,
    /// From the IP header on.
    pub length: u32,
    /// More than one for a GRO or GSO packet.
    pub segments: u32,
    pub ingress: u32,
    /// The Ethernet addresses: destination, then source.
    pub macs: [u32; 3],
    pub now: u32,
    /// The kernel's jiffies when `now` was read.
    pub jiffies: u64,
    /// In this jiffy, this CPU has not yet revalidated a flow only because its cookie has aged.
    pub may_revalidate: bool,
    /// The cookie that a current entry has. The object's epoch is added once the object is known.
    pub cookie: u32,

    // What to do with it.
    pub to: Tuple<A>,
    pub hop: Hop,
    pub mtu: u16,
    pub object: u16,
    pub is_reply: bool,
    /// A pod opened its flow.
    pub is_egress: bool,
    /// `hop` is not known yet: look for a route through `route_ifindex`.
    pub needs_route: bool,
    /// The kernel resolves the neighbour, and `hop.mac` is not valid.
    pub via_kernel: bool,
    pub route_ifindex: u32,

    // For the slow paths.
    /// It has opened a flow.
    pub opened: bool,
    /// It is sent to a floating address.
    pub is_floating: bool,
    /// Its new flow leaves from `floating_source`.
    pub has_floating_source: bool,
    pub floating_source: A,
    /// It stands for a replica that is being imported.
    pub is_import: bool,
    pub source_port: SourcePort,
    pub frontend: Frontend,
    pub layout: Layout,
    /// The packet's own flow.
    pub pair: CtPair<A>,
    /// A candidate for eviction, or the copy that a resize makes.
    pub other: CtPair<A>,
    pub victim: Victim<A>,
    pub backlog_search: BacklogSearch,
    pub pressure: Pressure,
    /// The position of a loop whose body is a global function: a slot, an index or an offset.
    pub cursor: u32,
    /// The flow table that the new flow goes to.
    pub table: u32,
    /// Valid once the route is chosen.
    pub gateway: Gateway<A>,
}

/// The scratch memory of `sn_import`.
#[repr(C)]
pub struct Import<A> {
    pub packet: Packet<A>,
    pub replica: Replica,
}

/// Where a new flow's source port comes from. Not an enum, since map memory may hold any bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SourcePort(u32);

impl SourcePort {
    pub const RANDOM: Self = Self(0);
    /// The client's own port. If that is taken, the packet is dropped.
    pub const FIXED: Self = Self(1);
    /// The public port that is mapped to the pod's. If that is taken, a random one is used.
    pub const MAPPED: Self = Self(2);
}

/// Where the headers are. Only TC needs it.
#[repr(C)]
pub struct Layout {
    pub network: u32,
    pub transport: u32,
    /// The IP and transport headers' length.
    pub headers: u32,
    /// The offset of the ports that an ICMP error quotes.
    pub quoted_ports: u32,
    pub fragment_id: u32,
    /// The offset of `fragment_id`; zero if the packet is not a fragment.
    pub fragment_id_at: u32,
    /// In bytes.
    pub fragment_offset: u16,
    pub more_fragments: bool,
    /// "Don't fragment" is clear.
    pub may_split: bool,
    /// The hook is egress, as for a worker's replies.
    pub is_leaving: bool,
}

/// A copy of both conntrack entries of a flow.
#[repr(C)]
pub struct CtPair<A> {
    pub original: CtEntry<A>,
    pub reply: CtEntry<A>,
    /// The interface that routes to the pod. Revalidation sets it.
    pub backend_ifindex: u32,
}

/// A copy of one direction's conntrack entry, and the slot that it came from.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CtEntry<A> {
    pub flow: Flow<A>,
    pub slot: u32,
}

/// What this CPU has found in one pool of source ports.
#[repr(C)]
pub struct PoolHint {
    /// A hash of the pool, the object and the tick.
    pub key: u32,
    pub pressure: Pressure,
    /// The object's flows at that time.
    pub usage: Usage,
}

/// Buffers for a packet's bytes.
#[repr(C)]
pub struct Workspace {
    pub early: Early,
    /// Twice a packet: the verifier knows the bounds of an offset and of a length, not of their
    /// sum.
    words: [u32; 2 * MAX_PACKET / 4],
}

impl<A: Address> Packet<A> {
    /// [`flag::TCP`] or zero, which is how the flow table tells the protocols apart.
    #[inline(always)]
    pub fn tcp(&self) -> u32 {
        if self.protocol == TCP {
            flag::TCP.into()
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn is_from_pod(&self) -> bool {
        self.is_reply != self.is_egress
    }

    /// The neighbour that this packet came from.
    #[inline(always)]
    pub fn last_hop(&self) -> Hop {
        let [_, middle, last] = self.macs;
        bytemuck::cast(u64::from(middle >> 16) | u64::from(last) << 16)
    }

    /// Marks the UDP flow that is being opened. TCP is left alone.
    #[inline(always)]
    pub fn mark_provisional(&mut self) {
        if self.protocol != TCP {
            self.pair.original.flow.state.flags |= flag::PROVISIONAL;
            self.pair.reply.flow.state.flags |= flag::PROVISIONAL;
        }
    }

    /// The entry of `pair` for this packet's direction.
    #[inline(always)]
    pub fn entry(&self) -> &CtEntry<A> {
        if self.is_reply {
            &self.pair.reply
        } else {
            &self.pair.original
        }
    }

    #[inline(always)]
    pub fn client_key(&self) -> ClientKey {
        ClientKey {
            address: self.tuple.src.widen(),
            object: self.object.into(),
        }
    }
}

impl<A: Address> CtEntry<A> {
    #[inline(always)]
    pub fn tcp(&self) -> u32 {
        (self.flow.state.flags & flag::TCP).into()
    }
}

impl<A: Address> CtPair<A> {
    /// The later of the two deadlines. Each direction's packets extend only their own.
    #[inline(always)]
    pub fn expires(&self) -> u32 {
        let (original, reply) = (self.original.flow.expires, self.reply.flow.expires);
        if clock::remaining(reply, original) > 0 {
            reply
        } else {
            original
        }
    }

    /// False for a replica until this node forwards one of its requests, which sets the MTU.
    #[inline(always)]
    pub fn has_carried_requests(&self) -> bool {
        self.original.flow.mtu != 0
    }

    #[inline(always)]
    pub fn has_expired(&self, now: u32) -> bool {
        clock::remaining(self.expires(), now) < 0
    }
}

impl Workspace {
    #[inline(always)]
    pub fn words(&mut self) -> &mut [u32] {
        &mut self.words[..MAX_PACKET / 4]
    }

    /// The word that holds this byte.
    #[inline(always)]
    pub fn word_at(&mut self, offset: u32) -> Option<&mut u32> {
        self.words.get_mut(black_box(offset as usize / 4))
    }

    #[inline(always)]
    pub fn bytes_from(&self, offset: u32) -> Option<&[u8; MAX_PACKET]> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        let offset = black_box(offset as usize);
        if offset >= MAX_PACKET {
            return None;
        }
        bytes[offset..].first_chunk()
    }
}
