//! Reads a setting, and adds it to a pod.

use serde_json::{Value, json};
use smartnat_api::field::{Field, FieldError};

pub const OWNER_ONLY: u32 = 0o400;

pub fn switch(field: &Field) -> Result<bool, FieldError> {
    match field.value() {
        Value::Null => Ok(false),
        value => (value.as_bool()).ok_or_else(|| field.error("must be true or false")),
    }
}

pub fn port(field: &Field) -> Result<Option<u16>, FieldError> {
    let number = (field.value().as_u64()).and_then(|it| u16::try_from(it).ok());
    match number.filter(|&it| it != 0) {
        None if !field.value().is_null() => {
            Err(field.error("is not a port; write a number from 1 to 65535"))
        }
        number => Ok(number),
    }
}

/// As in the chart, an empty text is not given.
pub fn text<'a, T>(
    field: &Field<'a>,
    check: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<&'a str>, FieldError> {
    let text = field.string()?.filter(|it| !it.is_empty());
    (text.map(check).transpose()).map_err(|why| field.error(why))?;
    Ok(text)
}

/// The entry `key` of a Secret.
pub fn key_volume(name: &str, secret: &str, is_optional: bool) -> Value {
    let secret = json!({
        "secretName": secret,
        "optional": is_optional,
        "defaultMode": OWNER_ONLY,
        "items": [{"key": "key", "path": "key"}],
    });
    json!({"name": name, "secret": secret})
}

pub fn mount(pod: &mut Value, volume: Value, path: &str) {
    let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": true});
    push(&mut pod["containers"][0]["volumeMounts"], mount);
    push(&mut pod["volumes"], volume);
}

pub fn set_variable(pod: &mut Value, name: &str, value: &str) {
    push(
        &mut pod["containers"][0]["env"],
        json!({"name": name, "value": value}),
    );
}

pub fn push(list: &mut Value, item: Value) {
    if let Some(items) = list.as_array_mut() {
        items.push(item);
    }
}
