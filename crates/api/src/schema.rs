//! The parts that CustomResourceDefinitions are made of.
//!
//! Unknown fields are preserved at every level. The API server would otherwise drop a misspelt
//! `allowedSources` silently for clients without strict validation, and the port would be open.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::kind::Kind;
use super::status::Status;
use super::{GROUP, VERSION, values};

/// Bounds the cost that the API server estimates for a rule.
const MAX_VALUE_LENGTH: usize = 64;

pub struct Names<'a> {
    pub kind: &'a str,
    pub plural: &'a str,
    pub short: &'a [&'a str],
    pub is_namespaced: bool,
}

/// Each column is a heading, a type and a path.
pub fn definition<Details: JsonSchema>(
    kind: Kind,
    description: &str,
    spec: Value,
    columns: &[(&str, &str, &str)],
) -> Value {
    let names = Names {
        kind: kind.name(),
        plural: kind.plural(),
        short: &[],
        is_namespaced: kind.is_namespaced(),
    };
    assemble(&names, description, spec, status::<Details>(kind), columns)
}

/// The same for a kind with a status of its own form.
pub fn assemble(
    names: &Names,
    description: &str,
    spec: Value,
    status: Value,
    columns: &[(&str, &str, &str)],
) -> Value {
    let Names {
        kind,
        plural,
        short,
        is_namespaced,
    } = *names;
    let common = [
        (
            "Ready",
            "string",
            ".status.conditions[?(@.type==\"Ready\")].status",
        ),
        (
            "Reason",
            "string",
            ".status.conditions[?(@.type==\"Ready\")].reason",
        ),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    let columns = (columns.iter().chain(&common))
        .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}));
    let fields = json!({"spec": spec, "status": status});
    let mut definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "plural": plural,
                "singular": kind.to_lowercase(),
                "categories": ["smartnat"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns.collect::<Value>(),
                "schema": {"openAPIV3Schema": object(description, &["spec"], fields)},
            }],
        },
    });
    if !short.is_empty() {
        definition["spec"]["names"]["shortNames"] = json!(short);
    }
    definition
}

pub fn object(description: &str, required: &[&str], properties: Value) -> Value {
    let mut schema = json!({
        "description": description,
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": properties,
    });
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

pub fn flag(description: &str) -> Value {
    json!({"description": description, "type": "boolean"})
}

pub fn port(description: &str) -> Value {
    number(description, "a port", 1, u16::MAX.into())
}

pub fn count(description: &str, least: u32) -> Value {
    number(description, "in range", least, values::MAX_COUNT)
}

pub fn address(description: &str) -> Value {
    checked_text(
        description,
        "isIP(self.trim())",
        "is not an IP address; write one like 203.0.113.10 or 2001:db8::10",
    )
}

pub fn prefix(description: &str) -> Value {
    checked_text(
        description,
        "isCIDR(self.trim()) || isIP(self.trim())",
        "is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32",
    )
}

pub fn protocol() -> Value {
    word(
        "tcp or udp, in any letter case. The default is tcp.",
        "['', 'tcp', 'udp']",
        "is not a supported protocol; write tcp or udp",
    )
}

pub fn name(description: &str) -> Value {
    let mut schema = checked_text(
        description,
        "self.trim().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",
        "is not a valid name; use lower-case letters, digits, hyphens and dots",
    );
    schema["maxLength"] = 253.into();
    schema
}

pub fn alias(description: &str) -> Value {
    checked_text(
        description,
        "self.trim().matches('^[-._a-zA-Z0-9]+$') && !self.trim().matches('^[0-9]+$')",
        values::NOT_AN_ALIAS,
    )
}

/// One of `choices`, a CEL list, in any letter case.
pub fn word(description: &str, choices: &str, complaint: &str) -> Value {
    let rule = format!("self.trim().lowerAscii() in {choices}");
    checked_text(description, &rule, complaint)
}

pub fn checked_text(description: &str, rule: &str, complaint: &str) -> Value {
    json!({
        "description": description,
        "type": "string",
        "maxLength": MAX_VALUE_LENGTH,
        "x-kubernetes-validations": [{
            "rule": rule,
            "messageExpression": format!("'\"' + self + '\" {complaint}'"),
        }],
    })
}

pub fn number(description: &str, what: &str, least: u32, most: u32) -> Value {
    json!({
        "description": description,
        "type": "integer",
        "x-kubernetes-validations": [{
            "rule": format!("self >= {least} && self <= {most}"),
            "messageExpression":
                format!("'%d is not {what}; write a number from {least} to {most}'.format([self])"),
        }],
    })
}

pub fn derive<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    schema.remove("title");
    let mut schema = schema.to_value();
    simplify(&mut schema);
    schema
}

fn status<Details: JsonSchema>(kind: Kind) -> Value {
    let mut schema = derive::<Status<Details>>();
    if let Some(fields) = schema["properties"].as_object_mut()
        && !kind.stores_nodes()
    {
        fields.remove("counters");
        fields.remove("nodes");
    }
    schema
}

/// Removes formats that Kubernetes does not know, and defaults, which it would write into
/// every object.
fn simplify(schema: &mut Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    keywords.remove("format");
    keywords.remove("default");
    keywords.remove("nullable");
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(simplify),
            ("items" | "additionalProperties", schema) => simplify(schema),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            _ => {}
        }
    }
}
