//! Turns the programs' trace on, and reads its ring.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Result, bail};
use aya::maps::{Array, MapData, PerCpuArray, RingBuf};
use ipnet::IpNet;
use smartnat_common::address::Ip6;
use smartnat_common::clock;
use smartnat_common::counters::Reason;
use smartnat_common::trace::{Event, Masked, Trace, TraceBudget};

use super::filter::Filter;
use super::{Maps, protocol_number};
use crate::MAPS;
use crate::clock::Now;

/// How long the programs go on after their reader was killed.
const LEASE: u32 = clock::ticks(Duration::from_secs(5));
/// More than the ring holds, so that one call empties it, and a flood cannot prolong the call.
const BATCH: usize = 4096;
const NODE_REASONS: u32 = 1 << Reason::UnmappedPort as u32 | 1 << Reason::Malformed as u32;

/// The trace is on while this lives and is read.
pub struct Tracer {
    trace: Trace,
    control: Array<MapData, Trace>,
    budgets: PerCpuArray<MapData, TraceBudget>,
    ring: RingBuf<MapData>,
    _lock: File,
}

impl Tracer {
    /// `outcomes` has a bit for each, and `rate` is in events a second for each CPU.
    pub fn start(maps: &Maps, filter: &Filter, outcomes: u32, rate: u32) -> Result<Self> {
        let lock = File::open(maps.pins.folder(MAPS))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another `smartnat trace` is running, and the ring has one reader; end that one"
                )
            }
            result => result?,
        }
        let per_tick =
            (u64::from(rate) * clock::TICK_NANOS.cast_unsigned()).div_ceil(1_000_000_000);
        let (object, outcomes) = match filter.objects(&maps.names()?)?.as_deref() {
            None => (0, outcomes),
            Some(&[id]) => (u32::from(id) + 1, outcomes),
            // The programs filter by one id, so the node's two are told by their reasons.
            Some(_) => (0, outcomes & NODE_REASONS),
        };
        let trace = Trace {
            outcomes,
            until: 0,
            per_tick: per_tick as u32,
            object,
            port: filter.port.unwrap_or(0),
            protocol: filter.protocol.map_or(0, protocol_number).into(),
            source: filter.from.map(masked).unwrap_or_default(),
            destination: filter.to.map(masked).unwrap_or_default(),
        };
        let mut tracer = Self {
            trace,
            control: maps.map("sn_trace")?,
            budgets: maps.map("sn_trace_budget")?,
            ring: maps.map("sn_events")?,
            _lock: lock,
        };
        // A reader that was killed leaves its filter, its events and its counts behind.
        tracer.stop()?;
        tracer.read();
        let unspent = vec![TraceBudget::default(); tracer.budgets.get(&0, 0)?.len()];
        tracer.budgets.set(0, unspent.try_into()?, 0)?;
        // The filter goes first, since a program may see a write when it is half done.
        let unarmed = Trace {
            outcomes: 0,
            ..trace
        };
        tracer.control.set(0, unarmed, 0)?;
        tracer.renew()?;
        Ok(tracer)
    }

    pub fn renew(&mut self) -> Result<()> {
        self.trace.until = Now::read()?.tick().wrapping_add(LEASE);
        Ok(self.control.set(0, self.trace, 0)?)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.trace.until = 0;
        let unarmed = Trace {
            outcomes: 0,
            ..self.trace
        };
        Ok(self.control.set(0, unarmed, 0)?)
    }

    pub fn read(&mut self) -> Vec<Event> {
        let next = || Some(bytemuck::try_pod_read_unaligned(&self.ring.next()?));
        std::iter::from_fn(next).take(BATCH).flatten().collect()
    }

    /// Wanted events since the start that were over the rate, or found the ring full.
    pub fn lost(&self) -> Result<u64> {
        let budgets = self.budgets.get(&0, 0)?;
        Ok(budgets.iter().map(|budget| budget.lost).sum())
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // If this fails, the lease runs out.
        drop(self.stop());
    }
}

fn masked(net: IpNet) -> Masked {
    let host_bits = net.max_prefix_len() - net.prefix_len();
    let mask = u128::MAX.checked_shl(host_bits.into()).unwrap_or(0);
    Masked {
        address: net.network().into(),
        mask: Ip6 {
            octets: mask.to_be_bytes(),
        },
    }
}
