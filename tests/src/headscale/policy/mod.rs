//! The double's reading of a policy: what it rejects, approves and grants.
//!
//! Field names must have their documented case, although Headscale takes any. It reads no `ssh`,
//! `nodeAttrs`, `tests`, `app` or `via`. `autogroup:self` and `autogroup:internet` match nothing.

mod alias;
mod json;
mod ports;

use ipnet::IpNet;
use serde_json::Value;

use self::alias::{Alias, Place};
pub use self::json::parse;
use self::json::{entries, fields, items, texts};
use super::node::Node;
use crate::tailscale::Ports;

const SECTIONS: [&str; 11] = [
    "groups",
    "hosts",
    "tagOwners",
    "acls",
    "grants",
    "nodeAttrs",
    "autoApprovers",
    "ssh",
    "tests",
    "sshTests",
    "randomizeClientPort",
];

#[derive(Default)]
pub struct Policy {
    /// Names that two users must not share. Headscale does not ask that of those in grants.
    pub unique_users: Vec<String>,
    grants: Vec<Access<Alias>>,
    route_approvers: Vec<(IpNet, Vec<Alias>)>,
    exit_approvers: Vec<Alias>,
}

/// What one grant allows.
pub struct Access<T = IpNet> {
    pub sources: Vec<T>,
    pub destinations: Vec<T>,
    pub ports: Vec<Ports>,
}

impl Policy {
    /// A policy with neither `acls` nor `grants` allows everything.
    pub fn read(json: &Value) -> Result<Self, String> {
        fields(json, &SECTIONS)?;
        let mut policy = Self::default();
        policy.read_definitions(json)?;
        for acl in items(&json["acls"])? {
            policy.read_acl(json, acl)?;
        }
        for grant in items(&json["grants"])? {
            policy.read_grant(json, grant)?;
        }
        if json["acls"].is_null() && json["grants"].is_null() {
            policy.grants.push(Access {
                sources: alias::everything(),
                destinations: alias::everything(),
                ports: ports::of_grant("*")?,
            });
        }
        policy.read_approvers(json)?;
        Ok(policy)
    }

    pub fn approves(&self, node: &Node, route: IpNet) -> bool {
        let has_node = |approvers: &[Alias]| approvers.iter().any(|it| it.names(node));
        if route.prefix_len() == 0 {
            return has_node(&self.exit_approvers);
        }
        (self.route_approvers.iter()).any(|(prefix, it)| prefix.contains(&route) && has_node(it))
    }

    pub fn accesses(&self, nodes: &[Node]) -> Vec<Access> {
        let resolve = |aliases: &[Alias]| aliases.iter().flat_map(|it| it.resolve(nodes)).collect();
        let access = |grant: &Access<Alias>| Access {
            sources: resolve(&grant.sources),
            destinations: resolve(&grant.destinations),
            ports: grant.ports.clone(),
        };
        self.grants.iter().map(access).collect()
    }

    fn read_definitions(&mut self, json: &Value) -> Result<(), String> {
        for (group, members) in entries(&json["groups"])? {
            if !group.starts_with("group:") {
                return Err(format!("group must start with 'group:', got: {group:?}"));
            }
            self.read_unique(json, &texts(members)?, Place::Member)?;
        }
        for (host, address) in entries(&json["hosts"])? {
            if host.contains(['@', ':']) || address.as_str().and_then(alias::prefix).is_none() {
                return Err(format!("invalid host {host:?}"));
            }
        }
        for (tag, owners) in entries(&json["tagOwners"])? {
            alias::check_tag(tag)?;
            self.read_unique(json, &texts(owners)?, Place::Owner)?;
        }
        Ok(())
    }

    fn read_acl(&mut self, json: &Value, acl: &Value) -> Result<(), String> {
        if acl["action"] != "accept" {
            return Err(format!("action={} is not supported", acl["action"]));
        }
        for target in texts(&acl["dst"])? {
            let (name, ranges) = target.rsplit_once(':').ok_or("dst must have a port")?;
            let name = name.trim_matches(['[', ']']);
            let access = Access {
                sources: self.read_unique(json, &texts(&acl["src"])?, Place::Source)?,
                destinations: self.read_unique(json, &[name], Place::Destination)?,
                ports: ports::of(acl["proto"].as_str().unwrap_or_default(), ranges)?,
            };
            self.grants.push(access);
        }
        Ok(())
    }

    fn read_grant(&mut self, json: &Value, grant: &Value) -> Result<(), String> {
        fields(grant, &["src", "dst", "ip", "app", "via"])?;
        let (sources, destinations) = (texts(&grant["src"])?, texts(&grant["dst"])?);
        let ports = texts(&grant["ip"])?.into_iter().map(ports::of_grant);
        let ports = ports.collect::<Result<Vec<_>, _>>()?.concat();
        if ports.is_empty() && entries(&grant["app"])?.is_empty() {
            return Err("a grant needs ip or app".into());
        }
        let mut prefixes = destinations.iter().filter_map(|it| alias::prefix(it));
        if let Some(all) = prefixes.find(|it| it.prefix_len() == 0) {
            return Err(format!("dst \"{all}\": use \"*\" or autogroup:internet"));
        }
        self.grants.push(Access {
            sources: alias::read(json, &sources, Place::Source)?,
            destinations: alias::read(json, &destinations, Place::Destination)?,
            ports,
        });
        Ok(())
    }

    fn read_approvers(&mut self, json: &Value) -> Result<(), String> {
        let section = &json["autoApprovers"];
        fields(section, &["routes", "exitNode"])?;
        for (route, names) in entries(&section["routes"])? {
            let prefix = (route.parse()).map_err(|_| format!("{route:?} is not a prefix"))?;
            let approvers = self.read_unique(json, &texts(names)?, Place::Owner)?;
            self.route_approvers.push((prefix, approvers));
        }
        self.exit_approvers =
            self.read_unique(json, &texts(&section["exitNode"])?, Place::Owner)?;
        Ok(())
    }

    fn read_unique(
        &mut self,
        json: &Value,
        names: &[&str],
        place: Place,
    ) -> Result<Vec<Alias>, String> {
        let aliases = alias::read(json, names, place)?;
        for alias in &aliases {
            if let Alias::User(name) = alias {
                self.unique_users.push(name.clone());
            }
        }
        Ok(aliases)
    }
}
