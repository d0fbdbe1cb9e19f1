//! Finds the transport header behind options, extension headers and fragmentation.

use smartnat_common::address::Address;
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, UDP};

use crate::header::{
    DESTINATION, DONT_FRAGMENT, FRAGMENT_HEADER, FRAGMENT_OFFSET, HOP_BY_HOP, IPV4_ID_AT, IPV4_LEN,
    MORE_FRAGMENTS, ROUTING, UDP_LEN, icmp_protocol,
};
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::wire::Wire;
use crate::parse;

/// What [`read`] found.
pub mod kind {
    /// Nothing that a frontend or a flow could own.
    pub const FOREIGN: u32 = 0;
    /// TCP or UDP, with its ports.
    pub const WHOLE: u32 = 1;
    /// A fragment. Only a first one has its ports read.
    pub const FRAGMENT: u32 = 2;
    pub const ICMP: u32 = 3;
    /// A chain of headers whose end cannot be seen (RFC 7112).
    pub const OPAQUE: u32 = 4;
    /// Not an IP packet, or one to a loopback address. Nothing of it has been recorded.
    pub const IGNORED: u32 = 5;
    /// There is another header.
    pub(super) const MORE: u32 = 6;
}

/// As many as a 1,500-byte packet can hold.
const MAX_EXTENSIONS: u32 = 184;

const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const LOOSE_SOURCE_ROUTE: u8 = 131;
const STRICT_SOURCE_ROUTE: u8 = 137;

global_fn!(
    #[symbols(sn_headers4, sn_headers6)]
    pub fn read<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let network = packet.layout.network;
        let Some(mut ip) = parse::ip::<A>(&skb, network) else {
            return kind::IGNORED;
        };
        if ip.dst.is_loopback() {
            return kind::IGNORED;
        }
        let present = skb.len() - network;
        if skb.gso_size() != 0 {
            // A GSO packet can be too long for the length field.
            ip.length = present;
        }
        ip.record(packet);
        let layout = &mut packet.layout;
        layout.transport = network + ip.header;
        layout.fragment_id = ip.id.to_be().into();
        layout.fragment_offset = (ip.fragment & FRAGMENT_OFFSET) * 8;
        layout.more_fragments = ip.fragment & MORE_FRAGMENTS != 0;
        layout.may_split = ip.fragment & DONT_FRAGMENT == 0;
        let is_fragment = ip.fragment & (FRAGMENT_OFFSET | MORE_FRAGMENTS) != 0;
        layout.fragment_id_at = if is_fragment { network + IPV4_ID_AT } else { 0 };

        if !A::V6 && ip.header > IPV4_LEN {
            ip.sum += u64::from(options(skb, packet));
        }
        packet.malformed |= !ip.is_intact() || ip.length > present || ip.length < ip.header;
        if A::V6 && !matches!(ip.next, TCP | UDP) {
            let found = extensions(skb, packet);
            if found != kind::WHOLE {
                return found;
            }
        }
        transport(skb, packet)
    }
);

#[inline(always)]
fn transport<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
    let layout = &packet.layout;
    let (at, before) = (layout.transport, layout.transport - layout.network);
    let is_fragment = layout.fragment_id_at != 0;
    let carried = matches!(packet.protocol, TCP | UDP);
    if layout.fragment_offset != 0 {
        return if carried || A::V6 {
            kind::FRAGMENT
        } else {
            kind::FOREIGN
        };
    }
    // What lies past the IP length is the link's padding, and the host will not read it.
    if is_fragment && before + UDP_LEN > packet.length {
        return kind::OPAQUE;
    }
    if !carried {
        let icmp = packet.protocol == icmp_protocol::<A>() && !is_fragment;
        return if icmp { kind::ICMP } else { kind::FOREIGN };
    }

    let room = packet.length.saturating_sub(before);
    let size = skb.gso_size();
    match parse::transport(&skb, packet, at, room, !is_fragment && size == 0) {
        Some(header) => {
            packet.layout.headers = before + header;
            if size != 0 {
                // `gso_segs` is zero for packets from virtual machines.
                packet.segments = (room - header).div_ceil(size).max(1);
            }
        }
        None => {
            let Some([ports]) = skb.words(at) else {
                return if is_fragment {
                    kind::OPAQUE
                } else {
                    kind::FOREIGN
                };
            };
            packet.tuple.set_wire_ports(ports);
            packet.segment.flags = 0;
            packet.malformed = true;
        }
    }
    if is_fragment {
        kind::FRAGMENT
    } else {
        kind::WHOLE
    }
}

global_fn!(
    /// Returns the sum of the IPv4 options. A source route would carry the packet past the pod, so
    /// it counts as malformed.
    #[symbols(sn_options4, sn_options6)]
    fn options<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let start = packet.layout.network + IPV4_LEN;
        let mut words = [0_u32; 10];
        let len = packet.layout.transport - start;
        packet.malformed |= skb
            .load_into(start, bytemuck::cast_slice_mut(&mut words), len)
            .is_none();
        packet.cursor = start;
        for _ in 0..40 {
            if !option(skb, packet) {
                break;
            }
        }
        smartnat_common::checksum::fold(parse::sum(&words)).into()
    }
);

global_fn!(
    /// Steps over the option at `packet.cursor`. Returns false after the last.
    #[symbols(sn_option4, sn_option6)]
    fn option<A: Address>(skb: Skb, packet: &mut Packet<A>) -> bool {
        let end = packet.layout.transport;
        if packet.cursor >= end {
            return false;
        }
        match skb.load::<[u8; 2]>(packet.cursor) {
            None | Some([END_OF_OPTIONS, _]) => return false,
            Some([NO_OPERATION, _]) => packet.cursor += 1,
            Some([LOOSE_SOURCE_ROUTE | STRICT_SOURCE_ROUTE, _] | [_, 0 | 1]) => {
                packet.cursor = end + 1
            }
            Some([_, len]) => packet.cursor += u32::from(len),
        }
        packet.malformed |= packet.cursor > end;
        true
    }
);

global_fn!(
    /// Walks IPv6 extension headers. `WHOLE` means that it got to their end.
    #[symbols(sn_extensions4, sn_extensions6)]
    fn extensions<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        for _ in 0..MAX_EXTENSIONS {
            let found = extension(skb, packet);
            if found != kind::MORE {
                return found;
            }
        }
        kind::OPAQUE
    }
);

global_fn!(
    #[symbols(sn_extension4, sn_extension6)]
    fn extension<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        let header = packet.protocol;
        let layout = &mut packet.layout;
        let known = matches!(header, HOP_BY_HOP | ROUTING | FRAGMENT_HEADER | DESTINATION);
        if !known || layout.fragment_offset != 0 {
            return kind::WHOLE;
        }
        let is_fragment = layout.fragment_id_at != 0;
        let Some([first, second]) = skb.words(layout.transport) else {
            return if is_fragment {
                kind::OPAQUE
            } else {
                kind::FOREIGN
            };
        };
        let [next, len, _, segments_left] = first.to_ne_bytes();
        packet.protocol = next;
        if header != FRAGMENT_HEADER {
            packet.malformed |= header == ROUTING && segments_left != 0;
            layout.transport += (u32::from(len) + 1) * 8;
            return kind::MORE;
        }
        if is_fragment {
            return kind::OPAQUE;
        }
        let position = parse::halves(first).1;
        layout.fragment_id = second;
        layout.fragment_id_at = layout.transport + 4;
        layout.fragment_offset = position & !7;
        layout.more_fragments = position & 1 != 0;
        layout.transport += 8;
        kind::MORE
    }
);
