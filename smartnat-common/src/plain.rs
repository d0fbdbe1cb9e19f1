//! Declares which types may cross into the kernel, and fixes their sizes.

#![expect(unsafe_code, reason = "marker traits for plain bytes")]

use bytemuck::{Pod, Zeroable};

use crate::address::{Address, Ip4, Ip6};
use crate::bfd::{BfdKey, BfdSession};
use crate::bypass::Bypass;
use crate::counters::{Counters, Usage};
use crate::floating::{Failover, Floating};
use crate::flow::{Flow, Hop, State, Tuple, WideFlow};
use crate::fragment::{Datagram, DatagramKey};
use crate::node::{Device, FlowOp, RouteKey, Settings};
use crate::policy::{
    Affinity, Backend, BackendKey, ClientKey, Frontend, FrontendKey, MemberKey, Name, ObjectConfig,
    RangeKey, Source,
};
use crate::replica::{Export, Replica};
use crate::return_path::{
    GatewayKey, ReturnCounters, ReturnFlow, ReturnGateway, ReturnKey, ReturnPath, ReturnSettings,
};
use crate::rule::Rule;
use crate::slots::{PageKey, SlotBitmap, SlotPage};
use crate::trace::{Event, RecentDrops, Trace, TraceBudget};

// SAFETY: its fields are `Pod`, and the sizes below leave no room for padding.
unsafe impl<A: Address> Zeroable for Tuple<A> {}
// SAFETY: as above.
unsafe impl<A: Address> Pod for Tuple<A> {}
// SAFETY: as above.
unsafe impl<A: Address> Zeroable for Flow<A> {}
// SAFETY: as above.
unsafe impl<A: Address> Pod for Flow<A> {}

macro_rules! map_bytes {
    ($($ty:ty = $size:literal,)*) => {$(
        const _: () = assert!(size_of::<$ty>() == $size);

        // SAFETY: the bound is `bytemuck::Pod`, which promises more than `aya::Pod` asks.
        #[cfg(feature = "user")]
        unsafe impl aya::Pod for $ty where $ty: Pod {}
    )*};
}

map_bytes! {
    Ip4 = 4,
    Ip6 = 16,
    Tuple<Ip4> = 12,
    Tuple<Ip6> = 36,
    Hop = 8,
    State = 4,
    Flow<Ip4> = 64,
    Flow<Ip6> = 112,
    WideFlow = 128,
    FrontendKey = 20,
    RangeKey = 20,
    Frontend = 24,
    Source = 20,
    Rule = 4,
    BackendKey = 8,
    Backend = 36,
    MemberKey = 24,
    PageKey = 8,
    SlotPage = 52,
    SlotBitmap = 1536,
    Bypass = 24,
    ReturnSettings = 36,
    ReturnPath = 56,
    GatewayKey = 8,
    ReturnGateway = 32,
    ReturnKey = 40,
    ReturnFlow = 52,
    ReturnCounters = 48,
    ClientKey = 20,
    Affinity = 24,
    ObjectConfig = 32,
    Name = 384,
    Counters = 176,
    Usage = 8,
    Settings = 128,
    Floating = 64,
    Failover = 64,
    BfdKey = 36,
    BfdSession = 40,
    Device = 20,
    RouteKey = 24,
    FlowOp = 16,
    Replica = 96,
    Export = 104,
    DatagramKey = 40,
    Datagram = 20,
    RecentDrops = 360,
    Trace = 84,
    TraceBudget = 16,
    Event = 360,
}
