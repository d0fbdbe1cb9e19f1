//! Keeps the programs on the right interfaces, and tells them about each interface and address.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, HashMap, MapData};
use smartnat_common::address::Ip6;
use smartnat_common::node::{Device, MAX_DEVICES};
use tracing::{info, warn};

use super::hooks::{Attachment, Hooks};
use super::host::{Host, Kind, Link};
use super::object::{Programs, pinned};
use super::options::{Mode, Options};
use super::pins::{self, Pins};
use super::placement::xdp_objection;
use super::report::{Hook, Interface};

/// Puts these programs on every hook that has an earlier one of ours.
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

pub struct Devices {
    hooks: Hooks,
    attached: BTreeSet<(Attachment, u32)>,
    /// Interfaces whose driver refused XDP, as they were then, and its answer.
    refusals: BTreeMap<u32, (Link, String)>,
    /// Interfaces that have routed to a backend. They stay attached, so that pods which come and
    /// go do not reset a NIC.
    toward_pods: BTreeSet<u32>,
    devices: Array<MapData, Device>,
    ifindexes: HashMap<MapData, u32, u32>,
    addresses: HashMap<MapData, Ip6, u32>,
    /// What the two maps of devices hold: for each ifindex, its entry's index and content.
    written: BTreeMap<u32, (u32, Device)>,
    last_index: u32,
    pub interfaces: Vec<Interface>,
}

impl Devices {
    pub fn open(pins: &Pins) -> Result<Self> {
        let hooks = Hooks(pins.folder(pins::LINKS));
        let devices: Array<_, Device> = pinned(&pins.map("sn_devices"))?;
        let ifindexes: HashMap<_, u32, u32> = pinned(&pins.map("sn_ifindexes"))?;
        let mut written = BTreeMap::new();
        for entry in ifindexes.iter() {
            let (ifindex, index) = entry?;
            written.insert(ifindex, (index, devices.get(&index, 0)?));
        }
        Ok(Self {
            attached: hooks.list()?,
            hooks,
            refusals: BTreeMap::new(),
            toward_pods: BTreeSet::new(),
            devices,
            ifindexes,
            addresses: pinned(&pins.map("sn_addresses"))?,
            last_index: written.values().map(|(index, _)| *index).max().unwrap_or(0),
            written,
            interfaces: Vec::new(),
        })
    }

    /// Returns whether any of them is new.
    pub fn add_toward_pods(&mut self, ifindexes: impl IntoIterator<Item = u32>) -> bool {
        let before = self.toward_pods.len();
        self.toward_pods.extend(ifindexes);
        self.toward_pods.len() > before
    }

    /// Attaches afresh to these interfaces, which may have been deleted and made again.
    pub fn forget(&mut self, mut was_deleted: impl FnMut(u32) -> bool) {
        self.attached.retain(|&(_, ifindex)| !was_deleted(ifindex));
    }

    /// One interface's failure stops no other. Until `complete`, the interfaces that route to pods
    /// are not known, and those of the last agent stay attached.
    pub fn sync(
        &mut self,
        host: &Host,
        options: &Options,
        programs: &mut Programs,
        complete: bool,
    ) -> Result<()> {
        self.toward_pods
            .retain(|ifindex| host.links.contains_key(ifindex));
        self.refusals
            .retain(|ifindex, (then, _)| host.links.get(ifindex) == Some(then));
        let present = self.hooks.list()?;
        let mut wanted = BTreeSet::new();
        for (&ifindex, link) in host.links.iter().filter(|(_, link)| !link.is_port) {
            let inherited = !complete && present.iter().any(|&(_, known)| known == ifindex);
            let needed = link.kind == Kind::Loopback || self.toward_pods.contains(&ifindex);
            if inherited || needed || options.serves(&link.name) {
                wanted.insert((Attachment::tc(), ifindex));
                if xdp_objection(options.mode, link).is_none()
                    && !self.refusals.contains_key(&ifindex)
                {
                    wanted.insert((Attachment::Xdp, ifindex));
                }
            }
        }

        // No packet is sent by XDP to an interface that is about to lose it.
        self.attached.retain(|hook| wanted.contains(hook));
        self.write_devices(host)?;
        for &(kind, ifindex) in present.iter().filter(|hook| !wanted.contains(hook)) {
            let name = host.links.get(&ifindex).map(|link| link.name.as_str());
            self.hooks.detach(kind, ifindex, name)?;
        }
        let mut outcome = Ok(());
        // TC goes first, since XDP leaves packets to it.
        for &(kind, ifindex) in wanted.iter().rev() {
            if !self.attached.contains(&(kind, ifindex)) {
                outcome = outcome.and(self.attach(host, programs, kind, ifindex));
            }
        }
        self.write_devices(host)?;
        self.describe(host, options.mode);
        outcome
    }

    /// With `--mode xdp`, the first interface that should run XDP and does not.
    pub fn require_xdp(&self, mode: Mode) -> Result<()> {
        match self.refusals.values().next() {
            Some((link, why)) if mode == Mode::Xdp => Err(anyhow!(
                "{}: {why}. Use --mode auto, or leave it out of --interfaces",
                link.name
            )),
            _ => Ok(()),
        }
    }

    pub fn write_addresses(&mut self, wanted: &BTreeMap<Ip6, u32>) -> Result<()> {
        let present: BTreeMap<_, _> = self.addresses.iter().collect::<Result<_, _>>()?;
        for address in present
            .keys()
            .filter(|address| !wanted.contains_key(address))
        {
            self.addresses.remove(address)?;
        }
        for (address, ifindex) in wanted {
            if present.get(address) != Some(ifindex) {
                self.addresses.insert(address, ifindex, 0)?;
            }
        }
        Ok(())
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
            // Its deletion is on the way.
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
        let is_used = |ifindex: &u32| host.links.get(ifindex).is_some_and(|link| !link.is_port);
        let gone: Vec<_> = self
            .written
            .keys()
            .copied()
            .filter(|ifindex| !is_used(ifindex))
            .collect();
        for ifindex in gone {
            self.devices
                .set(self.written[&ifindex].0, Device::default(), 0)?;
            self.ifindexes.remove(&ifindex)?;
            self.written.remove(&ifindex);
        }
        for (&ifindex, link) in host.links.iter().filter(|(ifindex, _)| is_used(ifindex)) {
            let flag = |flag: u32, set: bool| if set { flag } else { 0 };
            let device = Device {
                ifindex,
                group: host.routes.group(ifindex),
                mac: link.mac.unwrap_or_default(),
                mtu: link.mtu.try_into().unwrap_or(u16::MAX),
                flags: flag(
                    Device::XDP,
                    self.attached.contains(&(Attachment::Xdp, ifindex)),
                ) | flag(Device::BARE, link.mac.is_none())
                    | flag(Device::LOOPBACK, link.kind == Kind::Loopback),
            };
            let index = match self.written.get(&ifindex) {
                Some((_, present)) if *present == device => continue,
                Some((index, _)) => *index,
                None => self.free_index()?,
            };
            self.devices.set(index, device, 0)?;
            self.ifindexes.insert(ifindex, index, 0)?;
            self.written.insert(ifindex, (index, device));
        }
        Ok(())
    }

    /// Goes round, so that an index rests before it is used again. Zero is no device.
    fn free_index(&mut self) -> Result<u32> {
        let taken: BTreeSet<_> = self.written.values().map(|(index, _)| *index).collect();
        let mut candidates = (self.last_index + 1..MAX_DEVICES).chain(1..=self.last_index);
        self.last_index = candidates
            .find(|index| !taken.contains(index))
            .with_context(|| format!("this node has more than {} interfaces", MAX_DEVICES - 1))?;
        Ok(self.last_index)
    }

    fn describe(&mut self, host: &Host, mode: Mode) {
        let mut interfaces = Vec::new();
        for (ifindex, link) in &host.links {
            if link.kind == Kind::Loopback || !self.attached.contains(&(Attachment::tc(), *ifindex))
            {
                continue;
            }
            let refusal = self.refusals.get(ifindex).map(|(_, why)| why.clone());
            let reason = xdp_objection(mode, link).or(refusal).unwrap_or_default();
            let by_xdp = self.attached.contains(&(Attachment::Xdp, *ifindex));
            let interface = Interface {
                name: link.name.clone(),
                hook: if by_xdp { Hook::Xdp } else { Hook::Tc },
                reason,
            };
            if !self.interfaces.contains(&interface) {
                announce(&interface, host.forwarding_off(*ifindex));
            }
            interfaces.push(interface);
        }
        interfaces.sort_by(|a, b| a.name.cmp(&b.name));
        self.interfaces = interfaces;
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
