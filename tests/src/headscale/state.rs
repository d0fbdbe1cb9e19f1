//! What the double keeps, and what a test can do to it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Dialect, Exchange};
use crate::{Site, WireGuard};

pub struct State {
    pub dialect: Dialect,
    /// While true, it closes every connection without an answer.
    pub is_down: bool,
    pub is_in_file_mode: bool,
    pub users: Vec<String>,
    pub api_keys: Vec<Key>,
    pub auth_keys: Vec<Key>,
    pub nodes: Vec<Node>,
    pub policy: Option<String>,
    pub exchanges: Vec<Exchange>,
    /// The site of the node `router`, and where it listens.
    pub(super) site: Option<(Arc<Site>, String)>,
    last_node: u64,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub id: usize,
    pub secret: String,
    pub expires: Timestamp,
    /// The body of the request that made it.
    pub request: Value,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub id: u64,
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub tags: Vec<String>,
    pub available: Vec<IpNet>,
    pub approved: Vec<IpNet>,
    pub key: Option<usize>,
    pub(super) last_seen: Option<Instant>,
}

impl Key {
    /// A key without an expiration has already expired. Its prefix has hyphens, as a real one may.
    pub(super) fn new(kind: &str, id: usize, request: &Value) -> Self {
        let random = |length| {
            (0..length)
                .map(|_| fastrand::alphanumeric())
                .collect::<String>()
        };
        let expires = request["expiration"]
            .as_str()
            .and_then(|it| it.parse().ok());
        Self {
            id,
            secret: format!("hskey-{kind}-{}-{}--{}", random(3), random(7), random(64)),
            expires: expires.unwrap_or(Timestamp::UNIX_EPOCH),
            request: request.clone(),
        }
    }

    pub fn is_alive(&self) -> bool {
        self.expires > Timestamp::now()
    }

    pub fn expire(&mut self) {
        self.expires = Timestamp::now();
    }

    pub(super) fn masked(&self) -> String {
        format!("{}***", &self.secret[..self.secret.len() - 64])
    }
}

impl State {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            is_down: false,
            is_in_file_mode: false,
            users: vec!["admin".into()],
            api_keys: Vec::new(),
            auth_keys: Vec::new(),
            nodes: Vec::new(),
            policy: None,
            exchanges: Vec::new(),
            site: None,
            last_node: 1,
        }
    }

    /// As `headscale apikeys create` does.
    pub fn create_api_key(&mut self) -> String {
        let request = json!({"expiration": "2100-01-01T00:00:00Z"});
        let key = Key::new("api", self.api_keys.len() + 1, &request);
        self.api_keys.push(key.clone());
        key.secret
    }

    /// Adds node 1. Each route comes with whether it is approved.
    pub fn add_router(&mut self, site: &Arc<Site>, host: IpAddr, routes: &[(&str, bool)]) {
        let parse = |(route, _): &(&str, bool)| route.parse::<IpNet>().expect("a prefix");
        self.nodes.push(Node {
            id: 1,
            name: "router".into(),
            addresses: Site::ROUTER
                .map(|it| it.parse().expect("an address"))
                .into(),
            tags: vec!["tag:router".into()],
            available: routes.iter().map(parse).collect(),
            approved: routes.iter().filter(|it| it.1).map(parse).collect(),
            ..Node::default()
        });
        self.site = Some((site.clone(), format!("{host}:{}", WireGuard::PORT)));
    }

    /// Admits a node, which gets the key's tags and new addresses.
    pub fn register(&mut self, secret: &str, name: &str) -> Result<Node, String> {
        let key = self.auth_keys.iter().find(|key| key.secret == secret);
        let key = key.filter(|it| it.is_alive()).ok_or("authkey expired")?;
        let is_used = self.nodes.iter().any(|node| node.key == Some(key.id));
        if is_used && key.request["reusable"] != true {
            return Err("authkey already used".into());
        }
        self.last_node += 1;
        let id = self.last_node;
        let is_taken = self.nodes.iter().any(|node| node.name == name);
        let addresses = [format!("100.64.0.{id}"), format!("fd7a:115c:a1e0::{id:x}")];
        let node = Node {
            id,
            name: if is_taken {
                format!("{name}-{id}")
            } else {
                name.into()
            },
            addresses: addresses.map(|it| it.parse().expect("an address")).into(),
            tags: serde_json::from_value(key.request["aclTags"].clone()).unwrap_or_default(),
            key: Some(key.id),
            ..Node::default()
        };
        self.nodes.push(node.clone());
        Ok(node)
    }

    /// How many requests there have been like `PUT /api/v1/policy`.
    pub fn count(&self, request: &str) -> usize {
        let is_it = |it: &&Exchange| format!("{} {}", it.method, it.path) == request;
        self.exchanges.iter().filter(is_it).count()
    }
}
