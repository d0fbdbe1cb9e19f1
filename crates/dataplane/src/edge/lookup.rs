//! Keeps the `sk_lookup` program on the agent's network namespace while the edge has a port.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::warn;

use crate::held::{self, Held};
use crate::loader::Programs;
use crate::pins::{self, Pins};
use crate::sys;

const PIN: &str = "lookup";
const NETNS: &str = "/proc/thread-self/ns/net";

pub struct Lookup {
    pin: PathBuf,
    link: Option<Held>,
}

impl Lookup {
    /// Takes over the pinned link, whose program may read maps that have just been replaced.
    pub fn open(pins: &Pins, programs: &mut Programs) -> Result<Self> {
        let pin = pins.folder(pins::LINKS).join(PIN);
        pins::remove(&held::draft(&pin))?;
        let link = Held::open(&pin).ok();
        let mut lookup = Self { pin, link };
        if lookup.is_wanted() {
            lookup.attach(programs)?;
        }
        Ok(lookup)
    }

    /// Whether this agent or the last one has attached the program, and not detached it since.
    pub fn is_wanted(&self) -> bool {
        self.link.is_some()
    }

    /// Makes sure that this binary's program is attached. A failure to pin is left for
    /// [`pin`](Self::pin) to report.
    pub fn attach(&mut self, programs: &mut Programs) -> Result<()> {
        let program = programs.lookup()?.fd()?.as_fd();
        if let Some(link) = &self.link {
            if sys::update_link(link.as_fd(), program).is_ok() {
                return Ok(());
            }
            warn!("the sk_lookup link was detached");
        }
        let netns = File::open(NETNS).with_context(|| format!("cannot open {NETNS}"))?;
        let link = sys::link_sk_lookup(program, netns.as_fd())
            .context("cannot attach the sk_lookup program that leads to the edge")?;
        self.link = Some(Held::unpinned(link));
        drop(self.pin());
        Ok(())
    }

    pub fn detach(&mut self) -> Result<()> {
        let Some(link) = self.link.take() else {
            return Ok(());
        };
        drop(sys::detach_link(link.as_fd()));
        pins::remove(&self.pin)
    }

    /// Returns whether the pin had to be put back.
    pub fn pin(&mut self) -> Result<bool> {
        (self.link.as_mut()).map_or(Ok(false), |link| link.pin(&self.pin))
    }
}

/// Whether a link is pinned in this folder of links.
pub fn is_attached(links: &Path) -> bool {
    links.join(PIN).exists()
}

/// Detaches the link that is pinned in this folder of links, and returns whether there was one.
pub fn detach(links: &Path) -> bool {
    let link = sys::open_pin(&links.join(PIN));
    link.is_ok_and(|link| sys::detach_link(link.as_fd()).is_ok())
}
