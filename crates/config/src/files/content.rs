//! What one file holds, and what it keeps of its earlier version.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::document::{Body, Document};
use super::finding::{Finding, Place};
use smartnat_api::Kind;
use smartnat_api::secret::{SecretData, SecretName};

#[derive(Debug, Default)]
pub struct Content {
    pub documents: Vec<Arc<Document>>,
    pub unidentified: Vec<Unidentified>,
    /// Only the edge reads these, and it reads nothing else.
    pub secrets: Vec<Secret>,
    /// The lines of the documents that hold a Secret, which the agent's copy of the file leaves out.
    pub secret_lines: Vec<Range<usize>>,
    /// A Secret shares its document with other objects.
    pub has_listed_secret: bool,
    /// How many of the last `documents` are from an earlier version.
    kept: usize,
}

#[derive(Debug)]
pub struct Secret {
    pub name: SecretName,
    pub place: Place,
    pub data: Result<Arc<SecretData>, String>,
}

/// Something that should be an object, and whose kind or name is in doubt.
#[derive(Debug)]
pub struct Unidentified {
    pub finding: Finding,
    pub kind: Option<&'static str>,
    /// As it is written, valid or not.
    pub name: Option<String>,
    pub body: Option<Box<Body>>,
}

impl Content {
    /// Keeps each object of `earlier` that is missing here only because of a mistake in its kind or
    /// name. A slip thus deletes no object, and holds back no change to the others.
    pub fn inherit(&mut self, earlier: &Self) {
        if self.unidentified.is_empty() {
            return;
        }
        let present: HashSet<_> = self.documents.iter().map(|it| (it.kind, &it.key)).collect();
        // A mistake that was there before cannot hide an object that has vanished only now.
        let is_new = |it: &Unidentified| !earlier.unidentified.iter().any(|old| old.is_same(it));
        let suspects: Vec<_> = self
            .unidentified
            .iter()
            .map(|it| (it, is_new(it)))
            .collect();
        let first_kept = earlier.documents.len() - earlier.kept;
        let hidden = earlier.documents.iter().enumerate().filter(|(index, old)| {
            !present.contains(&(old.kind, &old.key))
                && (suspects.iter())
                    .any(|(it, is_new)| (*is_new || *index >= first_kept) && it.may_be(old))
        });
        let hidden: Vec<_> = hidden.map(|(_, old)| old.clone()).collect();
        self.kept = hidden.len();
        self.documents.extend(hidden);
    }

    pub fn has_inherited(&self) -> bool {
        self.kept > 0
    }
}

impl Unidentified {
    /// Without a pool, its addresses are open to every namespace and its ports to the host.
    pub fn may_be_pool(&self) -> bool {
        self.kind
            .is_none_or(|kind| kind == Kind::AddressPool.name())
    }

    fn may_be(&self, old: &Document) -> bool {
        let is_named = (self.name.as_ref()).map(|name| name.eq_ignore_ascii_case(&old.key.name));
        match self.kind {
            None => is_named.unwrap_or(true),
            Some(kind) => {
                kind == old.kind
                    && (is_named == Some(true)
                        || self.may_be_pool()
                        || self.body.as_deref().is_none_or(|body| *body == old.body))
            }
        }
    }

    /// The line is left out, since an edit above moves it.
    fn is_same(&self, other: &Self) -> bool {
        (&self.finding.message, &self.name) == (&other.finding.message, &other.name)
    }
}
