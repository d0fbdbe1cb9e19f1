//! Value types that both the kinds and the Plan use: listeners, limits and timeouts.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

/// Each holds on this node, for all of an object's frontends together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_flows: Option<NonZeroU32>,
    pub new_flows_per_second: Option<NonZeroU32>,
    pub new_flows_per_second_per_source: Option<NonZeroU32>,
}

/// The public side of a frontend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Listener {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
    /// `port`, unless this is a range. Later ports keep their offset from the backends' ports, and
    /// that never takes one past 65535.
    pub last_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// Idle timeouts of established flows. `None` is the dataplane's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    pub tcp: Option<Duration>,
    pub udp: Option<Duration>,
}

impl Timeouts {
    /// The longest timeout that the dataplane's clock can measure.
    pub const MAX: Duration = Duration::from_secs(30 * 24 * 3600);
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let socket = SocketAddr::new(self.address, self.port);
        write!(f, "{}://{socket}", self.protocol)?;
        if self.last_port != self.port {
            write!(f, "-{}", self.last_port)?;
        }
        Ok(())
    }
}
