//! The part of a Mapping's status that only it has. Doc comments become the CRD's descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::status::{GrantedPort, Summary};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MappingDetails {
    /// "no", or why the spec cannot be accepted as it is written.
    pub invalid: String,
    /// The ClusterIP of the Service. Traffic goes straight to the pods, not through it.
    #[serde(rename = "serviceVIP")]
    pub service_vip: String,
    /// The addresses that some node serves.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub configured_addresses: BTreeMap<String, ConfiguredAddress>,
    /// The ports that this Mapping holds. No other object can take them.
    #[serde(deserialize_with = "readable_ports")]
    #[schemars(with = "Vec<GrantedPort>")]
    pub ports: Vec<GrantedPort>,
    /// The columns of kubectl get.
    pub summary: Summary,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConfiguredAddress {
    /// The pods that take new flows on this address, unless they fail a node's health check.
    #[serde(rename = "podIPs")]
    pub pod_ips: Vec<String>,
}

/// One entry that does not decode must not cost an object its other ports.
fn readable_ports<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<GrantedPort>, D::Error> {
    let entries = Vec::<Value>::deserialize(deserializer)?;
    Ok(entries
        .iter()
        .filter_map(|it| GrantedPort::deserialize(it).ok())
        .collect())
}
