//! What the programs count for each object.

use bytemuck::{Pod, Zeroable};

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident $field:ident,)*) => {
        /// Why a packet was dropped.
        #[repr(u32)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($(#[$doc])* $variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)*
                }
            }
        }

        /// One count for each [`Reason`], in its order.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
        pub struct Drops {
            $(pub $field: u64,)*
            pub reserved: [u64; DROP_SLOTS - Reason::ALL.len()],
        }
    };
}

pub const DROP_SLOTS: usize = 16;

reasons! {
    /// The source is not in the object's list.
    SourceDenied source_denied,
    /// No backend takes new flows, or this flow's backend is gone.
    NoBackend no_backend,
    /// A TCP segment that belongs to no flow and does not open one.
    NoFlow no_flow,
    /// No source port is free toward the chosen backend.
    SnatExhausted snat_exhausted,
    /// The flow table has no room for this object.
    TableFull table_full,
    /// The object has as many flows as it may.
    FlowLimit flow_limit,
    /// The object or the source opens flows faster than it may.
    RateLimited rate_limited,
    /// No object has this port or protocol of a dedicated or floating address.
    UnmappedPort unmapped_port,
    /// The node has no route to the pod or the client.
    NoRoute no_route,
    /// The packet exceeds the next link's MTU and may not be split.
    TooBig too_big,
    /// The packet has no hops left.
    TtlExpired ttl_expired,
    /// The headers are cut short or contradict each other.
    Malformed malformed,
    /// A fragment that overlaps the transport header of its datagram.
    Fragment fragment,
    /// The object holds the port but is not valid.
    Withdrawn withdrawn,
}

/// Per CPU. "In" is from clients to pods, and bytes start at the IP header.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Counters {
    pub packets_in: u64,
    pub bytes_in: u64,
    pub packets_out: u64,
    pub bytes_out: u64,
    /// The packets of both directions that XDP forwarded. TC forwarded the rest.
    pub packets_xdp: u64,
    pub flows_total: u64,
    pub dropped: Drops,
}

/// The flows in the table now. All CPUs share it, and change it atomically.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Usage {
    pub flows: u32,
    /// Those of `flows` that are closed, and stay only to forward retransmissions.
    pub closed: u32,
}

impl Usage {
    /// The flows that count toward `maxFlows`.
    #[inline(always)]
    pub const fn active(self) -> u32 {
        self.flows.saturating_sub(self.closed)
    }
}

impl Drops {
    #[inline(always)]
    pub fn slots(&mut self) -> &mut [u64; DROP_SLOTS] {
        bytemuck::cast_mut(self)
    }

    pub fn of(mut self, reason: Reason) -> u64 {
        self.slots()[reason as usize]
    }
}
