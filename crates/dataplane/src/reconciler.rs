//! Brings the hooks and maps in line with the newest plan and with the host's network state.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use smartnat_common::node::Settings;
use smartnat_core::plan::Plan;
use smartnat_core::report::{Fault, Programmed};
use tokio::time::Instant;

use crate::bypasses::Bypasses;
use crate::edge::{self, Lookup};
use crate::floating::{Follower, Placements};
use crate::host::{Changes, Host};
use crate::inspect;
use crate::install::install;
use crate::interfaces::{self, Interfaces};
use crate::loader::Programs;
use crate::options::Options;
use crate::pins::Pins;
use crate::returns::{self, Returns};
use crate::settings::SettingsMap;
use crate::snat::Snat;
use crate::sync::{MapSyncer, backend_addresses, backend_traffic, features};
use crate::timing::Timing;

/// How often the hooks are checked. No event says that our program was detached, or that another was
/// attached ahead of it.
pub const RESYNC: Duration = Duration::from_secs(5);
/// The least time between two invalidations. Each sends every flow through the slow path once.
const INVALIDATION_GAP: Duration = Duration::from_millis(300);

pub struct Reconciler {
    pub options: Options,
    pub pins: Pins,
    pub host: Host,
    pub programs: Programs,
    pub interfaces: Interfaces,
    pub syncer: MapSyncer,
    /// Of the floating addresses in `programmed`.
    pub placements: Placements,
    pub bypasses: Bypasses,
    pub returns: Returns,
    pub lookup: Lookup,
    /// The addresses that have a port of the edge in the maps.
    pub edge: BTreeSet<IpAddr>,
    /// The last plan that was written in full.
    pub programmed: Option<Programmed>,
    /// The host's changes that are still to be acted on.
    pub pending: Changes,
    /// The last sync of a plan failed partway, so the maps may differ from `programmed`.
    sync_failed: bool,
    plan: Option<Arc<Plan>>,
    /// The plan of `programmed` as the maps have it; see [`Returns::settle`].
    settled: Option<Arc<Plan>>,
    follower: Follower,
    snat: Snat,
    settings: SettingsMap,
    next_invalidation: Instant,
    timing: Arc<Timing>,
}

impl Reconciler {
    /// Adopts the pinned maps, and swaps in this binary's programs.
    pub fn start(
        options: Options,
        pin_dir: &Path,
        host: Host,
        timing: Arc<Timing>,
    ) -> Result<Self> {
        let mut snat = Snat::new(&options, &host.ephemeral_ports)?;
        let return_settings = options.returns.settings()?;
        let pins = Pins::open(pin_dir)?;
        let swap = |programs: &mut Programs| {
            programs.route_mtus.write(host.route_mtus())?;
            interfaces::swap_programs(&pins, &host, programs)
        };
        let (mut programs, mut settings) = install(&pins, &options, swap)?;
        snat.sync(&host, &pins, &mut settings)?;
        let lookup = Lookup::open(&pins, &mut programs)?;
        let edge = match lookup.is_wanted() {
            true => inspect::edge_ports(&pins)?,
            false => BTreeMap::new(),
        };
        Ok(Self {
            lookup,
            edge: edge.keys().map(|it| it.ip()).collect(),
            interfaces: Interfaces::open(&pins, &options)?,
            syncer: MapSyncer::open(&pins, &options)?,
            follower: Follower::open(&pins)?,
            placements: Placements::default(),
            bypasses: Bypasses::open(&pins)?,
            returns: Returns::open(&pins, return_settings, options.returns.return_tunnel)?,
            settled: None,
            options,
            pins,
            host,
            programs,
            programmed: None,
            pending: Changes::everything(),
            sync_failed: false,
            plan: None,
            snat,
            settings,
            next_invalidation: Instant::now(),
            timing,
        })
    }

    pub fn set_plan(&mut self, plan: Arc<Plan>) {
        // The first plan shows which of the last agent's interfaces are still needed.
        self.pending.links |= self.plan.is_none();
        self.plan = Some(plan);
    }

    /// Makes the next [`reconcile`](Self::reconcile) check the hooks.
    pub fn recheck_hooks(&mut self) {
        self.interfaces.recheck();
        self.pending.links = true;
    }

    /// When to reconcile again, if an invalidation had to wait for its rate limit.
    pub fn requeue_at(&self) -> Option<Instant> {
        self.pending.next_hops.then_some(self.next_invalidation)
    }

    /// Runs every step even if an earlier one fails: an interface that cannot be attached must not
    /// delay the revocation of a source.
    pub fn reconcile(&mut self) -> Result<()> {
        let has_reloaded = self.pending.links;
        let interfaces = self.sync_interfaces().and(self.place_floating());
        let edge_before = self.edge.clone();
        let mut plan = self.sync_plan();
        if let Some(last) = self.programmed.as_ref().filter(|_| self.sync_failed) {
            let floating = &last.plan.floating;
            plan = plan.and(self.placements.update(&self.host, &self.options, floating));
        }
        if has_reloaded && self.lookup.is_wanted() {
            plan = plan.and(self.lookup.attach(&mut self.programs));
        }
        if has_reloaded || self.edge != edge_before {
            self.follower.sync_presence(&self.host, &self.edge);
        }
        if self.pending.next_hops && self.next_invalidation <= Instant::now() {
            let mtus = self.programs.route_mtus.write(self.host.route_mtus());
            self.settings.invalidate_flows()?;
            self.pending.next_hops = mtus.is_err();
            plan = plan.and(mtus);
            self.next_invalidation = Instant::now() + INVALIDATION_GAP;
        }
        plan.and(interfaces)?;
        self.settings.renew_heartbeat(2 * RESYNC)
    }

    fn sync_interfaces(&mut self) -> Result<()> {
        if !self.pending.links {
            return Ok(());
        }
        let overrun = self.pending.overrun;
        let reloaded = self.host.reload(overrun);
        let snat = self.snat.sync(&self.host, &self.pins, &mut self.settings);
        // After a failure, obey the lists that were read before it.
        if !matches!((&reloaded, &snat), (Ok(false), Ok(false))) {
            self.host.routes.forget_all();
            self.pending.routes = true;
            self.pending.next_hops = true;
        }
        reloaded.and(snat)?;
        let deleted = std::mem::take(&mut self.pending.deleted);
        (self.interfaces).forget(|ifindex| overrun || deleted.contains(&ifindex));
        self.pending.overrun = false;

        (self.interfaces.devices).write_addresses(&self.host, self.snat.given())?;
        self.attach(self.programmed.is_some())
    }

    /// It comes before the plan's sync, since a pod may be refused for where its clients come in.
    fn place_floating(&mut self) -> Result<()> {
        (self.follower).sync_feature(&mut self.settings, self.plan.as_deref())?;
        let Some(floating) = self.plan.as_ref().map(|plan| &plan.floating) else {
            return Ok(());
        };
        self.placements
            .update(&self.host, &self.options, floating)?;
        let before = std::mem::replace(&mut self.host.floating, self.placements.ifindexes());
        self.pending.routes |= self.host.follow_floating(floating);
        let interfaces = |of: &BTreeMap<IpAddr, u32>| BTreeSet::from_iter(of.values().copied());
        if interfaces(&before) != interfaces(&self.host.floating) {
            self.attach(self.programmed.is_some())?;
        }
        Ok(())
    }

    fn attach(&mut self, has_plan: bool) -> Result<()> {
        // It stays set after a failure, so that the next pass tries again.
        self.pending.links = true;
        let plan = self.plan.as_deref().filter(|_| has_plan);
        (self.interfaces).sync(&self.host, &self.options, &mut self.programs, plan)?;
        self.pending.links = false;
        Ok(())
    }

    fn sync_plan(&mut self) -> Result<()> {
        let Some(plan) = self.plan.clone() else {
            return Ok(());
        };
        let needs_full_sync = std::mem::take(&mut self.pending.routes) || self.sync_failed;
        if needs_full_sync {
            self.returns.forget_refusals();
        }
        let previous = self.programmed.clone().filter(|_| !needs_full_sync);
        if (previous.as_ref()).is_some_and(|it| Arc::ptr_eq(&it.plan, &plan)) {
            return Ok(());
        }
        // Each early return below leaves this set.
        self.sync_failed = true;
        let _timer = self.timing.durations.start_timer();
        let mut traffic = backend_traffic(&plan, &self.host.routes);
        self.host.resolve(backend_addresses(&plan, &traffic))?;
        // None of these failures may hold back the plan, which may revoke a source.
        let (given, snat) = (plan, &self.snat.sources);
        let returns = self.returns.resolve(&given, &mut self.host);
        let (plan, hidden_clients) = self.returns.settle(&given, &self.host, snat);
        // The sk_lookup program is attached before the first port of the edge, and stays for the last.
        let mut edge = edge::addresses(&plan);
        let steered = match edge.is_empty() {
            true => Ok(()),
            false => self.lookup.attach(&mut self.programs),
        };
        let (plan, closed) = match steered {
            Ok(()) => (plan, Vec::new()),
            Err(_) => edge::withdraw(&plan),
        };
        if !Arc::ptr_eq(&plan, &given) {
            traffic = backend_traffic(&plan, &self.host.routes);
        }
        self.host.judge_all(traffic, snat)?;
        let resolved = self.bypasses.resolve(&given, &plan, &mut self.host);
        self.pending.next_hops |= self.bypasses.map.moves_flows() || self.returns.map.moves_flows();
        // Attach toward the pods before any packet is sent there, or its reply would miss us.
        let attached = self.attach_toward_pods();
        let bypassed = resolved.and(self.bypasses.write());
        let bypassed = bypassed.and(returns).and(self.returns.write(&plan));

        let routes = &self.host.routes;
        let sources = routes.known.values().flatten().map(|route| route.source);
        let features = features(&plan, &sources.chain(self.snat.given()).collect());
        let features = features
            | self.bypasses.map.feature(Settings::BYPASSES)
            | self.returns.map.feature(Settings::RETURNS);
        // Features are turned on before the frontends that need them, and off afterwards.
        (self.settings).update(|settings| settings.features |= features)?;
        let previous = previous.zip(self.settled.take());
        let previous = previous.map(|(it, plan)| Programmed { plan, ..it });
        let mut faults = self.syncer.apply(&plan, previous.as_ref(), routes)?;
        if let Err(error) = &steered {
            let fault = Fault::Unservable(format!("{error:#}"));
            faults.extend(closed.into_iter().map(|name| (name, fault.clone())));
            edge.clear();
        }
        self.edge = edge;
        let objects = plan.objects.len().max(1) as u32;
        self.settings.update(|settings| {
            settings.objects = objects;
            settings.features = features | settings.features & Settings::FLOATING;
        })?;
        let missing_pods = returns::missing_pods(&plan, routes);
        self.settled = Some(plan);
        self.programmed = Some(Programmed {
            plan: given,
            faults,
            hidden_clients,
            missing_pods,
        });
        (self.bypasses.map.prune().and(self.returns.map.prune())).and(bypassed)?;
        if self.edge.is_empty() {
            steered.and(self.lookup.detach())?;
        }
        self.sync_failed = false;
        attached
    }

    /// Attaches to each interface that routes to a backend, and to the rest of its multipath group.
    fn attach_toward_pods(&mut self) -> Result<()> {
        let host = &self.host;
        let ways = host.routes.interfaces().chain(self.bypasses.links());
        let ways = ways.chain(self.returns.links());
        let groups: BTreeSet<_> = ways.map(|it| host.group(it)).collect();
        let links = self.host.links.keys().copied();
        let toward_pods = links.filter(|&ifindex| groups.contains(&host.group(ifindex)));
        if self.interfaces.add_toward_pods(&self.host, toward_pods) || self.programmed.is_none() {
            self.attach(true)?;
        }
        Ok(())
    }
}
