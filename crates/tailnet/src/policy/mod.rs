//! Adds the egresses to a base policy, and leaves every rule and comment of the base as it is.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;
use smartnat_api::field::quote;
use smartnat_api::tailnet::Policy;
use smartnat_api::tailnet::egress::{Host, Target};
use smartnat_api::tailnet::status::Generated;

use super::headscale::Node;
use super::text::sha256;

/// JSON with comments and trailing commas, and nothing else.
const HUJSON: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};
/// Where nodes have their own addresses.
const NODE_RANGES: [&str; 2] = ["100.64.0.0/10", "fd7a:115c:a1e0::/48"];

#[derive(Debug)]
pub struct Rendered {
    pub text: String,
    pub hash: String,
    pub generated: Generated,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Invalid(String),
    /// Headscale lets everyone reach everything under such a base, and would stop at the first grant.
    AllowsEverything,
}

/// `egresses` holds each tag with its targets, and `nodes` must be all of the tailnet's.
pub fn render<'a>(
    base: &str,
    settings: &Policy,
    egresses: impl IntoIterator<Item = (&'a str, &'a [Target])>,
    nodes: &[Node],
) -> Result<Rendered, Refusal> {
    let document = CstRootNode::parse(base, &HUJSON).map_err(|it| invalid(it.to_string()))?;
    let root = document.object_value();
    let root = root.ok_or_else(|| invalid("it must be an object, in {braces}".into()))?;
    refuse_repeats(&root.clone().into())?;
    if member(&root, "acls")?.is_none_or(|it| is_null(&it))
        && member(&root, "grants")?.is_none_or(|it| is_null(&it))
    {
        return Err(Refusal::AllowsEverything);
    }
    // `grants` is rendered even if it stays empty, since a policy without it may allow everything.
    let grants = section(&root, "grants", CstInputValue::Array(Vec::new()))?.as_array();
    let grants = grants.ok_or_else(|| invalid("grants must be a list".into()))?;

    let mut generated = Generated::default();
    let mut routed = BTreeSet::new();
    for (tag, targets) in egresses {
        let owners = object(&root, "tagOwners")?;
        if owners.get(tag).is_none() {
            owners.append(tag, list(&settings.tag_owners));
            generated.tags += 1;
        }
        for target in targets {
            let addresses = addresses(&target.host, nodes);
            // A name that no node has yet.
            if addresses.is_empty() {
                continue;
            }
            let prefixes: Vec<_> = addresses.iter().copied().map(IpNet::from).collect();
            grants.append(CstInputValue::Object(vec![
                ("src".into(), list(&[tag])),
                ("dst".into(), list(&prefixes)),
                (
                    "ip".into(),
                    list(&[format!("{}:{}", target.protocol, target.port)]),
                ),
            ]));
            generated.grants += 1;
            routed.extend(prefixes.into_iter().filter(|it| !is_node(it.addr(), nodes)));
        }
    }
    for prefix in routed {
        let routes = object(&object(&root, "autoApprovers")?, "routes")?;
        generated.routes += u32::from(approve(&routes, prefix, &settings.route_approvers)?);
    }

    let text = document.to_string();
    let hash = hash(&text).ok_or_else(|| invalid("it is not JSON with comments".into()))?;
    Ok(Rendered {
        text,
        hash,
        generated,
    })
}

/// The same for two texts that differ only in comments, spacing and the order of keys.
pub fn hash(policy: &str) -> Option<String> {
    let mut value = parse(policy)?;
    value.sort_all_objects();
    Some(sha256(&value.to_string()))
}

/// The tags that a policy defines.
pub fn tags(policy: &str) -> BTreeSet<String> {
    let policy = parse(policy).unwrap_or_default();
    let sections = policy.as_object().into_iter().flatten();
    let owners = sections.filter(|(name, _)| is_same_name(name, "tagOwners"));
    let tags = owners
        .filter_map(|(_, owners)| owners.as_object())
        .flatten();
    tags.map(|(tag, _)| tag.clone()).collect()
}

pub fn addresses(host: &Host, nodes: &[Node]) -> Vec<IpAddr> {
    match host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            let label = name.split('.').next();
            let node = nodes.iter().find(|node| Some(&*node.given_name) == label);
            node.map(|it| it.ip_addresses.clone()).unwrap_or_default()
        }
    }
}

fn is_node(address: IpAddr, nodes: &[Node]) -> bool {
    let mut ranges = NODE_RANGES.iter().filter_map(|it| it.parse::<IpNet>().ok());
    ranges.any(|range| range.contains(&address))
        || nodes.iter().any(|it| it.ip_addresses.contains(&address))
}

/// Returns whether the base lacked any of the approvers.
fn approve(routes: &CstObject, prefix: IpNet, approvers: &[String]) -> Result<bool, Refusal> {
    // IPv6 has many spellings, and Headscale refuses a prefix that is there twice.
    let is_same = |it: &CstObjectProp| it.decoded_name().is_some_and(|it| it.parse() == Ok(prefix));
    let Some(entry) = routes.properties().into_iter().find(is_same) else {
        routes.append(&prefix.to_string(), list(approvers));
        return Ok(true);
    };
    let known = entry.array_value();
    let known =
        known.ok_or_else(|| invalid(format!("the approvers of {prefix} must be a list")))?;
    let text = |node: CstNode| node.as_string_lit()?.decoded_value().ok();
    let present: Vec<_> = known.elements().into_iter().filter_map(text).collect();
    let missing: Vec<_> = approvers
        .iter()
        .filter(|it| !present.contains(it))
        .collect();
    for &approver in &missing {
        known.append(CstInputValue::String(approver.clone()));
    }
    Ok(!missing.is_empty())
}

fn parse(policy: &str) -> Option<Value> {
    jsonc_parser::parse_to_serde_value(policy, &HUJSON).ok()
}

/// Headscale's decoder ignores case, `_` and `-` in the names of fields.
fn is_same_name(written: &str, name: &str) -> bool {
    written.replace(['_', '-'], "").eq_ignore_ascii_case(name)
}

fn member(parent: &CstObject, name: &str) -> Result<Option<CstObjectProp>, Refusal> {
    let matches = |it: &CstObjectProp| it.decoded_name().is_some_and(|it| is_same_name(&it, name));
    let mut found = parent.properties().into_iter().filter(matches);
    match (found.next(), found.next()) {
        (first, None) => Ok(first),
        _ => Err(invalid(format!("{name} is given twice; join the two"))),
    }
}

fn is_null(member: &CstObjectProp) -> bool {
    (member.value()).is_none_or(|value| value.as_null_keyword().is_some())
}

/// The member's value, which becomes `empty` if it is missing or null.
fn section(parent: &CstObject, name: &str, empty: CstInputValue) -> Result<CstNode, Refusal> {
    let member = match member(parent, name)? {
        Some(member) if is_null(&member) => {
            member.set_value(empty);
            member
        }
        Some(member) => member,
        None => parent.append(name, empty),
    };
    (member.value()).ok_or_else(|| invalid(format!("{name} has no value")))
}

fn object(parent: &CstObject, name: &str) -> Result<CstObject, Refusal> {
    let value = section(parent, name, CstInputValue::Object(Vec::new()))?;
    (value.as_object()).ok_or_else(|| invalid(format!("{name} must be an object, in {{braces}}")))
}

/// Refuses duplicate keys, since the hash would cover only one of them.
fn refuse_repeats(node: &CstNode) -> Result<(), Refusal> {
    let mut seen = BTreeSet::new();
    for child in node.children_exclude_trivia_and_tokens() {
        if let Some(name) = child.as_object_prop().and_then(|it| it.decoded_name())
            && !seen.insert(name.clone())
        {
            return Err(invalid(format!(
                "{} is given twice; join the two",
                quote(&name)
            )));
        }
        refuse_repeats(&child)?;
    }
    Ok(())
}

fn list(items: &[impl ToString]) -> CstInputValue {
    let items = items.iter().map(|it| CstInputValue::String(it.to_string()));
    CstInputValue::Array(items.collect())
}

fn invalid(why: String) -> Refusal {
    Refusal::Invalid(why)
}

#[cfg(test)]
mod tests;
