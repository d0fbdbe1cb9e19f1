//! Fragments an IPv4 packet that exceeds the MTU and has "don't fragment" clear.
//!
//! The pieces are not translated here. They are reinjected, and then handled like any other
//! fragments.

use smartnat_common::address::Address;
use smartnat_common::checksum;
use smartnat_common::scratch::Packet;

use crate::header::{self, IPV4_LEN, MORE_FRAGMENTS};
use crate::kernel::function::global_fn;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::kernel::wire::Wire;
use crate::parse::{self, joined};

/// A jumbo frame over a 576-byte link needs 17.
const MAX_PIECES: u32 = 32;

global_fn!(
    /// Returns false, with the packet as it was, if it cannot.
    #[symbols(sn_split4, sn_split6)]
    pub fn split<A: Address>(skb: Skb, packet: &mut Packet<A>) -> bool {
        let size = u32::from(packet.mtu).saturating_sub(IPV4_LEN) & !7;
        let data = packet.length - (packet.layout.transport - packet.layout.network);
        if size < 24 || data > size * MAX_PIECES || !take(skb, packet, data) {
            return false;
        }
        packet.length = data;
        packet.cursor = 0;
        for _ in 0..MAX_PIECES {
            if !piece(skb, packet, size) {
                break;
            }
        }
        true
    }
);

global_fn!(
    /// Moves the data to the workspace, and leaves the fixed header in an ordinary skb.
    #[symbols(sn_take4, sn_take6)]
    fn take<A: Address>(skb: Skb, packet: &mut Packet<A>, data: u32) -> bool {
        take_data(skb, packet, data).is_some()
    }
);

#[inline(always)]
fn take_data<A: Address>(skb: Skb, packet: &Packet<A>, data: u32) -> Option<()> {
    let layout = &packet.layout;
    let header: [u32; 5] = skb.words(layout.network)?;
    let partial = layout.fragment_id_at == 0 && is_partial(skb, packet)?;
    let workspace = maps::workspace()?;
    if partial {
        *workspace.word_at(data)? = 0;
    }
    skb.load_into(
        layout.transport,
        bytemuck::cast_slice_mut(workspace.words()),
        data,
    )?;
    if partial {
        // Do the NIC's work. The checksum field already holds the pseudo-header's sum.
        let words = workspace.words().iter().take(data.div_ceil(4) as usize);
        let field = checksum::nonzero(checksum::finish(words.copied().map(u64::from).sum()));
        let halves: &mut [u16] = bytemuck::cast_slice_mut(workspace.words());
        halves[header::checksum_at(packet.protocol) as usize / 2] = field;
    }
    skb.blank(layout.network, IPV4_LEN)?;
    skb.store(layout.network, &header)
}

/// Detects `CHECKSUM_PARTIAL`, under which `bpf_l4_csum_replace` ignores a change of the data.
#[inline(always)]
fn is_partial<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<bool> {
    let at = packet.layout.transport + header::checksum_at(packet.protocol);
    let before: u16 = skb.load(at)?;
    skb.update_checksum(at, 1, false, false)?;
    let after: u16 = skb.load(at)?;
    skb.store(at, &before)?;
    Some(before == after)
}

global_fn!(
    /// Queues the piece at `packet.cursor`. Returns false after the last.
    #[symbols(sn_piece4, sn_piece6)]
    fn piece<A: Address>(skb: Skb, packet: &mut Packet<A>, size: u32) -> bool {
        let queued = queue(skb, packet, size).is_some();
        packet.cursor += size;
        queued && packet.cursor < packet.length
    }
);

#[inline(always)]
fn queue<A: Address>(skb: Skb, packet: &Packet<A>, size: u32) -> Option<()> {
    let (layout, start) = (&packet.layout, packet.cursor);
    let length = size.min(packet.length - start);
    let more = layout.more_fragments || start + length < packet.length;
    let position = ((u32::from(layout.fragment_offset) + start) / 8) as u16;

    let [first, id, hops, src, dst] = skb.words(layout.network)?;
    let mut header = [
        joined(
            0x4500 | parse::halves(first).0 & 0xff,
            (IPV4_LEN + length) as u16,
        ),
        joined(
            parse::halves(id).0,
            position | if more { MORE_FRAGMENTS } else { 0 },
        ),
        joined(parse::halves(hops).0, 0),
        src,
        dst,
    ];
    header[2] |= bytemuck::cast::<_, u32>([0, checksum::finish(parse::sum(&header))]);

    skb.resize(layout.network + IPV4_LEN + length)?;
    skb.store_summed(layout.network, &header)?;
    let data = maps::workspace()?.bytes_from(start)?;
    skb.store_from(layout.network + IPV4_LEN, data, length)?;
    if layout.is_leaving {
        return skb.send_copy(skb.ifindex());
    }
    skb.reinject()
}
