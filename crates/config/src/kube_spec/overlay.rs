//! Overlays, which set or delete any field of an object.

use serde_json::Value;

use super::path::{self, Step};
use crate::yaml;
use smartnat_api::field::{Field, FieldError, quote};

const MAX_PATH: usize = 1024;

/// Without a `name`, it patches every object of the kind.
pub fn apply(overlay: &Field, objects: &mut [&mut Value]) -> Result<(), FieldError> {
    overlay.only(&["apiVersion", "kind", "name", "patches"])?;
    let (version, name) = (
        overlay.get("apiVersion").string()?,
        overlay.get("name").string()?,
    );
    let kind = overlay.get("kind").string()?;
    let kind = kind.ok_or_else(|| overlay.error("has no kind; name the object to patch"))?;
    let is_meant = |object: &Value| {
        object["kind"] == kind
            && version.is_none_or(|it| object["apiVersion"] == it)
            && name.is_none_or(|it| object["metadata"]["name"] == it)
    };
    let patches = overlay.get("patches").list()?;
    if patches.is_empty() {
        return Err(overlay.error("has no patches"));
    }
    if !objects.iter().any(|object| is_meant(object)) {
        let wanted = [version, Some(kind), name].into_iter().flatten();
        let wanted = quote(&wanted.collect::<Vec<_>>().join(" "));
        let path = shown(patches[0].value()["path"].as_str().unwrap_or_default());
        let known = candidates(objects, kind);
        let message = format!("no object is {wanted}, so {path} matches nothing; there is {known}");
        return Err(overlay.error(message));
    }
    for object in objects.iter_mut().filter(|object| is_meant(object)) {
        patches.iter().try_for_each(|it| patch(it, object))?;
    }
    Ok(())
}

fn patch(patch: &Field, object: &mut Value) -> Result<(), FieldError> {
    patch.only(&["path", "value"])?;
    let place = patch.get("path");
    let text = place.string()?.ok_or_else(|| patch.error("has no path"))?;
    if text.len() > MAX_PATH {
        return Err(place.error(format!("is longer than {MAX_PATH} bytes")));
    }
    let (path, target) = (shown(text), describe(object));
    let steps = path::parse(text);
    let steps = steps.map_err(|why| place.error(format!("{path} is not a path: {why}")))?;
    write(object, &steps, &patch.value()["value"], false)
        .map_err(|why| place.error(format!("{path} matches nothing in {target}: {why}")))
}

/// Null deletes. Every step but a last field must exist.
fn write(node: &mut Value, steps: &[Step], value: &Value, holds_text: bool) -> Result<(), String> {
    let Some((step, rest)) = steps.split_first() else {
        let value = structured(value, node, holds_text);
        match node {
            Value::Array(items) if !value.is_array() => items.push(value),
            _ => *node = value,
        }
        return Ok(());
    };
    let deletes = rest.is_empty() && value.is_null();
    match (node, step) {
        (Value::Object(fields), Step::Field(name)) => {
            if !fields.contains_key(name) && (deletes || !rest.is_empty()) {
                return Err(format!("there is no field {step}"));
            }
            if deletes {
                fields.remove(name);
                return Ok(());
            }
            let holds_text = holds_text || matches!(&**name, "value" | "args" | "command");
            let holds_text = holds_text || (name == "annotations" && !rest.is_empty());
            let child = fields.entry(name).or_insert(Value::Null);
            write(child, rest, value, holds_text)
        }
        (Value::Array(_), Step::Field(_)) => Err(format!(
            "{step} follows a list; pick an item with [key:value]"
        )),
        (Value::Array(items), Step::End) if rest.is_empty() && !deletes => {
            items.push(structured(
                value,
                items.last().unwrap_or(&Value::Null),
                holds_text,
            ));
            Ok(())
        }
        (Value::Array(items), _) => {
            let index = step.position(items)?;
            if deletes {
                items.remove(index);
                return Ok(());
            }
            write(&mut items[index], rest, value, holds_text)
        }
        (_, Step::Field(_)) => Err(format!("{step} follows a plain value")),
        _ => Err(format!("{step} follows something that is not a list")),
    }
}

/// Overlays are often written with YAML inside a string. It is parsed, unless the field takes text.
fn structured(value: &Value, replaced: &Value, holds_text: bool) -> Value {
    let parsed = value.as_str().filter(|text| match replaced {
        _ if holds_text => false,
        Value::Object(_) | Value::Array(_) => true,
        Value::Null => text.contains('\n'),
        _ => false,
    });
    parsed
        .and_then(yaml::single_value)
        .filter(|it| it.is_object() || it.is_array())
        .unwrap_or_else(|| value.clone())
}

/// The objects of that kind, or else the first of all, which is the one most often meant.
fn candidates(objects: &[&mut Value], kind: &str) -> String {
    let alike = objects.iter().filter(|object| object["kind"] == kind);
    let mut alike: Vec<_> = alike.collect();
    if alike.is_empty() {
        alike.extend(objects.first());
    }
    let name = |it: &Value| {
        format!(
            "{} {}",
            it["apiVersion"].as_str().unwrap_or_default(),
            describe(it)
        )
    };
    let names: Vec<_> = alike.into_iter().map(|object| name(object)).collect();
    names.join(", ")
}

fn describe(object: &Value) -> String {
    let words = [&object["kind"], &object["metadata"]["name"]];
    words.map(|it| it.as_str().unwrap_or_default()).join(" ")
}

/// The whole path, since the error may be at its end.
fn shown(path: &str) -> String {
    let characters = path.chars().filter(|it| !it.is_control()).take(MAX_PATH);
    format!("\"{}\"", characters.collect::<String>())
}
