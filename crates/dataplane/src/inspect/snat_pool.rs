//! How close the node is to running out of source ports.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use smartnat_common::flow::phase;
use smartnat_common::node::Settings;
use smartnat_core::plan::Protocol;

use super::flows::Flow;
use super::maps::Maps;

/// A sample is sized to hold this many flows of a full pool, which gives an error of about 1.5%.
const SAMPLES: f64 = 4096.0;
/// A table for at most this many flows is read in full.
const SMALL_TABLE: u32 = 32_768;

/// The flows that compete for the same source ports: those of one protocol toward one destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SnatPool {
    pub protocol: Protocol,
    pub toward: SocketAddr,
    /// The public address of egress flows, or a floating source. Others may take any source NAT address.
    pub from: Option<IpAddr>,
}

impl SnatPool {
    /// `floating` has the floating sources. Each node has its own, and so its own pool.
    pub fn of(flow: &Flow, floating: &BTreeSet<IpAddr>) -> Option<Self> {
        flow.source_nat().map(|source| Self {
            protocol: flow.to.protocol,
            toward: flow.to.dst,
            from: (flow.is_egress() || floating.contains(&source.ip())).then_some(source.ip()),
        })
    }

    pub fn size(&self, settings: &Settings) -> u64 {
        let addresses = match self.from {
            Some(_) => 1,
            None => settings.snat_addresses[usize::from(self.toward.is_ipv6())].max(1),
        };
        u64::from(settings.snat_ports) * u64::from(addresses)
    }
}

impl Maps {
    /// The fullest pool, with the share of it that is in use. Closed flows do not count, since they
    /// give up their ports on demand.
    ///
    /// The hash spreads each pool evenly, so a large table is only sampled.
    pub fn busiest_pool(&self) -> Result<Option<(SnatPool, f64)>> {
        let settings = self.settings()?;
        let largest = settings.max_flows.into_iter().max().unwrap_or(0);
        let share = sampled_share(largest, settings.snat_ports);
        let floating = self.floating_sources();
        let mut used = HashMap::<SnatPool, u32>::new();
        self.each_flow(share, |flow| {
            if let Some(pool) =
                SnatPool::of(&flow, &floating).filter(|_| flow.state.phase != phase::CLOSED)
            {
                *used.entry(pool).or_default() += 1;
            }
        })?;
        // Capped at 1, because flows keep ports from an earlier, larger --snat-ports.
        let usage = |(pool, flows): (SnatPool, u32)| {
            (
                pool,
                (f64::from(flows) / share / pool.size(&settings) as f64).min(1.0),
            )
        };
        Ok(used
            .into_iter()
            .map(usage)
            .max_by(|a, b| a.1.total_cmp(&b.1)))
    }
}

fn sampled_share(max_flows: u32, ports: u32) -> f64 {
    match max_flows {
        ..=SMALL_TABLE => 1.0,
        _ => (SAMPLES / f64::from(ports.max(1))).min(1.0),
    }
}
