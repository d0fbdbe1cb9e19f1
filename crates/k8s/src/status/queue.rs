//! A work queue: first in, first out, and each id at most once.

use std::collections::{HashSet, VecDeque};

use smartnat_api::kind::Id;

#[derive(Default)]
pub struct Queue {
    order: VecDeque<Id>,
    members: HashSet<Id>,
}

impl Queue {
    pub fn push(&mut self, id: Id) {
        if self.members.insert(id.clone()) {
            self.order.push_back(id);
        }
    }

    pub fn pop(&mut self) -> Option<Id> {
        let id = self.order.pop_front()?;
        self.members.remove(&id);
        Some(id)
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
