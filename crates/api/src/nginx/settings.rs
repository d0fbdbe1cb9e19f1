//! The annotations of one Ingress. It records which were read, so that none is silently ignored.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::field::{Field, quote};
use crate::foreign::IGNORE_ANNOTATION;
use crate::values;

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";

/// More would bury the status that shows them.
const MAX_WARNINGS: usize = 32;

pub struct Settings<'a> {
    annotations: &'a Field<'a>,
    namespace: &'a str,
    ignored: BTreeSet<&'a str>,
    read: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Settings<'a> {
    pub fn new(annotations: &'a Field<'a>, namespace: &'a str) -> Self {
        let ignored = annotations.value()[IGNORE_ANNOTATION].as_str();
        let ignored = ignored.unwrap_or_default();
        Self {
            annotations,
            namespace,
            ignored: entries(ignored).collect(),
            read: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    pub fn spec(&self) -> &'a Value {
        &self.annotations.root().value()["spec"]
    }

    /// `None` if it is absent or ignored. A blank guard is a mistake, so guards are read with this.
    pub fn field(&self, name: &str) -> Option<Field<'a>> {
        let is_ignored = self.ignored.contains(&*format!("{PREFIX}{name}"));
        self.field_even_if_ignored(name).filter(|_| !is_ignored)
    }

    pub fn field_even_if_ignored(&self, name: &str) -> Option<Field<'a>> {
        let key = format!("{PREFIX}{name}");
        let field = self.annotations.get(&key).given()?;
        self.read.borrow_mut().insert(key);
        Some(field)
    }

    /// A blank value counts as absent, since charts write one for what is not set.
    pub fn parse<T>(
        &self,
        name: &str,
        parser: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let field = self.field(name)?;
        field.parse(|text| (!text.is_empty()).then(|| parser(text)).transpose())?
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.parse(name, flag)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    /// `name` or `namespace/name`.
    pub fn secret_name(&self, text: &str) -> Result<String, String> {
        match text.split_once('/') {
            None => values::name(text),
            Some((namespace, name)) if namespace.trim() == self.namespace => {
                values::name(name.trim())
            }
            Some(_) => Err(format!(
                "is in another namespace; copy the Secret to {}, and name the copy",
                quote(self.namespace)
            )),
        }
    }

    /// `remark` continues a sentence that starts with the annotation.
    pub fn warn(&self, field: &Field, remark: &str) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(field.error(remark).to_string());
        }
    }

    /// With their whole keys.
    pub fn unread(&self) -> Vec<(&'a str, Field<'a>)> {
        let (mut all, read) = (self.annotations.entries(), self.read.borrow());
        all.retain(|(key, _)| !read.contains(*key) && !self.ignored.contains(key));
        all
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner()
    }
}

pub fn flag(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "t" | "1" | "on" => Ok(true),
        "false" | "f" | "0" | "off" => Ok(false),
        _ => Err("is neither true nor false; write one of them".into()),
    }
}

pub fn count(text: &str) -> Result<u32, String> {
    let complaint = |_| "is not a whole number; write one like 10".into();
    text.parse().map_err(complaint)
}

/// The word among `words` that the text is, in any case.
pub fn one_of(text: &str, words: &[&'static str]) -> Result<&'static str, String> {
    let word = words.iter().find(|it| it.eq_ignore_ascii_case(text));
    let complaint = || format!("is not supported; write {}", words.join(" or "));
    word.copied().ok_or_else(complaint)
}

/// The parts of a list that is separated by commas or white space.
pub fn entries(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|it: char| it == ',' || it.is_whitespace());
    parts.filter(|part| !part.is_empty())
}
