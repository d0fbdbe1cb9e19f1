//! The IP header of what BGP and BFD send.

use std::io;
use std::net::IpAddr;

use socket2::Socket;

pub const MOST: u8 = 255;
/// DSCP CS6, which routers queue ahead of ordinary traffic.
const NETWORK_CONTROL: u32 = 0xc0;

pub fn prepare(socket: &Socket, peer: IpAddr, hop_limit: u8) -> io::Result<()> {
    if peer.is_ipv4() {
        socket.set_tos_v4(NETWORK_CONTROL)?;
        socket.set_ttl_v4(hop_limit.into())
    } else {
        socket.set_tclass_v6(NETWORK_CONTROL)?;
        socket.set_unicast_hops_v6(hop_limit.into())
    }
}
