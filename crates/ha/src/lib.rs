//! Owns floating addresses, and keeps their connections when a node dies.

pub mod channel;
pub mod hook;
pub mod key;
