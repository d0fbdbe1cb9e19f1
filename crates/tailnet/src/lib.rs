//! Egress into a tailnet: the controller, and the process in each egress's pod.
//!
//! The two meet only in a TailnetEgress's status. The controller lists the targets to serve in
//! `targets`, and the pod reports in `pod`.

pub mod controller;
mod headscale;
pub mod http;
mod policy;
pub mod resource;
pub mod watch;

use std::fmt::Write;

use ring::digest::{SHA256, digest};

pub const SOCKET: &str = "/var/run/tailscale/tailscaled.sock";
pub const READY_PORT: u16 = 9002;

fn sha256(text: &str) -> String {
    let sum = digest(&SHA256, text.as_bytes());
    sum.as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// What another program said, on one line and short enough for a message.
pub fn excerpt(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.chars()
        .filter(|it| !it.is_control())
        .take(300)
        .collect()
}
