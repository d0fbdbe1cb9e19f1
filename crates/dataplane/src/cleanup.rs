//! Detaches the programs, and removes every pin, route and neighbour entry of smartnat's.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::net::if_::if_indextoname;
use smartnat_common::LAYOUT;

use super::edge;
use super::hooks::Hooks;
use super::host::presence;
use super::pins::{self, Pins};
use super::return_agent;

/// Returns how many hooks it detached from, or `None` if nothing was pinned.
///
/// It removes only what has smartnat's layout, so a shared folder keeps its other pins.
pub fn cleanup(pin_dir: &Path) -> Result<Option<usize>> {
    let shown = pin_dir.display();
    if !pin_dir
        .try_exists()
        .with_context(|| format!("cannot look at {shown}; run as root"))?
    {
        return presence::remove_all().map(|()| None);
    }
    let pins = Pins::lock(pin_dir)?;
    let layouts = pins.layouts()?;
    ensure!(
        layouts.iter().all(|&layout| layout <= LAYOUT),
        "{shown} is from a newer smartnat; run that one's `smartnat cleanup`"
    );
    let mut detached = return_agent::cleanup(pin_dir)?;
    // Without the programs, the host's own sockets would get what is routed to loopback.
    presence::remove_all()?;
    for folder in layouts.into_iter().map(|layout| pins.layout(layout)) {
        if !folder.join(pins::MAPS).is_dir() {
            continue;
        }
        let hooks = Hooks(folder.join(pins::LINKS));
        let attached = hooks.list()?;
        // Detach XDP first, because it passes some packets on to TC.
        for &(kind, ifindex) in &attached {
            let name = if_indextoname(ifindex)
                .ok()
                .and_then(|name| name.into_string().ok());
            hooks.detach(kind, ifindex, name.as_deref())?;
        }
        *detached.get_or_insert(0) += attached.len() + usize::from(edge::detach(&hooks.0));
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    // It stays if it holds anything else, or is a mount point.
    drop(fs::remove_dir(pin_dir));
    Ok(detached)
}
