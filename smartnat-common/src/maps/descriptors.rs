//! User space's view of the registry.

extern crate std;

use core::fmt;
use core::marker::PhantomData;
use std::path::Path;

use aya::maps::{Array, HashMap, LpmTrie, MapData, MapError, PerCpuArray, PerCpuHashMap, RingBuf};

use super::types::*;

/// A map whose aya handle has the type `H`.
pub struct Map<H> {
    info: Info,
    handle: PhantomData<fn() -> H>,
}

/// What the registry says about a map, apart from its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Info {
    pub name: &'static str,
    /// `None` if the loader must set it.
    pub entries: Option<u32>,
    pub pinning: Pinning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    Always,
    WhileResizing,
    /// By `--role return`.
    OnWorkers,
    /// Nothing in it needs to outlive the programs, and user space cannot open it.
    Never,
}

/// The flow tables, and those that a resize fills: IPv4, then IPv6.
pub const FLOWS: [Info; 2] = [FLOWS4.info(), FLOWS6.info()];
pub const NEXT_FLOWS: [Info; 2] = [FLOWS4_NEXT.info(), FLOWS6_NEXT.info()];

/// The maps that are pinned at all times.
pub fn pinned() -> impl Iterator<Item = Info> {
    let all = ALL.iter().copied();
    all.filter(|map| map.pinning == Pinning::Always)
}

impl<H> Map<H> {
    pub const fn name(self) -> &'static str {
        self.info.name
    }

    pub const fn info(self) -> Info {
        self.info
    }

    /// Opens the map from the folder where the maps are pinned.
    pub fn open(self, folder: &Path) -> Result<H, MapError>
    where
        H: TryFrom<aya::maps::Map, Error = MapError>,
    {
        let data = MapData::from_pin(folder.join(self.name()))?;
        aya::maps::Map::from_map_data(data)?.try_into()
    }
}

impl<H> Clone for Map<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Map<H> {}

impl<H> fmt::Display for Map<H> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A sockmap. Writing an entry takes a socket's descriptor, and reading it gives the socket's cookie.
///
/// aya's own handle is for values of four bytes, which the kernel does not let user space read.
pub struct Sockets(pub HashMap<MapData, u32, u64>);

impl TryFrom<aya::maps::Map> for Sockets {
    type Error = MapError;

    fn try_from(map: aya::maps::Map) -> Result<Self, MapError> {
        match map {
            aya::maps::Map::SockMap(data) => aya::maps::Map::HashMap(data),
            other => other,
        }
        .try_into()
        .map(Self)
    }
}

macro_rules! handle {
    (Never $($any:tt)*) => { () };
    ($pinned:ident Array<$value:ty>) => { Array<MapData, $value> };
    ($pinned:ident MmapArray<$value:ty>) => { Array<MapData, $value> };
    ($pinned:ident PerCpuArray<$value:ty>) => { PerCpuArray<MapData, $value> };
    ($pinned:ident PerCpuHash<$key:ty, $value:ty>) => { PerCpuHashMap<MapData, $key, $value> };
    ($pinned:ident Hash<$key:ty, $value:ty>) => { HashMap<MapData, $key, $value> };
    ($pinned:ident LruHash<$key:ty, $value:ty>) => { HashMap<MapData, $key, $value> };
    ($pinned:ident LpmTrie<$key:ty, $value:ty>) => { LpmTrie<MapData, $key, $value> };
    ($pinned:ident SockMap<$cookie:ty>) => { Sockets };
    ($pinned:ident RingBuf<$record:ty>) => { RingBuf<MapData> };
}

macro_rules! entries {
    (loader) => {
        None
    };
    ($entries:expr) => {
        Some($entries as u32)
    };
}

macro_rules! descriptors {
    ($(
        $(#[$doc:meta])*
        $constant:ident = $name:literal: $kind:ident<$($ty:ty),+>, $entries:tt, $pinning:ident;
    )*) => {
        $(
            $(#[$doc])*
            pub const $constant: Map<handle!($pinning $kind<$($ty),+>)> = Map {
                info: Info {
                    name: $name,
                    entries: entries!($entries),
                    pinning: Pinning::$pinning,
                },
                handle: PhantomData,
            };
        )*

        /// Each map's handle type under the map's own name, for the fields of structs.
        #[expect(non_camel_case_types, reason = "the names are those of the constants")]
        pub mod handle {
            use super::*;

            $(pub type $constant = handle!($pinning $kind<$($ty),+>);)*
        }

        pub const ALL: &[Info] = &[$($constant.info()),*];
    };
}

crate::for_each_map!(descriptors);
