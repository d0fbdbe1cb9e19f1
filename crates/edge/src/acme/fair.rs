//! Shares a number of slots among namespaces.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

type Name = Arc<str>;

pub struct Slots {
    total: usize,
    /// When each waiting namespace last got a slot, counted in slots.
    turns: HashMap<Name, u64>,
    turn: u64,
}

impl Slots {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            turns: HashMap::new(),
            turn: 0,
        }
    }

    /// Takes the namespace of each running job, and the namespace and host of each waiting one. No
    /// namespace gets more than half of the slots. The one with the fewest goes first, and then the
    /// one that has waited longest.
    pub fn assign<'a>(
        &mut self,
        running: impl Iterator<Item = &'a Name>,
        waiting: impl Iterator<Item = (&'a Name, &'a Name)>,
    ) -> Vec<Name> {
        let mut used = HashMap::<&Name, usize>::new();
        running.for_each(|namespace| *used.entry(namespace).or_default() += 1);
        let mut queues = BTreeMap::<&Name, VecDeque<&Name>>::new();
        waiting.for_each(|(namespace, host)| queues.entry(namespace).or_default().push_back(host));
        self.turns.retain(|it, _| queues.contains_key(it));

        let mut hosts = Vec::new();
        for _ in used.values().sum()..self.total {
            let count = |namespace: &Name| used.get(namespace).copied().unwrap_or(0);
            let next = (queues.iter_mut())
                .filter(|(namespace, queue)| !queue.is_empty() && count(namespace) < self.total / 2)
                .min_by_key(|(namespace, _)| (count(namespace), self.turns.get(**namespace)));
            let Some((&namespace, queue)) = next else {
                break;
            };
            hosts.extend(queue.pop_front().cloned());
            *used.entry(namespace).or_default() += 1;
            self.turn += 1;
            self.turns.insert(namespace.clone(), self.turn);
        }
        hosts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host is its namespace's letter and a digit.
    fn assign(slots: &mut Slots, running: &str, waiting: &str) -> String {
        let jobs = |text: &str| -> Vec<(Name, Name)> {
            let hosts = text.split_whitespace();
            hosts.map(|it| (it[..1].into(), it.into())).collect()
        };
        let (running, waiting) = (jobs(running), jobs(waiting));
        let waiting = waiting.iter().map(|(namespace, host)| (namespace, host));
        (slots.assign(running.iter().map(|it| &it.0), waiting)).join(" ")
    }

    #[test]
    fn a_long_queue_gets_half_and_namespaces_take_turns() {
        let slots = &mut Slots::new(4);
        assert_eq!(assign(slots, "", "a1 a2 a3 a4"), "a1 a2");
        assert_eq!(assign(slots, "a1", "a3 a4 b1 b2 c1"), "b1 c1 a3");
        let others = "x1 y1 z1";
        assert_eq!(assign(slots, others, "a4 a5 b2 b3 d1 d2"), "d1");
        assert_eq!(assign(slots, others, "a4 a5 b2 b3 d2"), "b2");
        assert_eq!(assign(slots, others, "a4 a5 b3 d2"), "a4");
        assert_eq!(assign(slots, "v1 w1 x1 y1 z1", "a5"), "");
    }
}
