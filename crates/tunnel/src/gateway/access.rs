//! Finds the account of a key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use smartnat_api::status::Reason;
use smartnat_core::tunnel::{Account, KeyHash, Refusal};

#[derive(Default)]
pub struct Access {
    pub accounts: BTreeMap<Arc<str>, Account>,
    /// By hash: the account and the key's position in it. `None` for one that two accounts have.
    keys: HashMap<Arc<str>, Option<(Arc<str>, usize)>>,
}

pub struct Grant<'a> {
    pub name: &'a Arc<str>,
    pub account: &'a Account,
    pub key: &'a KeyHash,
}

impl Access {
    pub fn new(accounts: &BTreeMap<Arc<str>, Account>) -> Self {
        let mut keys = HashMap::new();
        for (name, account) in accounts {
            for (position, key) in account.keys.iter().enumerate() {
                (keys.entry(key.sha256.clone()).and_modify(|it| *it = None))
                    .or_insert(Some((name.clone(), position)));
            }
        }
        Self {
            accounts: accounts.clone(),
            keys,
        }
    }

    /// Only hashes are compared, so the time that this takes tells nothing about a key.
    pub fn check(&self, sha256: &str, now: Timestamp) -> Result<Grant<'_>, Refusal> {
        let found = self.keys.get(sha256).and_then(|it| {
            let (name, position) = it.as_ref()?;
            let account = self.accounts.get(name)?;
            Some(Grant {
                name,
                account,
                key: account.keys.get(*position)?,
            })
        });
        let grant = found.ok_or_else(|| {
            let message = "no valid TunnelAccount of the gateway has this key; apply the one that smartnat key create has printed, or use another key";
            Refusal::new(Reason::KeyNotAccepted, message)
        })?;
        match grant.key.expires.filter(|it| *it <= now) {
            Some(time) => {
                let message = format!(
                    "the key {} expired at {time:.0}; have a new one made",
                    grant.key.name
                );
                Err(Refusal::new(Reason::KeyExpired, message))
            }
            None => Ok(grant),
        }
    }
}
