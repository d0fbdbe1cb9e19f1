//! The policy maps as plain data, and one change to them.

use std::collections::BTreeMap;

use litemap::LiteMap;
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_common::policy::{Backend, BackendKey, Frontend, MemberKey, Object};
use smartnat_common::rule::Rule;

use super::place::Place;
use smartnat_core::plan::ObjectRef;

/// An address, and how many of its 128 bits count.
pub type Prefix = (Ip6, u8);

/// Each prefix with whether it admits.
pub type SourceSet = BTreeMap<Prefix, bool>;

/// Sorted lists, since most sets are far smaller than one node of a tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendSet {
    /// By index, from zero.
    pub active: LiteMap<u32, Backend>,
    /// Each with the interface that routes to it.
    pub members: LiteMap<(Ip6, u16), u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tables {
    pub frontends: BTreeMap<Place, Frontend>,
    pub sources: BTreeMap<u32, SourceSet>,
    pub backends: BTreeMap<u32, BackendSet>,
    pub names: BTreeMap<u16, ObjectRef>,
    /// The records of the objects in `names`.
    pub objects: BTreeMap<u16, Object>,
}

/// `None` removes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Frontend(Place, Option<Frontend>),
    Source(u32, Prefix, Option<Rule>),
    Backend(BackendKey, Option<Backend>),
    Member(MemberKey, Option<u32>),
    Name(u16, Option<ObjectRef>),
    Object(u16, Object),
    ResetCounters(u16),
}

impl Write {
    pub fn map(&self) -> &'static str {
        match self {
            Self::Frontend(place, _) if place.port_bits < Place::ONE_PORT => maps::RANGES.name(),
            Self::Frontend(..) => maps::FRONTENDS.name(),
            Self::Source(..) => maps::SOURCES.name(),
            Self::Backend(..) => maps::BACKENDS.name(),
            Self::Member(..) => maps::MEMBERS.name(),
            Self::Name(..) => maps::NAMES.name(),
            Self::Object(..) => maps::OBJECTS.name(),
            Self::ResetCounters(_) => maps::COUNTERS.name(),
        }
    }
}

/// What frontends refer to by id.
pub trait Set: Clone + Eq + std::hash::Hash {
    /// How much of a limit it takes.
    fn size(&self) -> usize;
    /// Adds its entries, or removes them.
    fn write(&self, id: u32, add: bool, writes: &mut Vec<Write>);
}

impl Set for SourceSet {
    fn size(&self) -> usize {
        self.len()
    }

    fn write(&self, id: u32, add: bool, writes: &mut Vec<Write>) {
        let is_whole = self.values().all(|admits| *admits).into();
        writes.extend(self.iter().map(|(&prefix, &admits)| {
            let rule = Rule {
                admits: admits.into(),
                is_whole,
                bits: prefix.1,
                reserved: 0,
            };
            Write::Source(id, prefix, add.then_some(rule))
        }));
    }
}

impl Set for BackendSet {
    fn size(&self) -> usize {
        self.members.len().max(self.active.len())
    }

    fn write(&self, set: u32, add: bool, writes: &mut Vec<Write>) {
        for (&(address, port), &ifindex) in &self.members {
            let key = MemberKey {
                set,
                address,
                port,
                reserved: 0,
            };
            writes.push(Write::Member(key, add.then_some(ifindex)));
        }
        for (&index, &backend) in &self.active {
            writes.push(Write::Backend(
                BackendKey { set, index },
                add.then_some(backend),
            ));
        }
    }
}
