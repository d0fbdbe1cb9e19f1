//! The policy maps as plain data, and one change to them.

use std::collections::BTreeMap;

use litemap::LiteMap;
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_common::policy::{Backend, BackendKey, Frontend, MemberKey, ObjectConfig};
use smartnat_common::rule::Rule;
use smartnat_common::slots::{MAX_LISTED, PageKey, SlotBitmap, SlotPage};
use smartnat_core::plan::ObjectRef;

use super::block::PortBlock;

/// An address and a prefix length, out of 128 bits in both families.
pub type Prefix = (Ip6, u8);

/// For each prefix, whether it allows or denies.
pub type SourceSet = BTreeMap<Prefix, bool>;

/// It uses sorted vectors, because most sets are far smaller than one `BTreeMap` node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendSet {
    /// The backends that take new flows, by index from zero.
    pub active: LiteMap<u32, Backend>,
    /// The active and the draining backends, each with the ifindex of its route.
    pub members: LiteMap<(Ip6, u16), u32>,
    /// The slots of `active`: by page in a small set, and as a bitmap in a large one.
    pub pages: LiteMap<u32, SlotPage>,
    pub bitmap: Option<Box<SlotBitmap>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tables {
    pub frontends: BTreeMap<PortBlock, Frontend>,
    pub sources: BTreeMap<u32, SourceSet>,
    pub backends: BTreeMap<u32, BackendSet>,
    pub names: BTreeMap<u16, ObjectRef>,
    /// The records of the objects in `names`.
    pub objects: BTreeMap<u16, ObjectConfig>,
}

/// One map update. `None` deletes the entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Frontend(PortBlock, Option<Frontend>),
    Source(u32, Prefix, Option<Rule>),
    Backend(BackendKey, Option<Backend>),
    Member(MemberKey, Option<u32>),
    SlotPage(PageKey, Option<SlotPage>),
    SlotBitmap(u32, Option<Box<SlotBitmap>>),
    Name(u16, Option<ObjectRef>),
    Object(u16, ObjectConfig),
    ResetCounters(u16),
}

impl Write {
    pub fn map(&self) -> &'static str {
        match self {
            Self::Frontend(block, _) if block.port_bits < PortBlock::ONE_PORT => {
                maps::RANGES.name()
            }
            Self::Frontend(..) => maps::FRONTENDS.name(),
            Self::Source(..) => maps::SOURCES.name(),
            Self::Backend(..) => maps::BACKENDS.name(),
            Self::Member(..) => maps::MEMBERS.name(),
            Self::SlotPage(..) => maps::SLOT_PAGES.name(),
            Self::SlotBitmap(..) => maps::SLOT_BITMAPS.name(),
            Self::Name(..) => maps::NAMES.name(),
            Self::Object(..) => maps::OBJECTS.name(),
            Self::ResetCounters(_) => maps::COUNTERS.name(),
        }
    }
}

/// A source or backend set. Frontends refer to it by id.
pub trait Set: Clone + Eq + std::hash::Hash {
    /// How much it counts against its limit.
    fn size(&self) -> usize;
    /// Adds its entries, or removes them.
    fn write(&self, id: u32, add: bool, writes: &mut Vec<Write>);
}

impl Set for SourceSet {
    fn size(&self) -> usize {
        self.len()
    }

    fn write(&self, id: u32, add: bool, writes: &mut Vec<Write>) {
        let is_whole = self.values().all(|allows| *allows).into();
        writes.extend(self.iter().map(|(&prefix, &allows)| {
            let rule = Rule {
                admits: allows.into(),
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
        // Slots count for the fewest pods that have them. That matters only for those that have
        // outlived their pods, which must not fill their maps unnoticed.
        let slotted =
            2 * self.pages.len() + self.bitmap.as_ref().map_or(0, |_| MAX_LISTED as usize);
        self.members.len().max(self.active.len()).max(slotted)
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
        for (&page, &slots) in &self.pages {
            writes.push(Write::SlotPage(PageKey { set, page }, add.then_some(slots)));
        }
        if let Some(bitmap) = &self.bitmap {
            writes.push(Write::SlotBitmap(set, add.then(|| bitmap.clone())));
        }
    }
}
