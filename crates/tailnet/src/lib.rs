//! Egress into a tailnet: the controller, and what it shares with each egress's pod.
//!
//! The two communicate only through a TailnetEgress's status. The controller lists the targets to
//! serve in `targets`, and the pod reports in `pod`.

pub mod controller;
mod headscale;
mod policy;
pub mod resource;
pub mod text;

/// tailscaled's LocalAPI, in the pod.
pub const SOCKET: &str = "/var/run/tailscale/tailscaled.sock";
/// The port of the pod's readiness probe.
pub const READY_PORT: u16 = 9002;
