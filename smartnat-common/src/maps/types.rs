//! Every type and size that the registry names.

pub use crate::address::{Ip4, Ip6};
pub use crate::backlog::{BACKLOG_PAGE, BACKLOGS, BacklogEnds};
pub use crate::bfd::{BfdKey, BfdSession, MAX_BFD_SESSIONS};
pub use crate::budget::{PURPOSES, SOURCE_BUDGETS};
pub use crate::bypass::{Bypass, MAX_BYPASSES};
pub use crate::cache::{CachedBackend, CachedFrontend, LINES};
pub use crate::counters::{Counters, Usage};
pub use crate::floating::{Failover, Floating, MAX_FLOATING, MAX_PEERS};
pub use crate::flow::{Flow, WideFlow};
pub use crate::fragment::{Datagram, DatagramKey, Early, EarlyKey};
pub use crate::node::{
    Device, MAX_DEVICES, MAX_ROUTE_MTUS, MAX_SNAT_ADDRESSES, NEIGHBOUR_BITS, RouteKey, Settings,
};
pub use crate::policy::{
    Affinity, Backend, BackendKey, ClientKey, Frontend, FrontendKey, MemberKey, Name, OBJECT_IDS,
    ObjectConfig, RangeKey, Source,
};
pub use crate::prefilter::{PAGES as PREFILTER_PAGES, Page as PrefilterPage};
pub use crate::replica::Export;
pub use crate::return_path::{
    GatewayKey, MAX_GATEWAYS, MAX_RETURN_PATHS, ReturnCounters, ReturnFlow, ReturnGateway,
    ReturnKey, ReturnPath, ReturnSettings,
};
pub use crate::rule::Rule;
pub use crate::scratch::{Import, POOL_HINTS, Packet, PoolHint, Workspace};
pub use crate::slots::{PageKey, SlotBitmap, SlotPage};
pub use crate::trace::{Event, RecentDrops, Trace, TraceBudget};
