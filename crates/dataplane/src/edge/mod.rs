//! The hand-off of connections to the edge.
//!
//! XDP and TC pass a port's admitted packets to the host. There the `sk_lookup` program, which
//! [`Lookup`] attaches, gives each new connection to one of the [`Listeners`].

mod listeners;
mod lookup;
mod ports;

pub use self::listeners::Listeners;
pub use self::lookup::{Lookup, detach, is_attached};
pub use self::ports::{addresses, prefer_listeners, withdraw};
