//! Copies flows to other nodes, so that a connection outlives the node that carried it.
//!
//! `reader` takes changes from the programs' ring. For each subscriber, `server` sends those and
//! scans of the table, and at the other end `follower` imports them. `wire` has their messages.

mod ended;
mod follower;
mod metrics;
mod reader;
mod server;
mod shared;
mod wire;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use smartnat_common::lifecycle::{DEFAULT_DNS, DEFAULT_TCP, DEFAULT_UDP};
use smartnat_core::plan::{ObjectPlan, Plan, Protocol};

use self::metrics::Metrics;
use self::shared::{LONGEST_PERIOD, Shared, lock};
use crate::channel::{self, Channel};

const DNS_PORT: u16 = 53;

#[derive(Clone)]
pub struct Replication(Arc<Shared>);

impl Replication {
    /// It opens no map until a pool announces or a peer connects. The dataplane must have started
    /// by then. An agent must make only one.
    pub fn new(pin_dir: &Path, metrics: &prometheus::Registry) -> Result<Self> {
        Ok(Self(Arc::new(Shared::new(pin_dir, Metrics::new(metrics)?))))
    }

    /// Reads the ring, for as long as the agent runs. Returns only a fatal error.
    pub async fn run(&self) -> anyhow::Error {
        let Err(error) = reader::run(&self.0).await;
        error.context("cannot read the changes of flows, for replication")
    }

    /// Sends all flows, then changes, to one authenticated subscriber, until the connection fails.
    /// The programs must be exporting already.
    pub async fn serve(&self, peer: &str, channel: Channel) -> channel::Error {
        let Err(error) = server::run(&self.0, peer, channel).await;
        error
    }

    /// Imports what one peer serves. Calls `synced` once the first whole copy is imported. Replicas
    /// are refused until the plan is programmed and their addresses are served.
    pub async fn follow(
        &self,
        peer: &str,
        channel: Channel,
        synced: impl FnOnce() + Send,
    ) -> channel::Error {
        let Err(error) = follower::run(&self.0, peer, channel, synced).await;
        error
    }

    /// Resolves when every present subscriber has imported all that was exported before the call,
    /// and this node's unconfirmed flows, or has gone. It has no time limit.
    pub async fn flush(&self) {
        let subscribers = lock(&self.0.subscribers).clone();
        let mut flush = 0;
        self.0.flushes_asked.send_modify(|asked| {
            *asked += 1;
            flush = *asked;
        });
        for mut flushed in subscribers {
            drop(flushed.wait_for(|&done| done >= flush).await);
        }
    }

    /// The programmed plan or the served addresses have changed. Sets the rescan period, and asks
    /// again for replicas that were refused.
    pub fn policy_changed(&self, plan: Option<&Plan>) {
        if let Some(plan) = plan {
            let period = rescan_period(plan);
            (self.0.period).send_if_modified(|old| std::mem::replace(old, period) != period);
            if !plan.floating.pools.is_empty() {
                self.0.needed.notify_one();
            }
        }
        self.0.policy.send_modify(|generation| *generation += 1);
    }
}

/// A third of the shortest timeout, so that a busy flow's replica outlives one rescan that is late.
fn rescan_period(plan: &Plan) -> Duration {
    let shortest = |object: &ObjectPlan| {
        let is_floating = |address| plan.floating.pool_of(address).is_some();
        let (tcp, udp) = (object.timeouts.tcp, object.timeouts.udp);
        let listeners = (object.frontends.keys()).filter(|it| is_floating(it.address));
        let inbound = listeners.map(|it| match it.protocol {
            Protocol::Tcp => tcp.unwrap_or(DEFAULT_TCP),
            Protocol::Udp if (it.port..=it.last_port).contains(&DNS_PORT) => {
                udp.unwrap_or(DEFAULT_DNS)
            }
            Protocol::Udp => udp.unwrap_or(DEFAULT_UDP),
        });
        let has_egress = object.egress.values().any(|&public| is_floating(public));
        let outbound = [tcp, udp].into_iter().flatten().filter(|_| has_egress);
        inbound.chain(outbound).min()
    };
    if plan.floating.pools.is_empty() {
        return LONGEST_PERIOD;
    }
    let timeouts = plan.objects.values().filter_map(|object| shortest(object));
    timeouts.fold(LONGEST_PERIOD, |period, timeout| period.min(timeout / 3))
}
