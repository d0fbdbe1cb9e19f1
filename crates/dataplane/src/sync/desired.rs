//! The content that the maps should have, before ids are assigned.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexSet;
use litemap::LiteMap;
use smartnat_common::policy::ObjectConfig;
use smartnat_core::plan::ObjectRef;
use smartnat_core::report::Fault;

use super::block::PortBlock;
use super::tables::{BackendSet, SourceSet};

#[derive(Debug)]
pub struct Desired {
    /// In an incremental update, the objects to replace or remove. `None` in a full sync.
    pub scope: Option<Vec<ObjectRef>>,
    pub objects: BTreeMap<ObjectRef, DesiredObject>,
    /// Each distinct set once, however many frontends use it.
    pub sources: IndexSet<SourceSet>,
    pub backends: IndexSet<BackendSet>,
    pub faults: BTreeMap<ObjectRef, Fault>,
}

#[derive(Debug)]
pub struct DesiredObject {
    pub frontends: LiteMap<PortBlock, DesiredFrontend>,
    /// Its epoch is left at zero.
    pub record: ObjectConfig,
}

/// Its sets are positions in [`Desired`], or `None` if they are empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct DesiredFrontend {
    pub flags: u16,
    pub first_port: u16,
    pub sources: Option<usize>,
    pub backends: Option<usize>,
}

impl DesiredObject {
    /// The positions in [`Desired`] of its source sets, and of its backend sets.
    pub fn sets(&self) -> (HashSet<usize>, HashSet<usize>) {
        let frontends = || self.frontends.values();
        (
            frontends().filter_map(|it| it.sources).collect(),
            frontends().filter_map(|it| it.backends).collect(),
        )
    }
}

impl DesiredFrontend {
    pub fn only(flags: u16) -> Self {
        Self {
            flags,
            ..Self::default()
        }
    }
}
