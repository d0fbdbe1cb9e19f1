//! Builds the frames that the rig sends, and reads those that arrive.

use std::net::{IpAddr, SocketAddr};

use etherparse::{LinkSlice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice};

/// Makes an IPv4 frame the Ethernet minimum.
const PAYLOAD: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub source_mac: [u8; 6],
    pub destination_mac: [u8; 6],
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub hops_left: u8,
    /// Travels in the payload, so that an arrival can be judged by what was sent.
    pub flow: u32,
}

impl Frame {
    pub fn write(&self, buffer: &mut Vec<u8>) {
        let ethernet = PacketBuilder::ethernet2(self.source_mac, self.destination_mac);
        let ip = match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                ethernet.ipv4(from.octets(), to.octets(), self.hops_left)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                ethernet.ipv6(from.octets(), to.octets(), self.hops_left)
            }
            _ => unreachable!("a site has one family"),
        };
        let mut payload = [0; PAYLOAD];
        payload[..4].copy_from_slice(&self.flow.to_be_bytes());
        let udp = ip.udp(self.source.port(), self.destination.port());
        udp.write(buffer, &payload)
            .expect("a small frame fits in a vector");
    }

    /// `None` unless it is UDP with right checksums.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(bytes).ok()?;
        let (LinkSlice::Ethernet2(ethernet), TransportSlice::Udp(udp)) =
            (packet.link?, packet.transport?)
        else {
            return None;
        };
        let (header, payload) = (udp.to_header(), udp.payload());
        let (source, destination, hops_left, checksum): (IpAddr, IpAddr, _, _) = match packet.net? {
            NetSlice::Ipv4(ip) => {
                let ip = ip.header().to_header();
                (ip.header_checksum == ip.calc_header_checksum()).then_some(())?;
                let checksum = header.calc_checksum_ipv4(&ip, payload);
                (
                    ip.source.into(),
                    ip.destination.into(),
                    ip.time_to_live,
                    checksum,
                )
            }
            NetSlice::Ipv6(ip) => {
                let ip = ip.header().to_header();
                let checksum = header.calc_checksum_ipv6(&ip, payload);
                (
                    ip.source.into(),
                    ip.destination.into(),
                    ip.hop_limit,
                    checksum,
                )
            }
            _ => return None,
        };
        (checksum.ok()? == header.checksum).then_some(Self {
            source_mac: ethernet.source(),
            destination_mac: ethernet.destination(),
            source: (source, header.source_port).into(),
            destination: (destination, header.destination_port).into(),
            hops_left,
            flow: u32::from_be_bytes(*payload.first_chunk()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packets::layout::{FRAME_V4, FRAME_V6};
    use crate::site::{Family, Site};

    #[test]
    fn a_flipped_bit_anywhere_in_the_addresses_or_later_is_noticed() {
        for (family, size, addresses) in [(Family::V4, FRAME_V4, 26), (Family::V6, FRAME_V6, 22)] {
            let site = Site {
                family,
                protocol: smartnat_tests::Protocol::Udp,
                denying: false,
            };
            let frame = Frame {
                source_mac: [2; 6],
                destination_mac: [4; 6],
                source: site.client(7),
                destination: site.frontend(7),
                hops_left: 64,
                flow: 7,
            };
            let mut bytes = Vec::new();
            frame.write(&mut bytes);
            assert_eq!(bytes.len(), size);
            assert_eq!(Frame::read(&bytes), Some(frame));

            for at in addresses..size {
                let mut damaged = bytes.clone();
                damaged[at] ^= 1;
                assert_eq!(Frame::read(&damaged), None, "{family:?}, byte {at}");
            }
        }
    }
}
