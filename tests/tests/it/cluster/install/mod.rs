//! The chart and `smartnat manifest`.

mod chart;
mod chart_connector;
mod client_address;
mod definitions;
mod edge;
mod failover;
mod kubelets;
mod metallb;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/smartnat");
