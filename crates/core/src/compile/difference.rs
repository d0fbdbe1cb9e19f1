//! Compares two sorted maps.

use std::collections::BTreeMap;

/// The keys that only one map has, or whose values differ, in one pass over both.
pub fn differing<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    let mut keys = Vec::new();
    let mut old = old.iter().peekable();
    for (key, value) in new {
        let mut is_same = false;
        while let Some((old_key, old_value)) = old.next_if(|(it, _)| *it <= key) {
            if old_key == key {
                is_same = old_value == value;
                break;
            }
            keys.push(old_key);
        }
        keys.extend((!is_same).then_some(key));
    }
    keys.into_iter().chain(old.map(|(key, _)| key))
}
