//! The edge: an HTTP and TLS proxy for the hosts of a [`Table`](smartnat_core::edge::Table).
//!
//! It serves any byte stream, and is told its table, Secrets and certificates. So it knows nothing
//! of the agent, of files or of Kubernetes.

pub mod acme;
mod admission;
pub mod crypto;
mod edge;
mod inputs;
mod limits;
pub mod lock;
mod observe;
mod options;
mod proxy;
mod reason;
pub mod remote;
mod routing;
mod server;
mod shared;
mod upstream;
mod verify;
mod wait;
mod wire;

pub use self::edge::Edge;
pub use self::inputs::{Inputs, Issued, SecretData, Secrets};
pub use self::options::Options;
pub use self::routing::{Loaded, SourceList};
pub use self::verify::verify_upstream;
pub use self::wait::Signal;
pub use self::wire::datagram;
pub use self::wire::socket::TunnelStream;
