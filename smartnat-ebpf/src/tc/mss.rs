//! MSS clamping for SYNs that pass through a tunnel.
//!
//! Path MTU discovery often fails for hosts behind a tunnel.

use smartnat_common::address::Address;
use smartnat_common::node::Device;
use smartnat_common::scratch::Packet;
use smartnat_common::{TCP, checksum};

use crate::header::{self, TCP_LEN};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::skb::Skb;

const MAX_OPTION_BYTES: u32 = 40;
const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const SEGMENT_SIZE: u8 = 2;

global_fn!(
    /// Leaves a SYN alone that neither comes from a tunnel nor goes into one.
    #[symbols(sn_clamp4, sn_clamp6)]
    pub fn clamp<A: Address>(skb: Skb, packet: &mut Packet<A>) {
        let (Some(from), Some(to)) = (
            maps::device_of(packet.ingress),
            maps::device(packet.hop.device),
        ) else {
            return;
        };
        if (from.flags | to.flags) & Device::L3_DEVICE == 0 {
            return;
        }
        clamp_to(skb, packet, packet.mtu.min(from.mtu_for::<A>()));
    }
);

#[inline(always)]
pub fn clamp_to<A: Address>(skb: Skb, packet: &mut Packet<A>, mtu: u16) {
    let most = u32::from(mtu).saturating_sub(header::ip_len::<A>() + TCP_LEN);
    packet.cursor = packet.layout.transport + TCP_LEN;
    for _ in 0..MAX_OPTION_BYTES {
        if !option(skb, packet, most) {
            break;
        }
    }
}

global_fn!(
    /// Steps over the option at `packet.cursor`, or clamps it. Returns false when it is done.
    #[symbols(sn_tcp_option4, sn_tcp_option6)]
    fn option<A: Address>(skb: Skb, packet: &mut Packet<A>, most: u32) -> bool {
        let at = packet.cursor;
        if at + 4 > packet.layout.network + packet.layout.headers {
            return false;
        }
        packet.cursor += match skb.load::<[u8; 4]>(at) {
            Some([NO_OPERATION, ..]) => 1,
            Some([SEGMENT_SIZE, 4, high, low]) => {
                lower(skb, packet, u16::from_be_bytes([high, low]), most as u16);
                return false;
            }
            None | Some([END_OF_OPTIONS, ..] | [_, 0 | 1, ..]) => return false,
            Some([_, len, ..]) => len.into(),
        };
        true
    }
);

#[inline(always)]
fn lower<A: Address>(skb: Skb, packet: &Packet<A>, offered: u16, most: u16) -> Option<()> {
    (offered > most).then_some(())?;
    skb.store(packet.cursor + 2, &most.to_be())?;
    // At an odd offset, each byte falls into the other half of a word of the sum.
    let is_odd = packet.cursor & 1 != 0;
    let summed = |size: u16| u64::from(if is_odd { size.to_le() } else { size.to_be() });
    let change = checksum::change(summed(offered), summed(most));
    let sum_at = packet.layout.transport + header::checksum_at(TCP);
    skb.update_checksum(sum_at, change, false, false)
}
