//! The event loop of the dataplane's thread: reconciles after each new plan or netlink event, runs
//! the gc in between, and publishes the node's state.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use smartnat_core::floating::{Obstacle, Placement};
use smartnat_core::plan::{ObjectRef, Plan};
use smartnat_core::report::{Counters, Fault, LocalAddress, NodeState, Programmed};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{error, warn};

use crate::address_grace::AddressGrace;
use crate::edge::{self, Listeners};
use crate::gc::Gc;
use crate::held::{self, HeldObjects};
use crate::host::Host;
use crate::options::Options;
use crate::reconciler::{RESYNC, Reconciler};
use crate::timing::Timing;

const RETRY: Duration = Duration::from_secs(1);
/// How often the pins are checked. An agent that ends while they are missing takes the flows with it.
const PIN_CHECK: Duration = Duration::from_secs(1);

pub enum Request {
    Counters(oneshot::Sender<Result<BTreeMap<ObjectRef, Counters>>>),
    Listeners(Vec<OwnedFd>, oneshot::Sender<Result<()>>),
}

pub struct Worker {
    reconciler: Reconciler,
    gc: Gc,
    held: HeldObjects,
    listeners: Listeners,
    /// The families that had a listener when the state was last made. No event says that one closed.
    listening: [bool; 2],
    /// Why the pins cannot be put back.
    unpinned: Option<String>,
    next_pin_check: Instant,
    next_resync: Instant,
    address_grace: AddressGrace,
    /// The error of the last reconcile, and when it happened.
    failure: Option<(String, Instant)>,
    timing: Arc<Timing>,
}

impl Worker {
    pub fn start(
        options: Options,
        pin_dir: &Path,
        host: Host,
        timing: Arc<Timing>,
    ) -> Result<Self> {
        held::raise_descriptor_limit()?;
        let mut reconciler = Reconciler::start(options, pin_dir, host, timing.clone())?;
        let gc = Gc::new(&reconciler.pins)?;
        let held = HeldObjects::open(&reconciler.pins)?;
        reconciler.reconcile()?;
        let Reconciler { options, host, .. } = &reconciler;
        reconciler.interfaces.failures.require_loopback(host)?;
        reconciler.interfaces.require_xdp(options.mode)?;
        if !host.links.values().any(|link| options.serves(&link.name)) {
            warn!("no interface matches --interfaces, so this node serves no address");
        }
        Ok(Self {
            listeners: Listeners::open(&reconciler.pins)?,
            listening: [false; 2],
            reconciler,
            gc,
            held,
            unpinned: None,
            next_pin_check: Instant::now() + PIN_CHECK,
            next_resync: Instant::now() + RESYNC,
            address_grace: AddressGrace::default(),
            failure: None,
            timing,
        })
    }

    /// Returns `Ok` when the last sender of `requests` is dropped. A failed reconcile is retried.
    pub async fn run(
        mut self,
        mut plans: watch::Receiver<Option<Arc<Plan>>>,
        mut requests: mpsc::Receiver<Request>,
        floating_changes: &Notify,
        publisher: watch::Sender<Arc<NodeState>>,
    ) -> Result<()> {
        plans.mark_changed();
        loop {
            let retry = self.failure.as_ref().map(|(_, at)| *at + RETRY);
            let due = retry.or(self.reconciler.requeue_at());
            let reconciler = &mut self.reconciler;
            tokio::select! {
                changed = plans.changed() => {
                    changed.ok().context("the source of its plans has ended")?;
                    let Some(plan) = plans.borrow_and_update().clone() else {
                        continue;
                    };
                    reconciler.set_plan(plan);
                }
                request = requests.recv() => match request {
                    None => return Ok(()),
                    Some(Request::Counters(answer)) => {
                        drop(answer.send(reconciler.syncer.counters()));
                        continue;
                    }
                    Some(Request::Listeners(sockets, answer)) => {
                        let outcome = self.listeners.set(&sockets);
                        drop(sockets);
                        drop(answer.send(outcome));
                    }
                },
                () = floating_changes.notified() => reconciler.pending.links = true,
                () = sleep_until(self.gc.due) => {
                    if let Err(error) = self.collect_garbage() {
                        warn!("cannot tidy the maps: {error:#}");
                    }
                    tokio::task::yield_now().await;
                    continue;
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                () = sleep_until(self.next_pin_check) => {
                    self.next_pin_check = Instant::now() + PIN_CHECK;
                    if self.restore_pins().is_ok() && self.listening == self.listeners.families() {
                        continue;
                    }
                }
                () = sleep_until(self.next_resync) => {
                    self.next_resync = Instant::now() + RESYNC;
                    reconciler.recheck_hooks();
                }
                alive = reconciler.host.next_changes(&mut reconciler.pending) => {
                    ensure!(alive, "the kernel has closed the netlink socket");
                }
                () = reconciler.returns.changed() => {
                    (reconciler.pending.routes, reconciler.pending.next_hops) = (true, true);
                }
                () = reconciler.programs.relay_log() => continue,
            }
            let outcome = self.reconcile();
            self.record(outcome);
            let state = Arc::new(self.state());
            // An equal state wakes nobody. It is stored all the same, which frees the older plan.
            publisher
                .send_if_modified(|published| state != std::mem::replace(published, state.clone()));
        }
    }

    pub fn state(&mut self) -> NodeState {
        self.listening = self.listeners.families();
        let Reconciler { options, host, .. } = &self.reconciler;
        let mut addresses = BTreeMap::new();
        for (address, link) in host.held().filter(|(_, link)| options.serves(&link.name)) {
            let local = addresses.entry(address.ip).or_insert_with(|| LocalAddress {
                interface: link.name.clone(),
                primary: false,
            });
            local.primary |= address.primary;
        }
        let held = addresses.keys().copied().collect();
        NodeState {
            address_grace: self.address_grace.update(held, Instant::now().into_std()),
            addresses,
            ephemeral_ports: host.ephemeral_ports.clone(),
            interfaces: self.reconciler.interfaces.described.clone(),
            placements: self.placements(),
            unkept: self.reconciler.bypasses.unkept.clone(),
            workers: self.reconciler.returns.workers(),
            programmed: self.programmed(),
            error: self.failure.as_ref().map(|(message, _)| message.clone()),
        }
    }

    /// Missing pins and failed hooks do not hold back the plan, which may revoke a source.
    fn reconcile(&mut self) -> Result<()> {
        let pinned = self.restore_pins();
        self.unpinned = pinned.as_ref().err().map(|error| format!("{error:#}"));
        let synced = self.reconciler.reconcile();
        let reconciler = &mut self.reconciler;
        let plan = reconciler.programmed.as_ref().map(|it| &*it.plan);
        let failure = (reconciler.interfaces.failures).of_node(&reconciler.host, plan);
        reconciler.pending.links |= failure.is_some();
        synced.and(failure.map_or(pinned, |why| Err(anyhow!(why))))
    }

    fn restore_pins(&mut self) -> Result<()> {
        const LOST: &str = "cannot restore the pins, so forwarding would end with this agent";
        let hooks = &mut self.reconciler.interfaces.hooks;
        let reopened = self.reconciler.pins.reopen();
        hooks.owns_folder = reopened.is_ok();
        reopened.context(LOST)?;
        // One pin that fails must not keep the others from being restored.
        let mut outcomes: Vec<_> = self.held.pin_all().chain(hooks.pin_all()).collect();
        outcomes.push(self.reconciler.lookup.pin());
        let restored = outcomes.iter().filter(|it| matches!(it, Ok(true))).count();
        if restored > 0 {
            warn!(
                restored,
                "pins were missing and are back; find what removes them"
            );
        }
        (outcomes.into_iter().try_for_each(|it| it.map(drop))).context(LOST)
    }

    /// An address must not come to a node that cannot answer for it.
    fn placements(&self) -> BTreeMap<IpAddr, Result<Placement, Obstacle>> {
        let reconciler = &self.reconciler;
        let attached = |placement: Placement| match (reconciler.interfaces.failures)
            .of_interface(placement.ifindex)
        {
            Some(why) => Err(Obstacle::NoInterface(why.clone())),
            None => Ok(placement),
        };
        let placed = reconciler.placements.current.iter();
        let placed = placed.filter(|_| reconciler.programmed.is_some());
        (placed.map(|(address, it)| (*address, it.clone().and_then(attached)))).collect()
    }

    /// The plan in the maps, with the faults that lie outside the maps.
    fn programmed(&self) -> Option<Programmed> {
        let reconciler = &self.reconciler;
        let mut programmed = reconciler.programmed.clone()?;
        let Programmed {
            plan,
            faults,
            missing_pods,
            ..
        } = &mut programmed;
        edge::prefer_listeners(missing_pods, plan, &reconciler.edge, self.listening);
        if let Some(why) = &self.unpinned {
            for name in plan.objects.keys() {
                (faults.entry(name.clone())).or_insert_with(|| Fault::Unservable(why.clone()));
            }
        }
        faults.extend((reconciler.interfaces.failures).of_objects(&reconciler.host, plan));
        Some(programmed)
    }

    fn collect_garbage(&mut self) -> Result<()> {
        let reconciler = &mut self.reconciler;
        (self.gc).step(&reconciler.programs, reconciler.syncer.epoch())?;
        if reconciler.programmed.is_some() {
            reconciler.syncer.collect_garbage()?;
        }
        Ok(())
    }

    /// Updates the metrics, and logs an error unless it repeats the last one.
    fn record(&mut self, outcome: Result<()>) {
        match outcome {
            Ok(()) if self.reconciler.programmed.is_some() => self.timing.mark_in_sync(),
            Ok(()) => {}
            Err(_) => self.timing.errors.inc(),
        }
        let message = outcome.err().map(|error| format!("{error:#}"));
        if let Some(message) = &message
            && (self.failure.as_ref()).is_none_or(|(last, _)| last != message)
        {
            error!("{message}");
        }
        self.failure = message.map(|message| (message, Instant::now()));
    }
}
