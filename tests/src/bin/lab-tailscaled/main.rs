//! A double of tailscaled, for a pod's container. The tunnel is real: it runs wireguard-go.
//!
//! It takes tailscaled's flags and configuration, joins the double of Headscale, routes and filters
//! as the lab's `tailscale` module describes, and serves a part of the LocalAPI. Like tailscaled, it
//! reads its key only once, and keeps its peers while the server is away.

mod client;
mod config;
mod local_api;
mod store;
mod tunnel;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use smartnat_tests::tailscale::{Hostinfo, Netmap};

use self::client::Server;
use self::config::Config;
use self::local_api::Backend;
use self::store::Store;
use self::tunnel::Tunnel;

const PAUSE: Duration = Duration::from_millis(300);

#[derive(Parser)]
struct Flags {
    #[arg(long)]
    tun: String,
    #[arg(long)]
    socket: PathBuf,
    #[arg(long)]
    config: PathBuf,
    /// `mem:` or `kube:SECRET`
    #[arg(long)]
    state: String,
    #[arg(long)]
    port: u16,
    #[arg(long, required = true)]
    no_logs_no_support: bool,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let config = Config::read(&flags.config)?;
    let server = Server::control(&config.server_url)?;
    let key = config.auth_key()?;
    let store = Store::open(&flags.state)?;
    let mut tunnel = Tunnel::start(&flags.tun, flags.port, &store.private_key, &config)?;
    let backend = Arc::new(Mutex::new(Backend::new(config.clone(), store)));
    local_api::listen(&flags.socket, backend.clone())?;

    let login = json!({"authKey": key, "name": config.hostname, "publicKey": tunnel.public_key});
    let id = loop {
        match server.call("POST", "/lab/register", &login) {
            Ok(id) => break serde_json::from_value(id)?,
            Err(error) => backend.lock().unwrap().login_error = Some(format!("{error:#}")),
        }
        thread::sleep(PAUSE);
    };
    let endpoint = SocketAddr::new(server.local_address()?, tunnel.port);
    loop {
        let hostinfo = Hostinfo {
            id,
            endpoint: Some(endpoint),
            routes: backend.lock().unwrap().store.routes.clone(),
            shields_up: config.shields_up,
        };
        if let Ok(netmap) = server.call("POST", "/lab/map", &json!(hostinfo)) {
            let netmap: Netmap = serde_json::from_value(netmap)?;
            tunnel.device.apply(&netmap);
            backend.lock().unwrap().netmap = Some(netmap);
        }
        thread::sleep(PAUSE);
    }
}
