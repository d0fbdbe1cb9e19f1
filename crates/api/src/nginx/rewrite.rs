//! `rewrite-target`.

use serde_json::json;
use smartnat_policy::Document;

use super::reply;
use super::rules::{Rules, action};

pub fn target(text: &str) -> Result<String, String> {
    let is_group = |after: &str| after.starts_with(|it| matches!(it, '1'..='9'));
    if reply::is_absolute(text) {
        Err("is a redirect; use temporal-redirect, or a TrafficPolicy with redirect".into())
    } else if !text.split('$').skip(1).all(is_group) {
        Err("has a variable other than $1 to $9; use a TrafficPolicy with url-rewrite".into())
    } else if !text.starts_with(['/', '$'])
        || text.contains(|it: char| it.is_whitespace() || it.is_control())
    {
        Err("is not a path; write one like /$2".into())
    } else {
        Ok(text.to_owned())
    }
}

/// A target that equals the path rewrites nothing, which many Ingresses with `/` for both rely on.
pub fn document(path: &str, target: &str) -> Result<Option<Document>, String> {
    let path = if path.is_empty() { "/" } else { path };
    if path == target {
        return Ok(None);
    }
    let mut rules = Rules::default();
    let config = json!({"from": format!("(?i){path}"), "to": target});
    rules.on_request([], [action("rewrite-path", config)]);
    // It names no Secret, so it needs no namespace.
    Ok(rules
        .check("rewrite-target", "")?
        .map(|(document, _)| document))
}
