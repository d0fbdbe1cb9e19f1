//! The network around the node.
//!
//! ```text
//! sender ── wire ══ node
//! ```
//!
//! The sender's UDP socket wraps each frame in a datagram. XDP on the wire unwraps it and redirects
//! it into one of the node's two devices, so the node gets a raw frame and each contender pays for
//! its own skb. XDP on the wire also takes what the node sends, for checking.

use std::net::UdpSocket;
use std::path::Path;
use std::process;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{DevMap, MapData, RingBuf};
use aya::programs::{Xdp, XdpMode};
use smartnat_tests::Netns;

use super::frame::Frame;
use super::layout::{CLIENT_SIDE, ENVELOPE_HEADERS, FRAME_OFFSET, POD_SIDE, RECORD_HEADER};
use crate::site::Site;

pub const NODE_MACS: [[u8; 6]; 2] = [[2, 0, 0, 0, 1, 0], [2, 0, 0, 0, 1, 1]];
pub const WIRE_MACS: [[u8; 6]; 2] = [[2, 0, 0, 0, 2, 0], [2, 0, 0, 0, 2, 1]];
const FEED_MAC: &str = "02:00:00:00:03:00";

/// Arrays of two are indexed by side.
pub struct Rig {
    pub node: Netns,
    pub node_devices: [String; 2],
    pub wire: Netns,
    pub wire_devices: [String; 2],
    socket: UdpSocket,
    envelope: Vec<u8>,
    arrivals: RingBuf<MapData>,
    _programs: Ebpf,
}

impl Rig {
    pub fn new(site: Site, object: &Path) -> Result<Self> {
        let [sender, wire, node] = [(); 3].map(|()| Netns::new());
        let [node_devices, wire_devices] = [(); 2].map(|()| [unique_name(), unique_name()]);

        node.forward();
        let links = [
            (
                site.node_outside(),
                site.router_outside(),
                "default".to_owned(),
            ),
            (site.node_inside(), site.router_inside(), site.pod_network()),
        ];
        for (side, (address, router, network)) in links.into_iter().enumerate() {
            let (device, peer) = (&node_devices[side], &wire_devices[side]);
            node.veth(device, &wire, peer);
            node.ip(&format!(
                "link set {device} address {}",
                text(NODE_MACS[side])
            ));
            // Gives the device a receive ring also when it runs no XDP program.
            node.run(&format!("ethtool -K {device} gro on"));
            node.add_address(device, address, site.link_prefix_length());
            let mac = text(WIRE_MACS[side]);
            node.ip(&format!("neighbour add {router} lladdr {mac} dev {device}"));
            node.ip(&format!("route add {network} via {router}"));
        }

        sender.veth("eth0", &wire, "feed");
        sender.sysctl("net.ipv6.conf.eth0.disable_ipv6", "1");
        sender.ip("address add 192.0.2.1/30 dev eth0");
        sender.ip(&format!(
            "neighbour add 192.0.2.2 lladdr {FEED_MAC} dev eth0"
        ));
        let socket = sender.enter(|| UdpSocket::bind("192.0.2.1:0"))?;
        socket.connect("192.0.2.2:9")?;

        let [client, pod] = &wire_devices;
        let hooks = [
            ("inject", "feed"),
            ("client_sink", client),
            ("pod_sink", pod),
        ];
        let mut programs = attach(object, &wire, &wire_devices, &hooks)?;
        let arrivals = programs
            .take_map("ARRIVALS")
            .context("no map ARRIVALS")?
            .try_into()?;
        Ok(Self {
            node,
            node_devices,
            wire,
            wire_devices,
            socket,
            envelope: Vec::new(),
            arrivals,
            _programs: programs,
        })
    }

    /// Puts a frame into the receive ring of the node's device on `side`.
    pub fn send(&mut self, side: u8, frame: &Frame) -> Result<()> {
        self.envelope.clear();
        self.envelope.resize(FRAME_OFFSET - ENVELOPE_HEADERS, side);
        frame.write(&mut self.envelope);
        self.socket.send(&self.envelope)?;
        Ok(())
    }

    /// The next well-formed frame that the node sent, and the side that it came out on.
    pub fn receive(&mut self) -> Option<(u8, Frame)> {
        loop {
            let record = self.arrivals.next()?;
            let (&[side, length], bytes) = record.split_first_chunk::<RECORD_HEADER>()?;
            if let Some(frame) = Frame::read(&bytes[..length.into()]) {
                return Some((side, frame));
            }
        }
    }
}

/// Loads the rig's object, and attaches its programs until the result is dropped.
pub fn attach(
    object: &Path,
    netns: &Netns,
    ports: &[String; 2],
    hooks: &[(&str, &str)],
) -> Result<Ebpf> {
    netns.enter(|| {
        let mut ebpf = Ebpf::load_file(object)?;
        let mut map = DevMap::try_from(ebpf.map_mut("PORTS").context("no map PORTS")?)?;
        for side in [CLIENT_SIDE, POD_SIDE] {
            map.set(
                side.into(),
                netns.ifindex(&ports[usize::from(side)]),
                None,
                0,
            )?;
        }
        for (name, device) in hooks {
            let program = ebpf
                .program_mut(name)
                .with_context(|| format!("no program {name}"))?;
            let program: &mut Xdp = program.try_into()?;
            program.load()?;
            program.attach(device, XdpMode::Driver)?;
        }
        Ok(ebpf)
    })
}

/// Short enough to survive whole in the name of a kernel thread.
fn unique_name() -> String {
    static COUNT: AtomicU8 = AtomicU8::new(0);
    format!(
        "b{:06x}{:02x}",
        process::id(),
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

fn text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
