//! The Secrets that the table names, from files or from a cluster.

mod cluster;
mod files;
mod lookup;
mod source;
mod store;

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::sync::Arc;

use smartnat_core::edge::{SecretName, Table};
use tokio::sync::watch;

pub use self::lookup::{Lookup, lookup};
pub use self::source::Source;
pub use self::store::{Answer, Store};
use self::store::{Answers, Wanted};
use crate::link;

const FETCHING: &str = "it is still being fetched";

/// The loader's end.
pub struct Secrets {
    table: Arc<Table>,
    /// How many hosts need each.
    users: BTreeMap<SecretName, usize>,
    wanted: watch::Sender<Wanted>,
    answers: watch::Receiver<Answers>,
    /// Those that were missing from the last load. No table waits for them a second time.
    late: HashSet<SecretName>,
    /// What [`Self::current`] returns, until the names or the answers change.
    current: Option<(Arc<smartnat_edge::Secrets>, bool)>,
}

pub fn channel() -> (Secrets, Store) {
    let (wanted, answers) = (watch::Sender::default(), watch::Sender::default());
    let secrets = Secrets {
        table: Arc::default(),
        users: BTreeMap::new(),
        answers: answers.subscribe(),
        wanted,
        late: HashSet::new(),
        current: None,
    };
    let wanted = secrets.wanted.subscribe();
    (secrets, Store { wanted, answers })
}

impl Secrets {
    /// Asks the store for this table's Secrets, and for no others.
    pub fn want(&mut self, table: &Arc<Table>) {
        let mut has_changed = false;
        for (_, old, new) in link::differences(&self.table.hosts, &table.hosts) {
            for name in new.into_iter().flat_map(|it| it.secrets()) {
                let users = self.users.entry(name).or_default();
                has_changed |= *users == 0;
                *users += 1;
            }
            for name in old.into_iter().flat_map(|it| it.secrets()) {
                let users = self.users.entry(name).or_insert(1);
                *users -= 1;
                has_changed |= *users == 0;
            }
        }
        self.table = table.clone();
        if has_changed {
            self.users.retain(|_, users| *users > 0);
            self.current = None;
            self.wanted
                .send_replace(Arc::new(self.users.keys().cloned().collect()));
        }
    }

    pub fn is_waiting(&self) -> bool {
        let answers = self.answers.borrow();
        let is_awaited = |name| !answers.contains_key(name) && !self.late.contains(name);
        // A store answers in order, so the last is the likeliest to be missing.
        self.current.is_none() && self.users.keys().rev().any(is_awaited)
    }

    /// The Secrets, and whether the store has answered for all of them.
    pub fn current(&mut self) -> (Arc<smartnat_edge::Secrets>, bool) {
        let answers = self.answers.borrow_and_update();
        if let Some(current) = self.current.clone().filter(|_| !answers.has_changed()) {
            return current;
        }
        let (mut secrets, mut is_whole) = (smartnat_edge::Secrets::new(), true);
        self.late.clear();
        for name in self.users.keys() {
            let answer = answers.get(name);
            is_whole &= !matches!(answer, None | Some(Answer::Unknown(_)));
            let secret = match answer {
                Some(Answer::Absent) => continue,
                Some(Answer::Found(data)) => Ok(data.clone()),
                Some(Answer::Invalid(why) | Answer::Unknown(why)) => Err(why.clone()),
                None => {
                    self.late.insert(name.clone());
                    Err(FETCHING.into())
                }
            };
            secrets.insert(name.clone(), secret);
        }
        self.current.insert((secrets.into(), is_whole)).clone()
    }

    /// Safe to cancel.
    pub async fn changed(&mut self) {
        match self.answers.changed().await {
            Ok(()) => self.current = None,
            Err(_) => pending().await,
        }
    }
}
