//! The leader's controller for the tailnet kinds.
//!
//! `reconcile` holds the loop. It goes over each Tailnet (`tailnet`), which reads its Headscale
//! server (`server`), decides who has what (`claims`), renders the policy (`policy`), and provides
//! for each `egress`, `ingress`, `site` and `gateway`. `statuses` joins the results with the pods'
//! reports.

mod api_key;
mod approvals;
mod claims;
mod context;
mod deployment;
mod egress;
mod gateway;
mod hosts;
mod identity;
mod ingress;
mod lifetime;
mod members;
mod options;
mod orphans;
mod pod;
mod pod_spec;
mod policy;
mod reason;
mod reconcile;
mod resources;
mod screening;
mod server;
mod site;
mod standing;
mod statuses;
mod store;
mod tailnet;
mod tailscaled;
mod verdict;

pub use self::options::Options;
pub use self::reconcile::{Readiness, run};
