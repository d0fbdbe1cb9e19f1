//! `smartnat mount-bpffs`, which the agent's init container runs. The image has no `mount`.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, fstatfs, statfs};
use tracing::info;

#[derive(clap::Args)]
pub struct Args {
    /// The mount point
    dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let shown = args.dir.display();
    // The pods of both DaemonSets may start at once.
    let lock = File::open(&args.dir).with_context(|| format!("cannot open {shown}"))?;
    let is_mounted = fstatfs(&lock)?.filesystem_type() == BPF_FS_MAGIC;
    if !is_mounted {
        lock.lock()
            .with_context(|| format!("cannot lock {shown}"))?;
    }
    let found = statfs(&args.dir).with_context(|| format!("cannot look at {shown}"))?;
    // A second mount would hide the pins of the first.
    if found.filesystem_type() != BPF_FS_MAGIC {
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("bpf"), &args.dir, Some("bpf"), flags, Some("mode=700")).with_context(|| {
            format!("cannot mount a BPF file system on {shown}; this needs SYS_ADMIN")
        })?;
        info!("mounted a BPF file system on {shown}");
    }
    Ok(ExitCode::SUCCESS)
}
