//! `BGPPeer`: a router that the nodes announce addresses to.

use std::net::IpAddr;
use std::time::Duration;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::Field;
use crate::format::{self, Format, declare};
use crate::registry::{CompiledKind, custom_kind};
use crate::selector::LabelSelector;
use crate::status::{OwnStatus, readable_entries};
use crate::values;

const MAX_SELECTORS: usize = 16;
const NOT_AN_ADDRESS: &str = "is not an IP address; write one like 10.0.0.1 or 2001:db8::1";
const NOT_A_HOLD_TIME: &str = "is not a hold time from 3s to 18h; write one like 9s";
const NOT_AN_INTERVAL: &str = "is not an interval from 10ms to 1m; write one like 100ms";

declare! {
    /// The session.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "BGPPeer", root = "BgpPeer", status = "OwnStatus<PeerDetails>")]
    #[kube(doc = "A router that the NAT nodes announce the pools with announce: BGP to.")]
    #[kube(printcolumn(name = "Address", type_ = "string", json_path = ".spec.peerAddress"))]
    #[kube(printcolumn(name = "ASN", type_ = "integer", json_path = ".spec.peerASN"))]
    #[kube(printcolumn(
        name = "Established",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Established\")].status"
    ))]
    pub struct Spec {
        /// The AS number of the nodes.
        pub my_asn as "myASN": u32 = values::asn_format().required("give the nodes' AS number"),
        /// The AS number of the router.
        pub peer_asn as "peerASN": u32 =
            values::asn_format().required("give the router's AS number"),
        /// The address of the router.
        pub peer_address: IpAddr = format::string(session_address)
            .cel("isIP(self.trim())", NOT_AN_ADDRESS)
            .required("give the router's address"),
        /// The port of the router. The default is 179.
        pub peer_port: u16 = values::port_format().or(179),
        /// The node's address to connect from. The default is the route's source.
        pub source_address: Option<IpAddr> = format::string(session_address)
            .cel("self.trim() == '' || isIP(self.trim())", NOT_AN_ADDRESS)
            .blank_is_absent()
            .optional(),
        /// A node has a session if any of these selects it. The default is all nodes.
        pub node_selectors: Vec<LabelSelector> = LabelSelector::format()
            .described("Labels of a node.")
            .list(MAX_SELECTORS, "write it like {matchLabels: {rack: a}}")
            .or_default(),
        /// How long either side may be silent, from 3s to 18h. The default is 9s.
        pub hold_time: Duration = values::bounded_duration_format(["3s", "18h"], NOT_A_HOLD_TIME)
            .or(Duration::from_secs(9)),
        /// Whether the router is more than one hop away.
        pub is_multihop as "ebgpMultiHop": bool = values::boolean_format().or(false),
        /// The Secret with the TCP MD5 password. The agent reads it from the file NAME/password in
        /// its --bgp-secrets-dir.
        pub password_secret: Option<String> = values::name_format(values::name)
            .described("The name of the Secret.")
            .required("name the Secret")
            .inside("name")
            .optional(),
        /// Whether the router keeps the routes while an agent restarts. The default is true.
        pub has_graceful_restart as "enableGracefulRestart": bool =
            values::boolean_format().or(true),
        /// Turns on BFD, with which the router notices a dead node sooner than the hold time.
        pub bfd: Option<Bfd> = Bfd::format().optional(),
    }
}

declare! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Bfd {
        /// The time between packets, from 10ms to 1m. The default is 100ms.
        pub interval: Duration = values::bounded_duration_format(["10ms", "1m"], NOT_AN_INTERVAL)
            .or(Duration::from_millis(100)),
        /// How many packets may be missed, from 2 to 255. The default is 3.
        pub multiplier: u8 = format::integer("a multiplier", 2..=255, multiplier).or(3),
    }
}

custom_kind!(BgpPeer, Spec, spec_format());

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PeerDetails {
    /// One entry from each node that has a session with the router, or tries to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "readable_entries")]
    #[schemars(with = "Vec<PeerNode>")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub nodes: Vec<PeerNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct PeerNode {
    /// The agent's --node-name.
    pub name: String,
    /// The state of the BGP session, such as Established.
    #[serde(default)]
    pub session: String,
    /// The state of the BFD session, such as Up.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub bfd: String,
    /// How many prefixes the router has been sent.
    #[serde(default)]
    pub prefixes: u32,
    /// Why the session last failed.
    #[serde(default)]
    pub last_error: String,
}

impl CompiledKind for Spec {
    type Details = PeerDetails;
}

fn spec_format() -> Format<Spec> {
    Spec::format()
        .required("give myASN, peerASN and peerAddress")
        .and_then(check_families)
}

fn check_families(spec: Spec, field: &Field) -> Option<Spec> {
    let peer = spec.peer_address;
    if (spec.source_address).is_some_and(|source| source.is_ipv4() != peer.is_ipv4()) {
        field.get("sourceAddress").reject_value(&format!(
            "cannot reach {peer}; give an address of the same family, or leave the field out"
        ));
    }
    Some(spec)
}

/// Hosting providers put their routers on IPv4 link-local addresses.
fn session_address(text: &str) -> Result<IpAddr, String> {
    let address = values::address(text)?;
    match values::unroutable(address) {
        Some(what) if !matches!(address, IpAddr::V4(v4) if v4.is_link_local()) => {
            Err(format!("is {what}; give a unicast address of the network"))
        }
        _ => Ok(address),
    }
}

fn multiplier(text: &str) -> Result<u8, String> {
    let number = values::whole_number(text).and_then(|it| u8::try_from(it).ok());
    (number.filter(|it| *it >= 2))
        .ok_or_else(|| "is not a multiplier; write a number from 2 to 255".into())
}
