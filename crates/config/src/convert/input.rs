//! The objects of the files to convert.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::{Document, Note, Severity};
use crate::files::reader::{self, TypeMeta};
use crate::files::{Finding, Place, listing};
use crate::yaml::{self, Error, Node};
use smartnat_api::field::quote;
use smartnat_api::meta::Key;

pub type Kind = TypeMeta<'static>;

pub const CONFIG_MAP: Kind = ("v1", "ConfigMap");
pub const INGRESS: Kind = ("networking.k8s.io/v1", "Ingress");
pub const SERVICE: Kind = ("v1", "Service");

#[derive(Default)]
pub struct Input {
    /// Objects of any other kind are left out, with a warning.
    kinds: Vec<Kind>,
    objects: BTreeMap<Kind, BTreeMap<Key, Document>>,
    passed_over: Vec<Finding>,
}

impl Input {
    pub fn read(paths: &[PathBuf], kinds: Vec<Kind>) -> Result<Self, Vec<Finding>> {
        let mut input = Self {
            kinds,
            ..Self::default()
        };
        let mut failures = Vec::new();
        for path in paths {
            match listing::files(path) {
                Ok(files) => failures.extend(files.iter().filter_map(|it| input.add(it).err())),
                Err(failure) => failures.push(failure),
            }
        }
        failures.is_empty().then_some(input).ok_or(failures)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Document> {
        let objects = self.objects.get(&kind);
        objects.into_iter().flat_map(BTreeMap::values)
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Document> {
        self.objects.get(&kind)?.get(key)
    }

    /// For a kind that has no namespace, or whose objects are all in one.
    pub fn named(&self, kind: Kind, name: &str) -> Option<&Document> {
        // An object without a namespace is read as one of `default`.
        (self.get(kind, &Key::new("default", name)))
            .or_else(|| self.all(kind).find(|it| *it.key.name == *name))
    }

    /// In the order of files and lines.
    pub fn notes(self) -> BTreeSet<Note> {
        let objects = self.objects.into_values().flat_map(BTreeMap::into_values);
        let others = self.passed_over.into_iter();
        (objects.flat_map(Document::into_notes))
            .chain(others.map(|finding| (finding, Severity::Warning)))
            .collect()
    }

    fn add(&mut self, path: &Path) -> Result<(), Finding> {
        let file: Arc<str> = path.display().to_string().into();
        let text = reader::read_text(path)?;
        yaml::documents(&text, yaml::Growth::Kept, |node| {
            self.collect(&file, node, None)
        })
        .map_err(|error| Finding::from_yaml(file, error))
    }

    fn collect(
        &mut self,
        file: &Arc<str>,
        node: &Node,
        implied: Option<TypeMeta>,
    ) -> Result<(), Error> {
        if node.is_null() {
            return Ok(());
        }
        if let Some(items) = node.items() {
            return (items.iter()).try_for_each(|item| self.collect(file, item, implied));
        }
        let (version, kind) = reader::type_of(node, implied)?;
        if let Some((item_kind, items)) = kind.strip_suffix("List").zip(node.get("items")) {
            let implied = (!item_kind.is_empty()).then_some((version, item_kind));
            return self.collect(file, items, implied);
        }
        if let Some(&kind) = self.kinds.iter().find(|known| **known == (version, kind)) {
            return self.insert(kind, Document::read(file, node, kind.1)?);
        }
        self.passed_over.push(Finding {
            place: Place {
                file: file.clone(),
                line: node.line,
            },
            object: None,
            message: format!(
                "left out: kind {} of {} is not converted",
                quote(kind),
                quote(version)
            ),
        });
        Ok(())
    }

    fn insert(&mut self, kind: Kind, object: Document) -> Result<(), Error> {
        let objects = self.objects.entry(kind).or_default();
        match objects.get(&object.key) {
            None => drop(objects.insert(object.key.clone(), object)),
            Some(first) if first.is_copy_of(&object) => {}
            Some(first) => {
                let message = format!(
                    "{object} is already defined differently at {}; remove or rename one",
                    first.place()
                );
                return Err(Error::new(object.place().line, message));
            }
        }
        Ok(())
    }
}
