//! How nodes join, and get their names, addresses and routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;

use super::node::{Node, Owner};
use super::state::State;
use crate::{Site, WireGuard};

impl State {
    #[track_caller]
    pub fn node(&mut self, id: u64) -> &mut Node {
        self.find_node(id).expect("the node exists")
    }

    /// Adds an online node that has no tunnel. Each route comes with whether it is approved.
    pub fn add_node(&mut self, name: &str, owner: Owner, routes: &[(&str, bool)]) -> Node {
        let node = self.create_node(name, owner);
        set_routes(node, routes);
        node.stays_online = true;
        node.clone()
    }

    /// Adds node 1, which has no packet filter and takes every node for a peer.
    pub fn add_router(&mut self, site: &Arc<Site>, host: IpAddr, routes: &[(&str, bool)]) {
        let mut router = Node {
            id: 1,
            name: "router".into(),
            given_name: "router".into(),
            addresses: addresses(1),
            tags: vec!["tag:router".into()],
            public_key: site.router.public_key.clone(),
            endpoint: Some((host, WireGuard::PORT).into()),
            stays_online: true,
            ..Node::default()
        };
        set_routes(&mut router, routes);
        self.site = Some(site.clone());
        (self.nodes.iter()).for_each(|it| self.introduce_to_router(it));
        self.nodes.insert(0, router);
    }

    /// Admits a new machine without a tunnel, which gets the key's tags and new addresses.
    pub fn register(&mut self, secret: &str, name: &str) -> Result<Node, String> {
        self.register_machine(secret, name, "")
    }

    /// A known machine keeps its id, addresses, given name and tags, whatever tags the key has.
    /// Its key may be used, expired or empty, but not unknown.
    pub fn register_machine(
        &mut self,
        secret: &str,
        name: &str,
        public_key: &str,
    ) -> Result<Node, String> {
        let is_it = |it: &&Node| !public_key.is_empty() && it.public_key == public_key;
        let known = self.nodes.iter().find(is_it).map(|it| it.id);
        let key = self
            .auth_keys
            .iter()
            .find(|it| it.secret == secret && !it.is_deleted);
        let key = key.cloned();
        let node = match (known, &key) {
            (Some(id), _) if key.is_some() || secret.is_empty() => self.node(id),
            (_, None) => return Err("auth-key not found".into()),
            (_, Some(key)) if !key.is_alive() => return Err("authkey expired".into()),
            (_, Some(key)) if key.is_used => return Err("authkey already used".into()),
            (_, Some(key)) => {
                let tags = key.request["aclTags"].as_array().into_iter().flatten();
                let tags: Vec<_> = tags.filter_map(|it| it.as_str()).collect();
                self.create_node(name, Owner::Tags(&tags))
            }
        };
        node.name = name.into();
        node.key = key.as_ref().map(|it| it.id).or(node.key);
        let id = node.id;
        if let Some(key) = key {
            self.auth_keys[key.id - 1].is_used = key.request["reusable"] != true;
        }
        Ok(self.admit(id, public_key))
    }

    /// As a node does when its routes change. Only a change makes the server approve any.
    pub fn advertise(&mut self, id: u64, routes: &[impl AsRef<str>]) {
        let routes: Vec<_> = routes.iter().map(|it| prefix(it.as_ref())).collect();
        if self.node(id).available != routes {
            self.node(id).available = routes;
            self.auto_approve(|it| it.id == id);
        }
    }

    /// Admits a machine without a key, as a login in a browser does.
    pub(crate) fn log_in(&mut self, name: &str, owner: Owner, public_key: &str) -> Node {
        let id = self.create_node(name, owner).id;
        self.admit(id, public_key)
    }

    pub(super) fn find_node(&mut self, id: u64) -> Option<&mut Node> {
        self.nodes.iter_mut().find(|it| it.id == id)
    }

    fn admit(&mut self, id: u64, public_key: &str) -> Node {
        self.auto_approve(|it| it.id == id);
        let node = self.node(id);
        node.public_key = public_key.into();
        node.endpoint = None;
        node.registrations += 1;
        let node = node.clone();
        self.introduce_to_router(&node);
        node
    }

    fn introduce_to_router(&self, node: &Node) {
        if let Some(site) = self.site.as_ref().filter(|_| !node.public_key.is_empty()) {
            let (key, [v4, v6]) = (&node.public_key, [0, 1].map(|i| node.addresses[i]));
            (site.router).set(&format!("peer {key} allowed-ips {v4},{v6}"));
        }
    }

    fn create_node(&mut self, name: &str, owner: Owner) -> &mut Node {
        self.last_node += 1;
        let mut node = Node {
            id: self.last_node,
            name: name.into(),
            given_name: self.free_name(name),
            addresses: addresses(self.last_node),
            ..Node::default()
        };
        match owner {
            Owner::User(user) => node.user = Some(user.into()),
            Owner::Tags(tags) => node.tags = tags.iter().map(ToString::to_string).collect(),
        }
        let new_user = node.user.clone().filter(|it| !self.users.contains(it));
        self.users.extend(new_user);
        self.nodes.push(node);
        self.node(self.last_node)
    }

    /// The hostname as a DNS label, with the lowest suffix that makes it unique.
    fn free_name(&self, hostname: &str) -> String {
        let mut label = hostname.to_lowercase().replace(['.', '_', ' ', '@'], "-");
        label.retain(|it| it.is_ascii_alphanumeric() || it == '-');
        label.truncate(63);
        let label = match label.trim_matches('-') {
            "" => "node",
            label => label,
        };
        let numbered = (1..=self.nodes.len()).map(|number| format!("{label}-{number}"));
        let mut names = [label.to_owned()].into_iter().chain(numbered);
        let free = names.find(|name| self.nodes.iter().all(|it| it.given_name != *name));
        free.expect("there are more names than nodes")
    }
}

fn addresses(id: u64) -> Vec<IpAddr> {
    let id = u16::try_from(id).expect("a small tailnet");
    let [high, low] = id.to_be_bytes();
    let v6 = Ipv6Addr::new(0xfd7a, 0x115c, 0xa1e0, 0, 0, 0, 0, id);
    vec![Ipv4Addr::new(100, 64, high, low).into(), v6.into()]
}

fn set_routes(node: &mut Node, routes: &[(&str, bool)]) {
    node.available = routes.iter().map(|it| prefix(it.0)).collect();
    let approved = routes.iter().filter(|it| it.1);
    node.approved = approved.map(|it| prefix(it.0)).collect();
}

fn prefix(text: &str) -> IpNet {
    text.parse().expect("a prefix")
}
