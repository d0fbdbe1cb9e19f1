//! The resources that a conversion makes.

use std::collections::{BTreeMap, HashSet};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::document::Document;
use super::upstream::Upstream;
use smartnat_api::meta::Key;
use smartnat_api::registry::KindSpec;
use smartnat_api::{API_VERSION, field, ingress};

pub const NEW_ADDRESS: &str = "the public address and port will come from an AddressPool";

/// Leaves room for a suffix within the 63 characters of an alias.
const MAX_STEM: usize = 56;
const MAX_NAME: usize = 253;

#[derive(Default)]
pub struct Output {
    resources: Vec<Value>,
    names: HashSet<(&'static str, Key)>,
    aliases: HashSet<Key>,
}

/// Where a resource comes from, and what it will be called if that name is free.
#[derive(Clone)]
pub struct Origin<'a> {
    pub object: &'a Document,
    key: Key,
    /// Without one, kubectl chooses the namespace, as it did for the source.
    has_namespace: bool,
    labels: BTreeMap<&'a str, &'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub deny: bool,
    pub cidr: IpNet,
}

impl Output {
    /// Returns the name that the resource got.
    pub fn add(&mut self, kind: &'static str, origin: &Origin, spec: Value) -> String {
        let key = free(&origin.key, MAX_NAME, |key| {
            self.names.insert((kind, key.clone()))
        });
        if key != origin.key {
            origin.object.peek().warn(&format!(
                "its {kind} is named {}, because {} is taken or too long",
                key.name, origin.key.name
            ));
        }
        let mut metadata = json!({"name": *key.name});
        if origin.has_namespace {
            metadata["namespace"] = json!(*key.namespace);
        }
        if !origin.labels.is_empty() {
            metadata["labels"] = json!(origin.labels);
        }
        let resource =
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec});
        self.resources.push(resource);
        key.name.to_string()
    }

    pub fn ingress(&mut self, origin: &Origin, annotations: Value, spec: Value) {
        self.add("Ingress", origin, spec);
        if let Some(resource) = self.resources.last_mut() {
            resource["apiVersion"] = ingress::API_VERSION.into();
            if annotations != json!({}) {
                resource["metadata"]["annotations"] = annotations;
            }
        }
    }

    /// `None` admits nobody.
    pub fn policy(&mut self, origin: &Origin, rules: Option<&[Rule]>) -> String {
        self.described_policy(origin, rules, None)
    }

    pub fn described_policy(
        &mut self,
        origin: &Origin,
        rules: Option<&[Rule]>,
        description: Option<String>,
    ) -> String {
        let rule = |cidr: &str, deny| {
            let action = if deny { "deny" } else { "allow" };
            json!({"action": action, "cidr": cidr})
        };
        let rules: Vec<_> = match rules {
            Some(rules) => (rules.iter().map(|it| rule(&it.cidr.to_string(), it.deny))).collect(),
            None => vec![rule("0.0.0.0/0", true), rule("::/0", true)],
        };
        let mut spec = json!({"rules": rules});
        if let Some(description) = description {
            spec["description"] = description.into();
        }
        self.add("IPPolicy", origin, spec)
    }

    /// Makes a policy that denies everyone, in place of a restriction that could not be converted.
    pub fn close(&mut self, kind: &str, origin: &Origin) -> String {
        let name = self.policy(&origin.suffixed("closed"), None);
        origin.object.peek().fail(&format!(
            "its {kind} admits nobody; correct the errors and convert again, \
             or write the rules in IPPolicy {name}"
        ));
        name
    }

    /// Keeps `reserve` from choosing an alias that the input uses.
    pub fn keep_alias(&mut self, alias: Key) {
        self.aliases.insert(alias);
    }

    /// Makes a TCPEndpoint, and returns its alias.
    pub fn reserve(&mut self, origin: &Origin) -> String {
        let wanted = origin.key.sibling(origin.key.name.replace('.', "-").into());
        let alias = free(&wanted, MAX_STEM, |key| self.aliases.insert(key.clone()));
        self.add("TCPEndpoint", origin, json!({"alias": *alias.name}));
        alias.name.to_string()
    }

    /// Call it after the source has been read in full: if that has an error, the Tunnel admits nobody.
    pub fn tunnel(
        &mut self,
        origin: &Origin,
        upstream: &Upstream,
        alias: Option<String>,
        mut policies: Vec<String>,
    ) {
        let mut spec = json!({"protocol": "tcp", "upstream": {"url": upstream.url()}});
        if let Some(alias) = alias {
            spec["portOrAlias"] = alias.into();
        }
        if origin.object.is_faulty() {
            policies.push(self.close("Tunnel", origin));
        }
        if !policies.is_empty() {
            spec["ipPolicies"] = policies.into();
        }
        self.add("Tunnel", origin, spec);
    }

    pub fn into_resources(self) -> Vec<Value> {
        self.resources
    }
}

impl<'a> Origin<'a> {
    /// With the object's own name, namespace and labels.
    pub fn of(object: &'a Document) -> Self {
        let metadata = object.peek().get("metadata");
        let labels = metadata.get("labels").entries().into_iter();
        Self {
            object,
            key: object.key.clone(),
            has_namespace: !metadata.get("namespace").is_empty(),
            labels: (labels.map(|(name, it)| (name, it.text().unwrap_or_default()))).collect(),
        }
    }

    /// A Tunnel must not be applied to another namespace than its upstream named.
    pub fn beside(object: &'a Document, is_qualified: bool) -> Self {
        let mut origin = Self::of(object);
        origin.has_namespace |= is_qualified;
        origin
    }

    pub fn elsewhere(object: &'a Document, key: Key) -> Self {
        Self {
            object,
            key,
            has_namespace: true,
            labels: BTreeMap::new(),
        }
    }

    /// For a resource that has no namespace.
    pub fn cluster_wide(object: &'a Document, name: &str) -> Self {
        Self {
            key: Key::new("", name),
            has_namespace: false,
            ..Self::of(object)
        }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn suffixed(&self, suffix: &str) -> Self {
        let name = format!("{}-{suffix}", self.key.name);
        Self {
            key: self.key.sibling(name.into()),
            ..self.clone()
        }
    }
}

/// Reports what smartnat would refuse in a new spec as errors of its `source`.
/// Returns whether it is valid.
pub fn check<S: KindSpec>(kind: &str, spec: &Value, source: &Document) -> bool {
    let metadata = json!({"name": *source.key.name, "namespace": *source.key.namespace});
    let errors = field::read(&json!({"metadata": metadata, "spec": spec}), S::read).1;
    for error in &errors {
        (source.peek()).fail(&format!("its {kind} would be invalid: {error}"));
    }
    errors.is_empty()
}

/// The first of `name`, `name-2`, `name-3`... that `claim` accepts.
fn free(wanted: &Key, limit: usize, mut claim: impl FnMut(&Key) -> bool) -> Key {
    let stem: String = wanted.name.chars().take(MAX_STEM).collect();
    let stem = stem.trim_end_matches(['-', '.']);
    let mut key = match wanted.name.len() > limit {
        true => wanted.sibling(stem.into()),
        false => wanted.clone(),
    };
    let mut number = 1;
    while !claim(&key) {
        number += 1;
        key = wanted.sibling(format!("{stem}-{number}").into());
    }
    key
}
