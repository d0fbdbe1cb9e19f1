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
/// it with a [`FlowOp`](crate::node::FlowOp) in place of a packet.
pub mod program {
    macro_rules! names {
        ($($constant:ident = $name:ident,)*) => {
            $(pub const $constant: &str = stringify!($name);)*
            pub const ALL: &[&str] = &[$($constant),*];
        };
    }
    crate::for_each_program!(names);
}

/// The symbols that the loader sets, for IPv4 and for IPv6. Each is a `u32`.
///
/// `BUCKETS` is the number of buckets in the flow table. `NEXT_BUCKETS` is that of the table that a
/// resize fills, and zero at other times.
pub mod global {
    macro_rules! names {
        ($($constant:ident = [$v4:ident, $v6:ident],)*) => {
            $(pub const $constant: [&str; 2] = [stringify!($v4), stringify!($v6)];)*
        };
    }
    crate::for_each_global!(names);
}
