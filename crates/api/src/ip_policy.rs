//! `IPPolicy`: reusable rules about clients' addresses.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ipnet::IpNet;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::format::{self, Format, declare};
use crate::registry::{CompiledKind, custom_kind};
use crate::status::Status;
use crate::values;

/// In characters.
pub const MAX_DESCRIPTION: usize = 255;
const MAX_RULES: usize = 100_000;
/// The longest that a prefix can be. With a higher bound, the API server estimates the CEL rule
/// as too costly.
const MAX_PREFIX_CHARS: usize = 49;

declare! {
    /// Who is admitted.
    #[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
    #[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
    #[kube(crates(kube_core = "kube_core"))]
    #[kube(kind = "IPPolicy", root = "IpPolicy", namespaced, status = "Status<PolicyDetails>")]
    #[kube(doc = "Rules about clients' addresses, for the Mappings and Tunnels of one namespace.")]
    #[kube(printcolumn(name = "Rules", type_ = "integer", json_path = ".status.ruleCount"))]
    #[kube(printcolumn(name = "Users", type_ = "integer", json_path = ".status.userCount"))]
    #[kube(printcolumn(name = "Description", type_ = "string", json_path = ".spec.description"))]
    pub struct Spec {
        /// Deny wins over allow. With an allow rule, only what is allowed is admitted; with only
        /// deny rules, everything else is. No rules admit nobody.
        pub rules: Arc<Rules> = Rules::format(),
        /// A note for people, which kubectl get shows.
        pub description: Option<String> =
            format::text().with("maxLength", MAX_DESCRIPTION).optional(),
    }
}

custom_kind!(IpPolicy, Spec, Spec::format().required("give rules"));

declare! {
    /// One rule.
    struct Rule {
        /// A prefix, or one address.
        cidr: IpNet =
            values::prefix_format().with("maxLength", MAX_PREFIX_CHARS).required("give a prefix"),
        /// allow or deny.
        action: Action = format::choice(
            &[("allow", Action::Allow), ("deny", Action::Deny)],
            "is not an action; write allow or deny",
        )
        .required("write allow or deny"),
    }
}

/// Hashes in constant time, so that a long list is a cheap key.
#[derive(Debug, PartialEq, Eq)]
pub struct Rules {
    digest: u64,
    /// Sorted.
    pub list: Box<[(IpNet, Action)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    Allow,
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyDetails {
    /// How many different rules it has.
    pub rule_count: usize,
    /// How many objects refer to it.
    pub user_count: usize,
    /// The first 256 of them, as KIND/NAME.
    pub users: Vec<String>,
}

impl CompiledKind for Spec {
    type Details = PolicyDetails;
}

impl Rules {
    pub fn new(mut list: Vec<(IpNet, Action)>) -> Self {
        list.sort_unstable();
        list.dedup();
        let mut hasher = DefaultHasher::new();
        list.hash(&mut hasher);
        Self {
            digest: hasher.finish(),
            list: list.into(),
        }
    }

    fn format() -> Format<Arc<Self>> {
        Rule::format()
            .map(
                |it| (it.cidr, it.action),
                |&(cidr, action)| Rule { cidr, action },
            )
            .list(
                MAX_RULES,
                "write it like {cidr: 198.51.100.0/24, action: allow}",
            )
            // The CRD accepts a policy without rules. The controller marks it invalid.
            .inspect(|it| it.require("add a rule, since a policy without one admits nobody"))
            .map(
                |list| Arc::new(Self::new(list)),
                |rules| rules.list.to_vec(),
            )
    }
}

impl Hash for Rules {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
