//! Joins the table, its Secrets and the certificates from ACME, loads them into the proxy, and makes
//! the report.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use smartnat_core::edge::{EdgeFault, Table};
use smartnat_core::plan::ObjectRef;
use smartnat_edge::acme::Outcome;
use smartnat_edge::{Edge, Inputs, Loaded};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::secrets::Secrets;
use crate::link::{self, Report};

/// How long a table waits for its Secrets. It may revoke something, so this is short.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for the first table, which revokes nothing.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

/// A table from the agent.
pub struct Received {
    pub connection: u64,
    pub number: u64,
    pub table: Arc<Table>,
    pub faults: BTreeMap<ObjectRef, EdgeFault>,
}

pub struct Served {
    /// The connection that its table came on.
    pub connection: u64,
    pub table: Arc<Table>,
    pub report: Report,
    /// At some time, the edge has had an answer about every Secret and certificate.
    pub is_whole: bool,
}

pub struct Loader {
    edge: Edge,
    tables: watch::Receiver<Option<Arc<Received>>>,
    secrets: Secrets,
    /// `None` until the stored certificates have been read.
    acme: watch::Receiver<Option<Outcome>>,
}

impl Loader {
    pub fn new(
        edge: Edge,
        tables: watch::Receiver<Option<Arc<Received>>>,
        secrets: Secrets,
        acme: watch::Receiver<Option<Outcome>>,
    ) -> Self {
        Self {
            edge,
            tables,
            secrets,
            acme,
        }
    }

    pub async fn run(mut self, served: watch::Sender<Option<Arc<Served>>>) -> anyhow::Error {
        let Err(error) = self.load_each(served).await;
        error
    }

    async fn load_each(
        &mut self,
        served: watch::Sender<Option<Arc<Served>>>,
    ) -> anyhow::Result<Infallible> {
        let mut last: Option<(Inputs, Loaded)> = None;
        let mut is_whole = false;
        loop {
            let received = self.gather(last.is_none()).await;
            let acme = self.acme.borrow_and_update().clone();
            let (secrets, has_all_secrets) = self.secrets.current();
            is_whole |= has_all_secrets && acme.is_some();
            let acme = acme.unwrap_or_default();
            let inputs = Inputs {
                table: received.table.clone(),
                secrets,
                issued: acme.issued.clone(),
            };
            let (_, loaded) = match last.take().filter(|(old, _)| is_same(old, &inputs)) {
                Some(same) => last.insert(same),
                None => {
                    let edge = self.edge.clone();
                    let load = move || {
                        let loaded = edge.load(&inputs);
                        (inputs, loaded)
                    };
                    last.insert(spawn_blocking(load).await?)
                }
            };
            let new = Served {
                connection: received.connection,
                table: received.table.clone(),
                report: report(&received, loaded, acme),
                is_whole,
            };
            served.send_replace(Some(new.into()));
            self.changed().await;
        }
    }

    /// The latest table, once it has all that it needs or has waited long enough.
    async fn gather(&mut self, is_first: bool) -> Arc<Received> {
        let mut deadline = None;
        loop {
            let received = self.tables.borrow_and_update().clone();
            let Some(received) = received else {
                self.changed().await;
                continue;
            };
            self.secrets.want(&received.table);
            let is_waiting =
                self.secrets.is_waiting() || (is_first && self.acme.borrow().is_none());
            let patience = if is_first { FIRST_PATIENCE } else { PATIENCE };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + patience);
            if !is_waiting || deadline <= Instant::now() {
                return received;
            }
            tokio::select! {
                () = self.changed() => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.tables.changed() => {}
            Ok(()) = self.acme.changed() => {}
            () = self.secrets.changed() => {}
        }
    }
}

fn is_same(old: &Inputs, new: &Inputs) -> bool {
    Arc::ptr_eq(&old.table, &new.table)
        && Arc::ptr_eq(&old.secrets, &new.secrets)
        && Arc::ptr_eq(&old.issued, &new.issued)
}

fn report(received: &Received, loaded: &Loaded, acme: Outcome) -> Report {
    let mut faults = loaded.faults.clone();
    faults.extend(received.faults.clone());
    faults
        .values_mut()
        .for_each(|it| link::clip(&mut it.message));
    let mut hosts = acme.hosts;
    for (key, expiry) in &loaded.expiries {
        hosts.entry(key.clone()).or_default().not_after = Some(*expiry);
    }
    Report {
        table: received.number,
        faults: faults.into_iter().collect(),
        hosts,
        challenged: (acme.issued.challenges.keys().map(|(host, _)| host.clone())).collect(),
    }
}
