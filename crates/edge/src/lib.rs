//! The edge: an HTTP and TLS proxy for the hosts of a [`Table`](smartnat_core::edge::Table).
//!
//! It serves any byte stream, and is told its table, Secrets and certificates. So it knows nothing
//! of the agent, of files or of Kubernetes.

pub mod acme;
mod contract;
mod inputs;

pub use self::contract::*;
pub use self::inputs::*;
