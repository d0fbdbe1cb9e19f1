//! Owns floating addresses, and keeps their connections when a node dies.
//!
//! One thread does it all. `handle` starts it, and `runtime` is its event loop. That feeds what
//! `peers` hears to the `election`, and acts on the outcome through `announcer`, `bgp` and `hook`.
//! Beside it, `replication` copies the flows.

mod announcer;
mod bfd;
mod bgp;
mod channel;
mod describe;
mod election;
mod handle;
mod hook;
mod hops;
mod liveness;
mod options;
mod peers;
mod replication;
mod report;
mod routers;
mod runtime;
mod saved;

pub use self::handle::{Ha, Setup};
pub use self::options::Options;
pub use self::saved::STATE_FILES;
