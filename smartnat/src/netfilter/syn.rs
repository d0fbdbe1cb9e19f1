//! The packet that is followed through the rules.

use std::net::{IpAddr, SocketAddr};

use smartnat_common::lifecycle::SYN;
use smartnat_core::plan::Protocol;
use smartnat_dataplane::inspect::protocol_number;

/// The first packet of a connection or a UDP flow to a local address. What is `None` is unknown.
pub struct Syn {
    pub protocol: Protocol,
    pub source: Option<IpAddr>,
    pub destination: SocketAddr,
    /// The index and the name of the interface that it comes in on.
    pub interface: Option<(u32, String)>,
}

/// Bytes of a header or a register, some of which are unknown.
pub type Bytes = Vec<Option<u8>>;

impl Syn {
    /// One of `NFPROTO_*`.
    pub(super) fn family(&self) -> u8 {
        match self.destination {
            SocketAddr::V4(_) => libc::NFPROTO_IPV4 as u8,
            SocketAddr::V6(_) => libc::NFPROTO_IPV6 as u8,
        }
    }

    pub(super) fn network_header(&self) -> Bytes {
        let destination = octets(self.destination.ip());
        let (protocol_at, addresses_at) = match self.destination {
            SocketAddr::V4(_) => (9, 12),
            SocketAddr::V6(_) => (6, 8),
        };
        let mut header = vec![None; addresses_at];
        header[protocol_at] = Some(protocol_number(self.protocol));
        header.extend(self.source.map_or(vec![None; destination.len()], octets));
        header.extend(destination);
        header
    }

    pub(super) fn transport_header(&self) -> Bytes {
        let mut header = vec![None; 14];
        header[2..4].copy_from_slice(&self.destination.port().to_be_bytes().map(Some));
        header[13] = (self.protocol == Protocol::Tcp).then_some(SYN);
        header
    }
}

pub fn known(bytes: &[u8]) -> Bytes {
    bytes.iter().copied().map(Some).collect()
}

fn octets(address: IpAddr) -> Bytes {
    match address {
        IpAddr::V4(address) => known(&address.octets()),
        IpAddr::V6(address) => known(&address.octets()),
    }
}
