//! What the double of tailscaled and a [`Peer`](crate::Peer) share: the messages to and from the
//! double of Headscale, and a WireGuard device that follows them.

mod device;
mod filter;
mod netmap;

pub use self::device::{BYPASS_MARK, Device, Host};
pub use self::netmap::{Filter, Hostinfo, Netmap, NetmapNode, Ports, Rule};
