//! The registry of maps, programs and loader globals. `registry.rs` declares each of them once.
//!
//! The programs generate their statics from it. With the feature `user`, it also yields one typed
//! constant for each map, such as `FRONTENDS`, from which user space opens an aya handle.

#[cfg(feature = "user")]
mod descriptors;
mod registry;
pub mod types;

#[cfg(feature = "user")]
pub use self::descriptors::*;

/// The programs' names.
///
/// `TC_L3` is `TC` for devices without an Ethernet header. `GC` is never attached: the agent runs
/// it with a [`FlowOp`](crate::node::FlowOp) in place of a packet. Nor is `TRANSMIT`, which
/// sends a frame for the agent, or `IMPORT`, which takes [replicas](crate::replica::Replica).
pub mod program {
    macro_rules! names {
        (
            $($constant:ident = $name:ident,)* ;
            $($worker:ident = $its_name:ident,)* ;
            LOOKUP = $lookup:ident,
        ) => {
            $(pub const $constant: &str = stringify!($name);)*
            $(pub const $worker: &str = stringify!($its_name);)*
            /// Loaded only while the node has a port of the edge.
            pub const LOOKUP: &str = stringify!($lookup);
            /// All that every NAT node loads.
            pub const ALL: &[&str] = &[$($constant),*];
            pub const OF_WORKERS: &[&str] = &[$($worker),*];
        };
    }
    crate::for_each_program!(names);
}

/// The symbols that the loader sets. Each is a `u32`, and a pair is for IPv4 and for IPv6.
///
/// `BUCKETS` is the number of buckets in the flow table. `NEXT_BUCKETS` is that of the table that a
/// resize fills, and zero at other times. `CACHE_PAGE_MASK` is one less than the pages of each
/// cache, and `BACKLOG_PAGE_MASK` than those of each backlog. `WEAK_ORDERING` is one on a CPU that
/// needs memory barriers between loads.
pub mod global {
    macro_rules! names {
        ($($constant:ident = [$v4:ident, $v6:ident],)* ; $($single:ident,)*) => {
            $(pub const $constant: [&str; 2] = [stringify!($v4), stringify!($v6)];)*
            $(pub const $single: &str = stringify!($single);)*
        };
    }
    crate::for_each_global!(names);
}
