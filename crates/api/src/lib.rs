//! The kinds that smartnat reads, cut down to what it needs of them.
//!
//! Files and the API server both deliver JSON values, so one reader per kind serves both.

pub mod balancer;
pub mod details;
pub mod endpoint_slice;
pub mod field;
pub mod forwarding;
pub mod ip_policy;
pub mod kind;
pub mod mapping;
pub mod meta;
pub mod node;
pub mod object;
pub mod pool;
pub mod publication;
pub mod reservation;
mod schema;
pub mod selector;
pub mod service;
pub mod status;
pub mod tailnet;
pub mod tcp_endpoint;
pub mod tunnel;
pub mod values;

pub const GROUP: &str = "smartnat.aureacentral.com";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "smartnat.aureacentral.com/v1alpha1";

/// Every CustomResourceDefinition, in the order of their files in `crds/`.
pub fn definitions() -> Vec<serde_json::Value> {
    vec![
        pool::definition(),
        ip_policy::definition(),
        mapping::definition(),
        reservation::definition(),
        tailnet::egress_definition(),
        tailnet::definition(),
        tcp_endpoint::definition(),
        tunnel::definition(),
    ]
}
