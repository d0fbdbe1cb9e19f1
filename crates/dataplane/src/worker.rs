//! The dataplane's thread: follows plans and the host, and tidies up in between.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use smartnat_common::address::Ip6;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tracing::{error, warn};

use super::address_grace::AddressGrace;
use super::gc::Gc;
use super::host::{Changes, Host};
use super::install::install;
use super::interfaces::{self, Interfaces};
use super::object::Programs;
use super::options::Options;
use super::pins::Pins;
use super::settings::{SettingsMap, Snat};
use super::sync::{Policy, backend_addresses, features};
use super::timing::Timing;
use smartnat_core::plan::{ObjectRef, Plan};
use smartnat_core::report::{Counters, LocalAddress, NodeState, Programmed};

/// Each invalidation sends every flow through the slow path once.
const INVALIDATION_GAP: Duration = Duration::from_millis(300);
/// No event tells that somebody has removed a TC filter, or put a program ahead of ours.
const INSPECTION: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

pub type CountersRequest = oneshot::Sender<Result<BTreeMap<ObjectRef, Counters>>>;

pub struct Worker {
    options: Options,
    snat: Snat,
    host: Host,
    programs: Programs,
    settings: SettingsMap,
    interfaces: Interfaces,
    policy: Policy,
    sweeper: Gc,
    plan: Option<Arc<Plan>>,
    programmed: Option<Programmed>,
    /// What is left to do. It is cleared only once it has been done.
    pending: Changes,
    may_invalidate: Instant,
    next_inspection: Instant,
    address_grace: AddressGrace,
    failure: Option<(String, Instant)>,
    timing: Arc<Timing>,
    _pins: Pins,
}

impl Worker {
    pub async fn start(
        options: Options,
        pin_dir: &Path,
        mut host: Host,
        timing: Arc<Timing>,
    ) -> Result<Self> {
        host.reload(true).await?;
        let snat = Snat::new(&options, &host.ephemeral_ports)?;
        let pins = Pins::open(pin_dir)?;
        let swap = |programs: &mut Programs| interfaces::swap_programs(&pins, &host, programs);
        let (programs, mut settings) = install(&pins, &options, swap)?;
        snat.write(&pins, &mut settings)?;
        let mut worker = Self {
            interfaces: Interfaces::open(&pins, &options)?,
            policy: Policy::open(&pins, &options)?,
            sweeper: Gc::new(&pins)?,
            options,
            snat,
            host,
            programs,
            settings,
            plan: None,
            programmed: None,
            pending: Changes::everything(),
            may_invalidate: Instant::now(),
            next_inspection: Instant::now() + INSPECTION,
            address_grace: AddressGrace::default(),
            failure: None,
            timing,
            _pins: pins,
        };
        worker.catch_up().await?;
        worker.interfaces.require_xdp(worker.options.mode)?;
        worker.warn_of_unused_pattern();
        Ok(worker)
    }

    pub async fn run(
        mut self,
        mut plans: watch::Receiver<Option<Arc<Plan>>>,
        mut requests: mpsc::Receiver<CountersRequest>,
        publisher: watch::Sender<NodeState>,
    ) -> Result<()> {
        plans.mark_changed();
        loop {
            let due = self.next_attempt();
            tokio::select! {
                changed = plans.changed() => {
                    changed.ok().context("the source of its plans has ended")?;
                    let Some(plan) = plans.borrow_and_update().clone() else {
                        continue;
                    };
                    // The first plan shows which of the inherited interfaces are still needed.
                    self.pending.links |= self.plan.is_none();
                    self.plan = Some(plan);
                }
                request = requests.recv() => {
                    let Some(request) = request else {
                        return Ok(());
                    };
                    drop(request.send(self.policy.counters()));
                    continue;
                }
                () = sleep_until(self.sweeper.due) => {
                    if let Err(error) = self.tidy() {
                        warn!("cannot tidy the maps: {error:#}");
                    }
                    tokio::task::yield_now().await;
                    continue;
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                () = sleep_until(self.next_inspection) => {
                    self.next_inspection = Instant::now() + INSPECTION;
                    self.interfaces.doubt_tc();
                    self.pending.links = true;
                }
                alive = self.host.next_changes(&mut self.pending) => {
                    ensure!(alive, "the kernel has closed the netlink socket");
                }
                () = self.programs.relay_log() => continue,
            }
            let outcome = self.catch_up().await;
            self.record(outcome);
            let state = self.state();
            publisher
                .send_if_modified(|published| state != std::mem::replace(published, state.clone()));
        }
    }

    pub fn state(&mut self) -> NodeState {
        let mut addresses = BTreeMap::new();
        for address in &self.host.addresses {
            let link = self.host.links.get(&address.ifindex);
            if let Some(link) = link.filter(|link| self.options.serves(&link.name)) {
                let local = addresses.entry(address.ip).or_insert_with(|| LocalAddress {
                    interface: link.name.clone(),
                    primary: false,
                });
                local.primary |= address.primary;
            }
        }
        let held = addresses.keys().copied().collect();
        NodeState {
            address_grace: self.address_grace.update(held, Instant::now().into_std()),
            addresses,
            ephemeral_ports: self.host.ephemeral_ports.clone(),
            interfaces: self.interfaces.described.clone(),
            programmed: self.programmed.clone(),
            error: self.failure.as_ref().map(|(message, _)| message.clone()),
        }
    }

    fn next_attempt(&self) -> Option<Instant> {
        let retry = self.failure.as_ref().map(|(_, at)| *at + RETRY);
        retry.or(self.pending.hops.then_some(self.may_invalidate))
    }

    /// An interface that cannot be attached must not hold back a revoked source, so every step runs.
    async fn catch_up(&mut self) -> Result<()> {
        let interfaces = self.sync_interfaces().await;
        let plan = self.sync_plan().await;
        if self.pending.hops && self.may_invalidate <= Instant::now() {
            self.settings.invalidate_flows()?;
            self.pending.hops = false;
            self.may_invalidate = Instant::now() + INVALIDATION_GAP;
        }
        plan.and(interfaces)?;
        self.settings.watch_for(2 * INSPECTION)
    }

    async fn sync_interfaces(&mut self) -> Result<()> {
        if !self.pending.links {
            return Ok(());
        }
        if self.host.reload(self.pending.lost).await? || self.pending.lost {
            self.host.routes.forget_all();
            self.pending.routes = true;
            self.pending.hops = true;
        }
        let (lost, deleted) = (self.pending.lost, std::mem::take(&mut self.pending.deleted));
        self.interfaces
            .forget(|ifindex| lost || deleted.contains(&ifindex));
        self.pending.lost = false;

        let foreign = self.snat.addresses().map(|address| (address, 0));
        let local = self
            .host
            .addresses
            .iter()
            .map(|address| (address.ip, address.ifindex));
        let holders = foreign
            .chain(local)
            .map(|(address, ifindex)| (Ip6::from(address), ifindex));
        self.interfaces
            .devices
            .write_addresses(&holders.collect())?;
        self.attach(self.programmed.is_some())
    }

    fn attach(&mut self, complete: bool) -> Result<()> {
        self.pending.links = true;
        self.interfaces
            .sync(&self.host, &self.options, &mut self.programs, complete)?;
        self.pending.links = false;
        Ok(())
    }

    async fn sync_plan(&mut self) -> Result<()> {
        let earlier = self.programmed.clone().filter(|_| !self.pending.routes);
        let is_done = |plan: &Arc<Plan>| {
            earlier
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(&it.plan, plan))
        };
        let Some(plan) = self.plan.clone().filter(|plan| !is_done(plan)) else {
            return Ok(());
        };
        // If this attempt fails, the next one takes nothing for granted.
        self.pending.routes = true;
        let _timer = self.timing.durations.start_timer();
        let routes = &mut self.host.routes;
        routes.resolve(backend_addresses(&plan)).await?;
        let groups: BTreeSet<_> = routes
            .interfaces()
            .map(|ifindex| routes.group(ifindex))
            .collect();
        let toward_pods = self
            .host
            .links
            .keys()
            .filter(|&&ifindex| groups.contains(&routes.group(ifindex)));
        // Replies must find a program before a request is sent.
        let attached = match self.interfaces.add_toward_pods(toward_pods.copied())
            || self.programmed.is_none()
        {
            true => self.attach(true),
            false => Ok(()),
        };
        let routed = self.host.routes.known().values().flatten();
        let sources = routed
            .map(|route| route.source)
            .chain(self.snat.addresses());
        let features = features(&plan, &sources.collect());
        self.settings
            .update(|settings| settings.features |= features)?;
        let faults = self
            .policy
            .apply(&plan, earlier.as_ref(), self.host.routes.known())?;
        let objects = plan.objects.len().max(1) as u32;
        self.settings
            .update(|settings| (settings.objects, settings.features) = (objects, features))?;
        self.programmed = Some(Programmed { plan, faults });
        self.pending.routes = false;
        attached
    }

    fn tidy(&mut self) -> Result<()> {
        self.sweeper.step(&self.programs, self.policy.epoch())?;
        if self.programmed.is_some() {
            self.policy.collect_garbage()?;
        }
        Ok(())
    }

    fn record(&mut self, outcome: Result<()>) {
        match outcome {
            Ok(()) if self.programmed.is_some() => self.timing.mark_in_sync(),
            Ok(()) => {}
            Err(_) => self.timing.errors.inc(),
        }
        let message = outcome.err().map(|error| format!("{error:#}"));
        if let Some(message) = &message
            && self
                .failure
                .as_ref()
                .is_none_or(|(last, _)| last != message)
        {
            error!("{message}");
        }
        self.failure = message.map(|message| (message, Instant::now()));
    }

    fn warn_of_unused_pattern(&self) {
        if !self
            .host
            .links
            .values()
            .any(|link| self.options.serves(&link.name))
        {
            warn!("no interface matches --interfaces, so this node serves no address");
        }
    }
}
