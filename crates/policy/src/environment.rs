//! What the edge lends a policy: objects to compile it, and I/O to run it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// The objects of its namespace that a policy may refer to.
pub trait Bindings {
    /// All keys of a Secret. The error names the cause and the remedy.
    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String>;
    fn ip_policy(&self, name: &str) -> Option<Arc<dyn SourceList>>;
}

pub type SecretData = BTreeMap<String, Vec<u8>>;

pub trait SourceList: Send + Sync {
    fn admits(&self, client: IpAddr) -> bool;
}

/// An extension of a fetch's response: a host of the edge has answered in its pod's place, for the
/// client whose request caused the fetch. Another client may get another answer.
#[derive(Clone, Copy)]
pub struct ClientSpecific;

/// What a policy needs the edge to do for one request.
pub trait Io: Send {
    /// Reads the whole body, which is still forwarded afterwards. The error is the status to answer with.
    fn body(&mut self) -> BoxFuture<'_, Result<Bytes, http::StatusCode>>;
    /// Sends a request with an absolute URL and no body, within limits of time and size.
    fn fetch(
        &mut self,
        request: http::Request<()>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, String>>;
    /// Runs slow work, such as a password hash, off the proxy's threads. `None` if too much is queued.
    fn blocking(&mut self, work: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, Option<bool>>;
    /// Whether `forward-internal` would find this host, with a ready pod.
    fn is_online(&self, internal_host: &str) -> bool;
}
