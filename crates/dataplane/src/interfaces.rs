//! Keeps the programs on the right interfaces.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use smartnat_core::report::{Hook, Interface};
use tracing::{info, warn};

use super::devices::Devices;
use super::hooks::{Attachment, Hooks};
use super::host::{Host, Kind, Link};
use super::loader::Programs;
use super::options::{Mode, Options};
use super::pins::{self, Pins};
use super::placement::xdp_obstacle;

/// Replaces the program on each hook that an earlier agent attached to.
pub fn swap_programs(pins: &Pins, host: &Host, programs: &mut Programs) -> Result<()> {
    let hooks = Hooks(pins.folder(pins::LINKS));
    for (kind, ifindex) in hooks.list()? {
        let link = host.links.get(&ifindex);
        let attached = link.is_some_and(|link| hooks.attach(programs, kind, ifindex, link).is_ok());
        if !attached {
            hooks.detach(kind, ifindex, link.map(|link| link.name.as_str()))?;
        }
    }
    Ok(())
}

pub struct Interfaces {
    hooks: Hooks,
    attached: BTreeSet<(Attachment, u32)>,
    /// Interfaces whose driver refused XDP, each with its state at that time and the reason. XDP is
    /// tried again when that state changes.
    refusals: BTreeMap<u32, (Link, String)>,
    /// Interfaces that have routed to a backend. They stay attached, so that pods which come and
    /// go do not reset a NIC.
    toward_pods: BTreeSet<u32>,
    pub devices: Devices,
    /// The attached interfaces except loopback and bridge ports, sorted by name.
    pub described: Vec<Interface>,
}

impl Interfaces {
    pub fn open(pins: &Pins, options: &Options) -> Result<Self> {
        let hooks = Hooks(pins.folder(pins::LINKS));
        Ok(Self {
            attached: hooks.list()?,
            hooks,
            refusals: BTreeMap::new(),
            toward_pods: BTreeSet::new(),
            devices: Devices::open(pins, options.tunnel_mtu)?,
            described: Vec::new(),
        })
    }

    /// Returns whether any of them is new.
    pub fn add_toward_pods(&mut self, ifindexes: impl IntoIterator<Item = u32>) -> bool {
        let before = self.toward_pods.len();
        self.toward_pods.extend(ifindexes);
        self.toward_pods.len() > before
    }

    /// Makes the next sync attach to these interfaces again, since they may have been re-created.
    pub fn forget(&mut self, mut was_deleted: impl FnMut(u32) -> bool) {
        self.attached.retain(|&(_, ifindex)| !was_deleted(ifindex));
    }

    /// Makes the next sync check that each TC program is still attached, and runs first.
    pub fn recheck_tc(&mut self) {
        self.attached.retain(|&(kind, _)| kind == Attachment::Xdp);
    }

    /// Attaches to the interfaces that need the programs, and detaches from the others. A failure on
    /// one interface does not stop the rest.
    ///
    /// Without `has_plan` the routes to pods are unknown, so the last agent's hooks all stay.
    pub fn sync(
        &mut self,
        host: &Host,
        options: &Options,
        programs: &mut Programs,
        has_plan: bool,
    ) -> Result<()> {
        self.toward_pods
            .retain(|ifindex| host.links.contains_key(ifindex));
        self.refusals
            .retain(|ifindex, (then, _)| host.links.get(ifindex) == Some(then));
        let present = self.hooks.list()?;
        let mut desired = BTreeSet::new();
        for (&ifindex, link) in &host.links {
            let inherited = !has_plan && present.iter().any(|&(_, known)| known == ifindex);
            if link.controller.is_some() {
                // Attach to bridge ports too. br_netfilter runs the firewall before the bridge's own
                // hook, and conntrack, which never saw the requests, would mark replies as invalid.
                let bridge = host.bridge_of(ifindex);
                if bridge.is_some_and(|bridge| inherited || self.toward_pods.contains(&bridge)) {
                    desired.insert((Attachment::tc(), ifindex));
                }
                continue;
            }
            let needed = link.kind == Kind::Loopback || self.toward_pods.contains(&ifindex);
            if inherited || needed || options.serves(&link.name) {
                desired.insert((Attachment::tc(), ifindex));
                if xdp_obstacle(options.mode, link).is_none()
                    && !self.refusals.contains_key(&ifindex)
                {
                    desired.insert((Attachment::Xdp, ifindex));
                }
            }
        }

        // Update the device map first, so that XDP stops redirecting to an interface before that
        // loses its XDP program.
        self.attached.retain(|hook| desired.contains(hook));
        self.write_devices(host)?;
        for &(kind, ifindex) in present.iter().filter(|hook| !desired.contains(hook)) {
            let name = host.links.get(&ifindex).map(|link| link.name.as_str());
            self.hooks.detach(kind, ifindex, name)?;
        }
        let mut outcome = Ok(());
        // Attach TC first, because XDP passes some packets on to it.
        for &(kind, ifindex) in desired.iter().rev() {
            if !self.attached.contains(&(kind, ifindex)) {
                outcome = outcome.and(self.attach(host, programs, kind, ifindex));
            }
        }
        self.write_devices(host)?;
        self.describe(host, options.mode);
        outcome
    }

    /// With `--mode xdp`, fails if a driver has refused XDP.
    pub fn require_xdp(&self, mode: Mode) -> Result<()> {
        match self.refusals.values().next() {
            Some((link, why)) if mode == Mode::Xdp => Err(anyhow!(
                "{}: {why}. Use --mode auto, or leave it out of --interfaces",
                link.name
            )),
            _ => Ok(()),
        }
    }

    fn attach(
        &mut self,
        host: &Host,
        programs: &mut Programs,
        kind: Attachment,
        ifindex: u32,
    ) -> Result<()> {
        let link = &host.links[&ifindex];
        match self.hooks.attach(programs, kind, ifindex, link) {
            Ok(()) => {
                self.attached.insert((kind, ifindex));
                Ok(())
            }
            // The interface is gone, and the netlink event has yet to arrive.
            Err(_) if nix::net::if_::if_nametoindex(link.name.as_str()) != Ok(ifindex) => Ok(()),
            Err(error) if kind == Attachment::Xdp => {
                let why = format!("native XDP was refused: {}", xdp_refusal(&error, link));
                self.refusals.insert(ifindex, (link.clone(), why));
                Ok(())
            }
            Err(error) => Err(error.context(format!("cannot attach to {}", link.name))),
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
            let refusal = self.refusals.get(ifindex).map(|(_, why)| why.clone());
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

/// The kernel gives only an error number here.
fn xdp_refusal(error: &anyhow::Error, link: &Link) -> String {
    let cause = error.root_cause();
    match cause
        .downcast_ref::<std::io::Error>()
        .and_then(std::io::Error::raw_os_error)
    {
        Some(libc::EBUSY | libc::EEXIST) => "another XDP program is attached".to_owned(),
        Some(libc::ERANGE) => format!("the MTU ({}) is too large for it", link.mtu),
        Some(libc::EOPNOTSUPP) => {
            "the driver does not support it, or not as it is set up".to_owned()
        }
        _ => cause.to_string(),
    }
}
