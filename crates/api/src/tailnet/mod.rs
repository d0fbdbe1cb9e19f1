//! `Tailnet`, a Headscale server, and the four kinds that use one.

mod dns;
pub mod egress;
pub mod gateway;
pub mod ingress;
mod policy;
mod proxy;
mod quantity;
mod server;
pub mod site;
pub mod status;
mod tls;
mod values;

pub use self::dns::Dns;
pub use self::policy::Policy;
pub use self::proxy::Proxy;
pub use self::quantity::quantity;
pub use self::server::{Network, SecretRef, Spec, Tailnet};
pub use self::tls::Issuer;
pub use self::values::{expand, expand_in, interval, label, tag};
