//! The handle through which the rest of the agent reaches the dataplane's thread.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Error, Result, anyhow};
use smartnat_core::plan::{ObjectRef, Plan};
use smartnat_core::report::{Counters, NodeState};
use tokio::runtime::Runtime;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::LocalSet;

use crate::host::Host;
use crate::options::Options;
use crate::timing::Timing;
use crate::worker::{Request, Worker};

const STOPPED: &str = "the dataplane's thread has stopped";

/// When the last clone is dropped the thread ends, and the kernel goes on forwarding.
#[derive(Clone)]
pub struct Dataplane {
    state: watch::Receiver<Arc<NodeState>>,
    requests: mpsc::Sender<Request>,
    floating: Arc<Notify>,
    timing: Arc<Timing>,
    /// Why the thread has ended. `None` while it runs.
    cause: watch::Receiver<Option<String>>,
}

impl Dataplane {
    /// Adopts what is pinned, swaps in this binary's programs, and then programs each plan that
    /// `plans` publishes, starting with the current one.
    ///
    /// No frontend changes before the first plan. Each plan must be complete, because whatever it
    /// lacks is removed. The thread ends if the sender of `plans` is dropped.
    pub async fn follow(
        options: Options,
        pin_dir: &Path,
        plans: watch::Receiver<Option<Arc<Plan>>>,
    ) -> Result<Self> {
        let (requests, pending) = mpsc::channel(8);
        let (started, outcome) = oneshot::channel();
        let (report_cause, cause) = watch::channel(None);
        let timing = Arc::new(Timing::new()?);
        let (pin_dir, shared) = (pin_dir.to_owned(), timing.clone());
        let floating = Arc::new(Notify::new());
        let floating_changes = floating.clone();
        // Nothing is spawned beside the worker, so nothing can end without ending it.
        let work = move || async move {
            let mut worker = match Worker::start(options, &pin_dir, Host::watch()?, shared) {
                Ok(worker) => worker,
                Err(error) => return started.send(Err(error)).ok().context(STOPPED),
            };
            let (publisher, state) = watch::channel(Arc::new(worker.state()));
            started.send(Ok(state)).ok().context(STOPPED)?;
            worker
                .run(plans, pending, &floating_changes, publisher)
                .await
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("dataplane".to_owned())
            .spawn(move || report_cause.send_replace(Some(run_to_end(&runtime, work()))))?;
        let Ok(state) = outcome.await else {
            return Err(wait_for(cause).await);
        };
        Ok(Self {
            state: state?,
            requests,
            floating,
            timing,
            cause,
        })
    }

    /// Resolves when the thread has ended, with its error or its panic's message.
    ///
    /// The future does not keep the thread alive.
    pub fn stopped(&self) -> impl Future<Output = Error> + Send + use<> {
        wait_for(self.cause.clone())
    }

    /// A new subscription. It closes when the thread ends, and [`stopped`](Self::stopped) says why.
    pub fn state(&self) -> watch::Receiver<Arc<NodeState>> {
        self.state.clone()
    }

    /// Says that served floating addresses have come, gone, or changed their interface or owner.
    /// Their routes and multicast groups then follow at once, and not only at the next resync.
    pub fn floating_changed(&self) {
        self.floating.notify_one();
    }

    pub fn timing(&self) -> Arc<Timing> {
        self.timing.clone()
    }

    pub async fn counters(&self) -> Result<BTreeMap<ObjectRef, Counters>> {
        let (request, answer) = oneshot::channel();
        self.ask(Request::Counters(request), answer).await
    }

    /// Gives the edge's new connections to these listening TCP sockets, at most one of each family.
    /// Each replaces its family's socket atomically, and a family without one is refused.
    ///
    /// They stay in the pinned map, with or without a port of the edge and through the agent's
    /// restarts, until they are replaced or closed. These descriptors are closed here.
    pub async fn set_edge_listeners(&self, listeners: Vec<OwnedFd>) -> Result<()> {
        let (request, answer) = oneshot::channel();
        self.ask(Request::Listeners(listeners, request), answer)
            .await
    }

    async fn ask<T>(&self, request: Request, answer: oneshot::Receiver<Result<T>>) -> Result<T> {
        self.requests.send(request).await.ok().context(STOPPED)?;
        answer.await.context(STOPPED)?
    }
}

/// Returns why `work` has ended. It runs as a task, which turns a panic into an error.
fn run_to_end(runtime: &Runtime, work: impl Future<Output = Result<()>> + 'static) -> String {
    let local = LocalSet::new();
    match local.block_on(runtime, local.spawn_local(work)) {
        Ok(Ok(())) => "its last handle was dropped".to_owned(),
        Ok(Err(error)) => format!("{error:#}"),
        Err(panic) => panic.to_string(),
    }
}

async fn wait_for(mut cause: watch::Receiver<Option<String>>) -> Error {
    let cause = cause.wait_for(Option::is_some).await;
    match cause.ok().and_then(|cause| cause.clone()) {
        Some(cause) => anyhow!(cause).context(STOPPED),
        None => anyhow!(STOPPED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_or_a_panic_is_reported_with_its_message() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let reported = |cause| {
            let (_sender, cause) = watch::channel(Some(cause));
            format!("{:#}", runtime.block_on(wait_for(cause)))
        };
        let failing = async { Err(anyhow!("no buffer space").context("cannot read")) };
        assert_eq!(
            reported(run_to_end(&runtime, failing)),
            "the dataplane's thread has stopped: cannot read: no buffer space"
        );
        let panicked = reported(run_to_end(&runtime, async { panic!("slot {}", 7) }));
        assert!(
            panicked.contains("panicked") && panicked.contains("slot 7"),
            "{panicked}"
        );
    }
}
