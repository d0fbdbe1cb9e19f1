//! When to look each name up, and what the answers mean.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::fair::Slots;
use super::wanted::Hosts;

const CONCURRENT_LOOKUPS: usize = 32;
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_secs(2);
const INTERVAL: SignedDuration = SignedDuration::from_mins(5);
const MAX_SHOWN: usize = 8;

/// The error is the resolver's failure. A name that does not exist has no addresses.
pub type Answer = Result<BTreeSet<IpAddr>, String>;

pub struct DnsCheck {
    names: BTreeMap<Arc<str>, Name>,
    /// From a host to its namespace.
    running: BTreeMap<Arc<str>, Arc<str>>,
    slots: Slots,
}

struct Name {
    namespace: Arc<str>,
    expected: BTreeSet<IpAddr>,
    verdict: Option<Result<(), String>>,
    /// Of the last lookup. It leaves the verdict as it was.
    failure: Option<String>,
    /// Since when no lookup has found it right.
    waiting_since: Option<Timestamp>,
    due: Timestamp,
}

impl DnsCheck {
    pub fn new() -> Self {
        Self {
            names: BTreeMap::new(),
            running: BTreeMap::new(),
            slots: Slots::new(CONCURRENT_LOOKUPS),
        }
    }

    pub fn set_hosts(&mut self, hosts: &Hosts) {
        let mut before = std::mem::take(&mut self.names);
        for (host, wanted) in hosts {
            let Some(expected) = &wanted.addresses else {
                continue;
            };
            let kept = before.remove(host);
            let kept =
                kept.filter(|it| it.expected == *expected && it.namespace == wanted.namespace);
            let name = kept.unwrap_or_else(|| Name {
                namespace: wanted.namespace.clone(),
                expected: expected.clone(),
                verdict: None,
                failure: None,
                waiting_since: None,
                due: Timestamp::MIN,
            });
            self.names.insert(host.clone(), name);
        }
    }

    /// Each must get its [`finish`](Self::finish).
    pub fn start(&mut self, now: Timestamp) -> Vec<Arc<str>> {
        let is_due = |host, name: &Name| {
            // The second case is a clock that was set back.
            (name.due <= now || name.due > now + INTERVAL) && !self.running.contains_key(host)
        };
        let mut due: Vec<_> = self.names.iter().filter(|it| is_due(it.0, it.1)).collect();
        due.sort_by_key(|(_, name)| name.due);
        let due = due.into_iter().map(|(host, name)| (&name.namespace, host));
        let hosts = self.slots.assign(self.running.values(), due);
        for host in &hosts {
            (self.running).insert(host.clone(), self.names[host].namespace.clone());
        }
        hosts
    }

    pub fn finish(&mut self, host: &str, answer: Answer, now: Timestamp) {
        self.running.remove(host);
        let Some(name) = self.names.get_mut(host) else {
            return;
        };
        name.failure = answer.as_ref().err().cloned();
        if let Ok(found) = answer {
            name.verdict = Some(judge(host, &found, &name.expected));
        }
        let is_right = name.failure.is_none() && name.verdict == Some(Ok(()));
        name.waiting_since = (!is_right).then(|| name.waiting_since.unwrap_or(now));
        // A record is most often added soon after its host.
        let interval = (name.waiting_since).map_or(INTERVAL, |it| now.duration_since(it) / 4);
        name.due = now + interval.clamp(SHORTEST_INTERVAL, INTERVAL);
    }

    pub fn verdict(&self, host: &str) -> Option<&Result<(), String>> {
        self.names.get(host)?.verdict.as_ref()
    }

    pub fn failure(&self, host: &str) -> Option<&str> {
        self.names.get(host)?.failure.as_deref()
    }
}

/// The name to look up. Any label that has no record of its own shows a wildcard's.
pub fn probe_name(host: &str) -> String {
    host.replacen('*', "smartnat-dns-check", 1)
}

/// A CA or a client may pick any of the addresses, so all must be ours.
fn judge(host: &str, found: &BTreeSet<IpAddr>, expected: &BTreeSet<IpAddr>) -> Result<(), String> {
    let (ours, others) = (list(expected.iter()), list(found.difference(expected)));
    if expected.is_empty() {
        Err(format!(
            "the pool of {host} has no public address for the edge; see its AddressPool"
        ))
    } else if found.is_empty() {
        Err(format!(
            "{host} has no A or AAAA record; point it to {ours}"
        ))
    } else if !others.is_empty() {
        Err(format!(
            "{host} resolves to {others}; point it only to {ours}"
        ))
    } else {
        Ok(())
    }
}

fn list<'a>(addresses: impl Iterator<Item = &'a IpAddr>) -> String {
    let mut shown: Vec<_> = addresses.map(ToString::to_string).collect();
    if shown.len() > MAX_SHOWN {
        let more = shown.split_off(MAX_SHOWN).len();
        shown.push(format!("and {more} more"));
    }
    shown.join(", ")
}
