//! `Tailnet`, a Headscale server, and `TailnetEgress`, one identity on it with its targets.

pub mod egress;
mod policy;
mod proxy;
mod server;
pub mod status;
mod values;

pub use self::policy::Policy;
pub use self::proxy::Proxy;
pub use self::server::{SecretRef, Spec, Tailnet};
pub use self::values::{expand, interval, label, tag};
