//! What Mappings, Tunnels and LoadBalancer Services share: all but their addresses and ports.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;

use crate::format::{Format, declare};
use crate::forwarding::{Limits, Timeouts};
use crate::values;

pub(crate) const MAX_SOURCES: usize = 10_000;
pub const MAX_POLICIES: usize = 16;

declare! {
    /// Only a Mapping offers all of these as fields. A flag that is `None` takes the agent's
    /// setting.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Publication {
        pub access: Access = Access::flattened(),
        /// What the pods start through the NAT node leaves from the Mapping's address. The default
        /// is the agent's --egress.
        pub egress: Option<bool> = values::boolean_format().optional(),
        /// Each holds on one node, for all ports together.
        pub limits: Limits = Limits::format().or_default(),
        /// Pods see the client's address, so on other nodes they need the return path, or routes back
        /// through the NAT node. The default is the agent's --preserve-client-ip.
        pub preserve_client_ip as "preserveClientIP": Option<bool> =
            values::boolean_format().optional(),
        /// The Service, in the Mapping's namespace, whose endpoints get the traffic.
        pub service_name: Arc<str> = values::service_name_format()
            .required("name a Service in the Mapping's namespace")
            .map(Arc::<str>::from, ToString::to_string),
        /// How long an established flow may be idle.
        pub timeouts: Timeouts = Timeouts::format().or_default(),
    }
}

declare! {
    /// A source must pass the list and every policy. Without a list, every source passes it.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Access {
        /// The clients that are served. Empty means everyone. A list with only IPv4 prefixes
        /// admits no IPv6 client, and the other way round.
        pub sources as "allowedSources": Option<Arc<BTreeSet<IpNet>>> = sources_format().optional(),
        /// IPPolicies of this namespace. A client must pass allowedSources and every one of them.
        /// One that is missing admits nobody.
        pub policies as "ipPolicies": BTreeSet<Arc<str>> = values::name_format(values::name)
            .described("The name of an IPPolicy.")
            .map(Arc::<str>::from, ToString::to_string)
            .list(MAX_POLICIES, "name an IPPolicy")
            .collect()
            .or_default(),
    }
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

/// An empty list counts as absent.
pub(crate) fn sources_format() -> Format<Arc<BTreeSet<IpNet>>> {
    values::prefix_format()
        .described("A prefix, or one address.")
        .list(MAX_SOURCES, "give a prefix")
        .and_then(|prefixes, list| list.value().get(0).map(|_| prefixes))
        .collect::<BTreeSet<_>>()
        .map(Arc::new, |prefixes| BTreeSet::clone(prefixes))
}
