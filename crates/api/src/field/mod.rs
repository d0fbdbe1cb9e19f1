//! Walks a JSON value and collects every error in it, each with its path.

mod strict;
mod text;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use serde_json::Value;

pub use self::text::{child_path, escape, is_control, quote, resembles};

/// The most errors reported for one object. The first often causes the rest.
pub const MAX_ERRORS: usize = 20;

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
    /// See [`Self::from_file`]. `None` unless the object is from a file.
    typed: Option<&'a Value>,
    parent: &'a Value,
    path: String,
    walk: Rc<Walk<'a>>,
}

/// What all fields of one object share.
struct Walk<'a> {
    root: &'a Value,
    lazy: Option<LazyList<'a>>,
    errors: RefCell<Vec<FieldError>>,
    warnings: RefCell<Vec<FieldError>>,
}

/// A list whose items are made one at a time, since all of them at once would take much memory.
#[derive(Clone, Copy)]
pub struct LazyList<'a> {
    /// The list in the object, with a null for each item.
    pub list: &'a Value,
    pub item: &'a dyn Fn(usize) -> Value,
}

/// Runs `reader` on the root of `value`.
pub fn read<T>(value: &Value, reader: impl FnOnce(&Field) -> T) -> (T, Vec<FieldError>) {
    let root = Field::new(value);
    (reader(&root), root.take_errors())
}

/// Parses a scalar whose errors are reported elsewhere.
pub fn peek<T>(value: &Value, parser: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
    Field::new(value).parse(parser)
}

/// What was read if there are no errors, and otherwise the errors, one a line.
pub fn all_or_nothing<T>(read: Option<T>, errors: &[FieldError]) -> Result<T, String> {
    read.filter(|_| errors.is_empty()).ok_or_else(|| {
        let lines: Vec<_> = errors.iter().map(ToString::to_string).collect();
        lines.join("\n")
    })
}

impl<'a> Field<'a> {
    pub fn new(value: &'a Value) -> Self {
        Self::from_file(value, None, None)
    }

    /// The root of an object in a file. In `value` every scalar is text, as it was written.
    /// `typed` has, at the same paths, only those that kubectl would take for a number or a boolean.
    pub fn from_file(
        value: &'a Value,
        typed: Option<&'a Value>,
        lazy: Option<LazyList<'a>>,
    ) -> Self {
        let walk = Walk {
            root: value,
            lazy,
            errors: RefCell::default(),
            warnings: RefCell::default(),
        };
        Self {
            value,
            typed,
            parent: &Value::Null,
            path: String::new(),
            walk: Rc::new(walk),
        }
    }

    pub fn get(&self, name: &str) -> Self {
        self.child(name, child_path(&self.path, name))
    }

    /// The whole object that this field is in.
    pub fn root(&self) -> Self {
        Self {
            walk: self.walk.clone(),
            ..Self::new(self.walk.root)
        }
    }

    /// The value of another field of the same parent.
    pub fn sibling(&self, name: &str) -> &'a Value {
        &self.parent[name]
    }

    /// What the API server would receive if the file were applied. Null unless the object is from
    /// a file. Inside a list or an object, the scalars are still text.
    pub fn as_applied(&self) -> &'a Value {
        match self.typed {
            None => &Value::Null,
            Some(scalar @ (Value::Bool(_) | Value::Number(_))) => scalar,
            Some(_) => self.value,
        }
    }

    /// The raw JSON, unchecked.
    pub fn value(&self) -> &'a Value {
        self.value
    }

    /// A copy of the raw JSON for a reader that goes by types. A file's numbers and booleans get
    /// theirs, unless that would change how they are spelt, as with `1.10` or `off`.
    pub fn typed_value(&self) -> Value {
        with_types(self.value, self.typed.unwrap_or(&Value::Null))
    }

    pub fn is_absent(&self) -> bool {
        self.value.is_null()
    }

    /// `None` if it is absent.
    pub fn given(self) -> Option<Self> {
        (!self.is_absent()).then_some(self)
    }

    pub fn required(self, remedy: &str) -> Self {
        self.require(remedy);
        self
    }

    pub fn require(&self, remedy: &str) {
        if self.is_absent() || self.value.as_array().is_some_and(Vec::is_empty) {
            self.reject(format!("is missing or empty; {remedy}"));
        }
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
        (0..self.count_items(limit))
            .map(|index| self.item(index))
            .collect()
    }

    /// Like [`Self::items`], and the only way to read a [`LazyList`].
    pub fn for_each_item(&self, limit: usize, mut each: impl FnMut(&Field)) {
        let lazy = self
            .walk
            .lazy
            .filter(|it| std::ptr::eq(it.list, self.value));
        for index in 0..self.count_items(limit) {
            let (made, item) = (lazy.map(|it| (it.item)(index)), self.item(index));
            each(&Field {
                value: made.as_ref().unwrap_or(item.value),
                ..item
            });
        }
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
        parsed.map_err(|error| self.reject_value(&error)).ok()
    }

    pub fn text(&self) -> Option<String> {
        self.parse(|text| Ok(text.to_owned()))
    }

    pub fn reject(&self, message: String) {
        record(&self.walk.errors, self.error(message));
    }

    /// For an error that another reader has found at `path` inside this field's value.
    pub fn reject_inside(&self, path: &str, message: String) {
        let path = escape(path).into();
        record(&self.walk.errors, self.within(FieldError { path, message }));
    }

    /// `complaint` continues a sentence that starts with the value.
    pub fn reject_value(&self, complaint: &str) {
        self.reject(format!("{} {complaint}", self.describe()));
    }

    /// Warns of a value that works in a file, and that the API server would refuse.
    pub fn warn_for_cluster(&self, remedy: &str) {
        let value = self.describe();
        let message = format!("{value} works in a file, but not in a cluster; {remedy}");
        record(&self.walk.warnings, self.error(message));
    }

    /// An error at this field, which is not recorded.
    pub fn error(&self, message: impl Into<String>) -> FieldError {
        let (path, message) = (self.path.clone(), message.into());
        FieldError { path, message }
    }

    /// The errors of the whole object since the last call.
    pub fn take_errors(&self) -> Vec<FieldError> {
        self.walk.errors.take()
    }

    pub fn take_warnings(&self) -> Vec<FieldError> {
        self.walk.warnings.take()
    }

    fn item(&self, index: usize) -> Self {
        self.child(index, format!("{}[{index}]", self.path))
    }

    /// 0 for anything but a list of at most `limit` items.
    fn count_items(&self, limit: usize) -> usize {
        match self.value {
            Value::Null => {}
            Value::Array(items) if items.len() > limit => self.reject(format!(
                "has {} entries and the limit is {limit}; split the object",
                items.len()
            )),
            Value::Array(items) => return items.len(),
            _ => self.reject(format!(
                "{} is not a list; put it in [brackets] or start each entry with \"- \"",
                self.describe()
            )),
        }
        0
    }

    fn child(&self, index: impl serde_json::value::Index, path: String) -> Self {
        Self {
            value: &self.value[&index],
            typed: self.typed.map(|typed| &typed[&index]),
            parent: self.value,
            path,
            walk: self.walk.clone(),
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

fn with_types(value: &Value, typed: &Value) -> Value {
    match (value, typed) {
        (Value::Object(fields), _) => {
            let fields = fields.iter();
            (fields.map(|(name, it)| (name, with_types(it, &typed[name])))).collect()
        }
        (Value::Array(items), _) => {
            let items = items.iter().enumerate();
            (items.map(|(index, it)| with_types(it, &typed[index]))).collect()
        }
        (Value::String(text), Value::Bool(_) | Value::Number(_))
            if typed.to_string().eq_ignore_ascii_case(text) =>
        {
            typed.clone()
        }
        _ => value.clone(),
    }
}

/// Two readers may look at one field, so a repeated error is left out.
fn record(errors: &RefCell<Vec<FieldError>>, error: FieldError) {
    let mut errors = errors.borrow_mut();
    if errors.len() < MAX_ERRORS && !errors.contains(&error) {
        errors.push(error);
    }
}
