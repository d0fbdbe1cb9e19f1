//! Conditions and their reasons. Doc comments here become the descriptions in the CRDs.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What is observed, such as Ready.
    pub r#type: String,
    /// True, False or Unknown.
    pub status: String,
    /// The state, or what is wrong, in one word.
    #[serde(default)]
    pub reason: String,
    /// The field, the value and the remedy.
    #[serde(default)]
    pub message: String,
    /// The generation of the spec that this is about.
    #[serde(default)]
    pub observed_generation: i64,
    /// When status last changed.
    #[serde(default)]
    pub last_transition_time: String,
}

/// The reason of a Ready condition. Of several, the first in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Reason {
    Invalid,
    /// A Service or an Ingress asks another controller for something that may restrict who gets in.
    UnknownRestriction,
    /// The gateway does not know the connector's key.
    KeyNotAccepted,
    KeyExpired,
    ScopeMissing,
    /// Something other than the key's gateway answers at its address.
    FingerprintMismatch,
    DomainNotGranted,
    AddressNotAllowed,
    ProtectedPort,
    PortConflict,
    QuotaExceeded,
    PoolExhausted,
    /// A pool would announce an address that a node or another host has.
    AddressInUse,
    /// Another namespace holds the host, or another object has the path or other settings for it.
    HostConflict,
    DomainRequired,
    PolicyNotFound,
    /// A traffic policy asks for what its route cannot do.
    PolicyConflict,
    SecretNotFound,
    InvalidSecret,
    ServiceNotFound,
    PortNotFound,
    BackendNotAllowed,
    NoReadyEndpoints,
    /// Every backend of a port fails its probes, so all are tried.
    HealthCheckFailed,
    EgressConflict,
    AddressNotOnAnyNode,
    NoEligibleNode,
    NoInterface,
    HookFailed,
    /// No eligible node has a link, or a BGP session, to announce the address on.
    NotAnnounced,
    CapacityExceeded,
    /// The node is set up in a way that keeps it from serving the object.
    Unservable,
    NotProgrammed,
    EdgeNotRunning,
    GatewayUnreachable,
    /// No connector that serves it has a session with this node of the gateway.
    NoConnector,
    /// Written by the cleanup, since nothing is left to keep the status true.
    Uninstalled,
    Programmed,
    /// A Service has its address. Its status has no field for the nodes' reports.
    Assigned,
    Reserved,
    Accepted,
}

impl Reason {
    /// `None` for a reason that smartnat never writes.
    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(name)).ok()
    }

    pub fn is_ready(reason: &str) -> bool {
        let ready = [
            Self::Programmed,
            Self::Assigned,
            Self::Reserved,
            Self::Accepted,
        ];
        ready.iter().any(|it| it.to_string() == reason)
    }

    /// Whether the spec itself is refused, in whole or in part, which `status.invalid` reports.
    pub fn refuses_spec(self) -> bool {
        self <= Self::PortConflict
    }

    /// Whether the object may have lost its ports, and not only the pods behind them.
    pub fn refuses_ports(self) -> bool {
        self <= Self::PoolExhausted
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
