//! Every decision about objects: `Snapshot -> compile -> Plan`, and `Plan + reports -> status`.
//!
//! Nothing here does I/O or reads a clock, so files and Kubernetes share all of it.

mod broker;
mod broker_view;
pub mod compile;
pub mod edge;
mod edge_view;
mod entries;
pub mod floating;
pub mod health;
pub mod index;
pub mod node;
mod object_ref;
pub mod ownership;
pub mod plan;
mod record;
pub mod report;
pub mod service_faults;
mod sources;
pub mod status;
pub mod tailnet;
pub mod tunnel;
