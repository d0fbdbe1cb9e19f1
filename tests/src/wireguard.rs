//! A real encrypted TUN device, from wireguard-go. Like tailscaled's, it has TSO and GRO.

use std::fs;
use std::net::IpAddr;
use std::process::Command;

use crate::{Folder, Netns, Process, Run};

/// wireguard-go puts its control socket in `/run`, so it gets a private `/run`.
const START: &str = "mount -t tmpfs run /run && exec wireguard-go -f tailscale0";

/// The device goes when this is dropped.
pub struct WireGuard {
    pub public_key: String,
    pub netns: Netns,
    process: Process,
    _files: Folder,
}

impl WireGuard {
    pub const DEVICE: &str = "tailscale0";
    pub const PORT: u16 = 41641;

    pub fn start(netns: &Netns, addresses: &[IpAddr]) -> Self {
        let files = Folder::scratch();
        let mut command = netns.command("unshare");
        command.args(["--mount", "sh", "-c", START]);
        let mut process = Process::spawn(command, &files.join("wireguard.log"));
        let socket = format!("/proc/{}/root/run/wireguard/tailscale0.sock", process.id());
        // Until it has its own /run, that path leads to the machine's.
        process.wait_until("the device exists", || {
            let links = netns.ip("link show");
            links.contains(Self::DEVICE).then_some(()).ok_or(links)
        });
        process.wait_until("wireguard-go listens", || fs::metadata(&socket));
        let features = netns.run(&format!("ethtool --show-features {}", Self::DEVICE));
        assert!(
            features.contains("tcp-segmentation-offload: on"),
            "this wireguard-go has no TUN offloads; `cargo xtask setup` installs one that has"
        );

        let (secret, secret_file) = (Command::new("wg").arg("genkey").run(), files.join("key"));
        fs::write(&secret_file, &secret).expect("write the key");
        let public_key = Command::new("wg").arg("pubkey").input(&secret).run();
        let setup = format!(
            "listen-port {} private-key {}",
            Self::PORT,
            secret_file.display()
        );
        let device = Self {
            public_key: public_key.trim().to_owned(),
            netns: netns.clone(),
            process,
            _files: files,
        };
        device.set(&setup);
        netns.ip(&format!("link set {} mtu 1280 up", Self::DEVICE));
        for &address in addresses {
            let length = if address.is_ipv4() { 32 } else { 128 };
            netns.add_address(Self::DEVICE, address, length);
        }
        device
    }

    /// `wg set DEVICE`, with arguments that are split at spaces.
    #[track_caller]
    pub fn set(&self, arguments: &str) {
        let mut command = self.command_beside("wg");
        command.args(["set", Self::DEVICE]);
        command.args(arguments.split_whitespace()).run();
    }

    /// A command that sees the device and its control socket.
    pub(crate) fn command_beside(&self, program: &str) -> Command {
        let mut command = self.netns.command("nsenter");
        command.arg(format!("--mount=/proc/{}/ns/mnt", self.process.id()));
        command.arg(program);
        command
    }
}

/// A subnet router on a tailnet, and a host behind it whose link takes 1,500 bytes.
pub struct Site {
    pub router: WireGuard,
    pub host: Netns,
}

impl Site {
    /// The router's own addresses on the tailnet.
    pub const ROUTER: [&str; 2] = ["100.64.0.1", "fd7a:115c:a1e0::1"];
    pub const HOST: [&str; 2] = ["10.200.0.5", "2001:db8:200::5"];

    /// `netns` becomes the router.
    pub fn start(netns: &Netns) -> Self {
        let host = Self::host_behind(netns);
        let router = WireGuard::start(netns, &Self::ROUTER.map(parse));
        for range in ["100.64.0.0/10", "fd7a:115c:a1e0::/48"] {
            netns.ip(&format!("route add {range} dev {}", WireGuard::DEVICE));
        }
        Self { router, host }
    }

    pub fn host_behind(netns: &Netns) -> Netns {
        let host = Netns::new();
        netns.forward();
        netns.veth("lan0", &host, "eth0");
        let gateways = [("10.200.0.1", 24), ("2001:db8:200::1", 64)];
        for (address, (gateway, length)) in Self::HOST.into_iter().zip(gateways) {
            netns.add_address("lan0", parse(gateway), length);
            host.add_address("eth0", parse(address), length);
            host.ip(&format!("route add default via {gateway}"));
        }
        host
    }
}

fn parse(address: &str) -> IpAddr {
    address.parse().expect("an address")
}
