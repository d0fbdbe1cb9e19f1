//! What every kind of pod reports.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeReport {
    /// The pod's name.
    pub name: String,
    /// Running, or another state of tailscaled, or Down.
    pub state: String,
    /// The warnings of tailscaled.
    pub health: Vec<String>,
    /// Why the maps are not up to date.
    pub error: String,
    /// The node's id in Headscale.
    pub node_id: String,
    /// The node's addresses.
    pub tailnet_ips: Vec<IpAddr>,
}

impl NodeReport {
    pub const RUNNING: &str = "Running";

    pub fn is_running(&self) -> bool {
        self.state == Self::RUNNING
    }
}
