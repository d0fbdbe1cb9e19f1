//! `TrafficPolicy`: reusable rules for the connections and requests of hosts.

mod modules;

use std::sync::Arc;

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::modules::Modules;
use crate::field::Field;
use crate::format::declare;
use crate::policy::CheckedPolicy;
use crate::registry::{CompiledKind, custom_kind};
use crate::status::Status;

/// [`Fields`] in the form that the compiler reads.
#[derive(Clone, Debug, PartialEq, Eq, CustomResource)]
#[kube(group = "smartnat.aureacentral.com", version = "v1alpha1")]
#[kube(crates(kube_core = "kube_core"))]
#[kube(kind = "TrafficPolicy", namespaced, status = "Status<UserDetails>")]
#[kube(doc = "Rules for connections and requests, for the Ingresses and Tunnels of one namespace.")]
#[kube(printcolumn(name = "Users", type_ = "integer", json_path = ".status.userCount"))]
pub struct Spec {
    /// In the order in which they run: the modules, and then the policy.
    pub parts: Box<[Arc<CheckedPolicy>]>,
    /// The IPPolicies of `ipRestriction`. They narrow the sources of the routes, and so need no action.
    pub ip_policies: Box<[Arc<str>]>,
    fields: Box<Fields>,
}

declare! {
    /// What is done to the traffic.
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Fields {
        /// Lists of rules under on_tcp_connect, on_http_request and on_http_response. Each rule has
        /// expressions and actions.
        policy: Option<Arc<CheckedPolicy>> =
            CheckedPolicy::format(|name| format!("TrafficPolicy {name}")).optional(),
        /// Common settings, which take effect before the rules of policy.
        modules: Option<Modules> = Modules::format().optional(),
    }
}

custom_kind!(
    TrafficPolicy,
    Spec,
    Fields::format()
        .convert(Spec::new, |spec| Fields::clone(&spec.fields))
        .required("give policy or modules")
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UserDetails {
    /// How many objects refer to it.
    pub user_count: usize,
    /// The first 256 of them, as KIND/NAME.
    pub users: Vec<String>,
}

impl Spec {
    fn new(fields: Fields, spec: &Field) -> Option<Self> {
        if spec.get("policy").is_absent() && spec.get("modules").is_absent() {
            spec.reject("is empty; give policy or modules".into());
        }
        let modules = fields.modules.as_ref();
        let compiled = modules.and_then(|it| it.compile(&spec.get("modules")));
        Some(Self {
            parts: compiled.into_iter().chain(fields.policy.clone()).collect(),
            ip_policies: modules.into_iter().flat_map(Modules::ip_policies).collect(),
            fields: fields.into(),
        })
    }
}

impl CompiledKind for Spec {
    type Details = UserDetails;
}
