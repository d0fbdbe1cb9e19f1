//! Owns floating addresses, and keeps their connections when a node dies.

mod bfd;
pub mod bgp;
pub mod channel;
pub mod hook;
mod hops;
pub mod key;
pub mod replication;
