//! Runs ACME and the DNS check beside the proxy, with the store that the flags ask for.

mod secret_store;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream};
use kube::Client;
use smartnat_config::state;
use smartnat_edge::acme::{Folder, Outcome, Service, Store};
use tokio::sync::{oneshot, watch};

use self::secret_store::SecretStore;
use super::loader::Received;
use super::options::Options;
use crate::supervisor::Supervisor;

pub struct Acme {
    /// `None` until the stored certificates have been read.
    pub outcomes: watch::Receiver<Option<Outcome>>,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Acme {
    /// `client` is `None` when the edge runs from files.
    pub fn start(
        supervisor: &Supervisor,
        options: &Options,
        state_dir: &Path,
        client: Option<Client>,
        tables: watch::Receiver<Option<Arc<Received>>>,
    ) -> Result<Self> {
        let service = Service::new(&options.acme)?;
        let (given, namespace) = (options.acme.acme_dir.clone(), options.namespace.clone());
        let usual = state::edge::acme_path(state_dir);
        // By the first table, the agent has made the usual folder.
        let open = move || -> Result<Arc<dyn Store>> {
            Ok(match client.filter(|_| given.is_none()) {
                Some(client) => Arc::new(SecretStore {
                    namespace: namespace.unwrap_or(client.default_namespace().to_owned()),
                    client,
                }),
                None => Arc::new(Folder::open(&given.unwrap_or(usual))?),
            })
        };
        let tables = stream::unfold(tables, async |mut tables| {
            tables.changed().await.ok()?;
            let table = tables
                .borrow_and_update()
                .as_ref()
                .map(|it| it.table.clone());
            Some((stream::iter(table), tables))
        });
        let (publisher, outcomes) = watch::channel(None);
        let ((stop, stopping), (has_stopped, stopped)) = (oneshot::channel(), oneshot::channel());
        let run = service.run(
            tables.flatten().fuse().boxed(),
            open,
            publisher,
            stopping.map(drop),
        );
        supervisor.spawn("ACME", async move {
            if let Err(error) = run.await {
                return error;
            }
            let _ = has_stopped.send(());
            std::future::pending().await
        });
        Ok(Self {
            outcomes,
            stop,
            stopped,
        })
    }

    /// Frees its locks, so that another replica need not wait for them to expire.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }
}
