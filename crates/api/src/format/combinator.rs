//! `Format`, and the methods that refine one.

use serde_json::{Value, json};

use super::admission;
use crate::field::Field;

/// Bounds the cost that the API server estimates for a CEL rule on a string.
const MAX_CHECKED_CHARS: usize = 64;

type Reader<T> = Box<dyn Fn(&Field) -> Option<T> + Send + Sync>;
type Writer<T> = Box<dyn Fn(&T) -> Option<Value> + Send + Sync>;

/// How a `T` is read from JSON, written to JSON, and described in a CRD.
pub struct Format<T> {
    /// Gives `None` for a field that is absent or has an error.
    pub(super) read: Reader<T>,
    /// Gives `None` for a field that is left out.
    pub(super) write: Writer<T>,
    pub(super) shape: Shape,
}

/// The part of a format that does not depend on its type.
#[derive(Default)]
pub(super) struct Shape {
    pub schema: Value,
    pub is_required: bool,
    /// The fields of a struct that is flattened into its parent. Empty for any other format.
    pub flattened: Vec<String>,
}

impl<T: 'static> Format<T> {
    pub fn new(
        schema: Value,
        read: impl Fn(&Field) -> Option<T> + Send + Sync + 'static,
        write: impl Fn(&T) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        Self {
            read: Box::new(read),
            write: Box::new(write),
            shape: Shape {
                schema,
                ..Shape::default()
            },
        }
    }

    pub fn read(&self, field: &Field) -> Option<T> {
        admission::check(field, &self.shape.schema);
        (self.read)(field)
    }

    pub fn write(&self, value: &T) -> Option<Value> {
        (self.write)(value)
    }

    pub fn schema(&self) -> schemars::Schema {
        let keywords = self.shape.schema.as_object().cloned();
        keywords.unwrap_or_default().into()
    }

    /// Sets a keyword of the schema.
    pub fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.shape.schema[keyword] = value.into();
        self
    }

    /// For a value that has no doc comment of its own, such as the item of a list.
    pub fn described(self, description: &str) -> Self {
        self.with("description", description)
    }

    /// Adds a CEL rule with a fixed message.
    pub fn rule(self, rule: &str, message: &str) -> Self {
        self.validation(json!({"rule": rule, "message": message}))
    }

    /// Adds a CEL rule to a string. `complaint` continues a sentence that starts with the value.
    pub fn cel(self, rule: &str, complaint: &str) -> Self {
        let message = format!("'\"' + self + '\" {complaint}'");
        self.validation(json!({"rule": rule, "messageExpression": message}))
            .with("maxLength", MAX_CHECKED_CHARS)
    }

    /// Adds a CEL rule to an object, about the string at `path` inside it. See [`Self::cel`].
    pub fn cel_on(self, path: &str, rule: &str, complaint: &str) -> Self {
        let message = format!("'\"' + self.{path} + '\" {complaint}'");
        let path = format!(".{path}");
        self.validation(json!({"rule": rule, "messageExpression": message, "fieldPath": path}))
    }

    /// For a CEL rule that is stricter than the parser: a string in a file that fails `passes`
    /// gets a warning.
    pub fn cluster_needs(
        self,
        passes: impl Fn(&str) -> bool + Send + Sync + 'static,
        remedy: &'static str,
    ) -> Self {
        self.inspect(move |field| {
            if field.as_applied().as_str().is_some_and(|it| !passes(it)) {
                field.warn_for_cluster(remedy);
            }
        })
    }

    /// It is an error if the field is absent, or is an empty list.
    pub fn required(mut self, remedy: &'static str) -> Self {
        self.shape.is_required = true;
        self.inspect(move |field| field.require(remedy))
    }

    /// The field is left out when it is `None`.
    pub fn optional(self) -> Format<Option<T>> {
        let Self { read, write, shape } = self;
        Format {
            read: Box::new(move |field| Some(read(field))),
            write: Box::new(move |value| write(value.as_ref()?)),
            shape,
        }
    }

    /// Like [`Self::optional`], but `None` is written as null.
    pub fn nullable(self) -> Format<Option<T>> {
        let Format { read, write, shape } = self.optional();
        let write = Box::new(move |value: &_| Some(write(value).unwrap_or_default()));
        Format { read, write, shape }
    }

    /// Gives the field a default, which is written like any other value.
    pub fn or(self, default: T) -> Self
    where
        T: Clone + Send + Sync,
    {
        self.or_else(move |_| Some(default.clone()))
    }

    /// Gives the field the type's default, which is left out in writing.
    pub fn or_default(self) -> Self
    where
        T: Default + PartialEq,
    {
        let Self { read, write, shape } = self.or_else(|_| Some(T::default()));
        let write = Box::new(move |value: &T| write(value).filter(|_| *value != T::default()));
        Self { read, write, shape }
    }

    /// Gives the field a default that depends on other fields.
    pub fn or_else(self, default: impl Fn(&Field) -> Option<T> + Send + Sync + 'static) -> Self {
        self.wrap(move |read, field| read(field).or_else(|| default(field)))
    }

    /// An empty string counts as absent.
    pub fn blank_is_absent(self) -> Self {
        self.wrap(|read, field| match field.value().as_str().map(str::trim) {
            Some("") => None,
            _ => read(field),
        })
    }

    /// Runs `check` before the field is read, also when it is absent.
    pub fn inspect(self, check: impl Fn(&Field) + Send + Sync + 'static) -> Self {
        self.wrap(move |read, field| {
            check(field);
            read(field)
        })
    }

    /// Checks or changes a value that was read.
    pub fn and_then(self, then: impl Fn(T, &Field) -> Option<T> + Send + Sync + 'static) -> Self {
        self.wrap(move |read, field| then(read(field)?, field))
    }

    /// Holds the value as another type.
    pub fn map<U: 'static>(self, into: fn(T) -> U, back: fn(&U) -> T) -> Format<U> {
        let Self { read, write, shape } = self;
        Format {
            read: Box::new(move |field| read(field).map(into)),
            write: Box::new(move |value| write(&back(value))),
            shape,
        }
    }

    /// Like [`Self::map`], for a conversion that checks the value or needs the rest of the object.
    pub fn convert<U: 'static>(
        self,
        into: fn(T, &Field) -> Option<U>,
        back: fn(&U) -> T,
    ) -> Format<U> {
        let Self { read, write, shape } = self;
        Format {
            read: Box::new(move |field| into(read(field)?, field)),
            write: Box::new(move |value| write(&back(value))),
            shape,
        }
    }

    pub(super) fn validation(mut self, validation: Value) -> Self {
        match &mut self.shape.schema["x-kubernetes-validations"] {
            Value::Array(validations) => validations.push(validation),
            none => *none = json!([validation]),
        }
        self
    }

    pub(super) fn wrap(
        self,
        outer: impl Fn(&Reader<T>, &Field) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        let Self { read, write, shape } = self;
        let read: Reader<T> = Box::new(move |field| outer(&read, field));
        Self { read, write, shape }
    }
}
