//! The tailnet kinds: their controller, and what it shares with their pods.
//!
//! Each pod reports in its object's `status.pod`. An egress's pod finds its targets in that status
//! too. The pod of an ingress or a gateway gets a ConfigMap, which no tenant can write.

pub mod controller;
mod headscale;
mod policy;
pub mod resource;
pub mod text;

/// tailscaled's LocalAPI, in the pod.
pub const SOCKET: &str = "/var/run/tailscale/tailscaled.sock";
/// The port of the pod's readiness probe.
pub const READY_PORT: u16 = 9002;
/// The port of its `/metrics`.
pub const METRICS_PORT: u16 = 9003;
/// The entry of a pod's ConfigMap that has its configuration.
pub const CONFIG: &str = "config.json";
/// Where an ingress's pod finds the authorities of its backends, each as `SECRET.pem`.
pub const TLS_FOLDER: &str = "/etc/smartnat/tls";
/// The state folder of every pod.
pub const STATE_FOLDER: &str = "/run/smartnat";
/// The account of an ingress's edge, and the port of its `/metrics`.
pub const EDGE_USER: u32 = 65531;
const EDGE_METRICS_PORT: u16 = 9004;
