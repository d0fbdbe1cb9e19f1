//! What a pod beside tailscaled tells `status` and `doctor`.

use serde::{Deserialize, Serialize};
use smartnat_api::status::Counters;
use smartnat_api::tailnet::status::NodeReport;

/// The field names are the keys of the JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PodView {
    /// Its kind and name. It is empty until the first sync.
    pub object: String,
    pub node: NodeReport,
    pub ports: Vec<PortView>,
    /// What is wrong outside any one port.
    pub problems: Vec<String>,
}

/// A target, an expose or a forward.
#[derive(Clone, Serialize, Deserialize)]
pub struct PortView {
    pub name: String,
    pub port: String,
    pub destination: String,
    /// Empty if it has none.
    pub problem: String,
    pub counters: Counters,
}

impl PodView {
    pub fn new(object: String, node: &NodeReport, ports: Vec<PortView>) -> Self {
        Self {
            object,
            node: node.clone(),
            ports,
            problems: Vec::new(),
        }
    }

    /// Adds a problem, unless it is empty.
    pub fn with_problem(mut self, problem: &str) -> Self {
        (self.problems).extend((!problem.is_empty()).then(|| problem.to_owned()));
        self
    }
}
