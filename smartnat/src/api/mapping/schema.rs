//! The CustomResourceDefinition of `Mapping`.
//!
//! Unknown fields are preserved at every level. The API server would otherwise drop a misspelt
//! `allowedSources` silently for clients without strict validation, and the port would be open.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{KIND, MAX_ADDRESSES, MAX_LISTENERS, MAX_PORTS, MAX_SOURCES, PLURAL};
use crate::api::status::Status;
use crate::api::{GROUP, VERSION};

/// Bounds the cost that the API server estimates for a rule.
const MAX_VALUE_LENGTH: usize = 64;

pub fn definition() -> Value {
    let column = |name, path| json!({"name": name, "type": "string", "jsonPath": path});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{PLURAL}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": KIND,
                "listKind": "MappingList",
                "plural": PLURAL,
                "singular": "mapping",
                "categories": ["smartnat"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    column("Address", ".status.summary.addresses"),
                    column("Ports", ".status.summary.ports"),
                    column("Service", ".spec.serviceName"),
                    {"name": "Backends", "type": "integer", "jsonPath": ".status.summary.backends"},
                    column("Sources", ".status.summary.sources"),
                    column("Ready", ".status.conditions[?(@.type==\"Ready\")].status"),
                    column("Reason", ".status.conditions[?(@.type==\"Ready\")].reason"),
                    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
                ],
                "schema": {"openAPIV3Schema": {
                    "description": "Publishes a Service on external addresses and ports.",
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "required": ["spec"],
                    "properties": {"spec": spec(), "status": status()},
                }},
            }],
        },
    })
}

pub(super) fn spec() -> Value {
    json!({
        "description": "What to publish, where, and for whom.",
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["addresses", "ports", "serviceName"],
        "x-kubernetes-validations": [{
            "rule": format!("size(self.addresses) * size(self.ports) <= {MAX_LISTENERS}"),
            "message": format!(
                "addresses times ports is more than {MAX_LISTENERS}; split the Mapping"
            ),
        }],
        "properties": {
            "addresses": {
                "description": "External IPv4 and IPv6 addresses. A NAT node serves those that \
                    are on its interfaces.",
                "type": "array",
                "maxItems": MAX_ADDRESSES,
                "x-kubernetes-validations": [{
                    "rule": "size(self) > 0",
                    "message": "is empty; list at least one address of a NAT node",
                }],
                "items": checked_text(
                    "An IP address.",
                    "isIP(self.trim())",
                    "is not an IP address; write one like 203.0.113.10 or 2001:db8::10",
                ),
            },
            "allowedSources": {
                "description": "The clients that are served. Empty means everyone. A list with \
                    only IPv4 prefixes admits no IPv6 client, and the other way round.",
                "type": "array",
                "maxItems": MAX_SOURCES,
                "items": checked_text(
                    "A prefix, or one address.",
                    "isCIDR(self.trim()) || isIP(self.trim())",
                    "is not a prefix; write one like 198.51.100.0/24 or 2001:db8::/32",
                ),
            },
            "mode": checked_text(
                "Always service, which is the default.",
                "self.trim().lowerAscii() in ['', 'service']",
                "is not a mode; write service, or leave the field out",
            ),
            "serviceName": checked_text(
                "The Service, in the Mapping's namespace, whose endpoints get the traffic.",
                "self.trim().matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
                "is not the name of a Service; give only the name, in lower case",
            ),
            "ports": ports(),
            "timeouts": {
                "description": "How long an established flow may be idle.",
                "type": "object",
                "x-kubernetes-preserve-unknown-fields": true,
                "properties": {
                    "tcp": timeout("For TCP connections. The default is 2h4m."),
                    "udp": timeout("For UDP flows. The default is 5m, and 10s on port 53."),
                },
            },
        },
    })
}

fn ports() -> Value {
    json!({
        "description": "The ports to publish on every address.",
        "type": "array",
        "maxItems": MAX_PORTS,
        "x-kubernetes-list-type": "atomic",
        "x-kubernetes-validations": [{
            "rule": "size(self) > 0",
            "message": "is empty; list at least one port",
        }],
        "items": {
            "description": "One external port.",
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["port"],
            "properties": {
                "port": port("The port that clients connect to."),
                "servicePort": port(
                    "A port of the Service, not its targetPort. The default is port.",
                ),
                "protocol": checked_text(
                    "tcp or udp, in any letter case. The default is tcp.",
                    "self.trim().lowerAscii() in ['', 'tcp', 'udp']",
                    "is not a supported protocol; write tcp or udp",
                ),
            },
        },
    })
}

fn port(description: &str) -> Value {
    json!({
        "description": description,
        "type": "integer",
        "x-kubernetes-validations": [{
            "rule": "self >= 1 && self <= 65535",
            "messageExpression":
                "'%d is not a port; write a number from 1 to 65535'.format([self])",
        }],
    })
}

fn timeout(description: &str) -> Value {
    checked_text(
        description,
        "self.matches('^([0-9]{1,6}([.][0-9]+)?(h|m|s|ms))+$') \
            && duration(self) >= duration('1s') && duration(self) <= duration('720h')",
        "is not a duration from 1s to 720h; write one like 30s, 5m or 2h4m",
    )
}

fn checked_text(description: &str, rule: &str, complaint: &str) -> Value {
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

fn status() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<Status>();
    schema.remove("title");
    let mut schema = schema.to_value();
    simplify(&mut schema);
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
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(simplify),
            ("items" | "additionalProperties", schema) => simplify(schema),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            _ => {}
        }
    }
}
