//! The system calls that no crate in use offers safely.
//!
//! aya hides a link's descriptor and closes it when a pin or an update fails, which would detach the
//! program. It also needs `CAP_SYS_ADMIN` to list a hook's programs, and the kernel does not.
#![allow(unsafe_code, reason = "bpf(2) and SIOCETHTOOL take raw pointers")]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const BPF_OBJ_PIN: u32 = 6;
const BPF_OBJ_GET: u32 = 7;
const BPF_PROG_QUERY: u32 = 16;
const BPF_LINK_CREATE: u32 = 28;
const BPF_LINK_UPDATE: u32 = 29;
const BPF_LINK_DETACH: u32 = 34;

const BPF_SK_LOOKUP: u32 = 36;
const BPF_XDP: u32 = 37;
const BPF_TCX_INGRESS: u32 = 46;
const BPF_TCX_EGRESS: u32 = 47;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
const BPF_F_BEFORE: u32 = 1 << 3;
pub const BPF_MPROG_MAX: usize = 64;
const ETHTOOL_GCHANNELS: u32 = 0x3c;

#[repr(C)]
struct ObjectAttr {
    path: u64,
    fd: u32,
    flags: u32,
}

/// The kernel writes to the last of these fields whatever size it is told.
#[repr(C)]
#[derive(Default)]
struct QueryAttr {
    ifindex: u32,
    attach_type: u32,
    flags: [u32; 2],
    program_ids: u64,
    count: u32,
    rest: [u32; 9],
}

/// `struct ethtool_channels`, without its command.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Channels {
    pub max_rx: u32,
    pub max_tx: u32,
    pub max_other: u32,
    pub max_combined: u32,
    pub rx: u32,
    pub tx: u32,
    pub other: u32,
    pub combined: u32,
}

pub fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attr = ObjectAttr {
        path: path.as_ptr() as u64,
        fd: 0,
        flags: 0,
    };
    // SAFETY: the path outlives the call, which returns a new descriptor.
    unsafe { bpf(BPF_OBJ_GET, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub fn pin(object: BorrowedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attr = ObjectAttr {
        path: path.as_ptr() as u64,
        fd: number(object),
        flags: 0,
    };
    // SAFETY: the path outlives the call.
    unsafe { bpf(BPF_OBJ_PIN, &mut attr).map(drop) }
}

pub fn link_native_xdp(program: BorrowedFd, ifindex: u32) -> io::Result<OwnedFd> {
    create_link([number(program), ifindex, BPF_XDP, XDP_FLAGS_DRV_MODE])
}

/// The program goes to the head of the ingress chain.
pub fn link_tcx(program: BorrowedFd, ifindex: u32) -> io::Result<OwnedFd> {
    create_link([number(program), ifindex, BPF_TCX_INGRESS, BPF_F_BEFORE])
}

/// The program goes to the head of the egress chain.
pub fn link_tcx_egress(program: BorrowedFd, ifindex: u32) -> io::Result<OwnedFd> {
    create_link([number(program), ifindex, BPF_TCX_EGRESS, BPF_F_BEFORE])
}

pub fn link_sk_lookup(program: BorrowedFd, netns: BorrowedFd) -> io::Result<OwnedFd> {
    create_link([number(program), number(netns), BPF_SK_LOOKUP, 0])
}

/// Does nothing if the link has this program already. Fails if the link is detached.
pub fn update_link(link: BorrowedFd, program: BorrowedFd) -> io::Result<()> {
    // SAFETY: the attributes hold no pointer.
    unsafe { bpf(BPF_LINK_UPDATE, &mut [number(link), number(program)]).map(drop) }
}

/// Takes effect at once, whoever else holds or has pinned the link.
pub fn detach_link(link: BorrowedFd) -> io::Result<()> {
    // SAFETY: the attributes hold no pointer.
    unsafe { bpf(BPF_LINK_DETACH, &mut [number(link)]).map(drop) }
}

/// The ids of the programs on tcx ingress, in the order in which they run.
pub fn tcx_programs(ifindex: u32) -> io::Result<Vec<u32>> {
    let mut ids = vec![0; BPF_MPROG_MAX];
    let mut attr = QueryAttr {
        ifindex,
        attach_type: BPF_TCX_INGRESS,
        program_ids: ids.as_mut_ptr() as u64,
        count: BPF_MPROG_MAX as u32,
        ..QueryAttr::default()
    };
    // SAFETY: `ids` has room for `count` ids, and `attr` for every field that a query returns.
    unsafe { bpf(BPF_PROG_QUERY, &mut attr) }?;
    ids.truncate(attr.count as usize);
    Ok(ids)
}

/// Has this thread's runtime report when the descriptor is readable.
pub fn watch(fd: BorrowedFd) -> io::Result<AsyncFd<OwnedFd>> {
    let copy = fd.try_clone_to_owned()?;
    // SAFETY: it owns the copy, which nothing here takes out or replaces.
    Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?)
}

/// What `ethtool -l` shows.
pub fn channels(interface: &str) -> io::Result<Channels> {
    #[repr(C)]
    struct Command(u32, Channels);

    let socket = UnixDatagram::unbound()?;
    let mut command = Command(ETHTOOL_GCHANNELS, Channels::default());
    // SAFETY: all zeroes are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let name = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
    for (to, from) in name.iter_mut().zip(interface.bytes()) {
        *to = libc::c_char::from_ne_bytes([from]);
    }
    request.ifr_ifru.ifru_data = (&raw mut command).cast();
    // SAFETY: the name ends in a zero, and `command` is the struct that this command fills.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
        0 => Ok(command.1),
        _ => Err(io::Error::last_os_error()),
    }
}

fn create_link(mut attr: [u32; 4]) -> io::Result<OwnedFd> {
    // SAFETY: the attributes hold no pointer, and the call returns a new descriptor.
    unsafe { bpf(BPF_LINK_CREATE, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// # Safety
///
/// `attr` must be the start of this command's `bpf_attr`, with each pointer in it valid.
unsafe fn bpf<T>(command: u32, attr: &mut T) -> io::Result<i32> {
    let attr = std::ptr::from_mut(attr);
    // SAFETY: the caller vouches for `attr`.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attr, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
