//! Walks a JSON value and collects every mistake in it, each with its path.

use std::cell::RefCell;
use std::fmt;

use serde_json::Value;

/// More than this per object would bury the first, which often causes the rest.
const MAX_MISTAKES: usize = 20;
const MAX_QUOTED_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    /// Such as `spec.ports[0].port`.
    pub path: String,
    /// What is wrong, and the remedy.
    pub message: String,
}

/// One place in an object. A field that is absent and one that is null are the same.
pub struct Field<'a> {
    value: &'a Value,
    path: String,
    mistakes: &'a RefCell<Vec<FieldError>>,
}

/// Runs `reader` on the root of `value`.
pub fn read<T>(value: &Value, reader: impl FnOnce(&Field) -> T) -> (T, Vec<FieldError>) {
    let mistakes = RefCell::default();
    let result = reader(&Field {
        value,
        path: String::new(),
        mistakes: &mistakes,
    });
    (result, mistakes.into_inner())
}

/// The name in `known` of which `name` is probably a misspelling.
pub fn resembles<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    if name.len() > MAX_QUOTED_CHARS {
        return None;
    }
    let name = name.to_lowercase();
    known
        .iter()
        .map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), *known))
        .filter(|(distance, known)| *distance <= if known.len() > 5 { 2 } else { 1 })
        .min()
        .map(|(_, known)| known)
}

/// A user's text, made safe and short enough for a message.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", printable(text))
}

pub fn child_path(parent: &str, name: &str) -> String {
    let dot = if parent.is_empty() { "" } else { "." };
    format!("{parent}{dot}{}", printable(name))
}

impl<'a> Field<'a> {
    pub fn get(&self, name: &str) -> Self {
        self.child(&self.value[name], child_path(&self.path, name))
    }

    /// For a part that is handed on unread.
    pub fn value(&self) -> &'a Value {
        self.value
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    pub fn required(self, remedy: &str) -> Self {
        if self.is_absent() || self.value.as_array().is_some_and(Vec::is_empty) {
            self.reject(format!("is missing or empty; {remedy}"));
        }
        self
    }

    /// Checks that this is an object with no other fields than `known`.
    pub fn closed(&self, known: &[&str]) -> bool {
        self.check_fields(known, true)
    }

    /// For kinds that Kubernetes may add fields to: refuses only misspellings of `known`.
    pub fn open(&self, known: &[&str]) -> bool {
        self.check_fields(known, false)
    }

    pub fn items(&self, limit: usize) -> Vec<Self> {
        match self.value {
            Value::Null => {}
            Value::Array(items) if items.len() > limit => self.reject(format!(
                "has {} entries and the limit is {limit}; split the object",
                items.len()
            )),
            Value::Array(items) => {
                let item = |(index, value)| self.child(value, format!("{}[{index}]", self.path));
                return items.iter().enumerate().map(item).collect();
            }
            _ => self.reject(format!(
                "{} is not a list; put it in [brackets] or start each entry with \"- \"",
                self.describe()
            )),
        }
        Vec::new()
    }

    /// The fields of an object whose keys are the user's, such as labels.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        if !self.is_absent() && !self.value.is_object() {
            let value = self.describe();
            self.reject(format!(
                "{value} does not belong here; write it like {{key: value}}"
            ));
        }
        let names = self.value.as_object().into_iter().flat_map(|it| it.keys());
        names.map(|name| (name.as_str(), self.get(name))).collect()
    }

    /// Parses a scalar from its trimmed text, so that `80` and `" 80"` mean the same. The
    /// parser's error continues a sentence that starts with the value.
    pub fn parse<T>(&self, parser: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let parsed = match self.value {
            Value::Null => return None,
            Value::String(text) => parser(text.trim()),
            Value::Number(_) | Value::Bool(_) => parser(&self.value.to_string()),
            _ => Err("does not belong here; give one plain value".into()),
        };
        parsed
            .map_err(|error| self.reject(format!("{} {error}", self.describe())))
            .ok()
    }

    pub fn text(&self) -> Option<String> {
        self.parse(|text| Ok(text.to_owned()))
    }

    pub fn reject(&self, message: String) {
        let mut mistakes = self.mistakes.borrow_mut();
        if mistakes.len() < MAX_MISTAKES {
            let path = self.path.clone();
            mistakes.push(FieldError { path, message });
        }
    }

    fn child(&self, value: &'a Value, path: String) -> Self {
        Self {
            value,
            path,
            mistakes: self.mistakes,
        }
    }

    fn check_fields(&self, known: &[&str], closed: bool) -> bool {
        let Value::Object(fields) = self.value else {
            if !self.is_absent() {
                self.reject(format!(
                    "{} does not belong here; give fields such as \"{}: ...\"",
                    self.describe(),
                    known[0]
                ));
            }
            return false;
        };
        for name in fields.keys().filter(|name| !known.contains(&name.as_str())) {
            let remedy = match resembles(name, known) {
                Some(meant) => format!("did you mean {meant}?"),
                None if closed => format!(
                    "remove it or check its indentation (the fields here are {})",
                    known.join(", ")
                ),
                None => continue,
            };
            self.get(name).reject(format!("unknown field; {remedy}"));
        }
        true
    }

    fn describe(&self) -> String {
        match self.value {
            Value::String(text) => quote(text),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "an object".into(),
            scalar => scalar.to_string(),
        }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

fn printable(text: &str) -> String {
    let mut chars = text.chars();
    let shown = chars.by_ref().take(MAX_QUOTED_CHARS);
    let mut printable: String = shown.flat_map(char::escape_debug).collect();
    if chars.next().is_some() {
        printable.push_str("...");
    }
    printable
}
