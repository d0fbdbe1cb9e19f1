//! Objects from YAML and JSON files.

pub mod listing;
pub mod manifest;
pub mod watch;
pub mod yaml;

use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use self::manifest::{Body, Object};
use smartnat_api::kind::Id;
use smartnat_api::object;
use smartnat_core::compile::Snapshot;

/// The objects of a set of files, in the order of the files.
#[derive(Debug, Default)]
pub struct Manifests {
    files: Vec<Arc<Vec<Object>>>,
    /// One for each file that could not be used.
    pub failures: Vec<Finding>,
}

/// Something wrong in a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub place: Place,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    #[serde(serialize_with = "serialize_text")]
    pub file: Arc<str>,
    /// From 1; 0 is the file as a whole.
    pub line: usize,
}

impl Manifests {
    /// Reads each path once. A folder stands for the manifests in it.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut manifests = Self::default();
        for path in paths {
            let files = listing::files(path).unwrap_or_else(|failure| {
                manifests.failures.push(failure);
                Vec::new()
            });
            for file in files {
                match manifest::read(&file) {
                    Ok(objects) => manifests.files.push(Arc::new(objects)),
                    Err(failure) => manifests.failures.push(failure),
                }
            }
        }
        manifests
    }

    /// Where each object that has a status is defined.
    pub fn places(&self) -> HashMap<Id, &Place> {
        let own = self.objects();
        own.filter_map(|it| Some((it.own()?.kind.id(it.key.clone()), &it.place)))
            .collect()
    }

    /// Puts the objects into `snapshot`, and returns what is wrong with single objects.
    ///
    /// One of ours with a mistake is invalid. Of the built-in kinds, what could be read is used.
    pub fn fill(&self, snapshot: &mut Snapshot) -> Vec<Finding> {
        let mut unique: HashMap<_, (&Object, Vec<Finding>)> = HashMap::new();
        for object in self.objects() {
            match unique.entry((object.kind, &object.key)) {
                Entry::Vacant(entry) => drop(entry.insert((object, object.findings.clone()))),
                Entry::Occupied(entry) => {
                    let (first, findings) = entry.into_mut();
                    findings.extend_from_slice(&object.findings);
                    // An exact copy is what moving an object between files looks like.
                    if first.body != object.body {
                        findings.push(Finding::redefined(first, object));
                    }
                }
            }
        }
        let mut all = Vec::new();
        for (object, findings) in unique.into_values() {
            insert(snapshot, object, &findings);
            all.extend(findings);
        }
        let holders = snapshot.reservations().map(|it| it.namespace.clone());
        let named = snapshot
            .objects
            .keys()
            .map(|id| id.key.namespace.to_string());
        for namespace in named.chain(holders).collect::<HashSet<_>>() {
            snapshot.imply_namespace(namespace);
        }
        all.sort();
        all
    }

    /// One for each object that an agent without a cluster cannot act on.
    pub fn cluster_only(&self) -> impl Iterator<Item = Finding> {
        let objects = self.objects().filter(|it| it.body == Body::ClusterOnly);
        objects.map(|it| Finding {
            place: it.place.clone(),
            object: Some(format!("{} {}", it.kind, it.key)),
            message: "has no effect in a file; apply it to a cluster".into(),
        })
    }

    fn objects(&self) -> impl Iterator<Item = &Object> {
        self.files.iter().flat_map(|objects| objects.iter())
    }
}

fn insert(snapshot: &mut Snapshot, object: &Object, findings: &[Finding]) {
    let key = object.key.clone();
    if let Some(own) = object.own() {
        let spec = own.spec.as_deref().filter(|_| findings.is_empty());
        let spec = spec.cloned().ok_or_else(|| {
            let describe = |it: &Finding| format!("{}: {}", it.place, it.message);
            findings.iter().map(describe).collect::<Vec<_>>().join("\n")
        });
        let object = object::Object {
            created: own.created,
            dedicated: object::Spec::dedicated(own.spec.as_deref()),
            ..object::Object::new(spec)
        };
        snapshot.objects.insert(own.kind.id(key.clone()), object);
    }
    match &object.body {
        Body::Own(_) | Body::ClusterOnly => false,
        Body::Service(service, _) => snapshot.set_service(key, Some(service.clone())),
        Body::Slice(slice) => snapshot.set_slice(key, Some(slice.clone())),
        Body::Namespace(labels) => snapshot.set_namespace(&key.name, Some(labels.clone())),
        Body::Node(node) => snapshot.set_cluster_node(&key.name, Some(node.clone())),
    };
}

fn serialize_text<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

impl Finding {
    fn about_file(path: &Path, message: String) -> Self {
        let file = path.display().to_string().into();
        Self {
            place: Place { file, line: 0 },
            object: None,
            message,
        }
    }

    fn redefined(first: &Object, second: &Object) -> Self {
        Self {
            place: second.place.clone(),
            object: Some(format!("{} {}", second.kind, second.key)),
            message: format!(
                "metadata.name: already defined differently at {}; remove or rename one",
                first.place
            ),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "{}: {object}: {}", self.place, self.message),
            None => write!(f, "{}: {}", self.place, self.message),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

#[cfg(test)]
mod tests;
