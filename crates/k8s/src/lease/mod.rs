//! The two uses of Leases: leader election, and the liveness of nodes.

mod duration;
pub mod election;
pub mod node;
