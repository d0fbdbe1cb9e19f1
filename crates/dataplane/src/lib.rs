//! Loads, attaches and pins the programs, writes their maps, and reads them back.
//!
//! One thread owns all of that. The rest of the agent hands it plans and watches its state.

mod address_grace;
mod cleanup;
pub mod clock;
mod counters;
mod devices;
mod gc;
mod hooks;
mod host;
pub mod inspect;
mod install;
mod interfaces;
mod object;
mod options;
mod pins;
mod placement;
mod settings;
mod sync;
mod timing;
mod worker;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot, watch};

pub use self::cleanup::cleanup;
pub use self::counters::CounterMaps;
pub use self::gc::run_flow_op;
pub use self::hooks::{Attachment, CLSACT_MINOR, Hooks};
pub use self::host::{Host, Kind, Neighbour, Way};
pub use self::object::{FLOWS, NEXT_FLOWS, TEND, pinned};
pub use self::options::{Mode, Options};
pub use self::pins::{LINKS, MAPS, PROGRAMS, Pins, require_bpffs};
pub use self::placement::xdp_obstacle;
pub use self::settings::{NODE_PORTS, default_ports};
pub use self::sync::decode_name;
pub use self::timing::Timing;
use self::worker::Worker;
use smartnat_core::plan::{ObjectRef, Plan};
use smartnat_core::report::{Counters, NodeState};

type CountersRequest = oneshot::Sender<Result<BTreeMap<ObjectRef, Counters>>>;

const STOPPED: &str = "the dataplane's thread has stopped";

/// When the last clone is dropped the thread ends, and the kernel goes on forwarding.
#[derive(Clone)]
pub struct Dataplane {
    plans: watch::Sender<Option<Arc<Plan>>>,
    state: watch::Receiver<NodeState>,
    requests: mpsc::Sender<CountersRequest>,
    timing: Arc<Timing>,
}

impl Dataplane {
    /// Adopts what is pinned and swaps in this binary's programs. No frontend changes until the
    /// first [`apply`](Self::apply).
    pub async fn start(options: Options, pin_dir: &Path) -> Result<Self> {
        let (plans, plan_changes) = watch::channel(None);
        let (requests, pending) = mpsc::channel(8);
        let (started, outcome) = oneshot::channel();
        let pin_dir = pin_dir.to_owned();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let timing = Arc::new(Timing::new()?);
        let shared = timing.clone();
        let work = async move {
            match Worker::start(options, &pin_dir, shared).await {
                Ok(mut worker) => {
                    let (publisher, state) = watch::channel(worker.state());
                    if started.send(Ok(state)).is_ok() {
                        worker.run(plan_changes, pending, publisher).await;
                    }
                }
                Err(error) => drop(started.send(Err(error))),
            }
        };
        thread::Builder::new()
            .name("dataplane".to_owned())
            .spawn(move || runtime.block_on(work))?;
        let state = outcome.await.context(STOPPED)??;
        Ok(Self {
            plans,
            state,
            requests,
            timing,
        })
    }

    /// The latest plan wins. Whatever it lacks is removed, so it must be complete.
    pub fn apply(&self, plan: Arc<Plan>) {
        self.plans.send_replace(Some(plan));
    }

    pub fn state(&self) -> watch::Receiver<NodeState> {
        self.state.clone()
    }

    pub fn timing(&self) -> Arc<Timing> {
        self.timing.clone()
    }

    pub async fn counters(&self) -> Result<BTreeMap<ObjectRef, Counters>> {
        let (request, answer) = oneshot::channel();
        self.requests.send(request).await.ok().context(STOPPED)?;
        answer.await.context(STOPPED)?
    }
}
