//! What the double keeps, and what a test can do to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::keys::Key;
use super::node::Node;
use super::policy::{self, Policy};
use super::{Dialect, Exchange};
use crate::Site;

pub struct State {
    pub dialect: Dialect,
    /// While true, it closes every connection without an answer.
    pub is_down: bool,
    pub is_in_file_mode: bool,
    /// While false, the policy's `autoApprovers` approve nothing.
    pub auto_approves: bool,
    /// While false, nodes get no packet filter. They still see only the peers of their grants.
    pub filters_packets: bool,
    /// Each zone's resolvers, as `dns.nameservers.split` in Headscale's configuration.
    pub split_dns: BTreeMap<String, Vec<String>>,
    pub users: Vec<String>,
    pub api_keys: Vec<Key>,
    pub auth_keys: Vec<Key>,
    pub nodes: Vec<Node>,
    pub policy: Option<String>,
    pub exchanges: Vec<Exchange>,
    /// The site of the node `router`.
    pub(super) site: Option<Arc<Site>>,
    pub(super) last_node: u64,
}

impl State {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            is_down: false,
            is_in_file_mode: false,
            auto_approves: true,
            filters_packets: true,
            split_dns: BTreeMap::new(),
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

    /// As `headscale preauthkeys create --tags` does: the key admits one node.
    pub fn create_auth_key(&mut self, tags: &[&str]) -> String {
        let request = json!({"expiration": "2100-01-01T00:00:00Z", "aclTags": tags});
        let key = Key::new("auth", self.auth_keys.len() + 1, &request);
        self.auth_keys.push(key.clone());
        key.secret
    }

    /// Null while there is none.
    pub fn parsed_policy(&self) -> Value {
        let parse = |text| policy::parse(text).expect("it was checked");
        self.policy.as_deref().map_or(Value::Null, parse)
    }

    /// As `POST /api/v1/policy/check` does.
    pub fn check_policy(&self, text: &str) -> Result<(), String> {
        let named = Policy::read(&policy::parse(text)?)?.unique_users;
        let is_shared = |name: &&String| self.users.iter().filter(|it| it == name).count() > 1;
        match named.iter().find(is_shared) {
            Some(name) => Err(format!("multiple users found: {name}")),
            None => Ok(()),
        }
    }

    /// As `PUT /api/v1/policy` does.
    pub fn set_policy(&mut self, text: &str) -> Result<(), String> {
        self.check_policy(text)?;
        self.policy = Some(text.to_owned());
        self.auto_approve(|_| true);
        Ok(())
    }

    /// How many requests there have been like `PUT /api/v1/policy`.
    pub fn count(&self, request: &str) -> usize {
        let is_it = |it: &&Exchange| format!("{} {}", it.method, it.path) == request;
        self.exchanges.iter().filter(is_it).count()
    }

    pub(super) fn current_policy(&self) -> Policy {
        Policy::read(&self.parsed_policy()).expect("it was checked")
    }

    /// It never withdraws an approval.
    pub(super) fn auto_approve(&mut self, is_chosen: impl Fn(&Node) -> bool) {
        if !self.auto_approves {
            return;
        }
        let policy = self.current_policy();
        for node in self.nodes.iter_mut().filter(|it| is_chosen(it)) {
            for route in node.available.clone() {
                if !node.approved.contains(&route) && policy.approves(node, route) {
                    node.approved.push(route);
                    node.approved.sort();
                }
            }
        }
    }
}
