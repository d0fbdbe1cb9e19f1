//! The status of a TailnetSite.

use std::collections::BTreeSet;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::Condition;

/// What Headscale has of the site's prefixes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SiteStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// Ready, RouteConflict, UnmanagedOverlap, Advertised and Approved.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The prefixes that one of the site's routers advertises.
    #[schemars(with = "Vec<String>")]
    pub routes_advertised: BTreeSet<IpNet>,
    /// Those of them that are approved there.
    #[schemars(with = "Vec<String>")]
    pub routes_approved: BTreeSet<IpNet>,
}
