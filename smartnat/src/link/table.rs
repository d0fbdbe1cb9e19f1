//! A series of tables as their differences.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;
use smartnat_core::edge::{Certificate, EdgeFault, Host, Match, Mode, PathMatch, Route, Table};
use smartnat_core::plan::{ObjectRef, Sources};

use super::frame::Sender;
use super::message::ToEdge;
use super::shared::{self, Shared, Trace};

const UNKNOWN: &str = "this node's edge is older than its agent, and does not know a setting of \
                       this host; upgrade the edge";

/// The agent's side of one connection.
#[derive(Default)]
pub struct Encoder {
    sent: Arc<Table>,
    /// By address: the id of each value that the edge has.
    shared: HashMap<usize, (u64, Trace)>,
    ids: u64,
}

/// The edge's side. It outlives connections, so that a host which is sent again keeps its `Arc`.
#[derive(Default)]
pub struct Decoder {
    draft: Table,
    last: Arc<Table>,
    shared: HashMap<u64, Shared>,
    /// By digest: the last connection's values, until this one's first table is whole.
    earlier: HashMap<u64, Shared>,
    /// The hosts that were closed because they could not be decoded.
    undecodable: BTreeMap<Arc<str>, Vec<ObjectRef>>,
}

type Entries<T> = BTreeMap<Arc<str>, Arc<T>>;
type Difference<'a, T> = (&'a Arc<str>, Option<&'a Arc<T>>, Option<&'a Arc<T>>);

/// Each key whose value differs, with the old and the new one.
pub fn differences<'a, T: ?Sized>(
    old: &'a Entries<T>,
    new: &'a Entries<T>,
) -> Vec<Difference<'a, T>> {
    let (mut old, mut found) = (old.iter().peekable(), Vec::new());
    for (key, value) in new {
        while let Some((gone, value)) = old.next_if(|(it, _)| *it < key) {
            found.push((gone, Some(value), None));
        }
        let before = old.next_if(|(it, _)| *it == key).map(|(_, it)| it);
        if !before.is_some_and(|it| Arc::ptr_eq(it, value)) {
            found.push((key, before, Some(value)));
        }
    }
    found.extend(old.map(|(key, value)| (key, Some(value), None)));
    found
}

impl Encoder {
    pub async fn send(
        &mut self,
        link: &mut Sender,
        table: &Arc<Table>,
        number: u64,
    ) -> io::Result<()> {
        let old = std::mem::replace(&mut self.sent, table.clone());
        if old.site != table.site {
            link.feed(&<ToEdge>::Site(table.site.clone())).await?;
        }
        for (key, _, pods) in differences(&old.endpoints, &table.endpoints) {
            link.feed(&<ToEdge>::Endpoints(key.clone(), pods.cloned()))
                .await?;
        }
        for (key, _, host) in differences(&old.hosts, &table.hosts) {
            let mut host = host.map(|it| Box::new(Host::clone(it)));
            let mut shared = Vec::new();
            let places = host.as_deref_mut().map(shared::places).unwrap_or_default();
            for (index, mut place) in places.into_iter().enumerate() {
                if let Some((value, trace)) = place.take() {
                    shared.push((index, self.share(link, value, trace).await?));
                }
            }
            let key = key.clone();
            link.feed(&ToEdge::Host { key, host, shared }).await?;
        }
        drop(old);
        let unused = self.shared.extract_if(|_, (_, trace)| !trace.is_in_use());
        for id in unused.map(|(_, (id, _))| id).collect::<Vec<_>>() {
            link.feed(&<ToEdge>::Shared(id, None)).await?;
        }
        link.send(&<ToEdge>::Commit(number)).await
    }

    async fn share(&mut self, link: &mut Sender, value: Shared, trace: Trace) -> io::Result<u64> {
        if let Some((id, _)) = self.shared.get(&trace.address()) {
            return Ok(*id);
        }
        self.ids += 1;
        self.shared.insert(trace.address(), (self.ids, trace));
        link.feed(&<ToEdge>::Shared(self.ids, Some(value))).await?;
        Ok(self.ids)
    }
}

impl Decoder {
    /// Call for each new connection, which starts from an empty table.
    pub fn restart(&mut self) {
        (self.draft, self.undecodable) = Default::default();
        (self.earlier).extend(self.shared.drain().map(|(_, it)| (it.digest(), it)));
    }

    /// Applies a change of the table. Any other message is returned.
    pub fn read(&mut self, json: &[u8]) -> anyhow::Result<Option<ToEdge>> {
        let message = match serde_json::from_slice::<ToEdge>(json) {
            Ok(message) => message,
            Err(error) => return self.close(json).context(error).map(|()| None),
        };
        match message {
            ToEdge::Site(site) if site == self.last.site => {
                self.draft.site = self.last.site.clone()
            }
            ToEdge::Site(site) => self.draft.site = site,
            ToEdge::Shared(id, None) => drop(self.shared.remove(&id)),
            ToEdge::Shared(id, Some(value)) => {
                let earlier = self.earlier.remove(&value.digest());
                self.shared
                    .insert(id, earlier.filter(|it| *it == value).unwrap_or(value));
            }
            ToEdge::Endpoints(key, pods) => {
                set(&mut self.draft.endpoints, &self.last.endpoints, key, pods);
            }
            ToEdge::Host {
                key,
                mut host,
                shared,
            } => {
                if let Some(host) = host.as_deref_mut().filter(|_| !shared.is_empty()) {
                    let mut places = shared::places(host);
                    let mut put = |&(index, id): &(usize, u64)| {
                        places.get_mut(index)?.put(self.shared.get(&id)?)
                    };
                    if !shared.iter().all(|it| put(it).is_some()) {
                        return self
                            .close(json)
                            .context("a host is incomplete")
                            .map(|()| None);
                    }
                }
                self.undecodable.remove(&key);
                set(
                    &mut self.draft.hosts,
                    &self.last.hosts,
                    key,
                    host.map(Arc::from),
                );
            }
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    /// The table so far, and the faults of the objects whose hosts could not be decoded.
    pub fn commit(&mut self) -> (Arc<Table>, BTreeMap<ObjectRef, EdgeFault>) {
        self.earlier = HashMap::new();
        self.last = Arc::new(self.draft.clone());
        let fault = || EdgeFault {
            reason: "Invalid".into(),
            message: UNKNOWN.into(),
        };
        let objects = self.undecodable.values().flatten();
        (
            self.last.clone(),
            objects.map(|it| (it.clone(), fault())).collect(),
        )
    }

    /// Puts a closed host in the place of one that cannot be decoded. If it were left out, a wildcard
    /// would get its requests. `None` if the message is about no host.
    fn close(&mut self, json: &[u8]) -> Option<()> {
        let ToEdge::<Value>::Host {
            key,
            host: Some(host),
            ..
        } = serde_json::from_slice(json).ok()?
        else {
            return None;
        };
        let routes = host["routes"].as_array().into_iter().flatten();
        let objects: Vec<ObjectRef> = routes.filter_map(|it| field(it, "object")).collect();
        let route = objects.first().map(|object| Route {
            object: object.clone(),
            matches: Match {
                port: None,
                path: PathMatch::Prefix("".into()),
            },
            sources: Sources::Everyone,
            closed: Some(UNKNOWN.into()),
            policy: None,
            options: Default::default(),
            backends: Vec::new(),
        });
        let closed = Host {
            namespace: field(&host, "namespace").unwrap_or_default(),
            pools: field(&host, "pools").unwrap_or_default(),
            mode: field(&host, "mode").unwrap_or(Mode::Http),
            certificate: field(&host, "certificate").unwrap_or(Certificate::None),
            tls: None,
            has_domain: false,
            routes: route.into_iter().collect(),
        };
        self.undecodable.insert(key.clone(), objects);
        set(
            &mut self.draft.hosts,
            &self.last.hosts,
            key,
            Some(closed.into()),
        );
        Some(())
    }
}

/// A value that equals the last table's keeps its `Arc`.
fn set<T: ?Sized + Eq>(
    draft: &mut Entries<T>,
    last: &Entries<T>,
    key: Arc<str>,
    value: Option<Arc<T>>,
) {
    let same = (last.get_key_value(&key)).filter(|(_, old)| Some(*old) == value.as_ref());
    match (same, value) {
        (Some((key, old)), _) => draft.insert(key.clone(), old.clone()),
        (None, Some(value)) => draft.insert(key, value),
        (None, None) => draft.remove(&key),
    };
}

fn field<'a, T: Deserialize<'a>>(object: &'a Value, name: &str) -> Option<T> {
    T::deserialize(&object[name]).ok()
}
