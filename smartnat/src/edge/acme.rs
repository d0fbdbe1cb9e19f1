//! Runs ACME and the DNS check beside the proxy.

use std::sync::Arc;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream};
use smartnat_edge::acme::{Options, Outcome, Service, Store};
use tokio::sync::{oneshot, watch};

use super::loader::Received;
use crate::supervisor::Supervisor;

pub struct Acme {
    /// `None` until the stored certificates have been read.
    pub outcomes: watch::Receiver<Option<Outcome>>,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Acme {
    pub fn start(
        supervisor: &Supervisor,
        options: &Options,
        open: impl FnOnce() -> Result<Arc<dyn Store>> + Send + 'static,
        tables: watch::Receiver<Option<Arc<Received>>>,
    ) -> Result<Self> {
        let service = Service::new(options)?;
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
