//! The objects of a set of files, and how they enter a snapshot.

use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use super::content::Content;
use super::document::{Body, Document};
use super::finding::{Finding, Place};
use super::{listing, reader, secrets};
use smartnat_api::balancer::Classes;
use smartnat_api::field::MAX_ERRORS;
use smartnat_api::ingress::IngressClasses;
use smartnat_api::kind::Id;
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::secret::{SecretData, SecretName};
use smartnat_core::compile::Snapshot;

/// By kind and key.
pub(super) type Definitions<'a> = HashMap<(&'static str, &'a Key), (&'a Document, Vec<Finding>)>;

/// The objects of a set of files, in the order of the files.
#[derive(Debug, Default)]
pub struct Manifests {
    pub(super) files: Vec<Arc<Content>>,
    /// One for each file that could not be used.
    pub failures: Vec<Finding>,
    /// What an agent has to say about the way that the files are written.
    pub(super) notes: Vec<Finding>,
    pub(super) classes: Classes,
    pub(super) is_default_ingress_class: bool,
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
                match reader::read(&file) {
                    Ok(content) => manifests.files.push(Arc::new(content)),
                    Err(failure) => manifests.failures.push(failure),
                }
            }
        }
        manifests
    }

    /// The same objects, for a process that serves these Services, and perhaps the Ingresses without a
    /// class.
    pub fn serving(&self, classes: Classes, is_default_ingress_class: bool) -> Self {
        Self {
            files: self.files.clone(),
            failures: self.failures.clone(),
            notes: self.notes.clone(),
            classes,
            is_default_ingress_class,
        }
    }

    /// Where each object that has a status is defined.
    pub fn places(&self) -> HashMap<Id, &Place> {
        let compiled = self.documents();
        compiled
            .filter_map(|it| Some((it.compiled()?.kind.id(it.key.clone()), &it.place)))
            .collect()
    }

    /// Puts the objects into `snapshot`, and returns what is wrong with single objects.
    ///
    /// An error makes an object of smartnat's kinds invalid. Of a built-in kind, the fields that
    /// could be read are used.
    pub fn fill(&self, snapshot: &mut Snapshot) -> Vec<Finding> {
        let definitions = self.definitions(|_| true);
        (definitions.values())
            .for_each(|(document, findings)| insert(snapshot, document, findings));
        let holders = snapshot.reservations().map(|it| it.namespace.clone());
        let named = snapshot
            .objects
            .keys()
            .map(|id| id.key.namespace.to_string());
        for namespace in named.chain(holders).collect::<HashSet<_>>() {
            snapshot.imply_namespace(namespace);
        }
        self.findings_of(definitions)
    }

    /// What [`Self::fill`] returns.
    pub fn findings(&self) -> Vec<Finding> {
        self.findings_of(self.definitions(|_| true))
    }

    /// The first document of each object that is `wanted`, with what is wrong with it.
    pub(super) fn definitions(&self, wanted: impl Fn(&Document) -> bool) -> Definitions<'_> {
        let mut unique = Definitions::new();
        for document in self.documents().filter(|it| wanted(it)) {
            match unique.entry((document.kind, &document.key)) {
                Entry::Vacant(entry) => drop(entry.insert((document, document.errors.clone()))),
                Entry::Occupied(entry) => {
                    let (first, findings) = entry.into_mut();
                    findings.extend_from_slice(&document.errors);
                    // An exact copy is allowed: it exists while an object is moved between files.
                    if first.body != document.body {
                        findings.push(redefined(first, document));
                    }
                    findings.truncate(2 * MAX_ERRORS);
                }
            }
        }
        unique
    }

    fn findings_of(&self, definitions: Definitions) -> Vec<Finding> {
        let unidentified = self.files.iter().flat_map(|it| &it.unidentified);
        let classes = self.ingress_classes();
        let unidentified =
            unidentified.filter(|it| !it.body.as_ref().is_some_and(|it| it.is_foreign(&classes)));
        let mut all: Vec<_> = unidentified.map(|it| it.finding.clone()).collect();
        all.extend(definitions.into_values().flat_map(|(_, findings)| findings));
        all.sort();
        all
    }

    /// Empty unless the files were read for the edge. An error holds nothing of a Secret.
    pub fn secrets(&self) -> HashMap<SecretName, Result<Arc<SecretData>, String>> {
        secrets::merge(self.files.iter().flat_map(|it| &it.secrets))
    }

    /// One for each value that works in a file and that an API server would refuse.
    pub fn refused_by_cluster(&self) -> impl Iterator<Item = Finding> {
        self.documents().flat_map(|it| it.warnings.clone())
    }

    /// What an agent that runs from files warns of. None of it affects an object's readiness.
    pub fn warnings(&self) -> impl Iterator<Item = Finding> {
        (self.notes.iter().cloned())
            .chain(self.cluster_only())
            .chain(self.refused_by_cluster())
    }

    /// One for each object that an agent without a cluster cannot act on.
    fn cluster_only(&self) -> impl Iterator<Item = Finding> {
        let documents = self.documents().filter(|it| it.body == Body::ClusterOnly);
        documents.map(|it| it.finding("has no effect in a file; apply it to a cluster".into()))
    }

    pub(super) fn ingress_classes(&self) -> IngressClasses {
        let mut classes = IngressClasses::new(self.is_default_ingress_class);
        for document in self.files.iter().flat_map(|it| &it.documents) {
            if let Body::IngressClass(class) = document.body {
                classes.by_name.insert((*document.key.name).into(), class);
            }
        }
        classes
    }

    fn documents(&self) -> impl Iterator<Item = &Document> {
        let documents = self.files.iter().flat_map(|it| &it.documents);
        let classes = self.ingress_classes();
        let documents = documents.filter(move |it| !it.body.is_foreign(&classes));
        documents.map(|document| match (self.classes, &document.as_default) {
            (Classes::OwnAndNone, Some(served)) => &**served,
            _ => &**document,
        })
    }
}

/// `None` for a document that has no status.
pub(super) fn object(document: &Document, findings: &[Finding]) -> Option<(Id, Object)> {
    let compiled = document.compiled()?;
    let bare = match compiled.spec.as_deref() {
        Some(spec) if findings.is_empty() => Object::new(Ok(spec.clone())),
        partial => {
            let describe = |it: &Finding| format!("{}: {}", it.place, it.message);
            let lines: Vec<_> = findings.iter().map(describe).collect();
            let errors: Vec<_> = findings.iter().map(|it| &it.message).collect();
            Object::invalid(lines.join("\n"), partial, &errors)
        }
    };
    let object = Object {
        created: compiled.created,
        ..bare
    };
    Some((compiled.kind.id(document.key.clone()), object))
}

fn insert(snapshot: &mut Snapshot, document: &Document, findings: &[Finding]) {
    let key = document.key.clone();
    snapshot.objects.extend(object(document, findings));
    match &document.body {
        Body::Compiled(_) | Body::Ingress(..) | Body::IngressClass(_) | Body::ClusterOnly => false,
        Body::Service(service, _) => snapshot.set_service(key, Some(service.clone())),
        Body::Slice(slice) => snapshot.set_slice(key, Some(slice.clone())),
        Body::Namespace(labels) => snapshot.set_namespace(&key.name, Some(labels.clone())),
        Body::Node(node) => snapshot.set_cluster_node(&key.name, Some(node.clone())),
    };
}

fn redefined(first: &Document, second: &Document) -> Finding {
    second.finding(format!(
        "metadata.name: already defined differently at {}; remove or rename one",
        first.place
    ))
}
