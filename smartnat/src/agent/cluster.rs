//! The agent's loop when objects come from an API server.

use std::future::pending;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use kube::Api;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::health::Health;
use super::local::Local;
use super::socket::Reply;
use super::{Options, Role};
use smartnat_api::field::quote;
use smartnat_api::values;
use smartnat_config::state::StateDir;
use smartnat_core::compile::Snapshot;
use smartnat_core::status::index::Index;
use smartnat_k8s::source::{self as kubernetes, Cluster, definitions, watch};
use smartnat_k8s::status::election::Election;
use smartnat_k8s::status::node_lease::{self, MAX_NODE_NAME};
use smartnat_k8s::status::publisher::Publisher;
use smartnat_k8s::status::reserver::Reserver;
use smartnat_tailnet::controller::Controller;

/// Changes that are already waiting are compiled together. None is ever waited for.
const MAX_BATCH: usize = 1024;

pub async fn run(
    options: &Options,
    pin_dir: &Path,
    state_dir: &Path,
    mut stop: impl Future<Output = ()> + Unpin,
) -> anyhow::Result<()> {
    let name = node_name(options)?;
    let client = kubernetes::client(options.kubeconfig.as_deref()).await?;
    let namespace = options.namespace.as_deref();
    let namespace = namespace.unwrap_or(client.default_namespace());
    let leases = Api::namespaced(client.clone(), namespace);
    info!(node = name, namespace, role = ?options.role, "starting");

    let state_dir = (options.role != Role::Controller).then(|| StateDir::open(state_dir));
    let state_dir = state_dir.transpose()?;
    let health = Health::serve(options.listen).await?;
    definitions::check(client.clone(), health.obstacle.clone());
    let mut index = Index::new(name.clone(), Snapshot::new(options.settings()));
    let mut local = None;
    if let Some(state_dir) = state_dir {
        let started = Local::start(options, pin_dir, state_dir, &health, &mut index).await?;
        let local = local.insert(started);
        local.poll_counters(options.status_interval);
        let duration = options.lease_duration * 3;
        let node = local.node();
        tokio::spawn(node_lease::keep(
            leases.clone(),
            name.clone(),
            duration,
            node,
        ));
    }

    let mut changes = watch::start(&client, namespace);
    let mut batch = Vec::new();
    let mut cluster = Cluster::default();
    let mut publisher = Publisher::new(client.clone(), options.status_qps);
    let mut reserver = Reserver::new(client.clone());
    let mut election: Option<Election> = None;
    let mut tailnets = JoinSet::new();
    let mut reply = None;
    let result = loop {
        if cluster.has_listed_objects() {
            index.compile(|plan| local.iter().for_each(|local| local.apply(plan.clone())));
            // Only now, so that a process which cannot read the objects never blocks one that can.
            if election.is_none() && options.role != Role::Agent && cluster.has_listed_nodes() {
                let duration = options.lease_duration;
                let joined = election.insert(Election::join(leases.clone(), &name, duration));
                let controller = Controller::new(&options.tailnet, &client, namespace, &name);
                tailnets.spawn(controller.run(joined.is_leader.clone()));
            }
            let is_leader = election.as_ref().is_some_and(|it| *it.is_leader.borrow());
            reserver.pump(&index, &cluster.stored, is_leader);
            publisher.pump(&mut index, &mut cluster.stored, is_leader);
        }
        health.update(&index);
        if let Some(reply) = reply.take() {
            answer(reply, &index, &cluster);
        }

        let expiry = cluster.next_expiry();
        let news = async {
            match &mut local {
                Some(local) => local.next(&mut index).await,
                None => pending().await,
            }
        };
        let elected = async { election.as_mut()?.is_leader.changed().await.ok() };
        tokio::select! {
            () = &mut stop => break Ok(()),
            news = news => match news {
                Ok(asked) => reply = asked,
                Err(error) => break Err(error),
            },
            count = changes.recv_many(&mut batch, MAX_BATCH) => {
                if count == 0 {
                    break Err(anyhow!("the watches have stopped"));
                }
                batch.drain(..).for_each(|change| cluster.apply(change, &mut index));
            }
            () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                cluster.end_lingering(&mut index);
            }
            () = publisher.wait() => {}
            () = reserver.wait() => {}
            Some(()) = elected => {}
        }
    };
    drop((publisher, reserver, tailnets));
    if let Some(election) = election {
        election.resign().await;
    }
    result
}

fn node_name(options: &Options) -> anyhow::Result<String> {
    let name = options.node_name()?;
    let checked = values::name(&name).map_err(|error| anyhow!("{} {error}", quote(&name)));
    checked.context("give another --node-name")?;
    ensure!(
        name.len() <= MAX_NODE_NAME,
        "give a --node-name of at most {MAX_NODE_NAME} characters"
    );
    Ok(name)
}

fn answer(reply: Reply, index: &Index, cluster: &Cluster) {
    if !index.has_compiled() {
        return reply.refuse(
            "the agent has not listed the cluster's objects yet, and forwards as it did before \
             it started; see its log",
        );
    }
    reply.send(index, Vec::new(), |id| match cluster.stored.get(id) {
        Some(stored) => (&stored.nodes, stored.ready.as_ref()),
        None => (&[], None),
    });
}
