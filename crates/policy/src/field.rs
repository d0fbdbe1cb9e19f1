//! Reads a policy's JSON strictly. Files give every scalar as text, so text is accepted for all.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::error::{Error, excerpt, unknown};

static NULL: Value = Value::Null;

pub type Checked<T> = Result<T, Error>;

#[derive(Clone)]
pub struct Field<'a> {
    pub path: String,
    pub value: &'a Value,
}

/// A map whose keys are all known.
pub struct Object<'a>(Field<'a>);

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            path: String::new(),
            value,
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error {
            path: self.path.clone(),
            message: message.into(),
        }
    }

    pub fn object(&self, known: &[&str]) -> Checked<Object<'a>> {
        for (key, field) in self.entries(usize::MAX)? {
            if !known.contains(&key) {
                return Err(field.error(unknown("field", key, known.iter().copied())));
            }
        }
        Ok(Object(self.clone()))
    }

    pub fn entries(&self, max: usize) -> Checked<Vec<(&'a str, Field<'a>)>> {
        match self.value {
            Value::Object(map) if map.len() > max => {
                Err(self.error(format!("has too many keys; give at most {max}")))
            }
            Value::Object(map) => Ok(map.keys().map(|key| (&**key, self.child(key))).collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error("is not a map; give keys with values")),
        }
    }

    pub fn items(&self, max: usize) -> Checked<Vec<Field<'a>>> {
        let item = |(index, value)| Field {
            path: format!("{}[{index}]", self.path),
            value,
        };
        match self.value {
            Value::Array(items) if items.len() > max => {
                Err(self.error(format!("has too many items; give at most {max}")))
            }
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            Value::Null => Ok(Vec::new()),
            _ => Err(self.error("is not a list; put it in [ ]")),
        }
    }

    /// Reads a list of one to `max` items.
    pub fn list<T>(
        &self,
        max: usize,
        read: impl FnMut(&Field<'a>) -> Checked<T>,
    ) -> Checked<Vec<T>> {
        let items = self.items(max)?;
        if items.is_empty() {
            return Err(self.error("is empty; give at least one item"));
        }
        items.iter().map(read).collect()
    }

    /// Like [`Self::list`], but one item may stand alone.
    pub fn one_or_list<T>(
        &self,
        max: usize,
        mut read: impl FnMut(&Field<'a>) -> Checked<T>,
    ) -> Checked<Vec<T>> {
        match self.value {
            Value::Array(_) => self.list(max, read),
            _ => Ok(vec![read(self)?]),
        }
    }

    pub fn text(&self) -> Checked<Cow<'a, str>> {
        match self.value {
            Value::String(text) => Ok(Cow::Borrowed(text)),
            Value::Bool(_) | Value::Number(_) => Ok(Cow::Owned(self.value.to_string())),
            _ => Err(self.error("is not text; put the value in quotes")),
        }
    }

    pub fn integer(&self, range: RangeInclusive<u32>) -> Checked<u32> {
        let text = self.text()?;
        let number = text.trim().parse().ok();
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                let (text, min, max) = (excerpt(&text), range.start(), range.end());
                self.error(format!(
                    "`{text}` is not allowed; give a number from {min} to {max}"
                ))
            })
    }

    /// Case and surrounding spaces do not matter.
    pub fn choice<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Checked<T> {
        let text = self.text()?;
        let found = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|(_, choice)| *choice)
            .ok_or_else(|| self.error(unknown(what, &text, choices.iter().map(|(name, _)| *name))))
    }

    fn child(&self, key: &str) -> Field<'a> {
        let dot = if self.path.is_empty() { "" } else { "." };
        Field {
            path: format!("{}{dot}{}", self.path, excerpt(key)),
            value: self.value.get(key).unwrap_or(&NULL),
        }
    }
}

impl<'a> Object<'a> {
    /// The field, which is null if it is left out.
    pub fn field(&self, key: &str) -> Field<'a> {
        self.0.child(key)
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        Some(self.field(key)).filter(|field| !field.value.is_null())
    }

    /// `what` completes the remedy "give ...".
    pub fn require(&self, key: &str, what: &str) -> Checked<Field<'a>> {
        self.get(key)
            .ok_or_else(|| self.field(key).error(format!("is missing; give {what}")))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn flag(&self, key: &str, default: bool) -> Checked<bool> {
        let read = |field: &Field| field.choice("value", &[("true", true), ("false", false)]);
        Ok(self.optional(key, read)?.unwrap_or(default))
    }
}
