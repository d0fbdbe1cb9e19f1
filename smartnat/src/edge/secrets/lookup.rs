//! Single Secrets by name, for the keys of a connector's Tunnels.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;

use smartnat_core::edge::SecretName;
use tokio::sync::watch;

use super::store::{Answer, Answers, Store, Wanted};

pub struct Lookup {
    wanted: watch::Sender<Wanted>,
    answers: watch::Receiver<Answers>,
}

pub fn lookup() -> (Lookup, Store) {
    let (wanted, answers) = (watch::Sender::default(), watch::Sender::default());
    let (asked, answered) = (wanted.subscribe(), answers.subscribe());
    (
        Lookup {
            wanted,
            answers: answered,
        },
        Store {
            wanted: asked,
            answers,
        },
    )
}

impl Lookup {
    pub fn want(&self, names: BTreeSet<SecretName>) {
        if **self.wanted.borrow() != names {
            self.wanted.send_replace(Arc::new(names));
        }
    }

    pub fn is_in_use(&self) -> bool {
        !self.wanted.borrow().is_empty()
    }

    /// `None` while it is being fetched.
    pub fn get(&self, name: &SecretName) -> Option<Answer> {
        self.answers.borrow().get(name).cloned()
    }

    /// Safe to cancel.
    pub async fn changed(&mut self) {
        if self.answers.changed().await.is_err() {
            pending().await
        }
    }
}
