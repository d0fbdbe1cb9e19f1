//! The loop that every kind of pod runs: it reconciles, reports, and answers probes and commands.

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use smartnat_config::state::StateDir;
use smartnat_dataplane::inspect::Maps;
use smartnat_dataplane::require_bpffs;
use smartnat_k8s::client::Failure;
use smartnat_k8s::status::writer::{Precondition, Subject, Writer};
use smartnat_tailnet::{METRICS_PORT, READY_PORT};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::{info, warn};

use super::commands;
use super::local_api::{self, Node};
use super::pod::{Pod, Role};
use super::rules::RECHECK;
use crate::agent::health::Health;
use crate::metrics::NodeMetrics;
use crate::pod_view::PodView;

/// The field manager of `status.pod`, for every kind. An egress's old report would stay under a new name.
const MANAGER: &str = "smartnat-egress";
const RETRY: Duration = Duration::from_secs(2);

/// Runs until SIGTERM, or until a task fails.
pub async fn run(
    mut pod: Pod<'_>,
    mut role: impl Role,
    (pin_dir, state_dir): (&Path, &StateDir),
) -> Result<()> {
    let (supervisor, options) = (pod.supervisor, pod.options);
    let mut stop = signal(SignalKind::terminate()).context("cannot handle signals")?;
    let mut state = pod.dataplane.state();
    let (sender, mut node) = watch::channel(Node::down("not asked yet".into()));
    let poll = local_api::poll(options.tailscaled_socket.clone(), sender);
    supervisor.spawn("tailscaled status", poll);
    let (reports, unsent) = watch::channel(None);
    let writer = Writer {
        client: pod.client.clone(),
        instance: options.pod_name.clone(),
    };
    supervisor.spawn("status writer", write_reports(writer, unsent));
    let (readiness, is_ready) = watch::channel(false);
    let probes = answer_probes(options.pod_ips[0], is_ready);
    supervisor.spawn("readiness port", async move {
        let Err(error) = probes.await;
        error
    });
    let health = Health::serve(supervisor, (options.pod_ips[0], METRICS_PORT).into()).await?;
    let edge = role.edges().map(|it| it.gauge());
    let metrics = NodeMetrics::new(Maps::open(pin_dir)?, &pod.dataplane, None, edge)?;
    health.set_metrics(metrics.clone());
    supervisor.spawn_thread::<()>("ports", move || metrics.follow_ports())?;
    let mut queries = commands::serve(supervisor, state_dir, role.edges().cloned())?;

    let mut counters_due = interval(options.status_interval);
    counters_due.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut last_error, mut view, mut query) = (None, PodView::default(), None);
    loop {
        let mut error = role.error();
        let now = node.borrow_and_update().clone();
        match role.reconcile(&mut pod, &now).await {
            Ok(Some(outcome)) => {
                let failure = state.borrow().error.clone();
                set(&readiness, failure.is_none());
                health.note_sync(failure);
                if let Some((subject, has_report)) = outcome.object {
                    let new = Some((subject, outcome.report));
                    reports.send_if_modified(|sent| {
                        std::mem::replace(sent, new) != *sent || !has_report
                    });
                }
                view = outcome.view;
            }
            Ok(None) => {}
            Err(failure) => {
                let why = format!("{failure:#}");
                set(&readiness, false);
                health.note_sync(Some(why.clone()));
                reports.send_if_modified(|sent: &mut Option<(Subject, Value)>| {
                    (sent.as_mut()).is_some_and(|(_, report)| {
                        std::mem::replace(&mut report["error"], json!(why)) != why
                    })
                });
                error = Some(why);
            }
        }
        // Only a new container may mount it again.
        if state.borrow().error.is_some() {
            require_bpffs(pin_dir)?;
        }
        if let Some(new) = error.as_ref().filter(|_| error != last_error) {
            warn!("{new}");
        }
        if let Some(reply) = query.take() {
            commands::answer(reply, &view, error.as_deref());
        }
        last_error = error;
        tokio::select! {
            _ = stop.recv() => return Ok(()),
            () = pod.changed.notified() => {}
            Ok(()) = node.changed() => {}
            Ok(()) = state.changed() => {}
            Some(reply) = queries.recv() => {
                role.read_counters(&pod).await;
                query = Some(reply);
            }
            _ = counters_due.tick() => role.read_counters(&pod).await,
            () = sleep(if last_error.is_some() { RETRY } else { RECHECK }) => {}
        }
    }
}

fn set(readiness: &watch::Sender<bool>, is_ready: bool) {
    readiness.send_if_modified(|old| std::mem::replace(old, is_ready) != is_ready);
}

/// The readiness probe is a connection to this port, so it is open only while the pod can forward.
async fn answer_probes(address: IpAddr, mut is_ready: watch::Receiver<bool>) -> Result<Infallible> {
    loop {
        is_ready.wait_for(|it| *it).await?;
        let listener = TcpListener::bind((address, READY_PORT)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {READY_PORT}"))?;
        info!("in sync, and ready");
        while *is_ready.borrow_and_update() {
            tokio::select! {
                changed = is_ready.changed() => changed?,
                accepted = listener.accept() => {
                    if accepted.is_err() {
                        sleep(RETRY).await;
                    }
                }
            }
        }
    }
}

/// A task of its own, since the main loop must follow changes while the API server is slow.
async fn write_reports(writer: Writer, mut reports: watch::Receiver<Option<(Subject, Value)>>) {
    while reports.changed().await.is_ok() {
        let Some((subject, report)) = reports.borrow_and_update().clone() else {
            continue;
        };
        let status = json!({"pod": report});
        match (writer.apply::<()>(&subject, MANAGER, Precondition::Uid, &status)).await {
            Ok(_) | Err(Failure { code: 404, .. }) => {}
            Err(failure) => {
                warn!("cannot write the status, and will retry: {failure}");
                reports.mark_changed();
                sleep(RETRY).await;
            }
        }
    }
}
