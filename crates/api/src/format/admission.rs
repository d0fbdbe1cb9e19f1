//! Warns where the API server would refuse what a file may say.
//!
//! A reader takes `"80"` for 80 and `80` for "80", and the API server does not. This checks a
//! value's type and length against its schema. CEL rules are not evaluated: a format whose rule is
//! stricter than its parser says so with `cluster_needs`.

use serde_json::Value;

use crate::field::Field;

pub fn check(field: &Field, schema: &Value) {
    let applied = field.as_applied();
    if applied.is_null() {
        return;
    }
    let written = field.value().as_str().unwrap_or_default();
    if let Some(remedy) = remedy(applied, written, schema) {
        field.warn_for_cluster(&remedy);
    }
}

fn remedy(applied: &Value, written: &str, schema: &Value) -> Option<String> {
    let integer = applied.as_f64().filter(|number| number.fract() == 0.0);
    // kubectl reads 010 as eight, and a file's reader as ten.
    let is_integer = integer.is_some() && integer == written.parse().ok();
    let (fits, remedy) = match schema["type"].as_str() {
        Some("string") => (applied.is_string(), "put it in quotes"),
        Some("integer") => (
            is_integer,
            "write the number without quotes or leading zeros",
        ),
        Some("boolean") => (applied.is_boolean(), "write true or false, without quotes"),
        Some("object") => (applied.is_object(), "write it like {key: value}"),
        // The reader itself refuses anything but a list.
        Some(_) => return None,
        None => (is_integer || applied.is_string(), "put it in quotes"),
    };
    if !fits {
        return Some(remedy.into());
    }
    let length = applied.as_str()?.chars().count() as u64;
    if let Some(most) = schema["maxLength"].as_u64().filter(|most| length > *most) {
        return Some(format!("shorten it to {most} characters"));
    }
    let is_listed = schema["enum"].as_array()?.contains(applied);
    (!is_listed).then(|| "remove the spaces around it".into())
}
