//! The outbound tunnel: a connector dials a gateway, which sends it the clients of its ports and names.
//!
//! Each end is an [`Edge`](smartnat_edge::Edge). This crate joins the two, and knows nothing of the
//! agent, of files or of Kubernetes.

mod carrier;
pub mod connector;
pub mod gateway;
mod identity;
mod key;
mod message;
mod mux;

pub use self::carrier::Carrier;
pub use self::identity::Identity;
pub use self::key::{Address, ApiKey, Fingerprint, digest};
