//! The API server as the compiler's source: watches every kind that it reads, and keeps its index
//! up to date.

mod changes;
mod cluster;
mod endpoint_grace;
mod ingresses;
mod node_labels;

pub use self::changes::{Change, Watches};
pub use self::cluster::Cluster;
