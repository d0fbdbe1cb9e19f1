//! The connector's loop when objects come from an API server.
//!
//! Its replicas write status as NAT nodes do: each has a Lease and its own entry, and a leader writes the rest.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use smartnat_core::node::Node;
use smartnat_core::service_faults::ServiceFaults;
use smartnat_k8s::lease::election::Election;
use smartnat_k8s::lease::node::Heartbeat;
use smartnat_k8s::reservations::Reserver;
use smartnat_k8s::source::{Cluster, Watches};
use smartnat_k8s::status::publisher::Publisher;
use smartnat_k8s::status::writer::Writer;
use smartnat_k8s::{client, lease};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::connector::{Connector, Start};
use crate::agent::cluster::{MAX_BATCH, answer, check_node_name};
use crate::edge::secrets::Source;

const LEASE_DURATION: Duration = Duration::from_secs(10);
const STATUS_QPS: u32 = 20;
const RETRY: Duration = Duration::from_secs(2);

pub async fn run(start: Start<'_>, mut stop: impl Future<Output = ()> + Unpin) -> Result<()> {
    let (supervisor, options) = (start.supervisor, start.options);
    let name = check_node_name(start.name()?)?;
    let client = client::new(options.kubeconfig.as_deref()).await?;
    let namespace = options
        .namespace
        .as_deref()
        .unwrap_or(client.default_namespace())
        .to_owned();
    let watched = options.watch_namespace.as_deref();
    let cluster_id = tokio::select! {
        () = &mut stop => return Ok(()),
        id = cluster_id(&client), if options.site.is_none() => id,
        () = async {}, if options.site.is_some() => String::new(),
    };
    let site = start.site(&[&cluster_id, watched.unwrap_or_default()]);
    let source = Source::Cluster(client.clone(), watched.map(Into::into));
    let mut connector = Connector::start(start, &site, source)?;

    let Watches {
        tasks, mut changes, ..
    } = Watches::for_connector(&client, &namespace, watched);
    for (name, task) in tasks {
        supervisor.spawn(&name, task);
    }
    let leases = Api::namespaced(client.clone(), &namespace);
    let election = Election::new(leases.clone(), &name, LEASE_DURATION);
    let (node, faults) = (
        watch::Sender::new(Node::without_addresses()),
        watch::Sender::new(Some(ServiceFaults::default())),
    );
    let heartbeat = Heartbeat {
        api: leases,
        node_name: name.clone(),
        node: node.subscribe(),
        faults: faults.subscribe(),
    };
    let mut duties =
        vec![supervisor.spawn_guarded("Lease renewal", heartbeat.clone().run(LEASE_DURATION))];
    let mut cluster = Cluster::for_connector(options.default_ingress_class, watched.is_some());
    let mut publisher = Publisher::new(
        Writer {
            client: client.clone(),
            instance: name,
        },
        STATUS_QPS,
    );
    let (mut reserver, mut leadership) = (Reserver::new(client.clone()), election.leadership());
    let (mut batch, mut reply, mut has_campaigned, mut resignation) =
        (Vec::new(), None, false, None);
    while !connector.links.has_stopped() {
        if cluster.has_listed_objects() {
            connector.reconcile(watched.is_some())?;
        }
        if cluster.has_listed_objects() && resignation.is_none() {
            if cluster.has_listed_nodes() && !std::mem::replace(&mut has_campaigned, true) {
                let expiry =
                    lease::expiry::run(client.clone(), namespace.clone(), election.leadership());
                duties.push(supervisor.spawn_guarded("election", election.campaign()));
                duties.push(supervisor.spawn_guarded("Lease expiry", expiry));
            }
            reserver.reconcile(&connector.index, &cluster.stored, leadership.is_leader());
            publisher.reconcile(
                &mut connector.index,
                &mut cluster.stored,
                leadership.is_leader(),
            );
        }
        if let Some(reply) = reply.take() {
            answer(reply, &connector.index, &cluster);
        }
        let (expiry, is_serving) = (cluster.endpoint_grace.next_expiry(), resignation.is_none());
        tokio::select! {
            () = &mut stop, if is_serving => {
                duties.clear();
                connector.begin_drain(false);
                let (election, heartbeat) = (election.clone(), heartbeat.clone());
                resignation = Some(tokio::spawn(async { tokio::join!(election.resign(), heartbeat.remove()) }));
            }
            asked = connector.next_event() => reply = asked,
            1.. = changes.recv_many(&mut batch, MAX_BATCH) => {
                for change in batch.drain(..) {
                    cluster.apply(change, &mut connector.index);
                }
            }
            () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                cluster.endpoint_grace.expire(&mut connector.index);
            }
            () = publisher.wait(), if is_serving => {}
            () = reserver.wait(), if is_serving => {}
            () = leadership.changed() => {}
        }
    }
    connector.stop(std::future::pending()).await;
    if let Some(resignation) = resignation {
        let _ = resignation.await;
    }
    Ok(())
}

/// The uid of `kube-system`, which outlasts any install.
async fn cluster_id(client: &Client) -> String {
    let (api, mut last) = (Api::<Namespace>::all(client.clone()), None);
    loop {
        match client::request(api.get_metadata("kube-system")).await {
            Ok(namespace) => return namespace.metadata.uid.unwrap_or_default(),
            Err(failure) if last.as_ref() == Some(&failure) => {}
            Err(failure) => {
                warn!(
                    "cannot read the namespace kube-system, which names this cluster, and will retry: {failure}; allow that, or give --site"
                );
                last = Some(failure);
            }
        }
        sleep(RETRY).await;
    }
}
