//! What one router should have, what it has been sent, and the UPDATEs between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::message::Family;
use super::update::{self, MAX_COMMUNITIES, Path, Speaker};

/// The routes for one router. Those with equal attributes share them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    pub groups: BTreeMap<Attributes, Vec<IpAddr>>,
    /// The families that have a route which no session of their own family carries.
    pub required: BTreeSet<Family>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attributes {
    pub family: Family,
    pub communities: BTreeSet<u32>,
    pub local_pref: Option<u32>,
}

/// This node's addresses on the session's interface.
pub type NextHops = BTreeMap<Family, IpAddr>;

/// The Adj-RIB-Out of one session.
pub struct Rib {
    speaker: Speaker,
    families: BTreeSet<Family>,
    sent: BTreeMap<IpAddr, Arc<Path>>,
    refreshes: BTreeSet<Family>,
    has_sent_end: bool,
    /// Why some routes are left out, with the remedy.
    pub problem: Option<String>,
}

impl Rib {
    pub fn new(speaker: Speaker, families: BTreeSet<Family>) -> Self {
        Self {
            speaker,
            families,
            sent: BTreeMap::new(),
            refreshes: BTreeSet::new(),
            has_sent_end: false,
            problem: None,
        }
    }

    pub fn prefixes(&self) -> u32 {
        self.sent.len() as u32
    }

    /// Makes the next [`Self::sync`] send this family's routes again.
    pub fn refresh(&mut self, family: Family) {
        self.refreshes.insert(family);
    }

    pub fn sync(&mut self, routes: &Routes, next_hops: &NextHops, out: &mut Vec<u8>) {
        let mut old = std::mem::take(&mut self.sent);
        self.problem = None;
        for (attributes, addresses) in &routes.groups {
            let path = match self.path(attributes, next_hops) {
                Ok(path) => Arc::new(path),
                Err(problem) => {
                    if routes.required.contains(&attributes.family) {
                        self.problem = Some(problem);
                    }
                    continue;
                }
            };
            let is_asked_for = self.refreshes.contains(&attributes.family);
            let mut news = addresses.clone();
            news.retain(|it| old.remove(it).is_none_or(|was| was != path) || is_asked_for);
            update::announce(out, self.speaker, &path, &news);
            (self.sent).extend(addresses.iter().map(|&address| (address, path.clone())));
        }
        for &family in &self.families {
            let gone = old.keys().copied().filter(|&it| Family::of(it) == family);
            update::withdraw(out, family, &gone.collect::<Vec<_>>());
            if !self.has_sent_end {
                update::end_of_rib(out, family);
            }
        }
        self.has_sent_end = true;
        self.refreshes.clear();
    }

    fn path(&self, attributes: &Attributes, next_hops: &NextHops) -> Result<Path, String> {
        let family = attributes.family.name();
        if !self.families.contains(&attributes.family) {
            return Err(format!(
                "the router takes no {family} routes on this session; enable {family} unicast for \
                 this neighbour, or add a BGPPeer with its {family} address"
            ));
        }
        if attributes.communities.len() > MAX_COMMUNITIES {
            return Err(format!(
                "a pool's communities do not fit a BGP message; give at most {MAX_COMMUNITIES}"
            ));
        }
        let next_hop = *next_hops.get(&attributes.family).ok_or_else(|| {
            format!(
                "{family} routes have no next hop, since the session's interface has no {family} \
                 address; add one, or add a BGPPeer with the router's {family} address"
            )
        })?;
        Ok(Path {
            next_hop,
            communities: attributes.communities.clone(),
            local_pref: attributes.local_pref.filter(|_| self.speaker.is_internal),
        })
    }
}
