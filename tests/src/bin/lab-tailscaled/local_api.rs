//! The LocalAPI: the status, the preferences and the DNS configuration.

use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde_json::{Map, Value, json};
use smartnat_tests::http::{self, Message};
use smartnat_tests::tailscale::{Netmap, NetmapNode};

use crate::config::Config;
use crate::store::Store;

pub struct Backend {
    config: Config,
    pub store: Store,
    pub login_error: Option<String>,
    pub netmap: Option<Netmap>,
}

pub fn listen(socket: &Path, backend: Arc<Mutex<Backend>>) -> Result<()> {
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            if let Ok(request) = http::read(&stream) {
                let (status, body) = backend.lock().unwrap().answer(&request);
                let _ = http::respond(&stream, status, &body);
            }
        }
    });
    Ok(())
}

impl Backend {
    pub fn new(config: Config, store: Store) -> Self {
        Self {
            config,
            store,
            login_error: None,
            netmap: None,
        }
    }

    fn answer(&mut self, request: &Message) -> (u16, String) {
        if request.headers.get("host").map(String::as_str) != Some("local-tailscaled.sock") {
            return (403, "invalid localapi request".into());
        }
        let path = request.start[1].strip_prefix("/localapi/v0/");
        let body = match (request.start[0].as_str(), path) {
            ("GET", Some("status")) => self.status(),
            ("GET", Some("prefs")) => self.prefs(),
            ("PATCH", Some("prefs")) => match self.edit_prefs(&request.body) {
                Ok(()) => self.prefs(),
                Err(error) => return (400, json!({"Error": error.to_string()}).to_string()),
            },
            ("GET", Some("dns-config")) => match &self.netmap {
                Some(netmap) => dns_config(netmap),
                None => return (503, "no netmap".into()),
            },
            _ => return (404, "404 page not found".into()),
        };
        (200, body.to_string())
    }

    fn status(&self) -> Value {
        let Some(netmap) = &self.netmap else {
            let health = self.login_error.as_slice();
            return json!({"BackendState": "NoState", "Health": health, "Peer": null});
        };
        let peer = |it: &NetmapNode| (format!("nodekey:{}", it.id), node_status(it));
        let peers: Map<_, _> = netmap.peers.iter().map(peer).collect();
        json!({
            "BackendState": "Running",
            "TailscaleIPs": netmap.own.addresses,
            "Self": node_status(&netmap.own),
            "Peer": (!peers.is_empty()).then_some(peers),
        })
    }

    fn prefs(&self) -> Value {
        let (config, routes) = (&self.config, &self.store.routes);
        json!({
            "ControlURL": config.server_url,
            "Hostname": config.hostname,
            "RouteAll": config.accept_routes,
            "CorpDNS": config.accept_dns,
            "ShieldsUp": config.shields_up,
            "NetfilterMode": config.netfilter_mode as u8,
            "AdvertiseRoutes": (!routes.is_empty()).then_some(routes),
        })
    }

    fn edit_prefs(&mut self, body: &str) -> Result<()> {
        let edit: Value = serde_json::from_str(body)?;
        ensure!(!self.config.locked, "config file is locked");
        if edit["AdvertiseRoutesSet"] != true {
            return Ok(());
        }
        let routes: Option<Vec<String>> = serde_json::from_value(edit["AdvertiseRoutes"].clone())?;
        let routes = routes.unwrap_or_default();
        for route in &routes {
            let prefix: IpNet = route.parse()?;
            ensure!(prefix == prefix.trunc(), "route {route} has host bits");
        }
        self.store.set_routes(routes)
    }
}

fn node_status(node: &NetmapNode) -> Value {
    let mut status = json!({
        "ID": node.id.to_string(),
        "HostName": node.hostname,
        "DNSName": node.dns_name,
        "TailscaleIPs": node.addresses,
        "AllowedIPs": node.allowed_ips(true),
        "Online": node.is_online,
    });
    for (name, list) in [("Tags", &node.tags), ("PrimaryRoutes", &node.routes)] {
        if !list.is_empty() {
            status[name] = json!(list);
        }
    }
    status
}

/// `Routes` is left out while there are none.
fn dns_config(netmap: &Netmap) -> Value {
    let mut config = json!({"Proxied": true});
    for (zone, resolvers) in &netmap.split_dns {
        config["Routes"][zone] = resolvers.iter().map(|it| json!({"Addr": it})).collect();
    }
    config
}
