//! The values of expressions.

use std::collections::HashMap;
use std::sync::Arc;

pub use cel::Value;
use cel::objects::{Key, Map};
use serde_json::Value as Json;

/// The error goes to the log, so it never holds a value: that may be a Secret's, or a client's.
pub type Eval<T = Value> = Result<T, String>;

/// The cost of one step or one element. A byte costs 1.
pub const STEP: usize = 64;

/// What is known of a value before any request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Any,
    Bool,
    Number,
    Text,
    Bytes,
    List,
    Map,
    Timestamp,
    Duration,
}

impl Type {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Bool(_) => Self::Bool,
            Value::Int(_) | Value::UInt(_) | Value::Float(_) => Self::Number,
            Value::String(_) => Self::Text,
            Value::Bytes(_) => Self::Bytes,
            Value::List(_) => Self::List,
            Value::Map(_) => Self::Map,
            Value::Timestamp(_) => Self::Timestamp,
            Value::Duration(_) => Self::Duration,
            _ => Self::Any,
        }
    }

    pub fn may_be(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Any => "null",
            Self::Bool => "a bool",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::Bytes => "bytes",
            Self::List => "a list",
            Self::Map => "a map",
            Self::Timestamp => "a timestamp",
            Self::Duration => "a duration",
        }
    }
}

pub fn wrong_type<T>(value: &Value, wanted: &str) -> Eval<T> {
    Err(format!(
        "got {} in place of {wanted}",
        Type::of(value).name()
    ))
}

pub fn as_str(value: &Value) -> Eval<&str> {
    match value {
        Value::String(text) => Ok(text),
        _ => wrong_type(value, "a string"),
    }
}

pub fn as_bytes(value: &Value) -> Eval<&[u8]> {
    match value {
        Value::Bytes(bytes) => Ok(bytes),
        _ => as_str(value).map(str::as_bytes),
    }
}

pub fn as_bool(value: &Value) -> Eval<bool> {
    match value {
        Value::Bool(value) => Ok(*value),
        _ => wrong_type(value, "a bool"),
    }
}

pub fn as_list(value: &Value) -> Eval<&[Value]> {
    match value {
        Value::List(items) => Ok(items),
        _ => wrong_type(value, "a list"),
    }
}

pub fn as_key(value: &Value) -> Eval<Key> {
    match value {
        Value::String(text) => Ok(Key::String(text.clone())),
        Value::Int(number) => Ok(Key::Int(*number)),
        Value::UInt(number) => Ok(Key::Uint(*number)),
        Value::Bool(value) => Ok(Key::Bool(*value)),
        _ => wrong_type(value, "a key"),
    }
}

pub fn lossy(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(Arc::new(items.into_iter().map(Into::into).collect()))
}

pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    let entries = entries
        .into_iter()
        .map(|(key, value)| (Key::String(Arc::new(key.into())), value));
    Value::Map(Map {
        map: Arc::new(entries.collect()),
    })
}

/// A map from each name to the list of its values.
pub fn multimap<K: Into<String>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    let mut lists = HashMap::<String, Vec<Value>>::new();
    for (key, value) in entries {
        lists.entry(key.into()).or_default().push(value);
    }
    map(lists.into_iter().map(|(key, values)| (key, list(values))))
}

/// In the order of the keys, so that a request always gives the same result.
pub fn sorted(map: &Map) -> Vec<(Value, &Value)> {
    let mut entries: Vec<_> = map.map.iter().collect();
    entries.sort_by_key(|(key, _)| *key);
    entries
        .into_iter()
        .map(|(key, value)| (key.into(), value))
        .collect()
}

/// What it costs to visit all of a value. Shared parts count each time.
pub fn weight(value: &Value) -> usize {
    STEP + match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.iter().map(weight).sum(),
        Value::Map(map) => map
            .map
            .iter()
            .map(|(key, value)| weight(&key.into()) + weight(value))
            .sum(),
        _ => 0,
    }
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::List(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Map(map) => 1 + map.map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// As `${...}` writes it. Lists and maps become JSON.
pub fn to_text(value: &Value) -> Arc<String> {
    match value {
        Value::String(text) => text.clone(),
        _ => Arc::new(match to_json(value) {
            Json::String(text) => text,
            json => json.to_string(),
        }),
    }
}

pub fn to_json(value: &Value) -> Json {
    match value {
        Value::Bool(value) => (*value).into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Timestamp(time) => time.to_utc().to_rfc3339().replace("+00:00", "Z").into(),
        Value::Duration(time) => format!("{}s", time.num_milliseconds() as f64 / 1e3).into(),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(map) => {
            let entries = sorted(map).into_iter();
            entries
                .map(|(key, value)| (to_text(&key).to_string(), to_json(value)))
                .collect()
        }
        _ => Json::Null,
    }
}

pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => match number.as_i64() {
            Some(number) => Value::Int(number),
            None => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => list(items.iter().map(from_json)),
        Json::Object(entries) => map(entries.iter().map(|(key, json)| (key, from_json(json)))),
    }
}
