//! The sources that an ingress or a gateway admits.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::{Ipv4Net, Ipv6Net};

use crate::plan::Sources;

const NODES_V4: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);
const NODES_V6: Ipv6Net =
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd7a, 0x115c, 0xa1e0, 0, 0, 0, 0, 0), 48);

/// The ranges in which nodes have their addresses. tailscaled has applied the policy by then, since
/// only it knows which peer has which address.
pub fn sources() -> Sources {
    Sources::Only(Arc::new([NODES_V4.into(), NODES_V6.into()].into()))
}
