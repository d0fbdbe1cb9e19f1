//! What `explain` prints. The field names are the keys of its JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::Serialize;
use smartnat_api::status::HealthStatus;
use smartnat_core::edge::End;
use smartnat_dataplane::Neighbour;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub verdict: Verdict,
    pub reason: Option<Cow<'static, str>>,
    /// `None` unless it is refused at a port of the outbound tunnel.
    pub refused_by: Option<End>,
    pub object: Option<String>,
    pub source_rule: Option<Rule>,
    /// Where the packet goes. For egress, that is its own destination.
    pub backend: Option<SocketAddr>,
    /// `None` if the source is preserved.
    pub source_nat: Option<IpAddr>,
    pub route: Option<Route>,
    pub neighbour: Option<Neighbour>,
    /// `None` unless smartnat announces the public address.
    pub floating: Option<Floating>,
    /// `None` unless a running agent probes the object's backends.
    pub health_check: Option<HealthStatus>,
    /// `None` unless the port is the edge's.
    pub edge: Option<Edge>,
    /// `None` unless a running agent has a TunnelBinding for the port.
    pub tunnel: Option<Tunnel>,
    pub steps: Vec<Step>,
    pub seen: Option<Seen>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Forward,
    Drop,
    /// It is not smartnat's, and goes on to the host.
    #[default]
    Pass,
}

#[derive(Clone, Copy, Serialize)]
pub struct Rule {
    #[serde(serialize_with = "as_text")]
    pub cidr: IpNet,
    pub action: &'static str,
}

#[derive(Serialize)]
pub struct Route {
    pub interface: String,
    pub gateway: Option<IpAddr>,
}

#[derive(Serialize)]
pub struct Edge {
    /// Whether an edge on this node takes connections of this family.
    pub listening: bool,
}

#[derive(Serialize)]
pub struct Tunnel {
    pub account: String,
    pub binding: String,
}

/// What only an agent knows is `None` without one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Floating {
    pub announced_here: bool,
    pub owners: Option<Vec<String>>,
    pub standbys: Option<BTreeSet<String>>,
    /// Whether such a flow would live through its node's death now.
    pub keeps_connections: Option<bool>,
}

#[derive(Serialize)]
pub struct Step {
    pub step: &'static str,
    pub text: String,
}

#[derive(Serialize)]
pub struct Seen {
    pub conclusion: Conclusion,
    pub message: String,
    /// The object's totals, from all sources.
    pub totals: String,
}

#[derive(Clone, Copy, Serialize)]
pub enum Conclusion {
    NeverArrived,
    Dropped,
    NeverAnswered,
    Refused,
    Answered,
    /// Other drops may have pushed this source's out of the record, or the port is the edge's, which
    /// has no flows.
    Unknown,
}

fn as_text<S: serde::Serializer>(net: &IpNet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(net)
}
