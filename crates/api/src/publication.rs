//! What Mappings, Tunnels and LoadBalancer Services share: all but their addresses and ports.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::field::Field;
use super::{schema, values};
use crate::forwarding::{Limits, Timeouts};

const MAX_SOURCES: usize = 10_000;
pub const MAX_POLICIES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publication {
    pub service_name: Arc<str>,
    pub access: Access,
    pub timeouts: Timeouts,
    pub limits: Limits,
    /// For these two, `None` leaves it to the agent's settings.
    pub preserve_client_ip: Option<bool>,
    pub egress: Option<bool>,
}

/// A source must pass the list and every policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// `None` is everyone.
    pub sources: Option<Arc<BTreeSet<IpNet>>>,
    pub policies: BTreeSet<Arc<str>>,
}

impl Publication {
    /// For the kinds that offer none of a Mapping's options.
    pub fn plain(service_name: &str, access: Access) -> Self {
        Self {
            service_name: service_name.into(),
            access,
            preserve_client_ip: Some(false),
            egress: Some(false),
            ..Self::default()
        }
    }
}

impl Access {
    pub fn read(spec: &Field) -> Self {
        let policies = spec.get("ipPolicies").items(MAX_POLICIES).into_iter();
        let policies =
            policies.filter_map(|item| item.required("name an IPPolicy").parse(values::name));
        Self {
            sources: read_sources(&spec.get("allowedSources")),
            policies: policies.map(Into::into).collect(),
        }
    }

    pub fn add_to_json(&self, spec: &mut Value) {
        if let Some(prefixes) = &self.sources {
            spec["allowedSources"] = prefixes.iter().map(ToString::to_string).collect();
        }
        if !self.policies.is_empty() {
            spec["ipPolicies"] = self.policies.iter().map(|name| &**name).collect();
        }
    }
}

pub fn read_sources(list: &Field) -> Option<Arc<BTreeSet<IpNet>>> {
    let items = list.items(MAX_SOURCES);
    (!items.is_empty()).then(|| {
        let items = items.into_iter();
        let prefixes = items.filter_map(|it| it.required("give a prefix").parse(values::prefix));
        Arc::new(prefixes.collect())
    })
}

pub fn sources_schema() -> Value {
    json!({
        "description": "The clients that are served. Empty means everyone. A list with only IPv4 \
            prefixes admits no IPv6 client, and the other way round.",
        "type": "array",
        "maxItems": MAX_SOURCES,
        "items": schema::prefix("A prefix, or one address."),
    })
}

pub fn policies_schema() -> Value {
    json!({
        "description": "IPPolicies of this namespace. A client must pass allowedSources and every \
            one of them. One that is missing admits nobody.",
        "type": "array",
        "maxItems": MAX_POLICIES,
        "items": schema::name("The name of an IPPolicy."),
    })
}
