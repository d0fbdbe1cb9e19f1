//! What agents tell each other about the election, as JSON.
//!
//! Releases run side by side, so a field is only ever added, with a default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smartnat_core::ownership::{Cause, Member};

/// The first message of each end of a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Greeting {
    pub name: String,
    pub version: String,
    /// Random for each run of an agent. It shows when two addresses lead to one agent.
    pub instance: u64,
    /// The port that the sender listens on.
    pub port: u16,
    /// The sender's `--heartbeat-interval`.
    pub heartbeat_millis: u32,
    /// What the dialling end subscribes to.
    pub topic: Topic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    /// A [`Report`] after each change, and an empty message as a heartbeat.
    Reports,
    Flows,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A node's whole part in the election. Each report replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub member: Member,
    pub addresses: BTreeMap<IpAddr, Advert>,
    /// The peers that it finds alive.
    pub sees: BTreeSet<String>,
    /// The peers whose flows it has.
    pub has_copied: BTreeSet<String>,
}

/// A node's part in the election for one address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advert {
    /// The highest term that it knows of. Zero until some node has claimed the address.
    pub term: u32,
    pub fitness: Fitness,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// How many of the address's objects would like a pod on this node, and have none. `None` while
    /// the agent has no plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_pods: Option<u16>,
}

/// Whether a node could announce an address now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fitness {
    Fit,
    /// It is drained, and takes only what would otherwise go unannounced.
    LastResort,
    #[default]
    #[serde(other)]
    Unfit,
}

/// A node announces the address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub term: u32,
    pub since: Timestamp,
    pub cause: Cause,
    /// It asks another node to take over, and announces until one has.
    pub is_leaving: bool,
    /// Its link is down, so its announcement reaches nobody.
    pub has_no_link: bool,
    /// Its hook has not succeeded since it took the address, so the traffic still goes to the last owner.
    pub is_pending: bool,
}

impl Report {
    pub fn advert(&self, address: IpAddr) -> Advert {
        self.addresses.get(&address).copied().unwrap_or_default()
    }

    pub fn announces_anything(&self) -> bool {
        self.addresses.values().any(|it| it.claim.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_release_adds_is_ignored_and_never_makes_a_node_fit() {
        let later = r#"{"member": {"name": "b", "zone": "x"}, "load": 3, "addresses": {"192.0.2.1":
            {"term": 4, "fitness": "Eager", "claim": {"term": 4, "cause": "Rebalanced"}}}}"#;
        let report: Report = serde_json::from_str(later).unwrap();
        let advert = report.advert([192, 0, 2, 1].into());
        assert_eq!((advert.term, advert.fitness), (4, Fitness::Unfit));
        assert_eq!(advert.claim.unwrap().cause, Cause::Elected);
    }
}
