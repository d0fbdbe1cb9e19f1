//! Changes to the headers of requests and responses.

use std::collections::BTreeSet;

use http::HeaderName;
use http::header::HOST;
use serde_json::json;
use smartnat_policy::HOP_BY_HOP;

use super::rules::{Rules, action};
use super::settings::entries;
use super::template::Template;
use crate::field::quote;

/// What `add_header` applies to without `always`.
const SUCCESSES: [u16; 10] = [200, 201, 204, 206, 301, 302, 303, 304, 307, 308];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Headers {
    request: Changes,
    response: Changes,
    /// The request headers that are set to their own value.
    kept: BTreeSet<String>,
}

/// All removals come before all additions.
#[derive(Debug, Default, PartialEq, Eq)]
struct Changes {
    removed: BTreeSet<String>,
    added: Vec<Addition>,
}

#[derive(Debug, PartialEq, Eq)]
struct Addition {
    name: String,
    value: Template,
    is_always: bool,
}

impl Headers {
    /// An empty value removes the header.
    pub fn set_request(&mut self, name: &str, value: Template) {
        if !name.contains('_') && value.is(&format!("$http_{}", name.replace('-', "_"))) {
            self.kept.insert(name.into());
        } else {
            self.request.set(name, value);
        }
    }

    pub fn hide_unless_set(&mut self, name: &str) {
        if !self.kept.contains(name) {
            self.request.removed.insert(name.into());
        }
    }

    /// An empty value removes the header.
    pub fn set_response(&mut self, name: &str, value: Template) {
        self.response.set(name, value);
    }

    /// Removes only what the upstream sent.
    pub fn hide_response(&mut self, name: &str) {
        self.response.removed.insert(name.into());
    }

    pub fn add_response(&mut self, name: &str, value: Template, is_always: bool) {
        match name {
            // A second one would only confuse the client.
            "content-type" => self.response.set(name, value),
            _ => self.response.add(name, value, is_always),
        }
    }

    pub fn changes_responses(&self) -> bool {
        self.response != Changes::default()
    }

    pub fn translate_request(&self, rules: &mut Rules) {
        self.request.translate("request", rules);
    }

    /// Call it before any rule that answers, since the answer gets these headers too.
    pub fn translate_response(&self, rules: &mut Rules) {
        self.response.translate("response", rules);
    }
}

impl Changes {
    fn set(&mut self, name: &str, value: Template) {
        self.removed.insert(name.into());
        self.added.retain(|it| it.name != name);
        self.add(name, value, true);
    }

    fn add(&mut self, name: &str, value: Template, is_always: bool) {
        if value.constant() != Some("") {
            let name = name.into();
            self.added.push(Addition {
                name,
                value,
                is_always,
            });
        }
    }

    /// Variables are read first, since nginx's describe the request as the client sent it.
    fn translate(&self, side: &str, rules: &mut Rules) {
        let (mut variables, mut changes) = (Vec::new(), Vec::new());
        if !self.removed.is_empty() {
            changes.push((
                vec![],
                action("remove-headers", json!({"headers": self.removed})),
            ));
        }
        for Addition {
            name,
            value,
            is_always,
        } in &self.added
        {
            let (mut conditions, mut text) = (Vec::new(), value.render());
            if !is_always {
                conditions.push(format!("res.status_code in {SUCCESSES:?}"));
            }
            if value.constant().is_none() {
                let variable = format!("nginx_{side}_{}", variables.len());
                variables.push(json!({&variable: text}));
                // nginx sends no header whose value is empty.
                conditions.push(format!("vars.{variable} != ''"));
                text = format!("${{vars.{variable}}}");
            }
            changes.push((
                conditions,
                action("add-headers", json!({"headers": {name: text}})),
            ));
        }
        if !variables.is_empty() {
            rules.on_request([], [action("set-vars", json!({"vars": variables}))]);
        }
        for (conditions, action) in changes {
            rules.add(&format!("on_http_{side}"), conditions, [action]);
        }
    }
}

/// In lower case.
pub fn name(text: &str) -> Result<String, String> {
    let name = HeaderName::try_from(text)
        .ok()
        .filter(|_| !text.contains(['*', '$']));
    match name {
        None => Err(format!(
            "has {}, which is not the name of one header; write it out",
            quote(text)
        )),
        Some(name) if name == HOST || HOP_BY_HOP.contains(&name.as_str()) => Err(format!(
            "changes {name}, which the edge sets itself; remove that"
        )),
        Some(name) => Ok(name.to_string()),
    }
}

pub fn names(text: &str) -> Result<Vec<String>, String> {
    entries(text).map(name).collect()
}

/// A value of several lines is folded into one.
pub fn value(text: &str) -> Result<Template, String> {
    let lines = text.split(['\r', '\n']).map(str::trim);
    let line = Vec::from_iter(lines.filter(|it| !it.is_empty())).join(" ");
    match line.bytes().all(|it| matches!(it, b'\t' | b' '..=b'~')) {
        true => Template::parse(&line),
        false => Err("has a header that is not printable ASCII; remove or percent-encode the other characters".into()),
    }
}
