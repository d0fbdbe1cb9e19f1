//! All that the edge serves from.

use std::collections::HashMap;
use std::sync::Arc;

use smartnat_core::edge::{SecretName, Table};
pub use smartnat_policy::SecretData;

/// What has not changed must keep its `Arc`, or it is compiled again.
#[derive(Clone, Default)]
pub struct Inputs {
    pub table: Arc<Table>,
    pub secrets: Arc<Secrets>,
    pub issued: Arc<Issued>,
}

/// A Secret that does not exist is left out. The error says why one could not be read.
pub type Secrets = HashMap<SecretName, Result<Arc<SecretData>, String>>;

/// What ACME has brought so far.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Issued {
    /// By host, each with `tls.crt` and `tls.key`.
    pub certificates: HashMap<Arc<str>, Arc<SecretData>>,
    /// From a host and the token of an HTTP-01 challenge to the answer.
    pub challenges: HashMap<(String, String), String>,
}
