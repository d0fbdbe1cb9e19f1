//! The frames that announce an address, and that ask whether another host has it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6, UdpSocket};

use smartnat_common::checksum;

pub type Mac = [u8; 6];

const BROADCAST: Mac = [0xff; 6];
/// The EtherType, and the fixed part of a request for IPv4 on Ethernet.
const ARP_REQUEST: [u8; 10] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1];
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const OVERRIDE: u8 = 0x20;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;

/// RFC 5227, 2.3, and RFC 4861, 7.2.6.
pub fn announcement(mac: Mac, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => arp_request(mac, address, address),
        IpAddr::V6(address) => {
            let message = message(ADVERTISEMENT, OVERRIDE, address, TARGET_MAC_OPTION, mac);
            multicast(mac, address, ALL_NODES, message)
        }
    }
}

/// An ARP probe (RFC 5227, 2.1.1), or an ordinary neighbour solicitation. One from `::`, as in
/// duplicate address detection, would make a host that is just configuring the address give it up.
pub fn probe(mac: Mac, address: IpAddr, ifindex: u32) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => arp_request(mac, Ipv4Addr::UNSPECIFIED, address),
        IpAddr::V6(address) => {
            let source = own_address(ifindex).unwrap_or_else(|| link_local_of(mac));
            let group = SOLICITED_NODES | Ipv6Addr::from_bits(address.to_bits() & 0xff_ffff);
            let message = message(SOLICITATION, 0, address, SOURCE_MAC_OPTION, mac);
            multicast(mac, source, group, message)
        }
    }
}

fn arp_request(mac: Mac, sender: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let header = [&BROADCAST[..], &mac, &ARP_REQUEST].concat();
    [
        &header[..],
        &mac,
        &sender.octets(),
        &[0; 6],
        &target.octets(),
    ]
    .concat()
}

/// A neighbour discovery message with one option, and no checksum yet.
fn message(kind: u8, flags: u8, target: Ipv6Addr, option: u8, mac: Mac) -> Vec<u8> {
    let header = [kind, 0, 0, 0, flags, 0, 0, 0];
    [&header[..], &target.octets(), &[option, 1], &mac].concat()
}

fn multicast(mac: Mac, source: Ipv6Addr, group: Ipv6Addr, mut message: Vec<u8>) -> Vec<u8> {
    let length = message.len() as u8;
    let addresses = [source.octets(), group.octets()].concat();
    let summed = [&addresses[..], &[0, length, 0, ICMPV6], &message].concat();
    let words = summed.as_chunks().0.iter();
    let sum = words.map(|word| u64::from(u32::from_ne_bytes(*word))).sum();
    message[2..4].copy_from_slice(&checksum::finish(sum).to_ne_bytes());
    let ethernet = [&[0x33, 0x33], &group.octets()[12..], &mac, &[0x86, 0xdd]].concat();
    let ip = [0x60, 0, 0, 0, 0, length, ICMPV6, u8::MAX];
    [&ethernet[..], &ip, &addresses, &message].concat()
}

/// The address that the kernel would send from on this link. Connecting sends nothing.
fn own_address(ifindex: u32) -> Option<Ipv6Addr> {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).ok()?;
    (socket.connect(SocketAddrV6::new(ALL_NODES, 9, 0, ifindex))).ok()?;
    match socket.local_addr().ok()?.ip() {
        IpAddr::V6(address) => Some(address),
        IpAddr::V4(_) => None,
    }
}

/// RFC 4291, appendix A. The programs see the answer even if the interface lacks this address.
fn link_local_of([a, b, c, d, e, f]: Mac) -> Ipv6Addr {
    let identifier = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(identifier))
}
