//! Writes the election's outcome to the pinned maps, and sends its ARP and NDP frames.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use smartnat_common::clock;
use smartnat_common::floating::{Failover, Floating};
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::floating::FloatingMaps;
use tracing::debug;

use crate::election::{Election, Entries, Frame};

/// An agent that has not renewed its lease for so long is away, and the programs yield to a rival.
pub const LEASE: Duration = Duration::from_secs(1);
/// After a move, a segment without a flow gets no reset for so long, and so is sent again.
const QUIET: Duration = Duration::from_secs(5);

pub struct Announcer {
    maps: FloatingMaps,
    /// Without the fields that the programs write.
    written: Entries,
    failover: Failover,
}

impl Announcer {
    pub fn open(pin_dir: &Path) -> Result<Self> {
        let maps = FloatingMaps::open(pin_dir)?;
        let entries = maps.entries()?.into_iter();
        Ok(Self {
            written: entries
                .map(|(address, it)| (address, without_rival(it)))
                .collect(),
            failover: maps.failover()?,
            maps,
        })
    }

    pub fn entries(&self) -> &Entries {
        &self.written
    }

    pub fn announced(&self) -> Vec<IpAddr> {
        let announced = self.written.iter().filter(|(_, it)| it.is_announced());
        announced.map(|(address, _)| *address).collect()
    }

    /// For how long no agent has taken part in the election.
    pub fn absence(&self) -> Result<Duration> {
        let seconds = Now::read()?.seconds_until(self.failover.agent_until);
        Ok(Duration::from_secs(seconds.min(0).unsigned_abs()))
    }

    /// Writes each entry, and then sends its frame. Returns whether a served address has come or gone.
    /// An entry that fails is tried again next time.
    pub fn write(&mut self, entries: &Entries, frames: &BTreeMap<IpAddr, Frame>) -> Result<bool> {
        let before = served(&self.written);
        let mut outcome = Ok(());
        // Sources go first, so that no flow is opened from one that is not served yet.
        let (sources, public): (Vec<_>, Vec<_>) =
            entries.iter().partition(|(_, it)| it.has(Floating::SOURCE));
        for (&address, entry) in sources.into_iter().chain(public) {
            if self.written.get(&address) != Some(entry) {
                let set = self.maps.set(address, entry);
                self.written
                    .extend(set.is_ok().then_some((address, *entry)));
                outcome = outcome.and(set);
            }
            if let Some(frame) = frames.get(&address) {
                self.send(address, entry.ifindex, *frame);
            }
        }
        let stale = self.written.keys().filter(|it| !entries.contains_key(it));
        for address in stale.copied().collect::<Vec<_>>() {
            self.maps.remove(address)?;
            self.written.remove(&address);
        }
        outcome.map(|()| before != served(&self.written))
    }

    /// A frame fails while its link is down, and the election sends another when the link is back.
    fn send(&self, address: IpAddr, ifindex: u32, frame: Frame) {
        let sent = match frame {
            Frame::Announcement => self.maps.announce(address, ifindex),
            Frame::Probe => self.maps.probe(address, ifindex),
        };
        if let Err(error) = sent {
            debug!(%address, ?frame, "cannot send a frame: {error:#}");
        }
    }

    /// Tells the election what the programs have seen of other hosts. Unless `is_thorough`, it reads
    /// only the addresses that are being probed.
    pub fn read_rivals(
        &mut self,
        election: &mut Election,
        is_thorough: bool,
        now: Instant,
    ) -> Result<()> {
        for (&address, written) in &mut self.written {
            let is_probing = election
                .candidacies()
                .get(&address)
                .is_some_and(|it| it.is_probing());
            if !(is_probing || is_thorough && written.has(Floating::ANNOUNCED)) {
                continue;
            }
            let Some(entry) = self.maps.get(address)?.filter(|it| it.has_rival != 0) else {
                continue;
            };
            match written.has(Floating::ANNOUNCED) && !entry.has(Floating::ANNOUNCED) {
                true => election.note_yielded(address),
                false => election.note_rival(address, entry.rival, now),
            }
            *written = without_rival(entry);
            self.maps.set(address, written)?;
        }
        Ok(())
    }

    /// Renews the agent's lease. With `has_moved`, it also starts the time without resets.
    pub fn renew(&mut self, export: u32, has_moved: bool) -> Result<()> {
        let (now, mut failover) = (Now::read()?.tick(), self.failover);
        (failover.agent_until, failover.export) = (now.wrapping_add(clock::ticks(LEASE)), export);
        // A time in the past is kept close to now, or it would be in the future once the clock wraps.
        if has_moved {
            failover.quiet_until = now.wrapping_add(clock::ticks(QUIET));
        } else if clock::remaining(failover.quiet_until, now) < 0 {
            failover.quiet_until = now.wrapping_sub(2);
        }
        if failover != self.failover {
            self.maps.set_failover(&failover)?;
            self.failover = failover;
        }
        Ok(())
    }
}

fn without_rival(entry: Floating) -> Floating {
    Floating {
        has_rival: 0,
        rival: [0; 6],
        ..entry
    }
}

fn served(entries: &Entries) -> BTreeSet<(IpAddr, u32)> {
    let served = entries.iter().filter(|(_, it)| it.has(Floating::SERVED));
    served.map(|(address, it)| (*address, it.ifindex)).collect()
}
