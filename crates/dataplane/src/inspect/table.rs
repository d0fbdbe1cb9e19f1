//! Reads a flow table through mmap, since a system call for each slot would take minutes.

#![expect(unsafe_code, reason = "the programs change this memory meanwhile")]

use std::marker::PhantomData;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use bytemuck::Zeroable;
use memmap2::{MmapOptions, MmapRaw};
use smartnat_common::address::Address;
use smartnat_common::flow::{Flow, OVERHANG, PROBES, State, Tuple, distance, flag};
use smartnat_common::hash::{self, Secret};

const WORD: usize = size_of::<u32>();

/// Which of a flow's two entries, in conntrack's terms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Original,
    Reply,
}

/// A flow table. Its pages count as this process's memory until it is dropped.
pub struct Table<A> {
    memory: MmapRaw,
    stride: usize,
    buckets: u32,
    family: PhantomData<A>,
}

/// Calls `visit` with a copy of each live entry of one direction in the first `share` of the slots.
pub fn scan<A: Address>(
    pin: &Path,
    share: f64,
    direction: Direction,
    mut visit: impl FnMut(&Flow<A>),
) -> Result<()> {
    let table = Table::open(pin, share)?;
    let entries = (0..table.slots()).filter_map(|slot| table.entry(slot, direction));
    entries.for_each(|entry| visit(&entry));
    Ok(())
}

impl<A: Address> Table<A> {
    /// Maps the first `share` of the slots.
    pub fn open(pin: &Path, share: f64) -> Result<Self> {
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
        Ok(Self {
            memory,
            stride,
            buckets: info.max_entries().saturating_sub(OVERHANG),
            family: PhantomData,
        })
    }

    pub fn slots(&self) -> usize {
        self.memory.len() / self.stride
    }

    /// A copy of the entry in this slot, if it is live and of this direction.
    ///
    /// A slot's version works as a seqlock: a copy is dropped if the slot was reused meanwhile.
    pub fn entry(&self, slot: usize, direction: Direction) -> Option<Flow<A>> {
        let state = || bytemuck::cast::<_, State>(self.word(slot, offset_of!(Flow<A>, state)));
        let before = state();
        if !before.is_live() || before.has(flag::REPLY) != (direction == Direction::Reply) {
            return None;
        }
        fence(Ordering::Acquire);
        let mut flow = Flow::<A>::zeroed();
        let words: &mut [u32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut flow));
        for (index, copy) in words.iter_mut().enumerate() {
            *copy = self.word(slot, index * WORD);
        }
        fence(Ordering::Acquire);
        (state().version == before.version).then_some(flow)
    }

    /// The other entry of a flow. The whole table must be mapped.
    pub fn reply_of(&self, original: &Flow<A>, secret: &Secret) -> Option<Flow<A>> {
        let tcp = original.state.flags & flag::TCP;
        let key: Tuple<A> = original.to.reversed();
        let bucket = hash::scale(hash::flow(secret, &key, tcp.into()), self.buckets);
        let half = |index| {
            self.word(
                bucket as usize,
                offset_of!(Flow<A>, occupied) + index * WORD,
            )
        };
        let occupied: u64 = bytemuck::cast([half(0), half(1)]);
        (0..PROBES)
            .filter(|probe| occupied & 1 << probe != 0)
            .filter_map(|probe| self.entry((bucket + distance(probe)) as usize, Direction::Reply))
            .find(|reply| reply.key.same(&key) && reply.state.flags & flag::TCP == tcp)
            .filter(|reply| reply.to.reversed().same(&original.key))
    }

    fn word(&self, slot: usize, offset: usize) -> u32 {
        let (memory, offset) = (&self.memory, slot * self.stride + offset);
        assert!(offset + WORD <= memory.len() && offset.is_multiple_of(WORD));
        // SAFETY: the word is aligned and inside the mapping, and no reference into the mapping exists.
        unsafe { memory.as_ptr().add(offset).cast::<u32>().read_volatile() }
    }
}
