//! Splits an IPv4 packet that is too big and allows it.
//!
//! The pieces are not translated here. They arrive again, as fragments like any others.

use smartnat_common::address::Address;
use smartnat_common::checksum;

use super::workspace;
use crate::kernel::function::separate;
use crate::kernel::maps;
use crate::kernel::skb::Skb;
use crate::packet::Packet;
use crate::parse::{self, MORE_FRAGMENTS, Wire, joined};

const HEADER: u32 = 20;
/// A jumbo frame over a 576-byte link needs 17.
const MAX_PIECES: u32 = 32;

separate! {
    /// Returns zero, with the packet as it was, if it cannot.
    [sn_split4, sn_split6]
    pub fn split<A>([skb], packet: &mut Packet<A>) -> u32 {
        let size = u32::from(packet.mtu).saturating_sub(HEADER) & !7;
        let data = packet.length - (packet.layout.transport - packet.layout.network);
        if size < 24 || data > size * MAX_PIECES || take(skb, packet, data) == 0 {
            return 0;
        }
        packet.length = data;
        packet.cursor = 0;
        for _ in 0..MAX_PIECES {
            if piece(skb, packet, size) == 0 {
                break;
            }
        }
        1
    }
}

separate! {
    /// Moves the data to the workspace, and leaves the fixed header in an ordinary skb.
    [sn_take4, sn_take6]
    fn take<A>([skb], packet: &mut Packet<A>, data: u32) -> u32 {
        take_data(skb, packet, data).is_some().into()
    }
}

#[inline(always)]
fn take_data<A: Address>(skb: Skb, packet: &Packet<A>, data: u32) -> Option<()> {
    let layout = &packet.layout;
    let header: [u32; 5] = skb.words(layout.network)?;
    let unfinished = layout.fragment_id_at == 0 && is_unfinished(skb, packet)?;
    let workspace = maps::workspace()?;
    if unfinished {
        *workspace.word_at(data)? = 0;
    }
    skb.load_into(
        layout.transport,
        bytemuck::cast_slice_mut(workspace.words()),
        data,
    )?;
    if unfinished {
        // The field holds the pseudo-header's sum, as the NIC would have found it.
        let words = workspace.words().iter().take(data.div_ceil(4) as usize);
        let field = checksum::nonzero(checksum::finish(words.copied().map(u64::from).sum()));
        let halves: &mut [u16] = bytemuck::cast_slice_mut(workspace.words());
        halves[parse::checksum_at(packet.protocol) as usize / 2] = field;
    }
    workspace::blank(skb, layout.network, HEADER)?;
    skb.store(layout.network, &header)
}

/// The kernel leaves an unfinished checksum alone when the data changes, and so shows which it is.
#[inline(always)]
fn is_unfinished<A: Address>(skb: Skb, packet: &Packet<A>) -> Option<bool> {
    let at = packet.layout.transport + parse::checksum_at(packet.protocol);
    let before: u16 = skb.load(at)?;
    skb.mend_checksum(at, 1, false, false)?;
    let after: u16 = skb.load(at)?;
    skb.store(at, &before)?;
    Some(before == after)
}

separate! {
    /// Queues the piece at `packet.cursor`. Returns zero after the last.
    [sn_piece4, sn_piece6]
    fn piece<A>([skb], packet: &mut Packet<A>, size: u32) -> u32 {
        let queued = queue(skb, packet, size).is_some();
        packet.cursor += size;
        (queued && packet.cursor < packet.length).into()
    }
}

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
            (HEADER + length) as u16,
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

    skb.resize(layout.network + HEADER + length)?;
    skb.store_summed(layout.network, &header)?;
    let data = maps::workspace()?.bytes_from(start)?;
    skb.store_from(layout.network + HEADER, data, length)?;
    skb.arrive_again()
}
