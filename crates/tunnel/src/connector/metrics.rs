//! A connector's sessions, for Prometheus.

use prometheus::{GaugeVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry};

#[derive(Clone)]
pub struct Metrics {
    pub refused_bindings: IntGauge,
    pub(super) connected: IntGaugeVec,
    pub(super) round_trip: GaugeVec,
    pub(super) failures: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let named = |name, help| Opts::new(name, help).namespace("smartnat_tunnel");
        let metrics = Self {
            refused_bindings: IntGauge::with_opts(named(
                "bindings_refused",
                "Ports and names that the gateway refuses.",
            ))?,
            connected: IntGaugeVec::new(
                named(
                    "connected",
                    "1 while there is a session with this address of the key.",
                ),
                &["gateway"],
            )?,
            round_trip: GaugeVec::new(
                named("round_trip_seconds", "The round trip to the gateway."),
                &["gateway", "carrier"],
            )?,
            failures: IntCounterVec::new(
                named(
                    "connect_failures_total",
                    "Attempts to connect that have failed.",
                ),
                &["gateway", "reason"],
            )?,
        };
        registry.register(Box::new(metrics.refused_bindings.clone()))?;
        registry.register(Box::new(metrics.connected.clone()))?;
        registry.register(Box::new(metrics.round_trip.clone()))?;
        registry.register(Box::new(metrics.failures.clone()))?;
        Ok(metrics)
    }
}
