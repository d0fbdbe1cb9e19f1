//! The threads that move packets, and the CPU time that they use.
#![allow(
    unsafe_code,
    reason = "nix wraps neither sched_setscheduler nor setpriority"
)]

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, gettid};
use smartnat_tests::Netns;

/// The kernel threads that receive for some devices.
pub struct Receivers(Vec<Receiver>);

/// Among the CPUs that this process may use.
#[derive(Clone, Copy)]
pub enum Core {
    First,
    Last,
}

struct Receiver {
    stat: File,
    schedstat: File,
}

impl Receivers {
    /// Moves the devices' receive work into threads. The threads are found by the devices'
    /// names, so those must be unique on this machine.
    pub fn start(netns: &Netns, devices: &[String]) -> Result<Self> {
        let sysfs = netns.sysfs();
        let mut receivers = Vec::new();
        for device in devices {
            fs::write(sysfs.join(format!("class/net/{device}/threaded")), "1")
                .with_context(|| format!("cannot turn on threaded NAPI for {device}"))?;
            let threads = find(&format!("napi/{device}-"))?;
            ensure!(
                !threads.is_empty(),
                "kernel threads are not visible here; run outside a PID namespace"
            );
            for thread in threads {
                take_turns(thread)?;
                let open = |file| File::open(format!("/proc/{thread}/{file}"));
                receivers.push(Receiver {
                    stat: open("stat")?,
                    schedstat: open("schedstat")?,
                });
            }
        }
        Ok(Self(receivers))
    }

    pub fn are_idle(&self) -> Result<bool> {
        for receiver in &self.0 {
            if read(&receiver.stat)?.contains(") R ") {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for receiver in &self.0 {
            let text = read(&receiver.schedstat)?;
            total += Duration::from_nanos(text.split(' ').next().unwrap_or_default().parse()?);
        }
        Ok(total)
    }
}

/// Uses a thread of its own, since an agent would inherit this one's core and priority.
pub fn on_rig_core<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pinned = || take_turns(gettid()).and_then(|()| work());
    thread::scope(|scope| scope.spawn(pinned).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

/// The processes that `work` starts stay on that core.
pub fn on_core<T: Send>(core: Core, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pinned = || pin(gettid(), core).and_then(|()| work());
    thread::scope(|scope| scope.spawn(pinned).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

fn pin(thread: Pid, core: Core) -> Result<()> {
    let allowed = sched_getaffinity(Pid::this())?;
    let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let cpu = match core {
        Core::First => cpus.next(),
        Core::Last => cpus.next_back(),
    };
    let mut only = CpuSet::new();
    only.set(cpu.context("this process may use no CPU")?)?;
    Ok(sched_setaffinity(thread, &only)?)
}

/// Puts a thread on the rig's core, where waking up interrupts no other. Each stage therefore
/// finds a whole burst, as it would behind a busy NIC.
fn take_turns(thread: Pid) -> Result<()> {
    pin(thread, Core::Last)?;
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the only pointer is to `parameters`, which outlives the call.
    let failed = unsafe {
        libc::sched_setscheduler(thread.as_raw(), libc::SCHED_BATCH, &parameters) != 0
            || libc::setpriority(libc::PRIO_PROCESS, thread.as_raw().cast_unsigned(), -20) != 0
    };
    ensure!(
        !failed,
        "cannot schedule thread {thread}: {}",
        io::Error::last_os_error()
    );
    Ok(())
}

fn find(name: &str) -> Result<Vec<Pid>> {
    let matching = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let command = fs::read_to_string(entry.path().join("comm")).ok()?;
        command.starts_with(name).then_some(Pid::from_raw(id))
    });
    Ok(matching.collect())
}

fn read(file: &File) -> Result<String> {
    let mut buffer = [0; 128];
    let length = file.read_at(&mut buffer, 0)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
}
