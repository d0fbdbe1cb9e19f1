//! Attaches a worker's programs, so that they stay while no agent runs.
//!
//! The pins are named `{tcx,clsact}-{in,out}-IFINDEX`. That of a clsact filter is an empty folder.

use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle};
use aya::programs::{Link as _, SchedClassifier, TcAttachType};
use nix::net::if_::if_indextoname;

use crate::held::Held;
use crate::hooks::{Attachment, CLSACT_MINOR};
use crate::{pins, sys};

const PRIORITY: u16 = 1;
/// It differs from the NAT agent's two, since a node may run both.
const MINOR: u16 = CLSACT_MINOR + 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hook {
    pub ifindex: u32,
    pub is_egress: bool,
    pub is_tcx: bool,
}

impl Hook {
    /// Egress comes first, so that no hello is answered before replies can be turned.
    pub fn both(ifindex: u32) -> [Self; 2] {
        let is_tcx = Attachment::tc() == Attachment::Tcx;
        [true, false].map(|is_egress| Self {
            ifindex,
            is_egress,
            is_tcx,
        })
    }

    pub fn list(folder: &Path) -> Result<Vec<Self>> {
        let parse = |name: String| {
            let hook = Self {
                ifindex: name.rsplit('-').next()?.parse().ok()?,
                is_egress: name.contains("-out-"),
                is_tcx: name.starts_with("tcx-"),
            };
            hook.pin(folder).ends_with(&name).then_some(hook)
        };
        Ok(pins::names(folder)?.into_iter().filter_map(parse).collect())
    }

    /// Replaces the program that is there atomically.
    pub fn attach(self, folder: &Path, program: &mut SchedClassifier, name: &str) -> Result<()> {
        let pin = self.pin(folder);
        if !self.is_tcx {
            fs::create_dir_all(pin)?;
            return self.add_filter(program, name);
        }
        let fd = program.fd()?.as_fd();
        // The update fails if the interface was deleted, even if its ifindex is in use again.
        if sys::open_pin(&pin).is_ok_and(|old| sys::update_link(old.as_fd(), fd).is_ok()) {
            return Ok(());
        }
        let link = match self.is_egress {
            true => sys::link_tcx_egress(fd, self.ifindex)?,
            false => sys::link_tcx(fd, self.ifindex)?,
        };
        Held::unpinned(link).pin(&pin).map(drop)
    }

    pub fn detach(self, folder: &Path) -> Result<()> {
        let pin = self.pin(folder);
        if self.is_tcx {
            // Removing the pin would detach it too, but only some time later.
            if let Ok(link) = sys::open_pin(&pin) {
                drop(sys::detach_link(link.as_fd()));
            }
            return pins::remove(&pin);
        }
        // It fails if the filter or its interface is gone already.
        if let Ok(name) = if_indextoname(self.ifindex)
            && let Ok(filter) = self.filter(&name.to_string_lossy())
        {
            drop(filter.detach());
        }
        Ok(fs::remove_dir(pin)?)
    }

    fn add_filter(self, program: &mut SchedClassifier, name: &str) -> Result<()> {
        let id = match program.attach_to_link(self.filter(name)?) {
            Ok(id) => id,
            Err(_) => {
                // It fails if a qdisc is there, and any other failure shows in the next step.
                drop(tc::qdisc_add_clsact(name));
                let options = TcAttachOptions::Netlink(NlOptions {
                    priority: PRIORITY,
                    handle: TcHandle::new(0, MINOR),
                    classid: None,
                });
                (program.attach_with_options(name, self.direction(), options)).context(
                    "the kernel refused the filter; it needs the modules sch_ingress and cls_bpf, \
                     and no other kind of filter at priority 1",
                )?
            }
        };
        // Dropping the link would remove the filter. It owns no descriptor, so nothing leaks.
        std::mem::forget(program.take_link(id)?);
        Ok(())
    }

    fn filter(self, name: &str) -> std::io::Result<SchedClassifierLink> {
        let handle = TcHandle::new(0, MINOR);
        SchedClassifierLink::attached(name, self.direction(), PRIORITY, handle, None)
    }

    fn direction(self) -> TcAttachType {
        match self.is_egress {
            true => TcAttachType::Egress,
            false => TcAttachType::Ingress,
        }
    }

    fn pin(self, folder: &Path) -> PathBuf {
        let kind = if self.is_tcx { "tcx" } else { "clsact" };
        let direction = if self.is_egress { "out" } else { "in" };
        folder.join(format!("{kind}-{direction}-{}", self.ifindex))
    }
}
