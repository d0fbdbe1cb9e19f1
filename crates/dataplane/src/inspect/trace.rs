//! Turns the programs' trace on, and reads its ring.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Result, bail};
use ipnet::IpNet;
use smartnat_common::address::Ip6;
use smartnat_common::clock;
use smartnat_common::counters::Reason;
use smartnat_common::maps;
use smartnat_common::trace::{Event, Masked, Trace, TraceBudget};
use smartnat_core::plan::Protocol;

use super::maps::Maps;
use crate::clock::Now;
use crate::encoding::protocol_number;
use crate::pins::MAPS;

/// The programs stop tracing this long after the last renewal, in case the reader was killed.
const LEASE: u32 = clock::ticks(Duration::from_secs(5));
/// More than the ring holds, so that one call empties it, and a flood cannot prolong the call.
const BATCH: usize = 4096;
const NODE_REASONS: u32 = 1 << Reason::UnmappedPort as u32 | 1 << Reason::Malformed as u32;

/// Which events the programs report. A field that is `None` matches all.
pub struct TraceFilter<'a> {
    /// A bit for each drop reason, and one for new flows.
    pub outcomes: u32,
    /// The ids of one object. Only the node has more than one.
    pub objects: Option<&'a [u16]>,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    pub port: Option<u16>,
    pub protocol: Option<Protocol>,
}

/// Tracing is on until this is dropped, as long as [`renew`](Self::renew) is called regularly.
pub struct Tracer {
    trace: Trace,
    control: maps::handle::TRACE,
    budgets: maps::handle::TRACE_BUDGET,
    ring: maps::handle::EVENTS,
    _lock: File,
}

impl Tracer {
    /// `rate` is in events a second for each CPU.
    pub fn start(maps: &Maps, filter: &TraceFilter, rate: u32) -> Result<Self> {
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
        let outcomes = filter.outcomes;
        let (object, outcomes) = match filter.objects {
            None => (0, outcomes),
            Some(&[id]) => (u32::from(id) + 1, outcomes),
            // The programs filter by one id, so select the node's two ids by their drop reasons.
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
            control: maps.map(maps::TRACE)?,
            budgets: maps.map(maps::TRACE_BUDGET)?,
            ring: maps.map(maps::EVENTS)?,
            _lock: lock,
        };
        // A reader that was killed leaves its filter, its events and its counts behind.
        tracer.stop()?;
        tracer.read();
        let unspent = vec![TraceBudget::default(); tracer.budgets.get(&0, 0)?.len()];
        tracer.budgets.set(0, unspent.try_into()?, 0)?;
        // Write the filter before enabling it, because a program may see a half-written record.
        let disabled = Trace {
            outcomes: 0,
            ..trace
        };
        tracer.control.set(0, disabled, 0)?;
        tracer.renew()?;
        Ok(tracer)
    }

    pub fn renew(&mut self) -> Result<()> {
        self.trace.until = Now::read()?.tick().wrapping_add(LEASE);
        Ok(self.control.set(0, self.trace, 0)?)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.trace.until = 0;
        let disabled = Trace {
            outcomes: 0,
            ..self.trace
        };
        Ok(self.control.set(0, disabled, 0)?)
    }

    pub fn read(&mut self) -> Vec<Event> {
        let next = || Some(bytemuck::try_pod_read_unaligned(&self.ring.next()?));
        std::iter::from_fn(next).take(BATCH).flatten().collect()
    }

    /// Matching events since the start that were over the rate, or found the ring full.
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
