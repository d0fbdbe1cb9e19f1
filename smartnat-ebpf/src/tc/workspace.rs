//! Room to hold a packet's bytes, and a way to put other bytes in its place.

use core::hint::black_box;

use super::fragment::Early;
use crate::kernel::skb::Skb;

/// The largest packet that can be held or split: a jumbo frame's.
pub const MAX_PACKET: usize = 9216;

const WORDS: usize = MAX_PACKET / 4;

#[repr(C)]
pub struct Workspace {
    pub held: Early,
    /// Twice a packet: the verifier knows the bounds of an offset and of a length, not of their sum.
    words: [u32; 2 * WORDS],
}

impl Workspace {
    #[inline(always)]
    pub fn words(&mut self) -> &mut [u32] {
        &mut self.words[..WORDS]
    }

    /// The word that holds this byte.
    #[inline(always)]
    pub fn word_at(&mut self, offset: u32) -> Option<&mut u32> {
        self.words.get_mut(black_box(offset as usize / 4))
    }

    #[inline(always)]
    pub fn bytes_from(&self, offset: u32) -> Option<&[u8; MAX_PACKET]> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.words);
        let offset = black_box(offset as usize);
        if offset >= MAX_PACKET {
            return None;
        }
        bytes[offset..].first_chunk()
    }
}

/// Makes the skb an ordinary packet of `length` bytes after `network`, with content undefined.
///
/// A packet whose checksum was left for the NIC to finish would have that done to the new bytes.
/// The kernel forgets the request when the place that it points to is cut away.
#[inline(always)]
pub fn blank(skb: Skb, network: u32, length: u32) -> Option<()> {
    const CUT: u16 = 512;
    skb.resize(network + u32::from(CUT) + 64)?;
    skb.cut(CUT)?;
    skb.resize(network + length)
}
