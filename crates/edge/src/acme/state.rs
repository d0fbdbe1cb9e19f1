//! What one replica knows, and what it should do next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smartnat_core::edge::HostReport;

use super::dns_check::DnsCheck;
use super::fair::Slots;
use super::record::{self, Challenge, Record};
use super::store::{Change, Store};
use super::wanted::{Hosts, Need, Wanted};
use crate::inputs::Issued;

/// Over all replicas, as far as this one has seen their locks.
const CONCURRENT_ORDERS: usize = 8;
/// The time for the proxy to load a challenge, and for the agent to open the HTTP port.
const SETTLE: SignedDuration = SignedDuration::from_secs(2);
/// After an attempt, the time for the store's watch to catch up, or for the store to recover.
const PAUSE: SignedDuration = SignedDuration::from_secs(5);
/// Orders that fail at once free their slots at once. This bounds their load on the CA and the store.
const START_INTERVAL: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Outcome {
    /// It keeps its `Arc` while it does not change.
    pub issued: Arc<Issued>,
    /// Their `not_after` is left to the proxy, which knows every certificate.
    pub hosts: BTreeMap<Arc<str>, HostReport>,
}

pub struct State {
    pub dns: DnsCheck,
    hosts: Hosts,
    /// By key, with its version. `None` for one that cannot be decoded.
    records: BTreeMap<String, (String, Option<Record>)>,
    pub is_listed: bool,
    store_failure: Option<String>,
    slots: Slots,
    last_start: Timestamp,
    /// This replica's running orders, from host to namespace.
    ordering: HashMap<Arc<str>, Arc<str>>,
    /// When its last attempt for a host ended, and the store's error.
    attempts: HashMap<Arc<str>, (Timestamp, Option<String>)>,
    /// By key and token: when to confirm a challenge next.
    serving: HashMap<(String, String), Timestamp>,
    issued: Arc<Issued>,
}

impl State {
    pub fn new() -> Self {
        Self {
            dns: DnsCheck::new(),
            hosts: Hosts::new(),
            records: BTreeMap::new(),
            is_listed: false,
            store_failure: None,
            slots: Slots::new(CONCURRENT_ORDERS),
            last_start: Timestamp::UNIX_EPOCH,
            ordering: HashMap::new(),
            attempts: HashMap::new(),
            serving: HashMap::new(),
            issued: Arc::default(),
        }
    }

    pub fn set_hosts(&mut self, hosts: Hosts) {
        self.dns.set_hosts(&hosts);
        self.attempts.retain(|host, _| hosts.contains_key(host));
        self.hosts = hosts;
    }

    /// Returns a failure of the store, if it is news.
    pub fn apply(&mut self, change: Change) -> Option<&str> {
        let before = self.store_failure.take();
        match change {
            Change::Set(key, Some(stored)) if record::is_key(&key) => {
                let mut record = Record::decode(&stored.data);
                let new = record.as_mut().and_then(|it| it.certificate.as_mut());
                let old = self.record(&key).and_then(|it| it.certificate.as_ref());
                if let Some((new, old)) = new.zip(old).filter(|(new, old)| new.pair == old.pair) {
                    new.pair = old.pair.clone();
                }
                self.records.insert(key, (stored.version, record));
            }
            Change::Set(key, _) => drop(self.records.remove(&key)),
            Change::Listed(keys) => {
                let keys = HashSet::<String>::from_iter(keys);
                self.records.retain(|key, _| keys.contains(key));
                self.is_listed = true;
            }
            Change::Failed(message) => self.store_failure = Some(message),
        }
        (self.store_failure.as_deref()).filter(|_| self.store_failure != before)
    }

    /// The hosts to order for, with their keys. Each must get its [`finish_order`](Self::finish_order).
    pub fn start_orders(&mut self, now: Timestamp) -> Vec<(Arc<str>, String)> {
        if !self.is_listed || now.duration_since(self.last_start).abs() < START_INTERVAL {
            return Vec::new();
        }
        let (mut running, mut due) = (Vec::from_iter(self.ordering.values()), Vec::new());
        let limited = self.rate_limited(now);
        for (host, wanted) in &self.hosts {
            let Some(key) = wanted.key().filter(|_| !self.ordering.contains_key(host)) else {
                continue;
            };
            let stored = self.records.get(key).map(|it| it.1.as_ref());
            let is_paused = |(ended, _): &(Timestamp, _)| now.duration_since(*ended).abs() < PAUSE;
            if stored
                .flatten()
                .is_some_and(|it| it.running_order(now).is_some())
            {
                running.push(&wanted.namespace);
            } else if stored.is_none_or(|it| it.is_some_and(|it| it.is_due(now)))
                && self.dns.verdict(host) == Some(&Ok(()))
                && (stored.flatten().is_some_and(|it| it.certificate.is_some())
                    || !limited.contains(&wanted.namespace))
                && !self.attempts.get(host).is_some_and(is_paused)
            {
                // A host that keeps failing must not hold up the others of its namespace.
                let failure = stored.flatten().and_then(|it| it.failure.as_ref());
                due.push((failure.map(|it| it.retry_at), &wanted.namespace, host));
            }
        }
        due.sort_by_key(|it| it.0);
        let due = due
            .into_iter()
            .map(|(_, namespace, host)| (namespace, host));
        let hosts = self.slots.assign(running.into_iter(), due);
        let start = |host: Arc<str>| {
            let wanted = self.hosts.get(&host)?;
            self.last_start = now;
            self.ordering.insert(host.clone(), wanted.namespace.clone());
            Some((host, wanted.key()?.to_owned()))
        };
        hosts.into_iter().filter_map(start).collect()
    }

    /// The namespaces whose other new hosts would most likely meet the same limit of the CA.
    fn rate_limited(&self, now: Timestamp) -> HashSet<Arc<str>> {
        let namespace = |wanted: &Wanted| {
            let until = self.record(wanted.key()?)?.failure.as_ref()?.pauses_until?;
            (now < until).then(|| wanted.namespace.clone())
        };
        self.hosts.values().filter_map(namespace).collect()
    }

    pub fn finish_order(&mut self, host: Arc<str>, error: Option<String>, now: Timestamp) {
        self.ordering.remove(&host);
        self.attempts.insert(host, (now, error));
    }

    /// The key and token of each challenge that `replica` has served for long enough, and that does
    /// not name it yet. Call it after the outcome has been published.
    pub fn confirmations(&mut self, replica: &str, now: Timestamp) -> Vec<(String, String)> {
        let (mut serving, mut due) = (HashMap::new(), Vec::new());
        for (_, key, challenge) in self.challenges(now) {
            let id = (key.to_owned(), challenge.token.clone());
            let mut at = self.serving.get(&id).copied().unwrap_or(now + SETTLE);
            if at <= now && !challenge.served_by.contains(replica) {
                at = now + SETTLE;
                due.push(id.clone());
            }
            serving.insert(id, at);
        }
        self.serving = serving;
        due
    }

    /// The key and version of each record that can go.
    pub fn abandoned(&self, now: Timestamp) -> Vec<(String, String)> {
        let wanted: HashSet<_> = self.hosts.values().filter_map(Wanted::key).collect();
        let records = self.records.iter().filter(|(key, (_, record))| {
            !wanted.contains(key.as_str()) && record.as_ref().is_some_and(|it| it.is_abandoned(now))
        });
        (records.map(|(key, (version, _))| (key.clone(), version.clone()))).collect()
    }

    pub fn outcome(&mut self, store: Option<&dyn Store>, now: Timestamp) -> Outcome {
        let issued = self.issue(now);
        if issued != *self.issued {
            self.issued = Arc::new(issued);
        }
        let reports = self.hosts.iter().map(|(host, wanted)| {
            let report = HostReport {
                not_after: None,
                acme: store.and_then(|store| self.obstacle(host, wanted, store, now)),
                dns: self.dns.verdict(host).cloned(),
            };
            (host.clone(), report)
        });
        Outcome {
            issued: self.issued.clone(),
            hosts: reports.filter(|it| it.1 != HostReport::default()).collect(),
        }
    }

    /// It has every stored certificate, so that a host which returns has its own from the first
    /// handshake. One from an earlier directory serves until the present one has issued.
    fn issue(&self, now: Timestamp) -> Issued {
        let mut certificates = Vec::new();
        for (key, (_, record)) in &self.records {
            if let Some((record, it)) = record
                .as_ref()
                .and_then(|it| Some((it, it.certificate.as_ref()?)))
            {
                let is_present = self.hosts.get(&*record.host).and_then(Wanted::key) == Some(key);
                let rank = (now < it.not_after, is_present, record.issued_at);
                certificates.push((rank, Arc::from(&*record.host), it.pair.clone()));
            }
        }
        certificates.sort_by_key(|it| it.0);
        let answer = |(host, _, it): (&str, _, &Challenge)| {
            ((host.to_owned(), it.token.clone()), it.answer.clone())
        };
        Issued {
            certificates: (certificates.into_iter().map(|it| (it.1, it.2))).collect(),
            challenges: self.challenges(now).map(answer).collect(),
        }
    }

    /// Each with its host and key. Those of another directory count, as during a rollout that changes it.
    fn challenges(&self, now: Timestamp) -> impl Iterator<Item = (&str, &str, &Challenge)> {
        self.records.iter().filter_map(move |(key, (_, record))| {
            let record = record.as_ref()?;
            let challenge = record.running_order(now)?.challenge.as_ref()?;
            self.hosts.get(&*record.host)?.key()?;
            Some((&*record.host, &**key, challenge))
        })
    }

    /// Why the host has no certificate yet, or why renewal fails.
    fn obstacle(
        &self,
        host: &str,
        wanted: &Wanted,
        store: &dyn Store,
        now: Timestamp,
    ) -> Option<String> {
        let key = match &wanted.need {
            Need::Nothing => return None,
            Need::Wildcard => {
                return Some(
                    "HTTP-01 cannot prove a wildcard; name a Secret with its certificate".into(),
                );
            }
            Need::Certificate(key) => key,
        };
        let record = self.record(key);
        if record.is_none() && self.records.contains_key(key) {
            return Some(format!(
                "{} cannot be read; mend or delete it",
                store.locate(key)
            ));
        } else if record.is_some_and(|it| !it.needs_certificate(now)) {
            return None;
        }
        let has_certificate = record.is_some_and(|it| it.certificate.is_some());
        let attempt = self.attempts.get(host).and_then(|it| it.1.as_ref());
        let failure = record.and_then(|it| it.failure.as_ref());
        Some(match (self.dns.verdict(host), self.dns.failure(host)) {
            (Some(Err(wrong)), _) => format!("no order starts until DNS is right: {wrong}"),
            (None, Some(why)) => format!("cannot check DNS: {why}; see --dns-resolver"),
            _ if let Some(why) = attempt.or(self.store_failure.as_ref()) => why.clone(),
            _ if let Some(it) = failure => {
                format!("{}; the next order is due at {}", it.message, it.retry_at)
            }
            _ if has_certificate => return None,
            (None, None) => "its name is being looked up".into(),
            (Some(Ok(())), _) => "a certificate is being ordered".into(),
        })
    }

    fn record(&self, key: &str) -> Option<&Record> {
        self.records.get(key)?.1.as_ref()
    }
}
