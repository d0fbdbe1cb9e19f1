//! Builds a traffic policy.

use serde_json::{Map, Value, json};
use smartnat_policy::{Dialect, Document, Needs};

/// A variable with 32 random digits. A policy that reads it gets a first rule that sets it.
pub const REQUEST_ID: &str = "vars.nginx_request_id";

#[derive(Default)]
pub struct Rules(Map<String, Value>);

impl Rules {
    pub fn on_connect(&mut self, actions: impl IntoIterator<Item = Value>) {
        self.add("on_tcp_connect", [], actions);
    }

    /// The actions run if all conditions hold.
    pub fn on_request(
        &mut self,
        conditions: impl IntoIterator<Item = String>,
        actions: impl IntoIterator<Item = Value>,
    ) {
        self.add("on_http_request", conditions, actions);
    }

    pub fn add(
        &mut self,
        phase: &str,
        conditions: impl IntoIterator<Item = String>,
        actions: impl IntoIterator<Item = Value>,
    ) {
        let (conditions, actions) = (Vec::from_iter(conditions), Vec::from_iter(actions));
        if actions.is_empty() {
            return;
        }
        let mut rule = json!({"actions": actions});
        if !conditions.is_empty() {
            rule["expressions"] = conditions.into();
        }
        if let Value::Array(rules) = self.0.entry(phase).or_insert(json!([])) {
            rules.push(rule);
        }
    }

    /// `None` if there are no rules.
    pub fn check(self, origin: &str, namespace: &str) -> Result<Option<(Document, Needs)>, String> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut rules = Value::Object(self.0);
        if rules.to_string().contains(REQUEST_ID)
            && let Some(Value::Array(on_request)) = rules.get_mut("on_http_request")
        {
            let digits = "${rand.int(1000000000000000, 9999999999999999)}".repeat(2);
            let config = json!({"vars": [{"nginx_request_id": digits}]});
            on_request.insert(0, json!({"actions": [action("set-vars", config)]}));
        }
        let checked = Document::check(origin, Dialect::Generated, namespace, &rules);
        checked.map(Some).map_err(|errors| {
            let first = errors
                .first()
                .map(|it| format!("{}: {}", it.path, it.message));
            format!(
                "the policy made from {origin} is refused at {}",
                first.unwrap_or_default()
            )
        })
    }
}

pub fn action(kind: &str, config: Value) -> Value {
    json!({"type": kind, "config": config})
}

/// A user's text as a string in an expression.
pub fn cel_string(text: &str) -> String {
    let mut quoted = String::from('\'');
    for character in text.chars() {
        match character {
            '\'' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_control() => quoted += &format!("\\u{:04x}", u32::from(character)),
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}
