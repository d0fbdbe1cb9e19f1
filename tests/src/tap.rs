//! Sends frames that no socket would, and hears those that no socket does.

use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{
    AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType, bind, sendto, setsockopt,
    socket, sockopt,
};
use socket2::Socket;

use crate::{Ip, Lab, Netns};

/// One end of a link: in the standard lab, the client's end of its link to the node.
pub struct Tap {
    socket: Socket,
    device: LinkAddr,
    node: [u8; 6],
}

impl Tap {
    pub fn new(lab: &Lab) -> Self {
        Self::toward(&lab.client, Lab::PEER, lab.node.mac(Lab::OUTSIDE))
    }

    /// One on any device, whose packets go to this MAC.
    pub fn toward(netns: &Netns, device: &str, node: [u8; 6]) -> Self {
        Self::open(netns, device, node, None)
    }

    /// One that also keeps the frames that others send on this device.
    pub fn listening(netns: &Netns, device: &str) -> Self {
        let tap = Self::open(netns, device, [0xff; 6], Some(SockProtocol::EthAll));
        bind(tap.socket.as_raw_fd(), &tap.device).expect("bind a packet socket");
        setsockopt(&tap.socket, sockopt::RcvBufForce, &(8 << 20)).expect("enlarge its buffer");
        tap.socket.set_nonblocking(true).expect("make it poll");
        tap
    }

    fn open(netns: &Netns, name: &str, node: [u8; 6], hears: Option<SockProtocol>) -> Self {
        netns.enter(|| {
            let mut devices = getifaddrs()
                .unwrap()
                .filter(|found| found.interface_name == name);
            let device = devices.find_map(|found| found.address?.as_link_addr().copied());
            let flags = SockFlag::SOCK_CLOEXEC;
            let socket = socket(AddressFamily::Packet, SockType::Raw, flags, hears);
            Self {
                socket: socket.expect("open a packet socket").into(),
                device: device.unwrap_or_else(|| panic!("there is no device {name}")),
                node,
            }
        })
    }

    pub fn own(&self) -> [u8; 6] {
        self.device.addr().expect("an Ethernet device")
    }

    pub fn frame(&self, ip: &Ip) -> Vec<u8> {
        ip.frame(self.node, self.own())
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

    /// Waits so long, and returns what a [listening](Self::listening) tap has heard since the last call.
    pub fn received_within(&self, time: Duration) -> Vec<Vec<u8>> {
        thread::sleep(time);
        let (mut frames, mut buffer) = (Vec::new(), [0; 2048]);
        loop {
            match (&self.socket).read(&mut buffer) {
                Ok(length) if buffer[6..12] != self.own() => frames.push(buffer[..length].to_vec()),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return frames,
                Err(error) => panic!("cannot read a frame: {error}"),
            }
        }
    }
}
