//! Sends frames that no socket would.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{AddressFamily, LinkAddr, MsgFlags, SockFlag, SockType, sendto, socket};

use crate::{Ip, Lab};

/// The client's end of its link to the node.
pub struct Tap {
    socket: OwnedFd,
    device: LinkAddr,
    node: [u8; 6],
    own: [u8; 6],
}

impl Tap {
    pub fn new(lab: &Lab) -> Self {
        let (socket, device) = lab.client.enter(|| {
            let mut peers = getifaddrs()
                .unwrap()
                .filter(|found| found.interface_name == Lab::PEER);
            let device = peers.find_map(|found| found.address?.as_link_addr().copied());
            let socket = socket(
                AddressFamily::Packet,
                SockType::Raw,
                SockFlag::SOCK_CLOEXEC,
                None,
            );
            (
                socket.expect("open a packet socket"),
                device.expect("the client has its device"),
            )
        });
        Self {
            socket,
            device,
            node: lab.node.mac(Lab::OUTSIDE),
            own: lab.client.mac(Lab::PEER),
        }
    }

    pub fn frame(&self, ip: &Ip) -> Vec<u8> {
        ip.frame(self.node, self.own)
    }

    pub fn send(&self, ip: &Ip) {
        self.send_frame(&self.frame(ip));
    }

    /// A full queue loses the frame, as a wire would.
    pub fn send_frame(&self, frame: &[u8]) {
        match sendto(
            self.socket.as_raw_fd(),
            frame,
            &self.device,
            MsgFlags::empty(),
        ) {
            Ok(_) | Err(nix::Error::ENOBUFS) => {}
            Err(error) => panic!("cannot send a frame: {error}"),
        }
    }
}
