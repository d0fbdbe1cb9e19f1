//! The agent's loop when objects come from an API server.

use std::cell::OnceCell;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use smartnat_api::field::quote;
use smartnat_api::kind::Id;
use smartnat_api::status::{Condition, NodeStatus};
use smartnat_api::values;
use smartnat_config::state::StateDir;
use smartnat_core::index::Index;
use smartnat_core::service_faults::ServiceFaults;
use smartnat_k8s::lease::election::Election;
use smartnat_k8s::lease::node::{Heartbeat, MAX_NODE_NAME};
use smartnat_k8s::reservations::Reserver;
use smartnat_k8s::source::{Cluster, Watches};
use smartnat_k8s::status::publisher::Publisher;
use smartnat_k8s::status::writer::Writer;
use smartnat_k8s::{client, crds, lease};
use smartnat_tailnet::controller as tailnet;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::options::{Options, Role};
use super::pipeline::Pipeline;
use super::socket::Reply;
use crate::supervisor::Supervisor;

/// Changes that are already queued are compiled together. The loop never waits to fill a batch.
pub const MAX_BATCH: usize = 1024;

struct Agent<'a> {
    supervisor: &'a Supervisor,
    options: &'a Options,
    /// Holds the client and this node's name.
    writer: Writer,
    namespace: String,
    leases: Api<Lease>,
    election: Election,
    faults: watch::Sender<Option<ServiceFaults>>,
    /// Set once a dataplane runs.
    heartbeat: OnceCell<Heartbeat>,
}

pub async fn run(
    supervisor: &Supervisor,
    options: &Options,
    (pin_dir, state_dir): (&Path, &Path),
    stop: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    let name = check_node_name(options.node_name()?)?;
    let client = client::new(options.kubeconfig.as_deref()).await?;
    let namespace = options.namespace.as_deref();
    let namespace = namespace.unwrap_or(client.default_namespace()).to_owned();
    info!(node = name, namespace, role = ?options.role, "starting");
    let state_dir = (options.role != Role::Controller).then(|| StateDir::open(state_dir));
    let state_dir = state_dir.transpose()?;

    let leases = Api::namespaced(client.clone(), &namespace);
    let agent = Agent {
        supervisor,
        options,
        election: Election::new(leases.clone(), &name, options.lease_duration),
        writer: Writer {
            client,
            instance: name,
        },
        namespace,
        leases,
        faults: watch::Sender::new(None),
        heartbeat: OnceCell::new(),
    };
    let main = async {
        let pipeline = Pipeline::start(supervisor, options, pin_dir, state_dir.as_ref()).await?;
        agent.reconcile(pipeline, stop).await;
        Ok(())
    };
    let result = supervisor.run(main).await;
    if let Some(heartbeat) = agent.heartbeat.into_inner() {
        let restart = options.node_timeout().max(options.lease_duration * 3);
        heartbeat.extend(restart).await;
    }
    agent.election.resign().await;
    result
}

impl Agent<'_> {
    /// The main loop.
    async fn reconcile(&self, mut pipeline: Pipeline, mut stop: impl Future<Output = ()> + Unpin) {
        (pipeline.index).edit(|it| it.set_own_namespace(&self.namespace));
        self.start_node_tasks(&mut pipeline);
        let Watches {
            tasks,
            mut changes,
            relist_nodes,
        } = Watches::new(&self.writer.client, &self.namespace);
        for (name, task) in tasks {
            self.supervisor.spawn(&name, task);
        }
        let mut batch = Vec::new();
        let mut cluster = Cluster::new(
            relist_nodes,
            self.options.classes(),
            self.options.is_default_ingress_class(),
        );
        let mut publisher = Publisher::new(self.writer.clone(), self.options.status_qps);
        let mut reserver = Reserver::new(self.writer.client.clone());
        let mut leadership = self.election.leadership();
        let mut has_yet_to_campaign = self.options.role != Role::Agent;
        let mut reply = None;
        loop {
            if cluster.has_listed_objects() {
                if let Some(local) = &mut pipeline.local {
                    local.follow_cluster(&mut pipeline.index, cluster.has_listed_nodes());
                }
                pipeline.compile_and_publish();
                // A process that cannot read the objects must not take the Lease from one that can.
                if has_yet_to_campaign && cluster.has_listed_nodes() {
                    has_yet_to_campaign = false;
                    self.start_leader_tasks(pipeline.health.objects.tailnet.clone());
                }
                self.report_faults(&pipeline.index);
                pipeline.export_readiness(|id| earlier(&cluster, id));
                let is_leader = leadership.is_leader() && cluster.has_node_labels();
                reserver.reconcile(&pipeline.index, &cluster.stored, is_leader);
                publisher.reconcile(&mut pipeline.index, &mut cluster.stored, is_leader);
            }
            pipeline.health.update(&pipeline.index);
            if let Some(reply) = reply.take() {
                answer(reply, &pipeline.index, &cluster);
            }

            let expiry = cluster.endpoint_grace.next_expiry();
            tokio::select! {
                () = &mut stop => return,
                asked = pipeline.next_report() => reply = asked,
                1.. = changes.recv_many(&mut batch, MAX_BATCH) => {
                    for change in batch.drain(..) {
                        cluster.apply(change, &mut pipeline.index);
                    }
                }
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                    cluster.endpoint_grace.expire(&mut pipeline.index);
                }
                () = publisher.wait() => {}
                () = reserver.wait() => {}
                () = leadership.changed() => {}
            }
        }
    }

    fn start_node_tasks(&self, pipeline: &mut Pipeline) {
        let (supervisor, options) = (self.supervisor, self.options);
        let check = crds::check(self.writer.client.clone(), pipeline.health.problem.clone());
        supervisor.spawn("CRD check", check);
        if let Some(local) = &pipeline.local {
            supervisor.spawn("counters", local.poll_counters(options.status_interval));
            let heartbeat = self.heartbeat.get_or_init(|| Heartbeat {
                api: self.leases.clone(),
                node_name: self.writer.instance.clone(),
                node: local.node(),
                faults: self.faults.subscribe(),
            });
            supervisor.spawn(
                "Lease renewal",
                heartbeat.clone().run(options.node_timeout()),
            );
        }
    }

    fn report_faults(&self, index: &Index) {
        let faults = index.service_faults();
        if faults.is_some() && *self.faults.borrow() != faults {
            self.faults.send_replace(faults);
        }
    }

    fn start_leader_tasks(&self, readiness: tailnet::Readiness) {
        let (supervisor, election) = (self.supervisor, &self.election);
        supervisor.spawn("election", election.campaign());

        let (client, namespace) = (self.writer.client.clone(), self.namespace.clone());
        let expiry = lease::expiry::run(client, namespace, election.leadership());
        supervisor.spawn("Lease expiry", expiry);

        let (options, writer) = (self.options.tailnet.clone(), self.writer.clone());
        let namespace = self.namespace.clone();
        let control = move || {
            tailnet::run(
                options.clone(),
                writer.clone(),
                namespace.clone(),
                readiness.clone(),
            )
        };
        supervisor.spawn(
            "tailnet controller",
            election.leadership().during_each_term(control),
        );
    }
}

pub fn check_node_name(name: String) -> Result<String> {
    let checked = values::name(&name).map_err(|error| anyhow!("{} {error}", quote(&name)));
    checked.context("give another --node-name")?;
    ensure!(
        name.len() <= MAX_NODE_NAME,
        "give a --node-name of at most {MAX_NODE_NAME} characters"
    );
    Ok(name)
}

pub fn answer(reply: Reply, index: &Index, cluster: &Cluster) {
    if !index.has_compiled() {
        return reply.refuse(
            "the agent has not listed the cluster's objects yet, and forwards as it did before \
             it started; see its log",
        );
    }
    reply.send(index, Vec::new(), |id| earlier(cluster, id));
}

/// The nodes' entries and the conditions, as the API server has them.
fn earlier<'a>(cluster: &'a Cluster, id: &Id) -> (&'a [NodeStatus], &'a [Condition]) {
    match cluster.stored.get(id) {
        Some(stored) => (&stored.nodes, &stored.conditions),
        None => (&[], &[]),
    }
}
