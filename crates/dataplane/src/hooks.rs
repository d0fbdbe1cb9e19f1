//! Attaches a program to one interface so that it outlives the agent, and detaches it.
//!
//! XDP and tcx links are pinned. A clsact filter needs no pin, so an empty folder among the pins
//! records that it is ours.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle};
use aya::programs::xdp::XdpLink;
use aya::programs::{Link as _, LinkOrder, SchedClassifier, TcAttachType, XdpMode};
use aya::util::KernelVersion;

use super::host::Link;
use super::loader::Programs;
use super::pins;

const CLSACT_PRIORITY: u16 = 1;
/// The minor number of our filter's handle: "SN" in ASCII.
pub const CLSACT_MINOR: u16 = 0x534e;
const CLSACT_HANDLE: TcHandle = TcHandle::new(0, CLSACT_MINOR);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    Xdp,
    Tcx,
    Clsact,
}

/// The folder of pinned links.
pub struct Hooks(pub PathBuf);

impl Attachment {
    pub const ALL: [Self; 3] = [Self::Xdp, Self::Tcx, Self::Clsact];

    /// How this kernel attaches TC programs.
    pub fn tc() -> Self {
        let has_tcx =
            KernelVersion::current().is_ok_and(|kernel| kernel >= KernelVersion::new(6, 6, 0));
        if has_tcx { Self::Tcx } else { Self::Clsact }
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Xdp => "xdp",
            Self::Tcx => "tcx",
            Self::Clsact => "clsact",
        })
    }
}

impl Hooks {
    pub fn list(&self) -> Result<BTreeSet<(Attachment, u32)>> {
        let parse = |name: String| {
            let (kind, ifindex) = name.split_once('-')?;
            let kind = Attachment::ALL
                .into_iter()
                .find(|known| known.to_string() == kind)?;
            Some((kind, ifindex.parse().ok()?))
        };
        Ok(pins::names(&self.0)?
            .into_iter()
            .filter_map(parse)
            .collect())
    }

    /// Swaps the program in atomically where one of ours is, and otherwise attaches it.
    pub fn attach(
        &self,
        programs: &mut Programs,
        kind: Attachment,
        ifindex: u32,
        link: &Link,
    ) -> Result<()> {
        let pin = self.pin(kind, ifindex);
        let has_ethernet = link.mac.is_some();
        match kind {
            Attachment::Xdp => attach_xdp(programs, &pin, ifindex),
            Attachment::Tcx => attach_tcx(programs.tc(has_ethernet)?, &pin, &link.name),
            Attachment::Clsact => attach_clsact(programs.tc(has_ethernet)?, &pin, &link.name),
        }
    }

    /// `name` is `None` if the interface is gone.
    pub fn detach(&self, kind: Attachment, ifindex: u32, name: Option<&str>) -> Result<()> {
        let pin = self.pin(kind, ifindex);
        if kind != Attachment::Clsact {
            pins::remove(&draft(&pin))?;
            // Hold the link open while unpinning it. Closing its last descriptor detaches at once,
            // whereas removing its last pin detaches some time later.
            let link = PinnedLink::from_pin(&pin);
            pins::remove(&pin)?;
            drop(link);
            return Ok(());
        }
        if let Some(filter) = name.and_then(|name| clsact_filter(name).ok()) {
            // It fails if somebody has removed the filter or its qdisc already.
            drop(filter.detach());
        }
        match fs::remove_dir(&pin) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => Ok(result?),
        }
    }

    /// The id of the program that a pinned link holds.
    pub fn program(&self, kind: Attachment, ifindex: u32) -> Option<u32> {
        Some(
            adopt::<FdLink>(&self.pin(kind, ifindex))?
                .info()
                .ok()?
                .program_id(),
        )
    }

    fn pin(&self, kind: Attachment, ifindex: u32) -> PathBuf {
        self.0.join(format!("{kind}-{ifindex}"))
    }
}

/// Opens a pinned link. Updating it fails if its interface was deleted, even if the ifindex is in use
/// again.
fn adopt<L: TryFrom<FdLink>>(pin: &Path) -> Option<L> {
    L::try_from(PinnedLink::from_pin(pin).ok()?.into()).ok()
}

fn attach_xdp(programs: &mut Programs, pin: &Path, ifindex: u32) -> Result<()> {
    let program = programs.xdp()?;
    if let Some(id) = adopt::<XdpLink>(pin).and_then(|link| program.attach_to_link(link).ok()) {
        return Ok(program.take_link(id).map(drop)?);
    }
    pins::remove(pin)?;
    let id = program.attach_to_if_index(ifindex, XdpMode::Driver)?;
    FdLink::try_from(program.take_link(id)?)?.pin(pin)?;
    Ok(())
}

/// A tcx link cannot move in the chain. If another program runs before ours, this attaches a new link
/// at the head, pins it under a draft name, and renames that over the old pin.
fn attach_tcx(program: &mut SchedClassifier, pin: &Path, name: &str) -> Result<()> {
    let draft = draft(pin);
    pins::remove(&draft)?;
    let link = adopt(pin).filter(|_| runs_first(pin, name) != Some(false));
    if let Some(id) = link.and_then(|link| program.attach_to_link(link).ok()) {
        return Ok(program.take_link(id).map(drop)?);
    }
    let first = TcAttachOptions::TcxOrder(LinkOrder::first());
    let id = program.attach_with_options(name, TcAttachType::Ingress, first)?;
    FdLink::try_from(program.take_link(id)?)?.pin(&draft)?;
    Ok(fs::rename(draft, pin)?)
}

fn runs_first(pin: &Path, name: &str) -> Option<bool> {
    let ours = adopt::<FdLink>(pin)?.info().ok()?.program_id();
    let (_, programs) = SchedClassifier::query_tcx(name, TcAttachType::Ingress).ok()?;
    Some(programs.first()?.id() == ours)
}

fn draft(pin: &Path) -> PathBuf {
    let mut draft = pin.as_os_str().to_owned();
    draft.push("-draft");
    draft.into()
}

fn attach_clsact(program: &mut SchedClassifier, marker: &Path, name: &str) -> Result<()> {
    fs::create_dir_all(marker)?;
    let id = match program.attach_to_link(clsact_filter(name)?) {
        Ok(id) => id,
        Err(_) => {
            // It fails if the qdisc is there, and any other failure shows in the next step.
            drop(tc::qdisc_add_clsact(name));
            let options = TcAttachOptions::Netlink(NlOptions {
                priority: CLSACT_PRIORITY,
                handle: CLSACT_HANDLE,
                classid: None,
            });
            program
                .attach_with_options(name, TcAttachType::Ingress, options)
                .context("is there a filter of another kind at priority 1?")?
        }
    };
    // Dropping the link would remove the filter. It owns no descriptor, so nothing leaks.
    std::mem::forget(program.take_link(id)?);
    Ok(())
}

fn clsact_filter(name: &str) -> std::io::Result<SchedClassifierLink> {
    SchedClassifierLink::attached(
        name,
        TcAttachType::Ingress,
        CLSACT_PRIORITY,
        CLSACT_HANDLE,
        None,
    )
}
