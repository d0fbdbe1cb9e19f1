//! wireguard-go, and the netfilter rules of a subnet router.

use std::process::{self, Command};
use std::{fs, thread};

use anyhow::Result;
use smartnat_tests::tailscale::{Device, Host};
use smartnat_tests::{Run, eventually};

use crate::config::{Config, NetfilterMode};

const FOLDER: &str = "/var/run/wireguard";

pub struct Container;

pub struct Tunnel {
    pub device: Device<Container>,
    pub public_key: String,
    pub port: u16,
}

impl Host for Container {
    fn command(&self, program: &str) -> Command {
        Command::new(program)
    }
}

impl Tunnel {
    /// The process ends with its device.
    pub fn start(tun: &str, port: u16, private_key: &str, config: &Config) -> Result<Self> {
        let socket = format!("{FOLDER}/{tun}.sock");
        let _ = fs::remove_file(&socket);
        let mut daemon = Command::new("wireguard-go").args(["-f", tun]).spawn()?;
        thread::spawn(move || {
            let _ = daemon.wait();
            process::exit(1)
        });
        eventually("wireguard-go listens", || fs::metadata(&socket));
        let key = format!("{FOLDER}/{tun}.key");
        fs::write(&key, private_key)?;
        Container.run(&format!(
            "wg set {tun} private-key {key} listen-port {port}"
        ));
        let device = Device::new(Container, tun, config.accept_routes);
        if config.netfilter_mode == NetfilterMode::On {
            Command::new("nft").arg(masquerade(tun)).run();
        }
        let show = |what| Container.run(&format!("wg show {tun} {what}"));
        // It picks a port only once it has seen the device come up.
        let port = eventually("wireguard-go has a port", || {
            show("listen-port").trim().parse::<std::num::NonZeroU16>()
        });
        Ok(Self {
            device,
            public_key: show("public-key").trim().to_owned(),
            port: port.get(),
        })
    }
}

fn masquerade(tun: &str) -> String {
    format!(
        "add table inet tailscale
        delete table inet tailscale
        add table inet tailscale
        add chain inet tailscale postrouting {{ type nat hook postrouting priority srcnat; }}
        add rule inet tailscale postrouting iifname {tun} masquerade"
    )
}
