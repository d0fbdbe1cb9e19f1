//! Value types that both the kinds and the Plan use: listeners, limits and timeouts.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::Duration;

use crate::format::declare;
pub use crate::protocol::Protocol;
use crate::values;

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

declare! {
    /// Each holds on one node, for all of an object's frontends together.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Limits {
        /// The most flows that are open at once.
        pub max_flows: Option<NonZeroU32> = values::limit_format().optional(),
        /// The most new flows a second.
        pub new_flows_per_second: Option<NonZeroU32> = values::limit_format().optional(),
        /// The most new flows a second from one client.
        pub new_flows_per_second_per_source: Option<NonZeroU32> = values::limit_format().optional(),
    }
}

declare! {
    /// Idle timeouts of established flows. `None` is the dataplane's default.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Timeouts {
        /// For TCP connections. The default is 2h4m.
        pub tcp: Option<Duration> = values::timeout_format().optional(),
        /// For UDP flows. The default is 5m, and 10s on port 53.
        pub udp: Option<Duration> = values::timeout_format().optional(),
    }
}

impl Timeouts {
    pub const MAX: Duration = values::MAX_DURATION;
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
