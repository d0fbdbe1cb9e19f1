//! The gateway's sessions and keys, for Prometheus.

use std::sync::Arc;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};
use smartnat_edge::lock::lock;

use super::state::State;

pub struct Metrics(pub Arc<State>);

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.0.refused.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let gauges = self.gauges().into_iter().flatten();
        (gauges.flat_map(|it| it.collect()))
            .chain(self.0.refused.collect())
            .collect()
    }
}

impl Metrics {
    fn gauges(&self) -> prometheus::Result<[GaugeVec; 3]> {
        let gauge = |name, help, labels| {
            GaugeVec::new(Opts::new(name, help).namespace("smartnat_tunnel"), labels)
        };
        let sessions = gauge(
            "sessions",
            "Connectors that are connected.",
            &["account", "carrier"][..],
        )?;
        let help = "The round trip to the slowest connector of an account.";
        let round_trips = gauge("session_round_trip_seconds", help, &["account"])?;
        let expiries = gauge(
            "key_expiry_timestamp_seconds",
            "When a key expires.",
            &["account", "key"],
        )?;
        let members = Vec::from_iter(lock(&self.0.registry).members().cloned());
        for session in members.iter().map(|it| it.status()) {
            sessions
                .with_label_values(&[&session.account, &session.carrier])
                .inc();
            let slowest = round_trips.with_label_values(&[&session.account]);
            slowest.set(
                slowest
                    .get()
                    .max(session.round_trip_ms.unwrap_or_default() / 1e3),
            );
        }
        for (name, account) in &self.0.access.borrow().clone().accounts {
            for (key, time) in account
                .keys
                .iter()
                .filter_map(|it| Some((&it.name, it.expires?)))
            {
                expiries
                    .with_label_values(&[&**name, key])
                    .set(time.as_second() as f64);
            }
        }
        Ok([sessions, round_trips, expiries])
    }
}
