//! The lab of the outbound tunnel: a gateway, and homes that admit nothing.
//!
//! ```text
//! host  eth0 ── lan0  router  wan0 ── home1  client  eth0 ── ext0  node (the gateway)
//! ```
//!
//! The [`Lab`](crate::Lab)'s client is both the visitors' host and the Internet between the two ends.
//!
//! ```no_run
//! # use smartnat_tests::{*, outbound::*};
//! let lab = TunnelLab::start();
//! let connector = lab.connector(&[port_tunnel("db", Protocol::Tcp)]).start();
//! let port = connector.port_of("db");
//! assert_eq!(lab.gateway.net.ask(Protocol::Tcp, V4.allowed, port).unwrap(), "home");
//! ```

mod connector;
mod home;
mod lab;
mod postgres;
mod wire;

pub use connector::Connector;
pub use home::Home;
pub use lab::{Key, TunnelLab, endpoint, port_tunnel, site};
pub use postgres::Postgres;
pub use wire::{Frame, Wire};
