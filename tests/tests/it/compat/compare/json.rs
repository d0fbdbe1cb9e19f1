//! JSON documents, by their keys and types or by their values.

use serde_json::Value;

use super::Facts;

/// Keys that say what a list's item is. Items are compared only with others of their sort.
const TAGS: [&str; 6] = ["kind", "check", "event", "level", "type", "name"];

/// The keys of a document, and the type of each value that is not null.
pub fn shape(path: &str, value: &Value) -> Facts {
    let mut facts = Facts::from([format!("{path} exists")]);
    let types: &[&str] = match value {
        Value::Null => &[],
        Value::Bool(_) => &["a boolean"],
        Value::Number(number) if number.is_f64() => &["a number"],
        Value::Number(_) => &["a number", "an integer"],
        Value::String(_) => &["a string"],
        Value::Array(items) => {
            let item = |item| shape(&format!("{path}[{}]", tag(item)), item);
            facts.extend(items.iter().flat_map(item));
            &["a list"]
        }
        Value::Object(fields) => {
            let field = |(key, value)| shape(&format!("{path}.{key}"), value);
            facts.extend(fields.iter().flat_map(field));
            &["an object"]
        }
    };
    facts.extend(types.iter().map(|name| format!("{path} is {name}")));
    facts
}

/// The values of `released` that `current` lacks or has changed. Lists may be in any order.
pub fn changed(path: &str, released: &Value, current: &Value) -> Vec<String> {
    match (released, current) {
        (Value::Object(old), Value::Object(new)) => {
            let field = |(key, old)| match new.get(key) {
                Some(new) => changed(&format!("{path}.{key}"), old, new),
                None => vec![format!("{path}.{key} is gone")],
            };
            old.iter().flat_map(field).collect()
        }
        (Value::Array(old), Value::Array(new)) => {
            let item = |old| {
                let path = format!("{path}[{}]", tag(old));
                let peers = new.iter().filter(|new| tag(new) == tag(old));
                let closest = (peers.map(|new| changed(&path, old, new))).min_by_key(Vec::len);
                closest.unwrap_or_else(|| vec![format!("{path} is gone")])
            };
            old.iter().flat_map(item).collect()
        }
        _ if released == current => Vec::new(),
        _ => vec![format!("{path} was {released}, and is {current}")],
    }
}

/// Removes these keys at every depth.
pub fn without(mut value: Value, keys: &[&str]) -> Value {
    let prune = |child: &mut Value| *child = without(child.take(), keys);
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
    value
}

fn tag(item: &Value) -> String {
    let tag = TAGS.iter().find_map(|key| item[key].as_str());
    let words = tag.into_iter().chain(item["metadata"]["name"].as_str());
    words.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::lost;
    use super::*;

    #[test]
    fn a_removed_key_or_another_type_is_a_break() {
        let document = |a, b| json!({"items": [a, b], "rate": 0.5, "reason": null});
        let (a, b) = (json!({"kind": "A", "n": 1}), json!({"kind": "B", "n": 2}));
        let released = shape("", &document(a, b.clone()));
        let breaks = |a| lost(&released, &shape("", &document(a, b.clone())));

        assert_eq!(breaks(json!({"kind": "A", "n": 7, "more": true})), [""; 0]);
        let float = breaks(json!({"kind": "A", "n": 1.5}));
        assert_eq!(float, ["no longer: .items[A].n is an integer"]);
        let removed = breaks(json!({"kind": "A"}));
        assert_eq!(removed[0], "no longer: .items[A].n exists");
        let no_null = shape("", &without(document(json!(1), b.clone()), &["reason"]));
        assert!(lost(&released, &no_null).contains(&"no longer: .reason exists".to_owned()));
    }

    #[test]
    fn a_changed_value_is_a_break_and_an_addition_is_not() {
        let released = json!({"env": [{"name": "A", "value": "1"}], "verbs": ["get"]});
        let breaks = |env, verbs| changed("", &released, &json!({"env": env, "verbs": verbs}));
        let kept = json!([{"name": "B"}, {"name": "A", "value": "1", "more": 1}]);
        assert_eq!(breaks(kept, json!(["list", "get"])), [""; 0]);
        assert_eq!(
            breaks(json!([{"name": "A", "value": "2"}]), json!([])),
            [r#".env[A].value was "1", and is "2""#, ".verbs[] is gone"]
        );
        assert_eq!(
            breaks(json!([{"name": "A"}]), json!(["get"])),
            [".env[A].value is gone"]
        );
    }
}
