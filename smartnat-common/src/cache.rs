//! The lines of each CPU's direct-mapped caches of frontends and backends.

use bytemuck::{Pod, Zeroable};

use crate::address::Ip6;
use crate::policy::Frontend;
use crate::rule::Admitted;
use crate::slots::SlotPage;

/// A per-CPU value may not exceed 32 KiB, so the lines come in pages of so many. The loader sets
/// the number of pages.
pub const LINES: usize = 256;

#[repr(C)]
pub struct CachedFrontend {
    pub address: Ip6,
    /// Never zero in a line that is in use.
    pub port_and_kind: u32,
    /// The tick when it was filled, shifted by [`CACHE_SHIFT`](crate::policy::CACHE_SHIFT).
    pub period: u32,
    /// The object's epoch at that time.
    pub epoch: u32,
    pub frontend: Frontend,
    /// The prefix that last admitted a client.
    pub admitted: Admitted,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CachedBackend {
    /// Zero in a line that is not in use.
    pub set: u32,
    pub index: u32,
    pub period: u32,
    pub ifindex: u32,
    pub address: Ip6,
    pub source: Ip6,
    pub port: u16,
    reserved: [u16; 7],
}

/// A line of the backend cache that holds a page of slots. Its `index` is past the set's last pod.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CachedPage {
    pub set: u32,
    pub index: u32,
    pub period: u32,
    pub page: SlotPage,
}

impl CachedBackend {
    #[inline(always)]
    pub fn as_page(&mut self) -> &mut CachedPage {
        bytemuck::cast_mut(self)
    }
}

const _: () = assert!(size_of::<CachedFrontend>() == 64 && size_of::<CachedBackend>() == 64);
