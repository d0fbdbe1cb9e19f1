//! The leader's controller for Tailnets and TailnetEgresses.
//!
//! `reconcile` holds the loop. It goes over each Tailnet (`tailnet`), which reads its Headscale
//! server (`server`), renders the policy (`policy`) and provides for each egress (`egress`).
//! `egress_status` joins the results with the pods' reports.

mod api_key;
mod claims;
mod context;
mod describe;
mod egress;
mod egress_status;
mod hosts;
mod identity;
mod lifetime;
mod options;
mod pod;
mod pod_spec;
mod policy;
mod reason;
mod reconcile;
mod resources;
mod server;
mod store;
mod tailnet;
mod verdict;
mod workload;

pub use self::options::Options;
pub use self::reconcile::run;
