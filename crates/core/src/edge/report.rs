//! What the edge tells the agent, for status.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smartnat_api::forwarding::Protocol;

use super::Table;
use crate::object_ref::ObjectRef;

/// The edge of this node, while it is connected and the kernel steers to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EdgeState {
    /// The newest table that it serves. It is the same `Arc` as in the plan.
    pub table: Arc<Table>,
    /// The objects of that table with a route that the edge has closed, or a certificate that it
    /// cannot use.
    pub faults: BTreeMap<ObjectRef, EdgeFault>,
    /// By key in the table. A host of which there is nothing to say is left out.
    pub hosts: BTreeMap<Arc<str>, HostReport>,
    /// An ACME server is about to fetch a challenge from these, from an address that nobody can know.
    pub challenged_pools: BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdgeFault {
    /// `SecretNotFound`, `InvalidSecret` or `Invalid`.
    pub reason: String,
    /// The cause and the remedy. It holds nothing of a Secret.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostReport {
    /// When its certificate expires. `None` while it has only the self-signed one.
    pub not_after: Option<Timestamp>,
    /// For a host that is to get its certificate by ACME: why it has none yet, or why renewal fails.
    pub acme: Option<String>,
    /// `None` until its name has been looked up. The error says what the name resolves to, and the remedy.
    pub dns: Option<Result<(), String>>,
}

/// One object's totals at one edge, since that started. "In" is from clients to pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EdgeCounters {
    /// By status class, from 1xx to 5xx.
    pub responses: [u64; 5],
    /// Requests and relayed connections that are open now.
    pub active: u64,
    /// Requests and relayed connections.
    pub total: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The requests and connections that the edge refused or could not serve, by reason.
    pub refused: BTreeMap<String, u64>,
}

/// A request that `explain` asks about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub client: std::net::IpAddr,
    /// With the scheme `http`, `https` or `tls`, or else a port of the tunnel as `tcp://IP:PORT` or
    /// `udp://IP:PORT`.
    pub url: String,
    pub method: String,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Explanation {
    /// The published port that the client would connect to, if this node has one for the host.
    pub port: Option<SocketAddr>,
    /// The owner of the route.
    pub object: Option<ObjectRef>,
    /// Each is a label, such as `Host`, `Route`, `Sources`, `Rule` or `Pod`, and what was found.
    pub steps: Vec<(String, String)>,
    /// The status that the edge itself would answer with.
    pub status: Option<u16>,
    /// Why the client would be refused or not be served, in the access log's word.
    pub refusal: Option<String>,
    /// `None` unless it is refused, and would cross the outbound tunnel.
    pub refused_by: Option<End>,
    /// The pod or the external upstream that would get the request.
    pub upstream: Option<String>,
}

/// One end of the outbound tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Gateway,
    Connector,
}

impl Question {
    pub fn about_port(client: std::net::IpAddr, protocol: Protocol, port: SocketAddr) -> Self {
        Self {
            client,
            url: format!("{protocol}://{port}"),
            method: "GET".into(),
            headers: Vec::new(),
        }
    }

    /// `None` if it is about a hostname.
    pub fn port(&self) -> Option<(Protocol, SocketAddr)> {
        let (protocol, port) = match self.url.split_once("://")? {
            ("tcp", port) => (Protocol::Tcp, port),
            ("udp", port) => (Protocol::Udp, port),
            _ => return None,
        };
        Some((protocol, port.parse().ok()?))
    }
}

impl End {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Connector => "connector",
        }
    }
}
