//! JSON schemas, as in a CRD or a chart. A later one must accept all that the release's does.

use serde_json::Value;

use super::cel::{always_held, implies, range};

/// What `current` removes, redefines or tightens. A keyword that is not known here counts as a
/// constraint, so it may only stay or go.
pub fn tightened(path: &str, released: &Value, current: &Value) -> Vec<String> {
    let mut keywords: Vec<_> = [released, current].into_iter().flat_map(keys).collect();
    keywords.sort_unstable();
    keywords.dedup();

    let mut breaks = Vec::new();
    for keyword in keywords {
        let (old, new) = (&released[keyword], &current[keyword]);
        let is_kept = match keyword {
            "description" | "title" | "example" | "$schema" => true,
            "properties" => {
                breaks.extend(keys(old).flat_map(|name| match new.get(name) {
                    Some(field) => tightened(&format!("{path}.{name}"), &old[name], field),
                    None => vec![format!("{path}.{name} is gone")],
                }));
                true
            }
            "items" | "additionalProperties" if old.is_object() && new.is_object() => {
                breaks.extend(tightened(&format!("{path}[]"), old, new));
                true
            }
            // The API server prunes what no schema describes, so these may not go.
            "items" | "additionalProperties" => old == new || old == false || new == true,
            "nullable" | "x-kubernetes-int-or-string" | "x-kubernetes-preserve-unknown-fields" => {
                old != true || new == true
            }
            // These decide what is stored, and who owns a field in a server-side apply.
            "default"
            | "x-kubernetes-list-type"
            | "x-kubernetes-list-map-keys"
            | "x-kubernetes-map-type" => old == new,
            "type" | "enum" => new.is_null() || !old.is_null() && is_subset(old, new),
            "required" => is_subset(new, old),
            "x-kubernetes-validations" => {
                let is_implied = |new| rules(old).any(|old| implies(old, new));
                rules(new).all(|new| {
                    is_implied(new)
                        || always_held(released, current, new)
                        || has_moved_up(released, "self", new)
                })
            }
            // It applies only to strings.
            "pattern" if released["type"] == "integer" => true,
            // A range may move from a CEL rule to the keywords.
            "minimum" | "maximum" if old.is_null() => {
                let mut ranges = rules(&released["x-kubernetes-validations"]).filter_map(range);
                ranges.any(|(least, most)| match keyword {
                    "minimum" => new.as_i64().is_some_and(|new| new <= least),
                    _ => new.as_i64().is_some_and(|new| new >= most),
                })
            }
            _ if new.is_null() || old == new => true,
            _ if old.is_null() => false,
            _ if keyword.starts_with("min") => new.as_f64() <= old.as_f64(),
            _ if keyword.starts_with("max") => new.as_f64() >= old.as_f64(),
            _ => false,
        };
        if !is_kept {
            breaks.push(format!("{path}: {keyword} was {old}, and is {new}"));
        }
    }
    breaks
}

/// Whether one alternative of `new` is the released rule of a field that every object had.
fn has_moved_up(released: &Value, path: &str, new: &str) -> bool {
    let required = released["required"].as_array().into_iter().flatten();
    required.filter_map(Value::as_str).any(|name| {
        let (field, path) = (&released["properties"][name], format!("{path}.{name}"));
        let mut old = rules(&field["x-kubernetes-validations"]);
        field["nullable"] != true
            && (old.any(|it| implies(&it.replace("self", &path), new))
                || has_moved_up(field, &path, new))
    })
}

/// A schema with each `$ref` replaced by its definition.
pub fn inlined(root: &Value) -> Value {
    fn inline(schema: &Value, root: &Value) -> Value {
        if let Some(reference) = schema["$ref"].as_str() {
            return inline(root.pointer(&reference[1..]).unwrap(), root);
        }
        let Some(fields) = schema.as_object() else {
            return schema.clone();
        };
        let fields = fields.iter().filter(|(key, _)| *key != "definitions");
        fields.map(|(key, it)| (key, inline(it, root))).collect()
    }
    inline(root, root)
}

fn keys(value: &Value) -> impl Iterator<Item = &str> {
    (value.as_object().into_iter()).flat_map(|fields| fields.keys().map(String::as_str))
}

/// Null is an empty set, and any other value that is no list is a set of one.
fn is_subset(part: &Value, whole: &Value) -> bool {
    let [part, whole] = [part, whole].map(|set| match set {
        Value::Null => &[],
        Value::Array(items) => items.as_slice(),
        one => std::slice::from_ref(one),
    });
    part.iter().all(|item| whole.contains(item))
}

fn rules(validations: &Value) -> impl Iterator<Item = &str> {
    let validations = validations.as_array().into_iter().flatten();
    validations.filter_map(|it| it["rule"].as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_keyword_may_be_added_if_it_refuses_nothing_that_was_valid() {
        let rules = json!([{"rule": "self >= 1 && self <= 9"}]);
        for (kind, keyword, value, is_kept) in [
            ("integer", "pattern", json!("^a$"), true),
            ("string", "pattern", json!("^a$"), false),
            ("integer", "minimum", json!(1), true),
            ("integer", "minimum", json!(2), false),
            ("integer", "maximum", json!(9), true),
            ("integer", "maximum", json!(8), false),
        ] {
            let released = json!({"type": kind, "x-kubernetes-validations": rules});
            let mut current = released.clone();
            current[keyword] = value;
            let breaks = tightened("spec", &released, &current);
            assert_eq!(breaks.is_empty(), is_kept, "{current}");
        }
    }

    /// The breaks after one keyword of a nested field is set, or removed with null.
    fn breaks(keyword: &str, value: Value) -> Vec<String> {
        let released = inlined(&json!({
            "properties": {"ports": {"items": {"$ref": "#/definitions/port"}}},
            "definitions": {"port": {
                "type": "object",
                "properties": {"number": {"type": "integer"}},
                "required": ["number"],
                "enum": [1, 2],
                "default": 1,
                "minimum": 1,
                "maxItems": 8,
                "x-kubernetes-preserve-unknown-fields": true,
                "x-kubernetes-validations": [{"rule": "a", "message": "old"}],
            }},
        }));
        let mut current = released.clone();
        current["properties"]["ports"]["items"][keyword] = value;
        tightened("spec", &released, &current)
    }

    #[test]
    fn removing_or_tightening_is_a_break() {
        assert_eq!(
            breaks("properties", json!({})),
            ["spec.ports[].number is gone"]
        );
        for (keyword, value) in [
            ("properties", json!({"number": {"type": "string"}})),
            ("required", json!(["number", "name"])),
            ("enum", json!([1])),
            ("default", json!(2)),
            ("default", Value::Null),
            ("minimum", json!(2)),
            ("maxItems", json!(7)),
            ("maxLength", json!(64)),
            ("pattern", json!("^a$")),
            ("format", json!("int32")),
            ("additionalProperties", json!(false)),
            ("x-kubernetes-map-type", json!("atomic")),
            ("x-kubernetes-preserve-unknown-fields", Value::Null),
            ("x-kubernetes-validations", json!([{"rule": "a && b"}])),
        ] {
            assert_eq!(breaks(keyword, value).len(), 1, "{keyword}");
        }
    }

    #[test]
    fn adding_or_loosening_is_not() {
        let more = json!({"number": {"type": "integer"}, "name": {"maxLength": 1}});
        for (keyword, value) in [
            ("properties", more),
            ("description", json!("A port.")),
            ("type", json!(["object", "string"])),
            ("required", Value::Null),
            ("enum", json!([1, 2, 3])),
            ("minimum", json!(0)),
            ("maxItems", Value::Null),
            ("x-kubernetes-validations", json!([{"rule": "a"}])),
        ] {
            assert_eq!(breaks(keyword, value), [""; 0], "{keyword}");
        }
    }
}
