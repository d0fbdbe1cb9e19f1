//! The names that a policy has for nodes and addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::json::texts;
use crate::headscale::node::Node;

const TAILNET: [&str; 2] = ["100.64.0.0/10", "fd7a:115c:a1e0::/48"];

/// A group is read as its users, and a host as its prefix.
pub enum Alias {
    User(String),
    Tag(String),
    Members,
    Tagged,
    Prefix(IpNet),
    /// `*` as a source: the tailnet's ranges, and the approved routes.
    Tailnet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Source,
    Destination,
    /// The owner of a tag, or the approver of a route.
    Owner,
    /// The member of a group.
    Member,
}

impl Alias {
    /// A node with tags belongs to no user.
    pub fn names(&self, node: &Node) -> bool {
        match self {
            Self::User(name) => node.tags.is_empty() && node.user.as_ref() == Some(name),
            Self::Tag(tag) => node.tags.contains(tag),
            Self::Members => node.tags.is_empty(),
            Self::Tagged => !node.tags.is_empty(),
            Self::Prefix(_) | Self::Tailnet => false,
        }
    }

    pub fn resolve(&self, nodes: &[Node]) -> Vec<IpNet> {
        match self {
            Self::Prefix(prefix) => vec![*prefix],
            Self::Tailnet => {
                let routes = nodes.iter().flat_map(Node::routes);
                let subnets = routes.filter(|it| it.prefix_len() > 0);
                subnets
                    .chain(TAILNET.into_iter().flat_map(prefix))
                    .collect()
            }
            _ => {
                let named = nodes.iter().filter(|it| self.names(it));
                named.flat_map(Node::own_prefixes).collect()
            }
        }
    }
}

/// Groups, tags and hosts must be defined in `policy`. A user need not exist.
pub fn read(policy: &Value, names: &[&str], place: Place) -> Result<Vec<Alias>, String> {
    let mut all = Vec::new();
    for name in names {
        all.extend(read_one(policy, name, place)?);
    }
    Ok(all)
}

pub fn everything() -> Vec<Alias> {
    let both = ["0.0.0.0/0", "::/0"].into_iter().flat_map(prefix);
    both.map(Alias::Prefix).collect()
}

/// A prefix or a bare address.
pub fn prefix(text: &str) -> Option<IpNet> {
    let address = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(address)
}

pub fn check_tag(tag: &str) -> Result<(), String> {
    match tag.strip_prefix("tag:") {
        Some(name) if name.starts_with(|it: char| it.is_ascii_alphabetic()) => Ok(()),
        _ => Err(format!("{tag:?} must start with 'tag:' and a letter")),
    }
}

fn read_one(policy: &Value, name: &str, place: Place) -> Result<Vec<Alias>, String> {
    use Place::{Destination, Member, Source};
    let is_rule = matches!(place, Source | Destination);
    let name = if is_rule { name.trim() } else { name };
    let defined = |section: &str, what: &str| {
        let found = policy[section].get(name);
        found.ok_or_else(|| format!("{what} not found: {name:?}"))
    };
    let alias = match (name, place) {
        _ if name.contains('@') => Alias::User(name.strip_suffix('@').unwrap_or(name).into()),
        (_, Member) => return Err(format!("a username must contain @, got: {name:?}")),
        _ if name.starts_with("group:") => {
            return read(policy, &texts(defined("groups", "group")?)?, Member);
        }
        _ if name.starts_with("tag:") => {
            check_tag(name)?;
            defined("tagOwners", "tag")?;
            Alias::Tag(name.into())
        }
        _ if !is_rule => return Err(format!("invalid owner or approver: {name:?}")),
        ("*", Source) => Alias::Tailnet,
        ("*", _) | ("autogroup:danger-all", Source) => return Ok(everything()),
        ("autogroup:member", _) => Alias::Members,
        ("autogroup:tagged", _) => Alias::Tagged,
        ("autogroup:self" | "autogroup:internet", Destination) => return Ok(Vec::new()),
        _ => match prefix(name) {
            Some(prefix) => Alias::Prefix(prefix),
            None if name.contains(':') => return Err(format!("invalid alias here: {name:?}")),
            None => {
                let address = defined("hosts", "host")?.as_str().and_then(prefix);
                Alias::Prefix(address.expect("hosts are checked first"))
            }
        },
    };
    Ok(vec![alias])
}
