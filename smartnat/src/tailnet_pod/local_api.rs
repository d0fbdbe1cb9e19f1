//! Asks tailscaled about its node. The API is not stable, so every field may be missing.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use serde_json::Value;
use smartnat_api::tailnet::status::NodeReport;
use smartnat_tailnet::text::excerpt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY: usize = 64 << 20;
const MAX_WARNINGS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub state: String,
    pub health: Vec<String>,
    pub id: String,
    pub addresses: Vec<IpAddr>,
    peers: Vec<Peer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Peer {
    name: String,
    addresses: Vec<IpAddr>,
    routes: Vec<IpNet>,
}

impl Node {
    pub fn down(why: String) -> Self {
        Self {
            state: "Down".into(),
            health: vec![why],
            ..Self::default()
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == NodeReport::RUNNING
    }

    /// Takes a whole MagicDNS name, or its first label.
    pub fn resolve(&self, name: &str) -> Vec<IpAddr> {
        let is_it = |peer: &&Peer| peer.name == name || peer.name.split('.').next() == Some(name);
        let peer = self.peers.iter().find(is_it);
        peer.map(|it| it.addresses.clone()).unwrap_or_default()
    }

    /// An exit node's routes do not count, since none is ever chosen.
    pub fn has_route(&self, address: IpAddr) -> bool {
        let covers = |route: &IpNet| route.prefix_len() > 0 && route.contains(&address);
        let leads = |it: &Peer| it.addresses.contains(&address) || it.routes.iter().any(covers);
        self.is_running() && self.peers.iter().any(leads)
    }

    fn read(status: &Value) -> Self {
        let text = |value: &Value| excerpt(value.as_str().unwrap_or_default());
        let peers = status["Peer"].as_object().into_iter().flatten();
        let peers = peers.map(|(_, peer)| Peer {
            name: text(&peer["DNSName"]).trim_end_matches('.').to_lowercase(),
            addresses: list(&peer["TailscaleIPs"]),
            routes: [list(&peer["AllowedIPs"]), list(&peer["PrimaryRoutes"])].concat(),
        });
        let health = status["Health"].as_array().into_iter().flatten();
        Self {
            state: text(&status["BackendState"]),
            health: health.take(MAX_WARNINGS).map(text).collect(),
            id: text(&status["Self"]["ID"]),
            addresses: list(&status["TailscaleIPs"]),
            peers: peers.collect(),
        }
    }
}

pub async fn poll(socket: PathBuf, node: watch::Sender<Node>) {
    loop {
        let answer = call(&socket, Method::GET, "status", None).await;
        let new = match answer {
            Ok(status) => Node::read(&status),
            Err(error) => Node::down(format!("cannot ask tailscaled: {error:#}")),
        };
        node.send_if_modified(|old| new != std::mem::replace(old, new.clone()));
        sleep(PAUSE).await;
    }
}

pub async fn call(
    socket: &Path,
    method: Method,
    route: &str,
    body: Option<Value>,
) -> Result<Value> {
    let request = Request::builder()
        .method(method)
        .uri(format!("/localapi/v0/{route}"))
        .header(HOST, "local-tailscaled.sock")
        .body(body.map(|it| it.to_string()).unwrap_or_default())?;
    (timeout(TIMEOUT, exchange(socket, request)).await).context("no answer")?
}

async fn exchange(socket: &Path, request: Request<String>) -> Result<Value> {
    let stream = UnixStream::connect(socket).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // The connection ends when `sender` is dropped, and its errors surface in the answer.
    let answer = async move {
        let answer = sender.send_request(request).await?;
        ensure!(
            answer.status().is_success(),
            "it answers {}",
            answer.status()
        );
        let body = Limited::new(answer.into_body(), MAX_BODY).collect().await;
        let body = body.map_err(|error| anyhow!(error))?.to_bytes();
        Ok(serde_json::from_slice(&body)?)
    };
    tokio::join!(answer, connection).0
}

pub fn list<T: FromStr>(value: &Value) -> Vec<T> {
    let items = value.as_array().into_iter().flatten();
    items.filter_map(|it| it.as_str()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_and_routes_are_found_among_odd_fields() {
        let node = Node::read(&json!({
            "BackendState": "Running",
            "TailscaleIPs": null,
            "Peer": {
                "a": {"DNSName": "DB.ts.example.", "TailscaleIPs": ["100.64.0.9", 7]},
                "b": {"AllowedIPs": ["0.0.0.0/0", "nonsense"], "PrimaryRoutes": ["192.0.2.0/28"]},
                "c": null,
            },
        }));
        let db = IpAddr::from([100, 64, 0, 9]);
        for name in ["db", "db.ts.example"] {
            assert_eq!(node.resolve(name), [db]);
        }
        assert!(node.resolve("db.other.example").is_empty());
        let addresses = [db, [192, 0, 2, 5].into(), [192, 0, 2, 99].into()];
        assert_eq!(addresses.map(|it| node.has_route(it)), [true, true, false]);
        assert!(!Node::read(&json!([])).is_running());
    }
}
