//! The formats that others are built from.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::Serialize;
use serde_json::{Value, json};

use super::combinator::Format;

/// `parser` gets the trimmed text of any scalar, whatever its JSON type.
pub fn scalar<T: 'static>(
    schema: Value,
    parser: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
    write: impl Fn(&T) -> Value + Send + Sync + 'static,
) -> Format<T> {
    Format::new(
        schema,
        move |field| field.parse(&parser),
        move |value| Some(write(value)),
    )
}

pub fn string<T: Display + 'static>(
    parser: impl Fn(&str) -> Result<T, String> + Send + Sync + 'static,
) -> Format<T> {
    scalar(json!({"type": "string"}), parser, |it| {
        it.to_string().into()
    })
}

/// Any string.
pub fn text() -> Format<String> {
    string(|text| Ok(text.to_owned()))
}

pub fn int_or_string<T: 'static>(
    parser: fn(&str) -> Result<T, String>,
    write: fn(&T) -> Value,
) -> Format<T> {
    scalar(json!({"x-kubernetes-int-or-string": true}), parser, write)
}

/// The CEL rule says that a number outside `range` "is not `what`".
pub fn integer<T: Serialize + 'static>(
    what: &str,
    range: RangeInclusive<u32>,
    parser: fn(&str) -> Result<T, String>,
) -> Format<T> {
    let (least, most) = range.into_inner();
    scalar(json!({"type": "integer"}), parser, |it| json!(it)).validation(json!({
        "rule": format!("self >= {least} && self <= {most}"),
        "messageExpression":
            format!("'%d is not {what}; write a number from {least} to {most}'.format([self])"),
    }))
}

/// One of `words`, in any letter case. A value is written as the last word that stands for it.
pub fn choice<T: Copy + PartialEq + Sync>(
    words: &'static [(&str, T)],
    complaint: &'static str,
) -> Format<T> {
    let parser = move |text: &str| {
        let found = words.iter().find(|it| it.0.eq_ignore_ascii_case(text));
        found.map(|it| it.1).ok_or_else(|| complaint.into())
    };
    let write = |value: &T| json!(words.iter().rfind(|it| it.1 == *value).map(|it| it.0));
    let quoted = words.iter().map(|it| format!("'{}'", it.0.to_lowercase()));
    let list = quoted.collect::<Vec<_>>().join(", ");
    scalar(json!({"type": "string"}), parser, write)
        .cel(&format!("self.trim().lowerAscii() in [{list}]"), complaint)
}

/// Any object, kept as raw JSON without checks.
pub fn any_object() -> Format<Value> {
    Format::new(
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        |field| Some(field.value().clone()),
        |value| Some(value.clone()),
    )
}
