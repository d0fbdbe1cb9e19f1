//! The clients that a port or a route admits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sources {
    Everyone,
    /// Prefixes of either family, with host bits cleared. An empty set admits nobody.
    Only(Arc<BTreeSet<IpNet>>),
    /// Longest-prefix match: the value says whether a source is admitted. No match denies.
    Rules(Arc<BTreeMap<IpNet, bool>>),
}
