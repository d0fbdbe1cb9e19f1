//! The connector's loop when objects come from files.

use std::path::Path;

use anyhow::Result;
use smartnat_api::balancer::Classes;
use smartnat_api::kind::Kind;
use smartnat_config::files::{Manifests, watch};
use smartnat_config::state::{Copies, Record};
use smartnat_core::index::Index;
use tokio::task::spawn_blocking;
use tracing::info;

use super::connector::{Connector, Start};
use crate::agent::file_status::FileStatus;
use crate::agent::socket::Reply;
use crate::edge::secrets::Source;

pub async fn run(
    start: Start<'_>,
    path: &Path,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    watch::check(path)?;
    let config = path.to_owned();
    let (mut files, follow) = tokio::select! {
        () = &mut stop => return Ok(()),
        opened = spawn_blocking(move || watch::open(&config, Copies::none())) => opened??,
    };
    start.supervisor.spawn_thread("manifests", follow)?;
    let site = start.site(&[
        &start.host_id()?,
        &std::path::absolute(path)?.to_string_lossy(),
    ]);
    let is_default_class = start.options.default_ingress_class;
    let mut connector = Connector::start(start, &site, Source::Files(path.to_owned()))?;
    let (mut status, mut reply, mut is_stopping) = (FileStatus::default(), None::<Reply>, false);
    let mut reloaded = Some(files.borrow_and_update().clone());
    while !connector.links.has_stopped() {
        if let Some(manifests) = reloaded.take() {
            let manifests = manifests.serving(Classes::Own, is_default_class);
            load(&manifests, &site, &mut connector.index);
            status.update_warnings(&manifests, &connector.index);
        }
        connector.reconcile(true)?;
        if !is_stopping {
            status.update_conditions(&mut connector.index);
        }
        if let Some(reply) = reply.take() {
            reply.send(&connector.index, status.warnings.clone(), |id| {
                (&[], status.conditions(id))
            });
        }
        tokio::select! {
            () = &mut stop, if !is_stopping => {
                is_stopping = true;
                connector.begin_drain(false);
            }
            asked = connector.next_event() => reply = asked,
            Ok(()) = files.changed() => {
                info!("reloading {}", path.display());
                reloaded = Some(files.borrow_and_update().clone());
            }
        }
    }
    connector.stop(std::future::pending()).await;
    Ok(())
}

fn load(manifests: &Manifests, site: &str, index: &mut Index) {
    let old = index.snapshot();
    let mut new = old.emptied();
    manifests.fill(&mut new);
    Record::of(old).restore(&mut new);
    for (id, object) in &mut new.objects {
        if let Some(old) = old.objects.get(id) {
            object.generation = old.generation + i64::from(old.spec != object.spec);
        }
        // A random subdomain is made from it, and so is the same after a restart and in every replica.
        if id.kind == Kind::Tunnel {
            object.uid = site.into();
        }
    }
    index.replace_objects(new);
}
