//! The identity of an object.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::field::Field;
use super::values;

const MAX_NAMESPACE: usize = 63;
/// The room for `kind/namespace/name` in the dataplane's maps. No cluster's names come near it.
const MAX_LABEL: usize = 384;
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
        let name = root.get("metadata").get("name");
        let name = name.required("give the object a name");
        let namespace = read_namespace(root);
        Some(Self::new(&namespace, &name.parse(values::name)?))
    }

    /// Reports no errors.
    pub(crate) fn namespace_of(object: &serde_json::Value) -> String {
        read_namespace(&Field::new(object))
    }
}

fn read_namespace(root: &Field) -> String {
    let namespace = root
        .get("metadata")
        .get("namespace")
        .parse(|text| match text {
            "" => Ok(None),
            _ => values::name(text).map(Some),
        });
    namespace.flatten().unwrap_or_else(|| "default".into())
}

/// Finds fields that were misspelt, or indented into `metadata` by mistake.
pub fn check(root: &Field) {
    root.get("metadata").closed(FIELDS);
}

/// For an object that holds ports. A file may have a longer namespace than a cluster.
pub fn check_length(root: &Field, kind: &str, key: &Key) {
    let (length, most) = (
        key.namespace.len() + key.name.len(),
        MAX_LABEL - kind.len() - 2,
    );
    if length > most {
        root.get("metadata").get("namespace").reject(format!(
            "has {length} characters together with the name, and the limit is {most}; shorten one"
        ));
    }
}

/// Warns of metadata that a file may have and that the API server would refuse.
pub(crate) fn check_for_cluster(root: &Field) {
    if root.as_applied().is_null() {
        return;
    }
    let metadata = root.get("metadata");
    let (name, namespace) = (metadata.get("name"), metadata.get("namespace"));
    let text = |field: &Field<'_>| field.as_applied().as_str().unwrap_or_default().to_owned();
    if text(&namespace).contains('.') || text(&namespace).len() > MAX_NAMESPACE {
        namespace.warn_for_cluster(&format!(
            "use up to {MAX_NAMESPACE} characters, and no dots"
        ));
    }
    for field in [&name, &namespace] {
        if text(field) != text(field).trim() {
            field.warn_for_cluster("remove the spaces around it");
        }
    }
    let maps = ["labels", "annotations"].map(|name| metadata.get(name));
    let maps = maps.iter().filter(|map| map.value().is_object());
    let entries = maps.flat_map(|map| map.entries()).map(|(_, value)| value);
    for field in [name, namespace].into_iter().chain(entries) {
        if !field.as_applied().is_null() && !field.as_applied().is_string() {
            field.warn_for_cluster("put it in quotes");
        }
    }
}

pub fn created(root: &Field) -> Option<Timestamp> {
    root.get("metadata")
        .get("creationTimestamp")
        .parse(values::time)
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}
