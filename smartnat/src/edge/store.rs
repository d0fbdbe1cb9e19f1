//! Where an edge keeps its own keys and certificates.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use smartnat_config::state;
use smartnat_edge::acme::{Folder, Options, Store};

use super::secret_store::SecretStore;

/// `client` is `None` for files. Call the result only after the first table: by then the agent has made
/// the usual folder.
pub fn opener(
    options: &Options,
    state_dir: &Path,
    client: Option<Client>,
    namespace: Option<String>,
) -> impl Fn() -> Result<Arc<dyn Store>> + Clone + Send + Sync + use<> {
    let client = client.filter(|_| options.acme_dir.is_none());
    let folder = (options.acme_dir.clone()).unwrap_or_else(|| state::edge::acme_path(state_dir));
    move || {
        Ok(match client.clone() {
            Some(client) => Arc::new(SecretStore::new(client, namespace.clone())),
            None => Arc::new(Folder::open(&folder)?),
        })
    }
}
