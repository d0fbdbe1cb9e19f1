//! Everything that smartnat reads from files or prints as manifests.

pub mod convert;
pub mod files;
pub mod kube_spec;
pub mod manifest;
pub mod state;
pub mod yaml;
