//! Answers a NAT node's hello, and notes its MAC.

use bytemuck::cast;
use smartnat_common::address::Address;
use smartnat_common::return_path::{GatewayKey, HELLO_TTL, Header, Hello, ReturnGateway, token};
use smartnat_common::scratch::Packet;
use smartnat_common::{UDP, checksum};

use super::super::action::DISCARD;
use super::super::turn;
use crate::header::{self, UDP_LEN};
use crate::kernel::function::global_fn;
use crate::kernel::skb::Skb;
use crate::kernel::{helpers, return_maps};
use crate::parse;

const HOPS: u8 = 64;

/// The key of the neighbour that sent this packet.
#[inline(always)]
pub fn gateway_key<A: Address>(packet: &Packet<A>) -> GatewayKey {
    GatewayKey {
        mac: packet.last_hop().mac,
        family: if A::V6 { 6 } else { 4 },
    }
}

global_fn!(
    #[symbols(sn_welcome4, sn_welcome6)]
    pub fn answer<A: Address>(skb: Skb, packet: &mut Packet<A>) -> u32 {
        welcome(skb, packet).unwrap_or(DISCARD)
    }
);

#[inline(always)]
fn welcome<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<u32> {
    let at = packet.layout.transport;
    let hello: Hello = skb.load(at + UDP_LEN)?;
    let is_on_link = packet.ttl == HELLO_TTL;
    if is_on_link {
        let gateway = ReturnGateway {
            address: packet.tuple.src.widen(),
            returns_to: hello.returns_to,
        };
        let key = gateway_key(packet);
        // Replacing an entry frees the old one at once, under any CPU that is reading it.
        let is_known = return_maps::gateway(&key).is_some_and(|known| {
            known.address.difference(&gateway.address)
                | known.returns_to.difference(&gateway.returns_to)
                == 0
        });
        if !is_known {
            return_maps::set_gateway(&key, &gateway)?;
        }
    }
    let header = Header {
        token: return_maps::settings()?.tokens[token::WELCOME as usize],
        mtu: (skb.link_mtu().min(u16::MAX.into()) as u16).to_be_bytes(),
        is_on_link: is_on_link.into(),
        obstacle: return_maps::obstacle(&packet.tuple.dst)?,
    };
    let (old, new): ([u32; 3], [u32; 3]) = (cast(hello.header), cast(header));
    skb.store(at, &packet.tuple.reversed().wire_ports())?;
    skb.store(at + UDP_LEN, &new)?;
    let change = checksum::change(parse::sum(&old), parse::sum(&new));
    skb.update_checksum(at + header::checksum_at(UDP), change, false, true)?;
    turn::swap_addresses(skb, packet, HOPS)?;
    let [own, sender]: [[u8; 6]; 2] = cast(packet.macs);
    skb.store(0, &parse::macs(sender, own))?;
    super::count(|it| &mut it.hellos);
    Some(helpers::redirect(packet.ingress).cast_unsigned())
}
