//! The connector's own edge, with its Secrets and certificates.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use smartnat_core::edge::{EdgeState, Table};
use smartnat_edge::Edge;
use tokio::sync::watch;

use super::options::Options;
use crate::edge::acme::Acme;
use crate::edge::loader::{Loader, Received, Served};
use crate::edge::secrets::{self, Source};
use crate::edge::store;
use crate::supervisor::Supervisor;

/// The least time for what a session has delivered before its end to reach the upstreams.
const LAST_BYTES: Duration = Duration::from_secs(5);

pub struct Proxy {
    pub edge: Edge,
    acme: Acme,
    tables: watch::Sender<Option<Arc<Received>>>,
    served: watch::Receiver<Option<Arc<Served>>>,
}

impl Proxy {
    pub fn start(
        supervisor: &Supervisor,
        options: &Options,
        state_dir: &Path,
        source: &Source,
    ) -> Result<Self> {
        let edge = Edge::new(&smartnat_edge::Options {
            is_log_brief: options.url.is_some() && options.proxy.access_log == Path::new("-"),
            ..options.proxy.clone()
        })?;
        let (secrets, secret_store) = secrets::channel();
        source.start(supervisor, secret_store)?;
        let (tables, served) = (watch::Sender::new(None), watch::Sender::new(None));
        let store = store::opener(
            &options.acme,
            state_dir,
            source.client(),
            options.namespace.clone(),
        );
        let acme = Acme::start(supervisor, &options.acme, store, tables.subscribe())?;
        let loader = Loader::new(
            edge.clone(),
            tables.subscribe(),
            secrets,
            acme.outcomes.clone(),
        );
        let receiver = served.subscribe();
        supervisor.spawn("loader", loader.run(served));
        Ok(Self {
            edge,
            acme,
            tables,
            served: receiver,
        })
    }

    /// A table has no hosts until the gateway has named its pools. Such a one is not loaded first, since
    /// only the first waits long for its Secrets.
    pub fn load(&self, table: &Arc<Table>) {
        if table.site.public_addresses.is_empty() && self.tables.borrow().is_none() {
            return;
        }
        if !self
            .tables
            .borrow()
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(&it.table, table))
        {
            let received = Received {
                connection: 0,
                number: 0,
                table: table.clone(),
                faults: Default::default(),
            };
            self.tables.send_replace(Some(received.into()));
        }
    }

    /// Whether it serves the latest table.
    pub fn is_current(&self) -> bool {
        let (served, latest) = (self.served.borrow(), self.tables.borrow());
        (served.as_ref().zip(latest.as_ref()))
            .is_some_and(|(it, latest)| Arc::ptr_eq(&it.table, &latest.table))
    }

    /// Safe to cancel.
    pub async fn next_state(&mut self) -> Option<EdgeState> {
        self.served.changed().await.ok()?;
        let served = self.served.borrow_and_update().clone()?;
        Some(EdgeState {
            table: served.table.clone(),
            faults: served.report.faults.iter().cloned().collect(),
            hosts: served.report.hosts.clone(),
            ..EdgeState::default()
        })
    }

    pub async fn stop(self, patience: Duration, cut_short: impl Future<Output = ()>) {
        tokio::select! {
            _ = self.edge.drain(patience.max(LAST_BYTES)) => {}
            () = cut_short => {}
        }
        self.edge.flush();
        self.acme.stop().await;
    }
}
