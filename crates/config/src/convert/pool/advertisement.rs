//! How a pool's addresses are announced. Other products may give a pool several advertisements.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::selector::{NODES, Selector};
use crate::convert::document::SourceField;
use crate::convert::input::Input;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    #[default]
    #[value(name = "Layer2")]
    Layer2,
    #[value(name = "BGP")]
    Bgp,
}

/// An empty set of nodes, interfaces or peers stands for all of them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Advertisement {
    pub method: Method,
    pub nodes: BTreeSet<Selector>,
    /// Regular expressions, of which one must match.
    pub interfaces: BTreeSet<String>,
    pub peers: BTreeSet<String>,
    pub communities: BTreeSet<String>,
    pub local_pref: Option<u32>,
}

impl Advertisement {
    pub fn by(method: Method) -> Self {
        Self {
            method,
            ..Self::default()
        }
    }

    /// One that announces what all of `list` do, and no more. If there is none, `pool` gets an
    /// error. Each advertisement comes with the name of its source.
    pub fn merge(list: &[(String, &Self)], pool: &SourceField) -> Option<Self> {
        let ((first, all), rest) = list.split_first()?;
        rest.iter().try_fold((*all).clone(), |all, (name, next)| {
            let merged = all.and(next);
            if merged.is_none() {
                pool.fail(&format!(
                    "{first} and {name} announce it differently, and an AddressPool is \
                     announced in one way; keep one of them for it"
                ));
            }
            merged
        })
    }

    /// Adds its fields to an AddressPool's spec. Reports to `pool`.
    pub fn write(&self, spec: &mut Value, input: &Input, pool: &SourceField) {
        spec["announce"] = match self.method {
            Method::Layer2 => "Layer2".into(),
            Method::Bgp => "BGP".into(),
        };
        let nodes = NODES.any_of(&Vec::from_iter(self.nodes.iter().cloned()), input, pool);
        if !nodes.selects_all() {
            spec["nodeSelector"] = nodes.to_json();
        }
        if !self.interfaces.is_empty() {
            let patterns: Vec<_> = self.interfaces.iter().map(String::as_str).collect();
            spec["interfaces"] = patterns.join("|").into();
        }
        for (name, list) in [("peers", &self.peers), ("communities", &self.communities)] {
            if !list.is_empty() {
                spec["bgp"][name] = json!(list);
            }
        }
        if let Some(preference) = self.local_pref {
            spec["bgp"]["localPref"] = preference.into();
        }
    }

    /// Possible if one covers the other, or if they differ in one list. Otherwise a node of one
    /// would announce to a peer, or on an interface, of the other.
    fn and(&self, other: &Self) -> Option<Self> {
        if (self.method, self.local_pref) != (other.method, other.local_pref) {
            return None;
        }
        let both = Self {
            nodes: either(&self.nodes, &other.nodes),
            interfaces: either(&self.interfaces, &other.interfaces),
            peers: either(&self.peers, &other.peers),
            communities: &self.communities | &other.communities,
            ..self.clone()
        };
        let differences = [
            self.nodes != other.nodes,
            self.interfaces != other.interfaces,
            self.peers != other.peers,
            self.communities != other.communities,
        ];
        let differences = differences.into_iter().filter(|it| *it).count();
        (differences <= 1 || both == *self || both == *other).then_some(both)
    }
}

/// A regular expression that matches only this name.
pub fn interface_pattern(name: &str) -> String {
    let escaped = name.chars().flat_map(|it| {
        let backslash = r"\.+*?()|[]{}^$".contains(it).then_some('\\');
        backslash.into_iter().chain([it])
    });
    format!("^{}$", escaped.collect::<String>())
}

fn either<T: Ord + Clone>(a: &BTreeSet<T>, b: &BTreeSet<T>) -> BTreeSet<T> {
    match a.is_empty() || b.is_empty() {
        true => BTreeSet::new(),
        false => a | b,
    }
}
