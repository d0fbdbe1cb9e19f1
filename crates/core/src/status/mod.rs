//! Computes the status of each object from the Plan and the dataplane's reports.

mod binding;
mod client_ip;
pub mod condition;
mod connector;
pub mod describe;
pub(crate) mod details;
mod domain;
mod edge;
mod faults;
mod floating;
pub mod ingress;
mod ready;
