//! The clients that a port or a route admits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};
use smartnat_api::tunnel_binding::SourceRules;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sources {
    Everyone,
    /// Prefixes of either family, with host bits cleared. An empty set admits nobody.
    Only(Arc<BTreeSet<IpNet>>),
    /// Longest-prefix match: the value says whether a source is admitted. No match denies.
    Rules(Arc<BTreeMap<IpNet, bool>>),
}

impl Sources {
    pub fn to_rules(&self) -> Arc<SourceRules> {
        match self {
            Self::Everyone => Arc::new(everyone()),
            Self::Only(prefixes) => Arc::new(prefixes.iter().map(|it| (*it, true)).collect()),
            Self::Rules(rules) => rules.clone(),
        }
    }

    /// It walks the whole list, so it is not for a path that traffic takes.
    pub fn admits(&self, client: IpAddr) -> bool {
        let rules = self.to_rules();
        let matching = rules.iter().filter(|it| it.0.contains(&client));
        (matching.max_by_key(|it| it.0.prefix_len())).is_some_and(|it| *it.1)
    }

    pub fn from_rules(rules: &Arc<SourceRules>) -> Self {
        match **rules == everyone() {
            true => Self::Everyone,
            false => Self::Rules(rules.clone()),
        }
    }
}

fn everyone() -> SourceRules {
    [Ipv4Net::default().into(), Ipv6Net::default().into()]
        .map(|it| (it, true))
        .into()
}
