//! Lets the decisions in `smartnat_common::decision` read the pinned maps.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Error, Result};
use aya::maps::lpm_trie::Key;
use smartnat_common::address::Ip6;
use smartnat_common::counters::Usage;
use smartnat_common::decision::lookup::Lookup;
use smartnat_common::floating::Floating;
use smartnat_common::flow::State;
use smartnat_common::node::Settings;
use smartnat_common::policy::{
    Backend, BackendKey, Frontend, FrontendKey, MemberKey, ObjectConfig, RangeKey, Source,
};
use smartnat_common::prefilter::Bit;
use smartnat_common::rule::Rule;
use smartnat_common::{lifecycle, maps};
use smartnat_dataplane::inspect::{Maps, found};

/// A [`Lookup`] cannot fail, so a failed read finds nothing, and [`Reader::finish`] reports it.
pub struct Reader<'a> {
    maps: &'a Maps,
    pub settings: Settings,
    /// Cached, since ranking asks once for each flow in the table.
    objects: RefCell<HashMap<u16, (ObjectConfig, Usage)>>,
    error: RefCell<Option<Error>>,
}

impl<'a> Reader<'a> {
    pub fn new(maps: &'a Maps) -> Result<Self> {
        Ok(Self {
            maps,
            settings: maps.settings()?,
            objects: RefCell::default(),
            error: RefCell::default(),
        })
    }

    pub fn object(&self, id: u16) -> Result<(ObjectConfig, Usage)> {
        if let Some(&cached) = self.objects.borrow().get(&id) {
            return Ok(cached);
        }
        let config = self.maps.element(maps::OBJECTS, id.into())?;
        let usage = self.maps.element(maps::USAGE, id.into())?;
        self.objects.borrow_mut().insert(id, (config, usage));
        Ok((config, usage))
    }

    /// The first read that failed, if any did.
    pub fn finish(self) -> Result<()> {
        self.error.into_inner().map_or(Ok(()), Err)
    }

    fn ok<T>(&self, result: Result<T>) -> Option<T> {
        let keep = |error| _ = self.error.borrow_mut().get_or_insert(error);
        result.map_err(keep).ok()
    }
}

impl Lookup for &Reader<'_> {
    fn settings(&self) -> Option<&Settings> {
        Some(&self.settings)
    }

    fn frontend(self, key: &FrontendKey) -> Option<Frontend> {
        self.ok(self.maps.lookup(maps::FRONTENDS, key))?
    }

    fn range(self, key: RangeKey) -> Option<Frontend> {
        let ranges = self.ok(self.maps.map(maps::RANGES))?;
        self.ok(found(ranges.get(&Key::new(RangeKey::ALL_BITS, key), 0)))?
    }

    fn prefilter_has(self, bit: &Bit) -> bool {
        let page = self.ok(self.maps.element(maps::PREFILTER, bit.page));
        page.is_some_and(|page| page[bit.word] & bit.mask != 0)
    }

    fn source(self, source: Source) -> Option<Rule> {
        let sources = self.ok(self.maps.map(maps::SOURCES))?;
        self.ok(found(sources.get(&Key::new(Source::ALL_BITS, source), 0)))?
    }

    fn backend(self, key: &BackendKey) -> Option<Backend> {
        self.ok(self.maps.lookup(maps::BACKENDS, key))?
    }

    fn member(self, key: &MemberKey) -> Option<u32> {
        self.ok(self.maps.lookup(maps::MEMBERS, key))?
    }

    fn held_ifindex(self, address: &Ip6) -> Option<u32> {
        self.ok(self.maps.lookup(maps::ADDRESSES, address))?
    }

    fn floating(self, address: &Ip6) -> Option<Floating> {
        self.ok(self.maps.lookup(maps::FLOATING, address))?
    }

    fn idle_timeout(self, object: u16, state: State) -> Option<u32> {
        let (config, _) = self.ok(self.object(object))?;
        Some(lifecycle::routine_timeout(state, &config))
    }

    fn flows(self, object: u16) -> Option<u32> {
        Some(self.ok(self.object(object))?.1.flows)
    }
}
