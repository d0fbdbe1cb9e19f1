//! A double of tailscaled, for a pod's container. The tunnel is real: it runs wireguard-go.
//!
//! It takes tailscaled's flags and configuration, joins the double of Headscale, routes as
//! tailscaled does, and serves the LocalAPI's status. Like tailscaled, it reads its key only once,
//! and keeps its peers while the server is away. It has no packet filter.

use std::net::TcpStream;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};
use smartnat_tests::{Run, eventually, http};

const PAUSE: Duration = Duration::from_millis(300);
/// Some of those that tailscaled knows. It refuses any other.
const FIELDS: [&str; 8] = [
    "Version",
    "ServerURL",
    "AuthKey",
    "Hostname",
    "acceptRoutes",
    "acceptDNS",
    "NetfilterMode",
    "ShieldsUp",
];

#[derive(Parser)]
struct Flags {
    #[arg(long)]
    tun: String,
    #[arg(long)]
    socket: PathBuf,
    #[arg(long)]
    config: PathBuf,
    #[arg(long, value_parser = ["mem:"])]
    state: String,
    #[arg(long)]
    port: u16,
    #[arg(long, required = true)]
    no_logs_no_support: bool,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let config: Value = serde_json::from_slice(&fs::read(&flags.config)?)?;
    let mut fields = config.as_object().context("not an object")?.keys();
    ensure!(
        fields.all(|it| FIELDS.contains(&it.as_str())),
        "unknown field"
    );
    ensure!(config["Version"] == "alpha0" && config["acceptRoutes"] == true);
    let server = text(&config["ServerURL"]).trim_start_matches("http://");
    let key = text(&config["AuthKey"]).strip_prefix("file:");
    let key = fs::read_to_string(key.context("the key is not in a file")?)?;

    let status = Arc::new(Mutex::new(
        json!({"BackendState": "NeedsLogin", "Peer": null}),
    ));
    let _ = fs::remove_file(&flags.socket);
    let (listener, shown) = (UnixListener::bind(&flags.socket)?, status.clone());
    thread::spawn(move || serve(&listener, &shown));
    let (tun, public_key) = (&flags.tun, start_tunnel(&flags)?);

    let request = json!({"authKey": key, "hostname": config["Hostname"], "publicKey": public_key});
    let node = loop {
        match post(server, "register", &request) {
            Ok(node) => break node,
            Err(error) => status.lock().unwrap()["Health"] = json!([error.to_string()]),
        }
        thread::sleep(PAUSE);
    };
    for address in texts(&node["addresses"]) {
        let flag = if address.contains(':') { "nodad" } else { "" };
        run(&format!("ip address add {address} dev {tun} {flag}"));
    }
    let mut router = Value::Null;
    loop {
        if let Ok(mut map) = post(server, "map", &node) {
            reroute(tun, &router, &map["router"]);
            router = map["router"].take();
            *status.lock().unwrap() = json!({
                "BackendState": "Running",
                "TailscaleIPs": node["addresses"],
                "Self": {"ID": node["id"].to_string()},
                "Peer": router.get("status").map(|it| json!({"nodekey:router": it})),
            });
        }
        thread::sleep(PAUSE);
    }
}

/// Returns the public key. The process ends with its device.
fn start_tunnel(Flags { tun, port, .. }: &Flags) -> Result<String> {
    let mut daemon = Command::new("wireguard-go").args(["-f", tun]).spawn()?;
    thread::spawn(move || {
        let _ = daemon.wait();
        process::exit(1)
    });
    let socket = format!("/var/run/wireguard/{tun}.sock");
    eventually("wireguard-go listens", || fs::metadata(&socket));
    let secret = run("wg genkey");
    fs::write("/key", &secret)?;
    run(&format!(
        "wg set {tun} private-key /key listen-port {port} fwmark 0x80000"
    ));
    run(&format!("ip link set {tun} mtu 1280 up"));
    for family in ["-4", "-6"] {
        for rule in [
            "pref 5210 fwmark 0x80000/0xff0000 lookup 254",
            "pref 5270 lookup 52",
        ] {
            // After a restart they are there already.
            let mut ip = Command::new("ip");
            ip.args([family, "rule", "add"])
                .args(rule.split(' '))
                .outcome();
        }
    }
    Ok(run(&format!("wg show {tun} public-key")).trim().to_owned())
}

fn reroute(tun: &str, old: &Value, new: &Value) {
    if old == new {
        return;
    }
    let [before, after] = [old, new].map(|it| texts(&it["status"]["AllowedIPs"]));
    let peer = match new {
        Value::Null => format!("{} remove", text(&old["publicKey"])),
        _ => {
            let (key, endpoint) = (text(&new["publicKey"]), text(&new["endpoint"]));
            format!("{key} endpoint {endpoint} allowed-ips {}", after.join(","))
        }
    };
    run(&format!("wg set {tun} peer {peer}"));
    for (verb, these, but) in [("add", &after, &before), ("del", &before, &after)] {
        for route in these.iter().filter(|it| !but.contains(it)) {
            run(&format!("ip route {verb} {route} dev {tun} table 52"));
        }
    }
}

fn serve(listener: &UnixListener, status: &Mutex<Value>) {
    for stream in listener.incoming().flatten() {
        let Ok(request) = http::read(&stream) else {
            continue;
        };
        let host = request.headers.get("host").map(String::as_str);
        let _ = match (host, request.start[1].as_str()) {
            (Some("local-tailscaled.sock"), "/localapi/v0/status") => {
                http::respond(&stream, 200, &status.lock().unwrap().to_string())
            }
            _ => http::respond(&stream, 403, "invalid localapi request"),
        };
    }
}

fn post(server: &str, route: &str, body: &Value) -> Result<Value> {
    let stream = TcpStream::connect_timeout(&server.parse()?, Duration::from_secs(3))?;
    http::write(
        &stream,
        &format!("POST /lab/{route} HTTP/1.1"),
        &body.to_string(),
    )?;
    let answer = http::read(&stream)?;
    ensure!(answer.start[1] == "200", "{}", answer.body);
    Ok(serde_json::from_str(&answer.body)?)
}

fn run(line: &str) -> String {
    let mut words = line.split_whitespace();
    Command::new(words.next().unwrap()).args(words).run()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(text).collect()
}
