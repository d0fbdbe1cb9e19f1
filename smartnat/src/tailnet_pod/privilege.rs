//! The few steps that need `SYS_ADMIN`.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount, umount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

/// The second keeps the pod from answering ARP for the load balancer's address, which it has too.
const ROUTER_SETTINGS: [&str; 3] = [
    "ipv4/ip_forward",
    "ipv4/conf/all/arp_ignore",
    "ipv6/conf/all/forwarding",
];

/// The mount ends with the container, so the pod leaves nothing pinned on its node.
pub fn mount_bpffs(folder: &Path) -> Result<()> {
    if statfs(folder).is_ok_and(|found| found.filesystem_type() == BPF_FS_MAGIC) {
        return Ok(());
    }
    mount_new("bpf", folder, Some("mode=700"))
}

/// Turns forwarding on in the pod's network namespace. A container's own `/proc/sys` is read-only,
/// and kubelets refuse these sysctls by default, so it mounts another `/proc` for a moment.
pub fn become_router(folder: &Path) -> Result<()> {
    mount_new("proc", folder, None)?;
    for setting in ROUTER_SETTINGS {
        match fs::write(folder.join("sys/net").join(setting), "1") {
            // A kernel may have no IPv6.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            written => written.with_context(|| format!("cannot set net/{setting}"))?,
        }
    }
    umount(folder).with_context(|| format!("cannot unmount {}", folder.display()))
}

pub fn drop_sys_admin() -> Result<()> {
    // Root would otherwise get it back by running any program.
    set_no_new_privs(true)?;
    let mut sets = capabilities(None)?;
    for set in [
        &mut sets.effective,
        &mut sets.permitted,
        &mut sets.inheritable,
    ] {
        set.remove(CapabilitySet::SYS_ADMIN);
    }
    set_capabilities(None, sets).context("cannot give up SYS_ADMIN")
}

fn mount_new(kind: &str, folder: &Path, options: Option<&str>) -> Result<()> {
    let shown = folder.display();
    fs::create_dir_all(folder).with_context(|| format!("cannot create {shown}"))?;
    mount(Some(kind), folder, Some(kind), MsFlags::empty(), options).with_context(|| {
        format!("cannot mount a {kind} file system on {shown}; it takes SYS_ADMIN, and no AppArmor")
    })
}
