//! The process around the proxy: it gets the table from the agent and the Secrets from their store,
//! and takes over the node's HTTP and TLS ports.

pub mod acme;
mod agent;
pub mod health;
mod listeners;
pub mod loader;
mod options;
pub mod secret_store;
pub mod secrets;
pub mod store;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use prometheus::Registry;
use smartnat_config::{files, state};
use smartnat_edge::Edge;
use smartnat_k8s::client;
use smartnat_tunnel::gateway::Gateway;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use self::acme::Acme;
use self::agent::{Agent, Phase};
use self::health::Health;
use self::listeners::Listeners;
use self::loader::Loader;
pub use self::options::Options;
use self::secrets::Source;
use crate::supervisor::Supervisor;

const NOT_READY: &str = "the agent does not steer to this edge yet; see the log\n";
/// A drain that ends this soon has met only short requests.
const QUIET: Duration = Duration::from_secs(1);
/// The connections that were accepted last get this long, even past `--drain-timeout`.
const LAST_REQUESTS: Duration = Duration::from_secs(2);
/// How long a stopping edge waits for an agent that is being restarted too.
const AGENT_RESTART: Duration = Duration::from_secs(10);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs until SIGTERM or SIGINT and the drain that follows, or until a task fails.
pub async fn run(options: &Options, state_dir: &Path) -> Result<()> {
    let stop = crate::agent::stop_signal().context("cannot handle signals")?;
    let supervisor = Supervisor::new();
    supervisor
        .run(serve(&supervisor, options, state_dir, stop))
        .await
}

async fn serve(
    supervisor: &Supervisor,
    options: &Options,
    state_dir: &Path,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    raise_descriptor_limit();
    #[cfg(target_env = "gnu")]
    supervisor.spawn("heap trimming", crate::agent::heap::keep_trimmed());
    let node = crate::agent::node_name(options.node_name.as_deref())?;
    let (secrets, secret_store) = secrets::channel();
    let source = match &options.config {
        Some(path) => files::watch::check(path).map(|()| Source::Files(path.clone()))?,
        None => Source::Cluster(client::new(options.kubeconfig.as_deref()).await?, None),
    };
    source.start(supervisor, secret_store)?;
    let store = store::opener(
        &options.acme,
        state_dir,
        source.client(),
        options.namespace.clone(),
    );
    let edge = Edge::new(&options.proxy)?;
    let started = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?).as_nanos() as u64;
    let gateway = Gateway::start(&edge, started, Box::new(store.clone()))?;
    let registry = Registry::new();
    registry.register(edge.collector())?;
    registry.register(gateway.collector())?;
    let health = Health::serve(
        supervisor,
        (options.listen, options.ready_file.clone()),
        registry,
        NOT_READY,
    )?;
    let listeners = Arc::new(Listeners::bind(&edge)?);
    info!(node, "starting");

    let (tables, served) = (watch::Sender::new(None), watch::Sender::new(None));
    let acme = Acme::start(supervisor, &options.acme, store, tables.subscribe())?;
    let loader = Loader::new(
        edge.clone(),
        tables.subscribe(),
        secrets,
        acme.outcomes.clone(),
    );
    let (phase, admitted) = (
        watch::Sender::new(Phase::Serving),
        watch::Sender::new(false),
    );
    let agent = Agent {
        path: state::edge::socket_path(state_dir),
        allows_external_upstreams: options.allow_external_upstreams,
        requires_domain: options.require_domain,
        started,
        edge: edge.clone(),
        gateway: gateway.clone(),
        listeners: listeners.clone(),
        tables,
        served: served.subscribe(),
        phase: phase.subscribe(),
        admitted: admitted.clone(),
    };
    supervisor.spawn("loader", loader.run(served));
    let (ended, mut link) = oneshot::channel();
    supervisor.spawn::<()>("link", async move {
        let _ = ended.send(agent.run().await);
        std::future::pending().await
    });

    let mut admission = admitted.subscribe();
    let mut is_ready = false;
    let refusal = loop {
        tokio::select! {
            () = &mut stop => break None,
            ended = &mut link => break Some(ended?),
            _ = admission.changed(), if !is_ready => { health.set_ready()?; is_ready = true; }
        }
    };
    drop(health);
    info!("stopping once the open connections have ended");
    let held = async {
        if is_ready && refusal.is_none() {
            let _ = admission.wait_for(|it| *it).await;
        }
    };
    gateway.drain();
    drain(&edge, &listeners, &phase, held, options.drain_timeout).await;
    gateway.close().await;
    edge.flush();
    phase.send_replace(Phase::Done);
    acme.stop().await;
    match refusal {
        Some(refusal) => refusal,
        None => {
            let _ = timeout(FAREWELL_TIMEOUT, link).await;
            Ok(())
        }
    }
}

/// New connections may have no other edge to go to. So this one accepts them for as long as anything
/// else keeps it running, and they wait only for the last short requests.
///
/// `held` returns once an agent holds the listeners. Without one, they would close with this process.
async fn drain(
    edge: &Edge,
    listeners: &Listeners,
    phase: &watch::Sender<Phase>,
    held: impl Future<Output = ()>,
    limit: Duration,
) {
    phase.send_replace(Phase::Draining);
    let deadline = Instant::now() + limit;
    loop {
        let began = Instant::now();
        edge.drain(deadline - began).await;
        if began.elapsed() < QUIET || deadline <= Instant::now() {
            break;
        }
    }
    let _ = timeout(AGENT_RESTART.min(deadline - Instant::now()), held).await;
    listeners.stop().await;
    phase.send_replace(Phase::Stopped);
    edge.drain(LAST_REQUESTS.max(deadline - Instant::now()))
        .await;
}

/// Each connection takes a descriptor, and most take a second one for their upstream.
pub fn raise_descriptor_limit() {
    let limit = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(limit).and_then(|(_, hard)| setrlimit(limit, hard, hard)) {
        warn!("cannot raise the limit on open files: {error}");
    }
}
