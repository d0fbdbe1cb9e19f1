//! A field of an object of the input.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Document, Severity};
use smartnat_api::field::{Field, child_path, quote, resembles};

/// One place in an object. Unlike the API's own reader, it has warnings and no limit on notes.
pub struct SourceField<'a> {
    pub object: &'a Document,
    value: &'a Value,
    typed: &'a Value,
    path: String,
}

impl<'a> SourceField<'a> {
    pub(super) fn root_of(object: &'a Document) -> Self {
        Self {
            object,
            value: &object.value,
            typed: &object.typed,
            path: String::new(),
        }
    }

    pub fn get(&self, name: &str) -> Self {
        self.child(name, child_path(&self.path, name))
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    pub fn is_empty(&self) -> bool {
        match self.value {
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => self.is_absent() || self.text() == Some(""),
        }
    }

    /// The reader keeps numbers and booleans as text.
    pub fn text(&self) -> Option<&'a str> {
        self.value.as_str().map(str::trim)
    }

    /// The whole value, with its numbers and booleans as such.
    pub fn copy(&self) -> Value {
        Field::from_file(self.value, Some(self.typed), None).typed_value()
    }

    /// The parser's error continues a sentence that starts with the value.
    pub fn parse<T>(&self, parser: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let parsed = match self.text() {
            Some(text) => parser(text).map_err(|error| format!("{} {error}", quote(text))),
            None if self.is_absent() => return None,
            None => Err("is a list or an object; give one plain value".into()),
        };
        parsed.map_err(|error| self.fail(&error)).ok()
    }

    pub fn required(self, remedy: &str) -> Self {
        if self.is_absent() {
            self.fail(&format!("is missing; {remedy}"));
        }
        self
    }

    pub fn items(&self) -> Vec<Self> {
        if !self.is_absent() && !self.value.is_array() {
            self.fail("is not a list; put it in [brackets] or start each entry with \"- \"");
        }
        let indices = 0..self.value.as_array().map_or(0, Vec::len);
        let item = |index| self.child(index, format!("{}[{index}]", self.path));
        indices.map(item).collect()
    }

    /// A list of plain values. A null one is an error, since an empty list often stands for all.
    pub fn texts(&self) -> BTreeSet<String> {
        let text = |item: Self| {
            (item.required("write a value, or remove the entry")).parse(|it| Ok(it.into()))
        };
        self.items().into_iter().filter_map(text).collect()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        if !self.is_absent() && !self.value.is_object() {
            self.fail("is not an object; write its fields as \"name: value\"");
        }
        let names = self.value.as_object().into_iter().flat_map(|it| it.keys());
        names.map(|name| (&**name, self.get(name))).collect()
    }

    /// Any other field is an error, because it may be a restriction.
    pub fn only(&self, known: &[&str]) {
        for (name, field) in self.entries() {
            if !known.contains(&name) {
                field.fail(&match resembles(name, known) {
                    Some(meant) => format!("unknown field; did you mean {meant}?"),
                    None => "unknown field, which may restrict access; if not, remove it".into(),
                });
            }
        }
    }

    /// Warns of each of these fields that is set. Only for fields that do not restrict access.
    pub fn lose(&self, names: &[&str], why: &str) {
        for field in names.iter().map(|name| self.get(name)) {
            if !field.is_empty() {
                field.warn(&format!("not carried over: {why}"));
            }
        }
    }

    pub fn warn(&self, message: &str) {
        self.object.note(Severity::Warning, &self.path, message);
    }

    pub fn fail(&self, message: &str) {
        self.object.note(Severity::Error, &self.path, message);
    }

    /// For an error that another reader has found at `path` inside this field.
    pub fn fail_inside(&self, path: &str, message: &str) {
        let path = format!("{}.{path}", self.path);
        (self.object).note(Severity::Error, path.trim_matches('.'), message);
    }

    fn child(&self, index: impl serde_json::value::Index, path: String) -> Self {
        Self {
            object: self.object,
            value: &self.value[&index],
            typed: &self.typed[&index],
            path,
        }
    }
}
