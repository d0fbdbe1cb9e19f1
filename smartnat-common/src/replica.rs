//! A flow as it travels between nodes: out through the ring `sn_exports`, and in through the
//! program `sn_import`.
//!
//! A node *carries* a direction of a flow while that entry has a cookie. A packet sets the cookie,
//! and an import that extends the entry's deadline clears it. So the deadline of a carried entry
//! always comes from this node's own packets.

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip6};
use crate::flow::{Flow, State, Tuple, flag};

/// The most replicas in one run of `sn_import`. A test run's frame must fit a page.
pub const BATCH: u32 = 32;

/// It names no object, since their ids differ among nodes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Replica {
    /// The original direction, before and after NAT.
    pub key: Tuple<Ip6>,
    pub to: Tuple<Ip6>,
    /// In this node's ticks.
    pub expires: u32,
    /// For TCP: those of the original entry and of the reply entry. For UDP, the first is how far
    /// `expires` is past the flow's first deadline.
    pub acks: [u32; 2],
    /// The MAC that replies go to when no route leads to the client.
    pub neighbour: [u8; 6],
    /// The original entry's.
    pub flags: u8,
    pub phase: u8,
    /// 4 or 6.
    pub family: u8,
    pub kind: u8,
    /// The directions that the sender carries.
    pub carried: u8,
    pub reserved: u8,
}

/// Why a replica was sent.
pub mod kind {
    /// A scan of the table found it.
    pub const SCANNED: u8 = 0;
    /// A packet has changed its state.
    pub const CHANGED: u8 = 1;
    /// It was confirmed or revived, so earlier FINs and resets no longer count.
    pub const STARTED: u8 = 2;
    pub const KILLED: u8 = 3;
    /// It ended a while ago. A node that carries it has a later flow with the same tuples.
    pub const FORGOTTEN: u8 = 4;
}

pub mod direction {
    pub const ORIGINAL: u8 = 1;
    pub const REPLY: u8 = 1 << 1;
}

/// A record of `sn_exports`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Export {
    /// When it was written, on the monotonic clock.
    pub nanos: u64,
    pub replica: Replica,
}

/// What became of a replica. `sn_import` writes it over the replica's first byte.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Another CPU was changing the flow. The program stops at such a replica.
    Busy,
    Added,
    /// The flow was here already.
    Merged,
    Removed,
    /// The flow has ended, and there is nothing to do.
    Obsolete,
    /// A live flow of this node has one of its tuples.
    Clash,
    TableFull,
    FlowLimit,
    NoFrontend,
    SourceDenied,
    NoBackend,
    /// Its public address or its source address is not a floating one that this node serves.
    NotServed,
}

impl Outcome {
    /// In the order of their numbers.
    pub const ALL: [Self; 12] = [
        Self::Busy,
        Self::Added,
        Self::Merged,
        Self::Removed,
        Self::Obsolete,
        Self::Clash,
        Self::TableFull,
        Self::FlowLimit,
        Self::NoFrontend,
        Self::SourceDenied,
        Self::NoBackend,
        Self::NotServed,
    ];

    /// Whether another plan, or other served addresses, might let the replica in.
    pub const fn is_denial(self) -> bool {
        matches!(
            self,
            Self::NoFrontend | Self::SourceDenied | Self::NoBackend | Self::NotServed
        )
    }
}

impl Replica {
    /// Describes the flow of these two entries. It writes in place, as a program's stack is small.
    #[inline(always)]
    pub fn describe<A: Address>(&mut self, original: &Flow<A>, reply: &Flow<A>, expires: u32) {
        self.key = original.key.widen();
        self.to = original.to.widen();
        self.expires = expires;
        self.acks = if original.state.has(flag::TCP) {
            [original.ack, reply.ack]
        } else {
            [expires.wrapping_sub(original.ack), 0]
        };
        self.neighbour = reply.hop.mac;
        self.flags = original.state.flags;
        self.phase = original.state.phase;
        self.family = if A::V6 { 6 } else { 4 };
        self.kind = kind::SCANNED;
        self.carried = carried(original, reply);
        self.reserved = 0;
    }

    #[inline(always)]
    pub const fn state(&self) -> State {
        State {
            occupancy: 0,
            flags: self.flags,
            phase: self.phase,
            version: 0,
        }
    }

    /// Whether it only says that its flow is gone.
    #[inline(always)]
    pub const fn is_removal(&self) -> bool {
        matches!(self.kind, kind::KILLED | kind::FORGOTTEN)
    }
}

/// The directions of a flow that this node carries.
#[inline(always)]
pub fn carried<A>(original: &Flow<A>, reply: &Flow<A>) -> u8 {
    (u8::from(original.cookie != 0) * direction::ORIGINAL)
        | (u8::from(reply.cookie != 0) * direction::REPLY)
}

/// The size in bytes of a new `sn_exports`, on a node that is sized for so many flows. By default it
/// holds 37,000 records.
pub fn ring_size(max_flows: u32) -> u32 {
    (max_flows.clamp(1 << 12, 1 << 20) * 16).next_power_of_two()
}
