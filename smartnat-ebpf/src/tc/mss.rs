//! Lowers the segment size that a SYN offers to what fits a tunnel on its way.
//!
//! Hosts behind a tunnel often never hear of a packet that was too big.

use smartnat_common::address::Address;
use smartnat_common::node::Device;
use smartnat_common::{TCP, checksum};

use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::packet::Packet;
use crate::parse;

const TCP_HEADER: u32 = 20;
const MAX_OPTION_BYTES: u32 = 40;
const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const SEGMENT_SIZE: u8 = 2;

separate! {
    /// Leaves a SYN alone that neither comes from a tunnel nor goes into one.
    [sn_clamp4, sn_clamp6]
    pub fn clamp<A>([skb], packet: &mut Packet<A>) -> u32 {
        let (Some(from), Some(to)) = (maps::device_of(packet.ingress), maps::device(packet.hop.device)) else {
            return 0;
        };
        if (from.flags | to.flags) & Device::L3_DEVICE == 0 {
            return 0;
        }
        let mtu = u32::from(packet.mtu.min(from.mtu_for::<A>()));
        let most = mtu.saturating_sub(parse::fixed_header::<A>() + TCP_HEADER);
        packet.cursor = packet.layout.transport + TCP_HEADER;
        for _ in 0..MAX_OPTION_BYTES {
            if option(skb, packet, most) == 0 {
                break;
            }
        }
        0
    }
}

separate! {
    /// Steps over the option at `packet.cursor`, or clamps it. Returns zero when there is no more to do.
    [sn_tcp_option4, sn_tcp_option6]
    fn option<A>([skb], packet: &mut Packet<A>, most: u32) -> u32 {
        let at = packet.cursor;
        if at + 4 > packet.layout.network + packet.layout.headers {
            return 0;
        }
        packet.cursor += match skb.load::<[u8; 4]>(at) {
            Some([NO_OPERATION, ..]) => 1,
            Some([SEGMENT_SIZE, 4, high, low]) => {
                lower(skb, packet, u16::from_be_bytes([high, low]), most as u16);
                return 0;
            }
            None | Some([END_OF_OPTIONS, ..] | [_, 0 | 1, ..]) => return 0,
            Some([_, len, ..]) => len.into(),
        };
        1
    }
}

#[inline(always)]
fn lower<A: Address>(skb: Skb, packet: &Packet<A>, offered: u16, most: u16) -> Option<()> {
    (offered > most).then_some(())?;
    skb.store(packet.cursor + 2, &most.to_be())?;
    // At an odd offset, each byte falls into the other half of a word of the sum.
    let is_odd = packet.cursor & 1 != 0;
    let summed = |size: u16| u64::from(if is_odd { size.to_le() } else { size.to_be() });
    let change = checksum::change(summed(offered), summed(most));
    let sum_at = packet.layout.transport + parse::checksum_at(TCP);
    skb.mend_checksum(sum_at, change, false, false)
}
