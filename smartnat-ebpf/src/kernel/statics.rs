//! The maps and loader globals, generated from the registry in `smartnat_common::maps`.

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{
    Array, HashMap, LpmTrie, LruHashMap as LruHash, PerCpuArray, PerCpuHashMap, RingBuf,
};
use aya_ebpf::macros::btf_map;
use smartnat_common::maps::types::*;

use super::sockmap::SockMap;

type Hash<K, V, const N: usize> = HashMap<K, V, N, { BPF_F_NO_PREALLOC as usize }>;
type PerCpuHash<K, V, const N: usize> = PerCpuHashMap<K, V, N, { BPF_F_NO_PREALLOC as usize }>;
/// Only a mappable array starts its values on a cache line.
type MmapArray<T, const N: usize> = Array<T, N, { BPF_F_MMAPABLE as usize }>;

macro_rules! entries {
    (loader) => {
        1
    };
    ($entries:expr) => {
        $entries as usize
    };
}

macro_rules! define_maps {
    ($(
        $(#[$doc:meta])*
        $constant:ident = $name:literal: $kind:ident<$($ty:ty),+>, $entries:tt, $pinning:ident;
    )*) => {$(
        $(#[$doc])*
        #[btf_map(name = $name)]
        pub static $constant: $kind<$($ty),+, { entries!($entries) }> = $kind::new();
    )*};
}

smartnat_common::for_each_map!(define_maps);

/// The verifier knows a global's value, and removes the code for a flow table without buckets.
macro_rules! define_globals {
    ($($constant:ident = [$v4:ident, $v6:ident],)* ; $($single:ident,)*) => {$(
        #[unsafe(no_mangle)]
        static $v4: Global<u32> = Global::new(0);
        #[unsafe(no_mangle)]
        static $v6: Global<u32> = Global::new(0);
        pub const $constant: [&Global<u32>; 2] = [&$v4, &$v6];
    )* $(
        #[unsafe(no_mangle)]
        pub static $single: Global<u32> = Global::new(0);
    )*};
}

smartnat_common::for_each_global!(define_globals);
