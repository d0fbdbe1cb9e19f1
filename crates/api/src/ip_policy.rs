//! `IPPolicy`: reusable rules about clients' addresses.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::details::PolicyDetails;
use super::field::Field;
use super::kind::Kind;
use super::{schema, values};

const MAX_RULES: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub description: Option<String>,
    pub rules: Arc<Rules>,
}

/// Hashes in constant time, so that a long list is a cheap key.
#[derive(Debug, PartialEq, Eq)]
pub struct Rules {
    digest: u64,
    /// Sorted.
    pub list: Box<[(IpNet, Action)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    Allow,
    Deny,
}

impl Spec {
    pub fn read(root: &Field) -> Option<Self> {
        let spec = root.get("spec").required("give rules");
        spec.closed(&["rules", "description"]).then_some(())?;
        let rules = spec.get("rules");
        let rules = rules.required("add a rule, since a policy without one admits nobody");
        let rules = rules.items(MAX_RULES).into_iter().filter_map(read_rule);
        Some(Self {
            rules: Arc::new(Rules::new(rules.collect())),
            description: spec.get("description").text(),
        })
    }

    pub fn to_json(&self) -> Value {
        let rules = self.rules.list.iter().map(|(cidr, action)| {
            let action = match action {
                Action::Allow => "allow",
                Action::Deny => "deny",
            };
            json!({"cidr": cidr.to_string(), "action": action})
        });
        let mut spec = json!({});
        spec["rules"] = rules.collect();
        if let Some(description) = &self.description {
            spec["description"] = json!(description);
        }
        spec
    }
}

impl Rules {
    pub fn new(mut list: Vec<(IpNet, Action)>) -> Self {
        list.sort_unstable();
        list.dedup();
        let mut hasher = DefaultHasher::new();
        list.hash(&mut hasher);
        Self {
            digest: hasher.finish(),
            list: list.into(),
        }
    }
}

impl Hash for Rules {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

fn read_rule(item: Field) -> Option<(IpNet, Action)> {
    let item = item.required("write it like {cidr: 198.51.100.0/24, action: allow}");
    item.closed(&["cidr", "action"]).then_some(())?;
    let cidr = item.get("cidr").required("give a prefix");
    let action = item.get("action").required("write allow or deny");
    let action = action.parse(|text| match text.to_ascii_lowercase().as_str() {
        "allow" => Ok(Action::Allow),
        "deny" => Ok(Action::Deny),
        _ => Err("is not an action; write allow or deny".into()),
    });
    cidr.parse(values::prefix).zip(action)
}

pub fn definition() -> Value {
    let mut cidr = schema::prefix("A prefix, or one address.");
    // The longest prefix there is. With more, the API server finds the rule too costly.
    cidr["maxLength"] = 49.into();
    let rule = json!({
        "cidr": cidr,
        "action": schema::word("allow or deny.", "['allow', 'deny']", "is not an action; write allow or deny"),
    });
    let spec = json!({
        "description": {
            "description": "A note for people, which kubectl get shows.",
            "type": "string",
            "maxLength": 255,
        },
        "rules": {
            "description": "Deny wins over allow. With an allow rule, only what is allowed is \
                admitted; with only deny rules, everything else is. No rules admit nobody.",
            "type": "array",
            "maxItems": MAX_RULES,
            "items": schema::object("One rule.", &["cidr", "action"], rule),
        },
    });
    schema::definition::<PolicyDetails>(
        Kind::IpPolicy,
        "Rules about clients' addresses, for the Mappings and Tunnels of one namespace.",
        schema::object("Who is admitted.", &[], spec),
        &[
            ("Rules", "integer", ".status.ruleCount"),
            ("Users", "integer", ".status.userCount"),
            ("Description", "string", ".spec.description"),
        ],
    )
}
