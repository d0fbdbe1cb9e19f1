//! What the replicas share: entries of text, changed by compare-and-swap.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use futures::stream::BoxStream;

/// Each lost race means that another replica's write went through.
const MAX_RACES: u64 = 64;

/// The fields of one entry, as in a Secret.
pub type Data = BTreeMap<String, String>;

/// It has no `Debug`, since it holds private keys.
#[derive(Clone, PartialEq, Eq)]
pub struct Stored {
    pub version: String,
    /// Empty if the entry cannot be decoded.
    pub data: Data,
}

pub enum Change {
    /// `None` when the entry was deleted.
    Set(String, Option<Stored>),
    /// Every entry has been sent, and these are all keys.
    Listed(Vec<String>),
    /// The watch will retry. This says nothing about which entries exist.
    Failed(String),
}

/// A key is a DNS name of at most 200 bytes.
pub trait Store: Send + Sync + 'static {
    /// The stream never ends.
    fn watch(&self) -> BoxStream<'static, Change>;

    /// It reads past any cache.
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<Stored>>>;

    /// Writes or deletes the entry if it still has that version, or with none is still absent.
    fn swap<'a>(
        &'a self,
        key: &'a str,
        version: Option<&'a str>,
        data: Option<Data>,
    ) -> BoxFuture<'a, Result<bool>>;

    /// Where a user finds the entry, as in "delete ...".
    fn locate(&self, key: &str) -> String;
}

impl dyn Store {
    /// Writes what `edit` makes of the entry, unless that is `None`. Returns whether it wrote.
    pub(super) async fn update(
        &self,
        key: &str,
        mut edit: impl FnMut(Option<&Data>) -> Option<Data>,
    ) -> Result<bool> {
        for race in 1..=MAX_RACES {
            let stored = self.get(key).await?;
            let Some(data) = edit(stored.as_ref().map(|it| &it.data)) else {
                return Ok(false);
            };
            let version = stored.as_ref().map(|it| &*it.version);
            if self.swap(key, version, Some(data)).await? {
                return Ok(true);
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..10 * race))).await;
        }
        bail!("{} keeps changing", self.locate(key))
    }
}

/// A short digest for keys and versions.
pub(super) fn digest(bytes: &[u8]) -> u64 {
    let sum = ring::digest::digest(&ring::digest::SHA256, bytes);
    let first = sum.as_ref().iter().take(8);
    first.fold(0, |number, &byte| number << 8 | u64::from(byte))
}
