//! `--role return`: keeps a worker's programs attached; see [`smartnat_common::return_path`].
//!
//! It reads no objects. The NAT nodes introduce themselves to its programs, which need no agent.

mod hooks;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use smartnat_common::LAYOUT;
use smartnat_common::address::Ip6;
use smartnat_common::maps::{self, program};
use tracing::{info, warn};

use self::hooks::Hook;
pub use self::view::View;
use crate::held::HeldObjects;
use crate::host::{Changes, Host};
use crate::loader;
use crate::options::Options;
use crate::pins::{LINKS, Pins};
use crate::reconciler::RESYNC;

/// Its pins are in this subfolder, so a NAT agent can run beside it.
const FOLDER: &str = "return";

pub struct ReturnAgent {
    options: Options,
    pins: Pins,
    host: Host,
    programs: Ebpf,
    held: HeldObjects,
    changes: Changes,
    attached: BTreeSet<u32>,
}

impl ReturnAgent {
    /// Adopts what is pinned. It needs a tokio runtime.
    pub fn start(options: &Options, pin_dir: &Path) -> Result<Self> {
        let settings = options.returns.settings()?.context(
            "--role return needs --return-key-file, with the same key as the NAT nodes have",
        )?;
        let pins = Pins::open(&pin_dir.join(FOLDER))?;
        let pinned = pins.max_entries(maps::RETURN_FLOWS.name())?;
        if let Some(pinned) = pinned.filter(|it| *it != options.max_flows) {
            warn!(
                "the table keeps its {pinned} flows; --max-flows applies after a reboot or `smartnat cleanup`"
            );
        }
        let programs = loader::load_for_worker(&pins, options.max_flows)?;
        pins.map(maps::RETURN_KEY)?.set(0, settings, 0)?;
        Ok(Self {
            options: options.clone(),
            held: HeldObjects::open(&pins)?,
            pins,
            host: Host::watch()?,
            programs,
            changes: Changes::default(),
            attached: BTreeSet::new(),
        })
    }

    /// Waits until the node's links have changed, or the hooks are due for a check.
    pub async fn wait(&mut self) -> Result<()> {
        let changed = async {
            while self.host.next_changes(&mut self.changes).await {
                if self.changes.links {
                    return true;
                }
            }
            false
        };
        let is_alive = tokio::time::timeout(RESYNC, changed).await.unwrap_or(true);
        ensure!(is_alive, "the kernel has closed the netlink socket");
        Ok(())
    }

    /// Brings the pins, the node's addresses and the hooks up to date.
    pub fn sync(&mut self) -> Result<()> {
        self.host.reload(self.changes.overrun)?;
        self.changes = Changes::default();
        self.pins.reopen()?;
        self.held.pin_all().try_for_each(|it| it.map(drop))?;

        let (folder, wanted) = (self.pins.folder(LINKS), self.interfaces()?);
        let mut outcome = self.write_addresses(&wanted);
        for &ifindex in &wanted {
            outcome = outcome.and(self.attach(&folder, ifindex));
        }
        // A link that has lost its routes for a moment keeps its hooks.
        let is_current = |hook: &Hook| {
            let link = self.host.links.get(&hook.ifindex);
            link.is_some_and(|it| self.options.serves(&it.name))
                && Hook::both(hook.ifindex).contains(hook)
        };
        for hook in Hook::list(&folder)?
            .into_iter()
            .filter(|it| !is_current(it))
        {
            hook.detach(&folder)?;
            self.attached.remove(&hook.ifindex);
        }
        outcome?;
        ensure!(
            !wanted.is_empty(),
            "no Ethernet interface has a default route or matches --interfaces; name the one toward \
             the NAT nodes with --interfaces"
        );
        Ok(())
    }

    fn interfaces(&self) -> Result<BTreeSet<u32>> {
        let mut uplinks = self.host.uplinks();
        // An earlier agent's hooks must get this one's programs too.
        uplinks.extend(
            Hook::list(&self.pins.folder(LINKS))?
                .iter()
                .map(|it| it.ifindex),
        );
        let links = self.host.links.iter().filter(|(ifindex, link)| {
            let is_wanted = match &self.options.interfaces {
                Some(pattern) => pattern.is_match(&link.name),
                None => uplinks.contains(ifindex),
            };
            is_wanted && link.mac.is_some() && link.kind != crate::host::Kind::Loopback
        });
        Ok(links.map(|(ifindex, _)| *ifindex).collect())
    }

    fn attach(&mut self, folder: &Path, ifindex: u32) -> Result<()> {
        let Some(link) = self.host.links.get(&ifindex) else {
            return Ok(());
        };
        for hook in Hook::both(ifindex) {
            let name = match hook.is_egress {
                true => program::WORKER_OUT,
                false => program::WORKER_IN,
            };
            let program = self.programs.program_mut(name).context(name)?.try_into()?;
            (hook.attach(folder, program, &link.name))
                .with_context(|| format!("cannot attach to {}", link.name))?;
        }
        if self.attached.insert(ifindex) {
            info!("{}: returning replies to the NAT nodes", link.name);
        }
        Ok(())
    }

    fn write_addresses(&self, attached: &BTreeSet<u32>) -> Result<()> {
        let mut map = self.pins.map(maps::WORKER_ADDRESSES)?;
        let mut stale: BTreeMap<Ip6, u32> = map.iter().collect::<Result<_, _>>()?;
        let any_route = self.options.interfaces.is_some();
        let obstacles = self.host.return_obstacles(attached, any_route);
        for (address, obstacle) in BTreeMap::from_iter(obstacles) {
            if stale.remove(&address.into()) != Some(obstacle.into()) {
                map.insert(Ip6::from(address), u32::from(obstacle), 0)?;
            }
        }
        stale.keys().try_for_each(|it| Ok(map.remove(it)?))
    }
}

/// Returns how many hooks it detached from, or `None` if nothing was pinned.
pub(crate) fn cleanup(pin_dir: &Path) -> Result<Option<usize>> {
    let root = pin_dir.join(FOLDER);
    if View::open(pin_dir).is_none() {
        return Ok(None);
    }
    let pins = Pins::lock(&root)?;
    let hooks = Hook::list(&pins.folder(LINKS))?;
    (hooks.iter()).try_for_each(|hook| hook.detach(&pins.folder(LINKS)))?;
    fs::remove_dir_all(pins.layout(LAYOUT))
        .with_context(|| format!("cannot remove {}", root.display()))?;
    // It stays if it holds anything else.
    drop(fs::remove_dir(root));
    Ok(Some(hooks.len()))
}
