//! What must happen outside ordinary Rust: before `main`, before `exec`, and in an ioctl.
#![allow(
    unsafe_code,
    reason = "a constructor, a pre_exec hook and an ioctl have no safe form"
)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;

/// A mount point that every Linux has, so that the lab need not create one and leave it.
const SCRATCH: &str = "/dev/shm";

static PRIVATE_MOUNTS: OnceLock<nix::Result<()>> = OnceLock::new();

/// An empty tmpfs that only this process and its children see.
pub fn scratch() -> &'static Path {
    match PRIVATE_MOUNTS.get().expect("the constructor has run") {
        Ok(()) => Path::new(SCRATCH),
        Err(error) => panic!(
            "cannot make a private mount namespace: {error}; the lab needs root, so run `cargo xtask test`"
        ),
    }
}

/// Makes the child enter `netns`, and die with the thread that spawns it.
pub fn confine(command: &mut Command, netns: Arc<OwnedFd>) {
    let hook = move || {
        setns(&*netns, CloneFlags::CLONE_NEWNET)?;
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: the hook makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(hook) };
}

/// Makes a TUN device in this thread's namespace, which lasts as long as the file.
pub fn open_tun(name: &str) -> io::Result<File> {
    use nix::libc::{IFF_NO_PI, IFF_TUN, IFNAMSIZ, TUNSETIFF, ifreq, ioctl};
    let file = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    let mut request = [0; size_of::<ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[IFNAMSIZ..][..2].copy_from_slice(&((IFF_TUN | IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the request is as large as the `struct ifreq` that the kernel reads and writes.
    match unsafe { ioctl(file.as_raw_fd(), TUNSETIFF, request.as_mut_ptr()) } {
        0 => Ok(file),
        _ => Err(io::Error::last_os_error()),
    }
}

// A mount namespace belongs to a thread, and the test harness owns `main`. Only code that runs
// before it can give every thread the same one.
#[used]
// SAFETY: the loader calls each entry of this section as a C function, which this is.
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = before_main;

extern "C" fn before_main() {
    PRIVATE_MOUNTS.get_or_init(|| {
        const NONE: Option<&str> = None;
        // A thousand streams have both of their ends in this process.
        let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, files, files)?;
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
        mount(Some("lab"), SCRATCH, Some("tmpfs"), MsFlags::empty(), NONE)
    });
}
