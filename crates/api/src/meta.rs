//! The identity of an object.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::field::Field;
use super::values;

const FIELDS: &[&str] = &[
    "name",
    "namespace",
    "labels",
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Names an object within its kind; displays as `namespace/name`. A cluster-scoped object has an
/// empty namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Another object of the same namespace.
    pub fn sibling(&self, name: Arc<str>) -> Self {
        let namespace = self.namespace.clone();
        Self { namespace, name }
    }

    pub fn read(root: &Field) -> Option<Self> {
        let metadata = root.get("metadata");
        let name = metadata.get("name").required("give the object a name");
        let namespace = metadata.get("namespace").parse(|text| match text {
            "" => Ok(None),
            _ => values::name(text).map(Some),
        });
        let namespace = namespace.flatten().unwrap_or_else(|| "default".into());
        Some(Self::new(&namespace, &name.parse(values::name)?))
    }
}

/// Finds fields that were misspelt, or indented into `metadata` by mistake.
pub fn check(root: &Field) {
    root.get("metadata").closed(FIELDS);
}

pub fn created(root: &Field) -> Option<Timestamp> {
    root.get("metadata").get("creationTimestamp").parse(|text| {
        text.parse()
            .map_err(|_| "is not a time; write one like 2025-01-31T12:00:00Z".into())
    })
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}
