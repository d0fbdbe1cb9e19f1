//! `TailnetSite`: a remote network that tagged subnet routers bring into a tailnet.

use std::collections::BTreeSet;

use ipnet::IpNet;
use kube_derive::CustomResource;

use super::status::SiteStatus;
use super::values::{line_format, routes_format, tags_format, tailnet_format};
use crate::format::declare;
use crate::registry::custom_kind;

const MAX_PREFIXES: usize = 64;

declare! {
    /// The network, and who routes to it.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "TailnetSite", shortname = "tns", status = "SiteStatus")]
    #[kube(doc = "Approves the routes to a remote network that tagged subnet routers advertise.")]
    #[kube(printcolumn(name = "Tailnet", type_ = "string", json_path = ".spec.tailnetRef.name"))]
    #[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner"))]
    #[kube(printcolumn(name = "Prefixes", type_ = "string", json_path = ".spec.prefixes"))]
    pub struct Spec {
        /// The subnet routers of the site.
        pub advertisers as "advertisedBy": Vec<String> = tags_format()
            .described("Their tags. The default is the Tailnet's policy.routeApprovers.")
            .inside("tags")
            .or_default(),
        /// A note for people.
        pub description: Option<String> = line_format(253).optional(),
        /// The team that answers for the network. Conflicts name it.
        pub owner: String = line_format(63).required("name the team that answers for the network"),
        /// The site's networks. They must not overlap the Tailnet's reservedNetworks or an older
        /// site.
        pub prefixes: BTreeSet<IpNet> = routes_format(MAX_PREFIXES),
        /// The tailnet. It cannot be changed.
        pub tailnet as "tailnetRef": String = tailnet_format(),
    }
}

custom_kind!(
    TailnetSite,
    Spec,
    Spec::format().required("give tailnetRef, owner and prefixes")
);
