//! A link without Ethernet headers, as WireGuard and IPIP make: two TUN devices and a relay.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, poll};

use crate::{Netns, sys};

/// The devices go when it is dropped.
pub struct Tunnel {
    stopping: Arc<AtomicBool>,
    relay: Option<JoinHandle<()>>,
}

impl Tunnel {
    pub const DEVICE: &str = "tun0";

    pub fn new(ends: [&Netns; 2], mtu: u32) -> Self {
        let files = ends.map(|netns| {
            let file = netns
                .enter(|| sys::open_tun(Self::DEVICE))
                .expect("make a TUN device");
            netns.ip(&format!(
                "link set {} mtu {mtu} txqueuelen 10000 up",
                Self::DEVICE
            ));
            file
        });
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let relay = thread::spawn(move || {
            let mut packet = vec![0; 1 << 16];
            while !stop.load(Ordering::SeqCst) {
                let mut waiting = files
                    .each_ref()
                    .map(|file| PollFd::new(file.as_fd(), PollFlags::POLLIN));
                let _ = poll(&mut waiting, 50_u8);
                for from in (0..2).filter(|&end| waiting[end].any() == Some(true)) {
                    let length = (&files[from]).read(&mut packet).unwrap_or(0);
                    let _ = (&files[1 - from]).write(&packet[..length]);
                }
            }
        });
        Self {
            stopping,
            relay: Some(relay),
        }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        let _ = self.relay.take().map(JoinHandle::join);
    }
}
