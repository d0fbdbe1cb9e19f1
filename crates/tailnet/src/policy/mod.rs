//! Adds to a base policy, and leaves every rule and comment of the base as it is.

mod additions;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::{Value, json};
use smartnat_api::field::quote;
use smartnat_api::tailnet::status::Generated;

pub use self::additions::{Additions, Grant, addresses, is_node};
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

/// What a policy says of tags and grants.
#[derive(Debug, Default)]
pub struct Contents {
    /// Those in `tagOwners`.
    pub defined_tags: BTreeSet<String>,
    /// Those that any of its keys or values names.
    pub named_tags: BTreeSet<String>,
    /// Without any, everyone reaches everything.
    pub has_rules: bool,
    grants: BTreeSet<String>,
}

/// `owners` are those of each tag that is added.
pub fn render(
    base: &str,
    owners: &[String],
    additions: &[&Additions],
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
    let mut routed = BTreeMap::<_, Vec<_>>::new();
    for added in additions {
        for tag in &added.tags {
            let known = object(&root, "tagOwners")?;
            if known.get(tag).is_none() {
                known.append(tag, list(owners));
                generated.tags += 1;
            }
        }
        for Grant { src, dst, ip } in &added.grants {
            let fields = [("src", src), ("dst", dst), ("ip", ip)];
            let fields = fields.map(|(name, items)| (name.into(), list(items)));
            grants.append(CstInputValue::Object(fields.into()));
            generated.grants += 1;
        }
        for prefix in &added.routes {
            let approvers = routed.entry(*prefix).or_default();
            let new = added.approvers.iter().filter(|it| !approvers.contains(*it));
            approvers.extend(new.cloned().collect::<Vec<_>>());
        }
    }
    for (prefix, approvers) in routed {
        let routes = object(&object(&root, "autoApprovers")?, "routes")?;
        generated.routes += u32::from(approve(&routes, prefix, &approvers)?);
    }

    let text = document.to_string();
    let hash = hash(&text).ok_or_else(|| invalid("it is not JSON with comments".into()))?;
    Ok(Rendered {
        text,
        hash,
        generated,
    })
}

/// `None` if the base has none.
pub fn without_tests(base: &str) -> Option<String> {
    let document = CstRootNode::parse(base, &HUJSON).ok()?;
    let root = document.object_value()?;
    let sections = ["tests", "sshTests"].map(|name| member(&root, name).ok().flatten());
    let removed = sections.into_iter().flatten().map(CstObjectProp::remove);
    (removed.count() > 0).then(|| document.to_string())
}

/// The same for two texts that differ only in comments, spacing and the order of keys.
pub fn hash(policy: &str) -> Option<String> {
    let mut value = parse(policy)?;
    value.sort_all_objects();
    Some(sha256(&value.to_string()))
}

impl Contents {
    /// `None` if the text is no policy.
    pub fn of(policy: &str) -> Option<Self> {
        let mut policy = parse(policy)?;
        policy.sort_all_objects();
        let sections = policy.as_object()?;
        let section = |name| sections.iter().filter(move |it| is_same_name(it.0, name));
        let owners = section("tagOwners").filter_map(|it| it.1.as_object());
        let grants = section("grants").filter_map(|it| it.1.as_array());
        let mut contents = Self {
            defined_tags: owners.flatten().map(|it| it.0.clone()).collect(),
            named_tags: BTreeSet::new(),
            has_rules: section("acls")
                .chain(section("grants"))
                .any(|it| !it.1.is_null()),
            grants: grants.flatten().map(ToString::to_string).collect(),
        };
        contents.add_named_tags(&policy);
        Some(contents)
    }

    pub fn has(&self, grant: &Grant) -> bool {
        let sorted = json!({"dst": grant.dst, "ip": grant.ip, "src": grant.src});
        self.grants.contains(&sorted.to_string())
    }

    fn add_named_tags(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add_named_tag(text),
            Value::Array(items) => items.iter().for_each(|it| self.add_named_tags(it)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    self.add_named_tag(name);
                    self.add_named_tags(value);
                }
            }
            _ => {}
        }
    }

    /// In an ACL's destination, ports follow the tag.
    fn add_named_tag(&mut self, text: &str) {
        let rest = text.trim().strip_prefix("tag:");
        let name = rest.and_then(|it| it.split(':').next());
        self.named_tags.extend(name.map(|it| format!("tag:{it}")));
    }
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
