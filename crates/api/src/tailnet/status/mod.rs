//! The `status` of the tailnet kinds. Doc comments here become the descriptions in the CRDs.

mod egress;
mod gateway;
mod ingress;
mod node;
mod site;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::egress::{EgressStatus, Report, TargetStatus};
pub use self::gateway::{ForwardStatus, GatewayReport, GatewayStatus, RoutePlan};
pub use self::ingress::{ExposeStatus, IngressReport, IngressStatus};
pub use self::node::NodeReport;
pub use self::site::SiteStatus;
use crate::status::Condition;

/// What smartnat knows of the server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TailnetStatus {
    /// The generation of the spec that this is about.
    pub observed_generation: i64,
    /// Ready, ApiReachable, ApiKeyValid, HeadscaleCompatible and UsersUnique. With a policy also
    /// PolicyMode, PolicyRendered and PolicyApplied; with a hosts ConfigMap, HostsRendered; and with
    /// a gateway, SplitDNS.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// When the working API key expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_expires_at: Option<String>,
    /// The version that the server reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// How many names more than one Headscale user has. A policy cannot refer to such a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_conflicts: Option<u32>,
    /// The generated policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The SHA-256 of the rendered policy, as JSON with sorted keys and no comments.
    pub rendered_hash: String,
    /// The same of the policy that was last written to the server, or found there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_hash: Option<String>,
    /// When that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<String>,
    /// What was added to the base.
    pub generated: Generated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Generated {
    /// Entries of tagOwners.
    pub tags: u32,
    /// Entries of grants.
    pub grants: u32,
    /// Entries of autoApprovers.routes.
    pub routes: u32,
}
