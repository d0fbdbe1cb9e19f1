//! One object of the input, with the errors and warnings about its fields.

mod source_field;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

pub use self::source_field::SourceField;
use crate::files::{Finding, Place};
use crate::yaml::{Error, Node, Scalars};
use smartnat_api::field::{self, Field, FieldError};
use smartnat_api::foreign::{self, Doubt, Metadata};
use smartnat_api::meta::{self, Key};

/// A copy of the old object, which would be wrong on the new one.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub type Note = (Finding, Severity);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

pub struct Document {
    pub key: Key,
    kind: &'static str,
    file: Arc<str>,
    node: Node,
    value: Value,
    /// Its numbers and booleans. See [`Field::from_file`].
    typed: Value,
    /// Found in reading. They are reported only if the object is converted.
    errors: Vec<FieldError>,
    notes: RefCell<BTreeSet<Note>>,
    used: Cell<bool>,
    faulty: Cell<bool>,
}

impl Document {
    pub fn read(file: &Arc<str>, node: &Node, kind: &'static str) -> Result<Self, Error> {
        let mut errors = Vec::new();
        let value = node.to_json(Scalars::Text, &mut errors);
        let (key, wrong) = field::read(&value, Key::read);
        if let Some(first) = wrong.first() {
            let line = node.line_of(&first.path);
            return Err(Error::new(line, format!("{kind}: {first}")));
        }
        errors.extend(field::read(&value, meta::check).1);
        Ok(Self {
            key: key.ok_or_else(|| Error::new(node.line, "give the object a name"))?,
            kind,
            file: file.clone(),
            node: node.clone(),
            value,
            typed: node.to_json(Scalars::Kubectl, &mut Vec::new()),
            errors,
            notes: RefCell::default(),
            used: Cell::default(),
            faulty: Cell::default(),
        })
    }

    /// The root, without marking the object as used.
    pub fn peek(&self) -> SourceField<'_> {
        SourceField::root_of(self)
    }

    pub fn root(&self) -> SourceField<'_> {
        if !self.used.replace(true) {
            for FieldError { path, message } in &self.errors {
                self.note(Severity::Error, path, message);
            }
        }
        self.peek()
    }

    /// The field that holds the object's content. Also reports what is lost of the other fields.
    pub fn body(&self, name: &str) -> SourceField<'_> {
        let root = self.root();
        root.only(&[name, "apiVersion", "kind", "metadata", "status"]);
        let metadata = root.get("metadata");
        metadata.lose(&["ownerReferences"], "the new object has no owner");
        let doubts = self.read_with(|root| Metadata::read(root).doubts_of_all());
        self.refuse(&doubts);
        self.lose_annotations(|name| name == LAST_APPLIED, &doubts);
        root.get(name)
    }

    /// Runs one of the API's own readers on the object, and reports its errors.
    pub fn read_with<T>(&self, reader: impl FnOnce(&Field) -> T) -> T {
        let (read, errors) = field::read(&self.value, reader);
        for FieldError { path, message } in errors {
            self.note(Severity::Error, &path, &message);
        }
        read
    }

    /// Like [`Self::read_with`], but reports nothing.
    pub fn peek_with<T>(&self, reader: impl FnOnce(&Field) -> T) -> (T, Vec<FieldError>) {
        field::read(&self.value, reader)
    }

    /// Reports each doubt as an error.
    pub fn refuse(&self, doubts: &[Doubt]) {
        for doubt in doubts {
            let message = format!(
                "{} may restrict who gets in, and cannot be converted; \
                 if the result restricts enough without it, {}",
                doubt.value,
                foreign::remedy([doubt])
            );
            self.note(Severity::Error, &doubt.path, &message);
        }
    }

    /// Warns of each annotation, but for those that are `handled` or were refused.
    pub fn lose_annotations(&self, handled: impl Fn(&str) -> bool, refused: &[Doubt]) {
        let refused: BTreeSet<_> = refused.iter().map(|it| &*it.key).collect();
        for (name, annotation) in self.peek().get("metadata").get("annotations").entries() {
            if !handled(name) && !refused.contains(name) && name != foreign::IGNORE_ANNOTATION {
                annotation.warn("not carried over: annotations are not copied");
            }
        }
    }

    pub fn is_used(&self) -> bool {
        self.used.get()
    }

    pub fn is_faulty(&self) -> bool {
        self.faulty.get()
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.value == other.value && self.errors == other.errors
    }

    pub fn place(&self) -> Place {
        Place {
            file: self.file.clone(),
            line: self.node.line,
        }
    }

    /// Warns that the object is not converted, and says why.
    pub fn leave_out(&self, path: &str, why: &str) {
        self.used.set(true);
        self.note(Severity::Warning, path, &format!("left out: {why}"));
    }

    pub fn into_notes(self) -> BTreeSet<Note> {
        if !self.used.get() {
            self.leave_out("", "nothing that is converted uses it");
        }
        self.notes.into_inner()
    }

    pub fn note(&self, severity: Severity, path: &str, message: &str) {
        self.faulty.update(|was| was || severity == Severity::Error);
        let mut place = self.place();
        let mut message = message.to_owned();
        if !path.is_empty() {
            place.line = self.node.line_of(path);
            message = format!("{path}: {message}");
        }
        let finding = Finding {
            place,
            object: Some(self.to_string()),
            message,
        };
        self.notes.borrow_mut().insert((finding, severity));
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match is_cluster_wide(self.kind) {
            true => write!(f, "{} {}", self.kind, self.key.name),
            false => write!(f, "{} {}", self.kind, self.key),
        }
    }
}

fn is_cluster_wide(kind: &str) -> bool {
    matches!(
        kind,
        "Namespace" | "Node" | "Tailnet" | "TailnetGateway" | "TailnetSite"
    ) || kind.starts_with("Cilium")
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}
