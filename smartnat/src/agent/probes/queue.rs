//! Shares the slots for running probes, so that probes which hang hold up no others.
//!
//! Probes wait in lanes, and within a lane in groups. Both take turns. What each may hold depends on
//! how many slots are still free ("dynamic thresholds", as in a switch's shared buffer).

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

/// A lane may hold this many times the free slots, to give each of its groups one.
const OVERDRAFT: usize = 3;

pub struct FairQueue<L> {
    lanes: HashMap<L, Lane>,
    /// The lanes in which probes wait.
    turns: VecDeque<L>,
    free: usize,
}

/// Where a probe waits. It is also the receipt for its slot.
#[derive(Clone)]
pub struct Place<L> {
    pub lane: L,
    pub group: u64,
}

#[derive(Default)]
struct Lane {
    groups: HashMap<u64, Group>,
    /// The groups in which probes wait.
    turns: VecDeque<u64>,
    /// Those that are passed over until the end of this [`FairQueue::take`].
    blocked: Vec<u64>,
    running: usize,
}

#[derive(Default)]
struct Group {
    waiting: VecDeque<u64>,
    running: usize,
}

impl<L: Clone + Eq + Hash> FairQueue<L> {
    pub fn new(slots: usize) -> Self {
        Self {
            lanes: HashMap::new(),
            turns: VecDeque::new(),
            free: slots,
        }
    }

    pub fn push(&mut self, place: Place<L>, probe: u64) {
        let lane = self.lanes.entry(place.lane.clone()).or_default();
        if lane.turns.is_empty() {
            self.turns.push_back(place.lane);
        }
        let group = lane.groups.entry(place.group).or_default();
        if group.waiting.is_empty() {
            lane.turns.push_back(place.group);
        }
        group.waiting.push_back(probe);
    }

    /// Gives slots to up to `limit` probes.
    pub fn take(&mut self, limit: usize) -> Vec<(Place<L>, u64)> {
        let (mut taken, mut done) = (Vec::new(), Vec::new());
        while taken.len() < limit
            && let Some(key) = self.turns.pop_front()
        {
            match (self.lanes.get_mut(&key)).and_then(|lane| lane.take(self.free)) {
                Some((group, probe)) => {
                    self.free -= 1;
                    self.turns.push_back(key.clone());
                    taken.push((Place { lane: key, group }, probe));
                }
                None => done.push(key),
            }
        }
        for lane in self.lanes.values_mut() {
            (lane.blocked.drain(..).rev()).for_each(|it| lane.turns.push_front(it));
        }
        self.turns.extend(done);
        self.prune();
        taken
    }

    pub fn release(&mut self, place: &Place<L>) {
        self.free += 1;
        if let Some(lane) = self.lanes.get_mut(&place.lane)
            && let Some(group) = lane.groups.get_mut(&place.group)
        {
            lane.running -= 1;
            group.running -= 1;
            if group.is_idle() {
                lane.groups.remove(&place.group);
            }
        }
    }

    /// Drops the waiting probes that are not wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(&u64) -> bool) {
        for lane in self.lanes.values_mut() {
            lane.groups.retain(|_, group| {
                group.waiting.retain(&is_wanted);
                !group.is_idle()
            });
            (lane.turns).retain(|it| lane.groups.get(it).is_some_and(|it| !it.waiting.is_empty()));
        }
        self.prune();
    }

    fn prune(&mut self) {
        self.lanes.retain(|_, lane| !lane.groups.is_empty());
        (self.turns).retain(|it| self.lanes.get(it).is_some_and(|it| !it.turns.is_empty()));
    }
}

impl Lane {
    /// A group gets a slot while it and its lane together hold fewer than are free. So one group
    /// takes at most a third of the slots, and leaves room in its lane.
    fn take(&mut self, free: usize) -> Option<(u64, u64)> {
        while self.running < free * OVERDRAFT {
            let id = self.turns.pop_front()?;
            let group = self.groups.get_mut(&id)?;
            if group.running > 0 && group.running + self.running >= free {
                self.blocked.push(id);
                continue;
            }
            let probe = group.waiting.pop_front()?;
            group.running += 1;
            self.running += 1;
            if !group.waiting.is_empty() {
                self.turns.push_back(id);
            }
            return Some((id, probe));
        }
        None
    }
}

impl Group {
    fn is_idle(&self) -> bool {
        self.running == 0 && self.waiting.is_empty()
    }
}
