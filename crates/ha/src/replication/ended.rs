//! Remembers the latest flows that were killed or reset. They leave the table at once or within
//! seconds, so a scan cannot tell a peer that has missed their end, and its replica could come back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use smartnat_common::flow::{flag, phase};
use smartnat_common::lifecycle::RESETS;
use smartnat_common::replica::{Replica, kind};

/// It keeps between one and two times so many flows, which fills tables of 8,192 entries.
const GENERATION: usize = 7168;
/// For so long, a scan by a node that carried the flow may be older than the kill.
const IN_FLIGHT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Ended {
    newer: HashMap<Id, Instant>,
    older: HashMap<Id, Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Id {
    tuples: [u32; 18],
    family: u8,
    tcp: u8,
}

impl Ended {
    /// Takes note of a change on this node or on another.
    pub fn observe(&mut self, replica: &Replica, now: Instant) {
        let is_reset = replica.phase == phase::CLOSED && replica.flags & RESETS != 0;
        if replica.kind == kind::KILLED || (replica.kind == kind::CHANGED && is_reset) {
            if self.newer.len() >= GENERATION {
                self.older = std::mem::take(&mut self.newer);
            }
            self.newer.insert(Id::of(replica), now);
        } else if replica.kind == kind::STARTED {
            for flows in [&mut self.newer, &mut self.older] {
                if !flows.is_empty() {
                    flows.remove(&Id::of(replica));
                }
            }
        }
    }

    /// Whether importing this would bring back a flow that has ended.
    pub fn is_stale(&self, replica: &Replica, now: Instant) -> bool {
        if replica.kind != kind::SCANNED || replica.phase == phase::CLOSED {
            return false;
        }
        let id = Id::of(replica);
        let ended = self.newer.get(&id).or_else(|| self.older.get(&id));
        ended.is_some_and(|&then| replica.carried == 0 || now.duration_since(then) < IN_FLIGHT)
    }

    /// What makes a peer remove its replicas of these flows.
    pub fn removals(&self) -> Vec<Replica> {
        let removal = |id: &Id| {
            let [key, to] = bytemuck::cast(id.tuples);
            Replica {
                key,
                to,
                flags: id.tcp,
                family: id.family,
                kind: kind::FORGOTTEN,
                ..Replica::zeroed()
            }
        };
        let ids = self.older.keys().chain(self.newer.keys());
        ids.map(removal).collect()
    }
}

impl Id {
    fn of(replica: &Replica) -> Self {
        Self {
            tuples: bytemuck::cast([replica.key, replica.to]),
            family: replica.family,
            tcp: replica.flags & flag::TCP,
        }
    }
}

#[cfg(test)]
mod tests {
    use smartnat_common::replica::direction;

    use super::*;

    fn flow(port: u16, kind: u8, carried: u8) -> Replica {
        let mut replica = Replica {
            family: 4,
            phase: phase::ESTABLISHED,
            kind,
            carried,
            ..Replica::zeroed()
        };
        replica.key.src_port = port;
        replica
    }

    #[test]
    fn a_killed_flow_comes_back_only_from_a_node_that_carries_it_later() {
        let (mut ended, then) = (Ended::default(), Instant::now());
        ended.observe(&flow(1, kind::KILLED, 0), then);
        let [copy, carried] = [0, direction::REPLY].map(|it| flow(1, kind::SCANNED, it));
        assert!(ended.is_stale(&copy, then) && ended.is_stale(&carried, then));
        let later = then + IN_FLIGHT;
        assert!(ended.is_stale(&copy, later) && !ended.is_stale(&carried, later));
        assert!(!ended.is_stale(&flow(2, kind::SCANNED, 0), then));

        ended.observe(&flow(1, kind::STARTED, direction::ORIGINAL), then);
        assert!(!ended.is_stale(&copy, then) && ended.removals().is_empty());
    }

    #[test]
    fn only_the_latest_are_kept() {
        let (mut ended, now) = (Ended::default(), Instant::now());
        for port in 0..=u16::MAX {
            ended.observe(&flow(port, kind::KILLED, 0), now);
        }
        let kept = ended.removals();
        assert!((GENERATION..=2 * GENERATION).contains(&kept.len()));
        let oldest = kept.iter().map(|it| it.key.src_port).min().unwrap();
        assert_eq!(usize::from(u16::MAX - oldest) + 1, kept.len());
    }
}
