//! The working memory for one packet.
//!
//! It lives in a per-CPU map and not on the stack, which is too small, and where the verifier
//! would follow every value. Only the clock's fields carry over from one packet to the next.

use smartnat_common::address::Address;
use smartnat_common::flow::{Flow, Hop, Tuple, flag};
use smartnat_common::lifecycle::Segment;
use smartnat_common::node::Settings;
use smartnat_common::{TCP, clock, policy};

use crate::kernel::helpers;

/// A cookie ages once in 2^9 ticks (34 s), so that flows check their next hop while no agent runs.
const AGE_SHIFT: u32 = 9;
/// That changes only so many of its top bits.
pub const AGE_BITS: u32 = 3;

#[repr(C)]
pub struct Packet<A> {
    // What arrived.
    pub tuple: Tuple<A>,
    pub segment: Segment,
    pub protocol: u8,
    pub ttl: u8,
    pub malformed: bool,
    /// It follows a flow without being a step in it: an ICMP error, or a later fragment.
    pub related: bool,
    /// From the IP header on.
    pub length: u32,
    /// More than one if the kernel has merged them.
    pub segments: u32,
    pub ingress: u32,
    /// The link-layer header: destination, then source.
    pub macs: [u32; 3],
    pub now: u32,
    /// The kernel's count of timer interrupts when `now` was read.
    jiffies: u64,
    /// No flow has been checked for its age alone since then.
    pub may_recheck: bool,
    /// What an entry's cookie should be. It lacks the object's epoch until the object is known.
    pub cookie: u32,

    // What to do with it.
    pub to: Tuple<A>,
    pub hop: Hop,
    pub mtu: u16,
    pub object: u16,
    pub is_reply: bool,
    /// A pod opened its flow.
    pub is_egress: bool,
    /// `hop` is not known yet: look for a route through the interface `toward`.
    pub needs_route: bool,
    /// The kernel finds the neighbour, and `hop.mac` means nothing.
    pub via_kernel: bool,
    pub toward: u32,

    // For the slow paths.
    /// It has opened a flow.
    pub opened: bool,
    pub source_port: SourcePort,
    pub frontend: policy::Frontend,
    pub layout: Layout,
    pub pair: Pair<A>,
    pub other: Pair<A>,
    pub victim: Victim<A>,
    /// The slot or port that a search tries next.
    pub cursor: u32,
}

/// Where a new flow's source port comes from. Not an enum, since map memory may hold any bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SourcePort(u32);

impl SourcePort {
    pub const DRAWN: Self = Self(0);
    /// It is the client's own, and no other will do.
    pub const FIXED: Self = Self(1);
    /// It is the public port of the pod's, unless another flow to the same far end has that.
    pub const MAPPED: Self = Self(2);
}

/// Where the headers are. Only TC needs it.
#[repr(C)]
pub struct Layout {
    pub network: u32,
    pub transport: u32,
    /// The IP and transport headers' length.
    pub headers: u32,
    /// Where the ports are that an ICMP error quotes.
    pub quoted_ports: u32,
    pub fragment_id: u32,
    /// Where `fragment_id` is; zero if the packet is not a fragment.
    pub fragment_id_at: u32,
    /// In bytes.
    pub fragment_offset: u16,
    pub more_fragments: bool,
    pub may_split: bool,
}

/// A copy of a flow, and where its halves are.
#[repr(C)]
pub struct Pair<A> {
    pub request: Half<A>,
    pub reply: Half<A>,
    /// The interface that routes to the backend, after a review.
    pub backend_ifindex: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Half<A> {
    pub flow: Flow<A>,
    pub at: u32,
}

/// The flow that a search would give up first, of those it has seen.
#[repr(C)]
pub struct Victim<A> {
    pub key: Tuple<A>,
    pub tcp: u32,
    pub rank: u32,
    pub expires: u32,
}

impl<A: Address> Packet<A> {
    /// Clears what the last packet left.
    #[inline(always)]
    pub fn begin(&mut self, settings: &Settings, ingress: u32, macs: [u32; 3]) {
        self.malformed = false;
        self.related = false;
        self.needs_route = false;
        self.via_kernel = false;
        self.segments = 1;
        self.object = policy::NODE_OBJECT;
        self.ingress = ingress;
        self.macs = macs;
        let jiffies = helpers::jiffies();
        if self.jiffies != jiffies {
            (self.jiffies, self.now) = (jiffies, clock::from_nanos(helpers::nanos()));
            self.may_recheck = true;
        }

        // A packet from another neighbour misses the cookie, and its sender cannot tell by how much.
        let keyed = |i: usize| u64::from(macs[i].wrapping_add(settings.secret[i]));
        let link = (keyed(0) * keyed(1)) ^ (keyed(2) * u64::from(settings.secret[3]));
        self.cookie = (settings.epoch)
            .wrapping_add(self.now >> AGE_SHIFT << (u32::BITS - AGE_BITS))
            .wrapping_add((link >> 24) as u32);
    }

    /// The protocol as a flow's flags hold it.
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

    /// The way back to the neighbour that this packet came from.
    #[inline(always)]
    pub fn last_hop(&self) -> Hop {
        let [_, middle, last] = self.macs;
        bytemuck::cast(u64::from(middle >> 16) | u64::from(last) << 16)
    }

    /// The half of `pair` that this packet travels.
    #[inline(always)]
    pub fn own(&self) -> &Half<A> {
        if self.is_reply {
            &self.pair.reply
        } else {
            &self.pair.request
        }
    }
}

impl<A: Address> Half<A> {
    #[inline(always)]
    pub fn tcp(&self) -> u32 {
        (self.flow.state.flags & flag::TCP).into()
    }
}

impl<A: Address> Pair<A> {
    #[inline(always)]
    pub fn has_expired(&self, now: u32) -> bool {
        clock::remaining(self.request.flow.expires, now) < 0
            && clock::remaining(self.reply.flow.expires, now) < 0
    }
}
