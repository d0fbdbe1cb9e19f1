//! The end that files or a cluster serve.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use smartnat_core::edge::SecretName;
use smartnat_edge::SecretData;
use tokio::sync::watch;

pub type Wanted = Arc<BTreeSet<SecretName>>;
/// A Secret that is still being fetched has no entry.
pub type Answers = HashMap<SecretName, Answer>;

#[derive(Clone, PartialEq, Eq)]
pub enum Answer {
    Found(Arc<SecretData>),
    Absent,
    Invalid(String),
    /// Why the store cannot say. Another edge may still have the Secret.
    Unknown(String),
}

pub struct Store {
    pub wanted: watch::Receiver<Wanted>,
    pub answers: watch::Sender<Answers>,
}

impl Store {
    /// The names that are wanted now. All others are forgotten.
    pub fn take_wanted(&mut self) -> Wanted {
        let wanted = self.wanted.borrow_and_update().clone();
        self.answers.send_if_modified(|answers| {
            answers.retain(|name, _| wanted.contains(name));
            false
        });
        wanted
    }

    /// The same content keeps its `Arc`.
    pub fn answer(&self, name: &SecretName, answer: Answer) {
        self.answers.send_if_modified(|answers| {
            let is_new = answers.get(name) != Some(&answer);
            if is_new {
                answers.insert(name.clone(), answer);
            }
            is_new
        });
    }
}
