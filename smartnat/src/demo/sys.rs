//! The two calls of the demo that none of our dependencies wraps safely.

#![expect(unsafe_code, reason = "an ioctl, and a hook between fork and exec")]

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

pub const SET_TX_CHECKSUM: u32 = 0x17;
pub const SET_GRO: u32 = 0x2c;

/// Switches an offload of a device in this thread's namespace, as `ethtool -K` does.
pub fn set_offload(device: &str, command: u32, on: bool) -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut value = [command, on.into()];
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: value.as_mut_ptr().cast(),
        },
    };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(device.bytes())
    {
        *place = byte as libc::c_char;
    }
    // SAFETY: the request holds a terminated name, and points at a `struct ethtool_value`.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Makes the child end with the thread that starts it, however that ends.
pub fn tie_to_parent(command: &mut Command) {
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}
