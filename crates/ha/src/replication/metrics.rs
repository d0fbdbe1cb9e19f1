//! The counters of replication.

use anyhow::Result;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

const LAG_BUCKETS: [f64; 12] = [
    0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.25, 1.0, 5.0,
];

pub struct Metrics {
    pub sent: IntCounterVec,
    pub received: IntCounterVec,
    pub overflows: IntCounter,
    pub lag: Histogram,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let sent = Opts::new(
            "smartnat_replicas_sent_total",
            "Records of flows that were sent to a peer",
        );
        let received = Opts::new(
            "smartnat_replicas_received_total",
            "Records of flows that came from a peer, by what became of them",
        );
        let lag = HistogramOpts::new(
            "smartnat_replication_lag_seconds",
            "The time from a change of a flow until a peer has acknowledged it",
        );
        let metrics = Self {
            sent: IntCounterVec::new(sent, &["peer"])?,
            received: IntCounterVec::new(received, &["peer", "outcome"])?,
            overflows: IntCounter::new(
                "smartnat_replication_overflows_total",
                "Times that changes came faster than the agent or a peer took them, and were \
                 replaced by a rescan",
            )?,
            lag: Histogram::with_opts(lag.buckets(LAG_BUCKETS.into()))?,
        };
        registry.register(Box::new(metrics.sent.clone()))?;
        registry.register(Box::new(metrics.received.clone()))?;
        registry.register(Box::new(metrics.overflows.clone()))?;
        registry.register(Box::new(metrics.lag.clone()))?;
        Ok(metrics)
    }
}
