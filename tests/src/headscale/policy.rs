//! The double's reading of a policy: what it rejects, approves, and lets a node see.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::state::State;

const SECTIONS: [&str; 7] = [
    "groups",
    "hosts",
    "tagOwners",
    "acls",
    "grants",
    "autoApprovers",
    "ssh",
];

impl State {
    /// Null while there is none.
    pub fn parsed_policy(&self) -> Value {
        (self.policy.as_deref()).map_or(Value::Null, |it| parse(it).expect("it was checked"))
    }

    pub(super) fn check_policy(&self, text: &str) -> Result<Value, String> {
        let policy = parse(text)?;
        let sections = policy.as_object().ok_or("parsing policy: not an object")?;
        if let Some(name) = sections.keys().find(|it| !SECTIONS.contains(&it.as_str())) {
            return Err(format!("unknown field \"{name}\""));
        }
        let mut sources = items(&policy["grants"]).flat_map(|it| texts(&it["src"]));
        if let Some(tag) =
            sources.find(|it| it.starts_with("tag:") && policy["tagOwners"][it].is_null())
        {
            return Err(format!("tag not found: \"{tag}\""));
        }
        let is_shared = |name: &&String| self.users.iter().filter(|it| it == name).count() > 1;
        match (self.users.iter().filter(is_shared)).find(|it| text.contains(&format!("{it}@"))) {
            Some(name) => Err(format!("multiple users found: {name}")),
            None => Ok(policy.clone()),
        }
    }

    pub(super) fn set_policy(&mut self, text: &str) -> Result<(), String> {
        let policy = self.check_policy(text)?;
        self.policy = Some(text.to_owned());
        for (prefix, approvers) in policy["autoApprovers"]["routes"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let prefix: IpNet = prefix.parse().map_err(|_| "not a prefix")?;
            for node in &mut self.nodes {
                if texts(approvers).any(|it| node.tags.iter().any(|tag| tag == it)) {
                    let within = node.available.iter().filter(|it| prefix.contains(*it));
                    let new: Vec<_> = within.filter(|it| !node.approved.contains(it)).collect();
                    node.approved.extend(new);
                }
            }
        }
        Ok(())
    }

    /// A grant for one address brings the whole route that holds it. A policy with neither `acls`
    /// nor `grants` allows everything.
    pub(super) fn router_as_seen_by(&self, tags: &[String]) -> Option<Value> {
        let (site, endpoint) = self.site.as_ref()?;
        let router = self.nodes.iter().find(|node| node.id == 1)?;
        let policy = self.parsed_policy();
        let is_open = policy["acls"].is_null() && policy["grants"].is_null();
        let is_ours =
            |grant: &&Value| texts(&grant["src"]).any(|it| tags.iter().any(|tag| tag == it));
        let granted = items(&policy["grants"])
            .filter(is_ours)
            .flat_map(|it| texts(&it["dst"]));
        let granted: Vec<IpNet> = granted.filter_map(|it| it.parse().ok()).collect();
        let is_granted = |route: &&IpNet| {
            is_open
                || granted
                    .iter()
                    .any(|it| it.contains(*route) || route.contains(it))
        };
        let own: Vec<_> = router.addresses.iter().copied().map(IpNet::from).collect();
        own.iter().chain(&router.approved).find(is_granted)?;
        let routes = own.iter().chain(router.approved.iter().filter(is_granted));
        Some(json!({
            "publicKey": site.router.public_key,
            "endpoint": endpoint,
            "status": {
                "DNSName": "router.tailnet.example.com.",
                "TailscaleIPs": router.addresses,
                "AllowedIPs": routes.map(ToString::to_string).collect::<Value>(),
            },
        }))
    }
}

fn parse(text: &str) -> Result<Value, String> {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|it| it.to_string())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}
