//! Finds what was compiled before from the same content, for as long as anything uses it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use ring::digest::{Context, SHA256};

pub type Digest = [u8; 32];

pub struct Memo<K, V>(HashMap<K, Weak<V>>);

impl<K: Eq + Hash, V> Memo<K, V> {
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    pub fn get_or_make(&mut self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        self.get(&key).unwrap_or_else(|| self.add(key, make()))
    }

    pub fn get_or_try<E>(
        &mut self,
        key: K,
        make: impl FnOnce() -> Result<V, E>,
    ) -> Result<Arc<V>, E> {
        match self.get(&key) {
            Some(known) => Ok(known),
            None => Ok(self.add(key, make()?)),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = Arc<V>> {
        self.0.values().filter_map(Weak::upgrade)
    }

    pub fn prune(&mut self) {
        self.0.retain(|_, value| value.strong_count() > 0);
    }

    fn add(&mut self, key: K, value: V) -> Arc<V> {
        let value = Arc::new(value);
        self.0.insert(key, Arc::downgrade(&value));
        value
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&part.len().to_le_bytes());
        context.update(part);
    }
    let mut digest = Digest::default();
    digest.copy_from_slice(context.finish().as_ref());
    digest
}
