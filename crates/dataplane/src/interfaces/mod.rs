//! Keeps the programs on the right interfaces.

mod failures;
mod newcomers;
mod refusal;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use smartnat_core::plan::Plan;
use smartnat_core::report::{Hook, Interface};
use tracing::{info, warn};

use self::failures::Failures;
use self::newcomers::Newcomers;
use self::refusal::Refusal;
use super::devices::Devices;
use super::hooks::{Attachment, Attachments, tc_obstacle};
use super::host::{Host, Kind};
use super::loader::Programs;
use super::options::{Mode, Options};
use super::pins::Pins;
use super::placement::xdp_obstacle;

/// Replaces the program on each hook that an earlier agent attached to.
pub fn swap_programs(pins: &Pins, host: &Host, programs: &mut Programs) -> Result<()> {
    let mut hooks = Attachments::open(pins)?;
    for (kind, ifindex) in hooks.list()? {
        match host.links.get(&ifindex) {
            Some(link) => hooks.swap(programs, kind, ifindex, link)?,
            None => hooks.detach(kind, ifindex, None)?,
        }
    }
    Ok(())
}

pub struct Interfaces {
    pub hooks: Attachments,
    attached: BTreeSet<(Attachment, u32)>,
    /// The next sync asks the kernel whether `attached` is still true.
    is_doubted: bool,
    refusals: BTreeMap<u32, Refusal>,
    pub failures: Failures,
    newcomers: Newcomers,
    /// Interfaces that have routed to a backend. They stay attached, so that pods which come and
    /// go do not reset a NIC.
    toward_pods: BTreeSet<u32>,
    pub devices: Devices,
    /// The attached interfaces except loopback and bridge ports, sorted by name.
    pub described: Vec<Interface>,
}

impl Interfaces {
    pub fn open(pins: &Pins, options: &Options) -> Result<Self> {
        let hooks = Attachments::open(pins)?;
        Ok(Self {
            attached: hooks.list()?,
            hooks,
            is_doubted: true,
            refusals: BTreeMap::new(),
            failures: Failures::default(),
            newcomers: Newcomers::default(),
            toward_pods: BTreeSet::new(),
            devices: Devices::open(pins, options.tunnel_mtu)?,
            described: Vec::new(),
        })
    }

    /// Returns whether a sync is needed.
    pub fn add_toward_pods(
        &mut self,
        host: &Host,
        ifindexes: impl IntoIterator<Item = u32>,
    ) -> bool {
        let (before, had_waiting) = (self.toward_pods.len(), self.newcomers.are_waiting());
        if Attachment::tc() == Attachment::Clsact {
            self.newcomers.follow_backends(host);
        }
        self.toward_pods.extend(ifindexes);
        self.toward_pods.len() > before || had_waiting
    }

    /// Makes the next sync attach to these interfaces again, since they may have been re-created.
    pub fn forget(&mut self, mut was_deleted: impl FnMut(u32) -> bool) {
        self.attached.retain(|&(_, ifindex)| !was_deleted(ifindex));
    }

    /// Makes the next sync check that each program is still attached, and on TC runs first.
    pub fn recheck(&mut self) {
        self.is_doubted = true;
    }

    /// Attaches to the interfaces that need the programs, and detaches from the others. An interface
    /// that cannot be attached goes to `failures`, and each sync tries it again.
    ///
    /// Without a plan the routes to pods are unknown, so the last agent's hooks all stay.
    pub fn sync(
        &mut self,
        host: &Host,
        options: &Options,
        programs: &mut Programs,
        plan: Option<&Plan>,
    ) -> Result<()> {
        self.toward_pods
            .retain(|ifindex| host.links.contains_key(ifindex));
        self.refusals.retain(|ifindex, refusal| {
            let link = host.links.get(ifindex);
            link.is_some_and(|link| refusal.stands(link, self.is_doubted))
        });
        if Attachment::tc() == Attachment::Clsact {
            self.newcomers.update(host, plan, &self.toward_pods);
        }
        let present = self.hooks.list()?;
        let desired = self.desired(host, options, plan.is_none().then_some(&present));

        // Update the device map first, so that XDP stops redirecting to an interface before that
        // loses its XDP program.
        self.attached.retain(|hook| desired.contains(hook));
        self.write_devices(host)?;
        (self.failures).retain(|ifindex| desired.contains(&(Attachment::tc(), ifindex)));
        let is_doubted = std::mem::take(&mut self.is_doubted);
        // Attach TC first, because XDP passes some packets on to it.
        for &(kind, ifindex) in desired.iter().rev() {
            if is_doubted || !self.attached.contains(&(kind, ifindex)) {
                self.attach(host, programs, kind, ifindex);
            }
        }
        self.write_devices(host)?;
        // Detach last, so that a change from clsact to tcx leaves no gap.
        for &(kind, ifindex) in present.difference(&desired) {
            let name = host.links.get(&ifindex).map(|link| link.name.as_str());
            self.hooks.detach(kind, ifindex, name)?;
        }
        self.describe(host, options.mode);
        Ok(())
    }

    /// With `--mode xdp`, fails if a driver has refused XDP.
    pub fn require_xdp(&self, mode: Mode) -> Result<()> {
        match self.refusals.values().next() {
            Some(Refusal { link, why, .. }) if mode == Mode::Xdp => Err(anyhow!(
                "{}: {why}. Use --mode auto, or leave it out of --interfaces",
                link.name
            )),
            _ => Ok(()),
        }
    }

    fn desired(
        &self,
        host: &Host,
        options: &Options,
        inherited: Option<&BTreeSet<(Attachment, u32)>>,
    ) -> BTreeSet<(Attachment, u32)> {
        let inherited: BTreeSet<_> = inherited.into_iter().flatten().map(|it| it.1).collect();
        let floating: BTreeSet<_> = host.floating.values().collect();
        let mut desired = BTreeSet::new();
        for (&ifindex, link) in &host.links {
            if self.newcomers.is_waiting(ifindex) {
                continue;
            }
            let inherited = inherited.contains(&ifindex);
            if link.controller.is_some() {
                // Attach to bridge ports too. br_netfilter runs the firewall before the bridge's own
                // hook, and conntrack, which never saw the requests, would mark replies as invalid.
                let bridge = host.bridge_of(ifindex);
                if bridge.is_some_and(|bridge| inherited || self.toward_pods.contains(&bridge)) {
                    desired.insert((Attachment::tc(), ifindex));
                }
                continue;
            }
            let needed = link.kind == Kind::Loopback
                || self.toward_pods.contains(&ifindex)
                || floating.contains(&ifindex);
            if inherited || needed || options.serves(&link.name) {
                desired.insert((Attachment::tc(), ifindex));
                if xdp_obstacle(options.mode, link).is_none()
                    && !self.refusals.contains_key(&ifindex)
                {
                    desired.insert((Attachment::Xdp, ifindex));
                }
            }
        }
        desired
    }

    fn attach(&mut self, host: &Host, programs: &mut Programs, kind: Attachment, ifindex: u32) {
        let link = &host.links[&ifindex];
        let Err(error) = self.hooks.attach(programs, kind, ifindex, link) else {
            self.attached.insert((kind, ifindex));
            if kind != Attachment::Xdp {
                self.failures.remove(ifindex);
            }
            return;
        };
        self.attached.remove(&(kind, ifindex));
        if has_left(ifindex, &link.name) {
            return;
        }
        if kind == Attachment::Xdp {
            self.refusals.insert(ifindex, Refusal::new(link, &error));
        } else {
            let why = tc_obstacle(ifindex).ok().flatten();
            let why = why.unwrap_or_else(|| format!("{error:#}"));
            (self.failures).insert(ifindex, format!("cannot attach to {}: {why}", link.name));
        }
    }

    fn write_devices(&mut self, host: &Host) -> Result<()> {
        let runs_xdp = |ifindex: u32| self.attached.contains(&(Attachment::Xdp, ifindex));
        self.devices.write(host, runs_xdp)
    }

    fn describe(&mut self, host: &Host, mode: Mode) {
        let mut interfaces = Vec::new();
        for (ifindex, link) in &host.links {
            let is_shown = link.kind != Kind::Loopback && link.controller.is_none();
            if !is_shown || !self.attached.contains(&(Attachment::tc(), *ifindex)) {
                continue;
            }
            let refusal = self.refusals.get(ifindex).map(|it| it.why.clone());
            let reason = xdp_obstacle(mode, link).or(refusal).unwrap_or_default();
            let by_xdp = self.attached.contains(&(Attachment::Xdp, *ifindex));
            let interface = Interface {
                name: link.name.clone(),
                hook: if by_xdp { Hook::Xdp } else { Hook::Tc },
                reason,
            };
            if !self.described.contains(&interface) {
                announce(&interface, host.forwarding_off(*ifindex));
            }
            interfaces.push(interface);
        }
        interfaces.sort_by(|a, b| a.name.cmp(&b.name));
        self.described = interfaces;
    }
}

/// Whether the interface is gone or renamed, and the netlink event has yet to arrive.
fn has_left(ifindex: u32, name: &str) -> bool {
    match nix::net::if_::if_nametoindex(name) {
        Ok(now) => now != ifindex,
        // A name that was not UTF-8 is never found.
        Err(error) => error == Errno::ENODEV && !name.contains(char::REPLACEMENT_CHARACTER),
    }
}

fn announce(interface: &Interface, forwarding_off: Option<&str>) {
    let Interface { name, hook, reason } = interface;
    match hook {
        Hook::Xdp => info!("{name}: forwarding in XDP"),
        Hook::Tc => info!("{name}: forwarding in TC ({reason})"),
    }
    if let Some(sysctl) = forwarding_off {
        warn!(
            "{name}: IP forwarding is off, so each packet takes the slowest path; set {sysctl}=1"
        );
    }
}
