//! Every type and size that the registry names.

pub use crate::address::{Ip4, Ip6};
pub use crate::cache::{CACHE_PAGES, CachedBackend, CachedFrontend, LINES};
pub use crate::counters::{Counters, Usage};
pub use crate::flow::{Flow, WideFlow};
pub use crate::fragment::{Datagram, DatagramKey, Early, EarlyKey};
pub use crate::node::{Device, MAX_DEVICES, MAX_SNAT_ADDRESSES, NEIGHBOUR_BITS, Settings};
pub use crate::policy::{
    Affinity, Backend, BackendKey, ClientKey, Frontend, FrontendKey, MemberKey, Name, OBJECT_IDS,
    ObjectConfig, RangeKey, Source,
};
pub use crate::prefilter::{PAGES as PREFILTER_PAGES, Page as PrefilterPage};
pub use crate::rule::Rule;
pub use crate::scratch::{IcmpBudget, Packet, Workspace};
pub use crate::trace::{Event, RecentDrops, Trace, TraceBudget};
