//! Reads a flow table through mmap, since a system call for each slot would take minutes.

#![expect(unsafe_code, reason = "the programs change this memory meanwhile")]

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw};
use smartnat_common::address::Address;
use smartnat_common::flow::{Flow, State, flag};

const WORD: usize = size_of::<u32>();

/// Which of a flow's two entries, in conntrack's terms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Original,
    Reply,
}

/// Calls `visit` with a copy of each live entry of one direction in the first `share` of the slots.
///
/// A slot's version works as a seqlock: a copy is dropped if the slot was reused meanwhile.
pub fn scan<A: Address>(
    pin: &Path,
    share: f64,
    direction: Direction,
    mut visit: impl FnMut(&Flow<A>),
) -> Result<()> {
    let context = || format!("cannot read {}", pin.display());
    let map = MapData::from_pin(pin).with_context(context)?;
    let info = map.info()?;
    let stride = info.value_size() as usize;
    let slots = (f64::from(info.max_entries()) * share.min(1.0)).ceil() as usize;
    ensure!(
        stride >= size_of::<Flow<A>>() && stride.is_multiple_of(8),
        context()
    );
    let memory = (MmapOptions::new().len(stride * slots))
        .map_raw_read_only(map.fd().as_fd().as_raw_fd())
        .with_context(context)?;

    for start in (0..slots).map(|slot| slot * stride) {
        let state = || {
            bytemuck::cast::<_, State>(word(&memory, start + std::mem::offset_of!(Flow<A>, state)))
        };
        let before = state();
        if !before.is_live() || before.has(flag::REPLY) != (direction == Direction::Reply) {
            continue;
        }
        let mut flow = Flow::<A>::zeroed();
        let words: &mut [u32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut flow));
        for (index, copy) in words.iter_mut().enumerate() {
            *copy = word(&memory, start + index * WORD);
        }
        if state().version == before.version {
            visit(&flow);
        }
    }
    Ok(())
}

fn word(memory: &MmapRaw, offset: usize) -> u32 {
    assert!(offset + WORD <= memory.len() && offset.is_multiple_of(WORD));
    // SAFETY: the word is aligned and inside the mapping, and no reference into the mapping exists.
    unsafe { memory.as_ptr().add(offset).cast::<u32>().read_volatile() }
}
