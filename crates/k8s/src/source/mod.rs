//! Objects from an API server.

pub mod definitions;
pub mod stored;
pub mod trimmed;
pub mod watch;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::Instant;

use self::stored::Stored;
use self::watch::{Change, Event, Own};
use crate::status::node_lease;
use smartnat_api::endpoint_slice::{Endpoint, EndpointSlice, Health};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::service::Service;
use smartnat_api::{endpoint_slice, node, selector};
use smartnat_core::node::Node;
use smartnat_core::status::index::Index;

/// An endpoint moves between slices in two writes, in either order. One that leaves a slice keeps
/// its flows this long, and gets no new ones.
const LINGER: Duration = Duration::from_millis(400);

/// Brings changes from the watches into a [`Index`].
#[derive(Default)]
pub struct Cluster {
    pub stored: HashMap<Id, Box<Stored>>,
    /// The kinds whose first list is complete.
    listed: HashSet<&'static str>,
    has_listed_nodes: bool,
    /// Made-up slices that hold the lingering endpoints, and when each ends.
    lingering: VecDeque<(Instant, Key)>,
    lingered: u64,
}

/// Does not contact the server, so that an agent can start while it is down.
pub async fn client(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let context = || format!("cannot use --kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).with_context(context)?;
            let options = KubeConfigOptions::default();
            let config = Config::from_custom_kubeconfig(file, &options).await;
            config.with_context(context)?
        }
        None => Config::infer().await.map_err(|error| {
            anyhow::anyhow!(
                "found no cluster; give --kubeconfig FILE, or --config PATH to run from files \
                 ({error})"
            )
        })?,
    };
    Client::try_from(config).context("cannot set up the Kubernetes client")
}

impl Cluster {
    /// Until then, the absence of an object means nothing.
    pub fn has_listed_objects(&self) -> bool {
        self.listed.len() == watch::KINDS
    }

    pub fn has_listed_nodes(&self) -> bool {
        self.has_listed_nodes
    }

    pub fn apply(&mut self, change: Change, index: &mut Index) {
        match change {
            Change::Own(kind, Event::Set(key, own)) => {
                self.set_own(index, kind.id(key), own.flatten())
            }
            Change::Service(Event::Set(key, service)) => self.set_service(index, key, service),
            Change::Slice(Event::Set(key, slice)) => self.set_slice(index, key, slice),
            Change::Namespace(Event::Set(key, labels)) => {
                index.edit(|it| it.set_namespace(&key.name, labels))
            }
            Change::Node(Event::Set(key, node)) => {
                index.edit(|it| it.set_cluster_node(&key.name, node))
            }
            Change::Lease(Event::Set(key, node)) => set_node(index, &key.name, node.flatten()),
            Change::Own(kind, Event::Listed(keys)) => {
                self.listed.insert(kind.name());
                for key in missing(index.snapshot().of_kind(kind).map(|(id, _)| &id.key), &keys) {
                    self.set_own(index, kind.id(key), None);
                }
            }
            Change::Service(Event::Listed(keys)) => {
                self.listed.insert(Kind::Service.name());
                for key in missing(index.snapshot().service_keys(), &keys) {
                    self.set_service(index, key, None);
                }
            }
            Change::Namespace(Event::Listed(keys)) => {
                self.listed.insert(selector::NAMESPACE_KIND);
                index.edit(|snapshot| retain_listed(&mut snapshot.namespaces, &keys));
            }
            Change::Node(Event::Listed(keys)) => {
                self.listed.insert(node::KIND);
                index.edit(|snapshot| retain_listed(&mut snapshot.cluster_nodes, &keys));
            }
            Change::Slice(Event::Listed(keys)) => {
                self.listed.insert(endpoint_slice::KIND);
                for key in missing(index.snapshot().slice_keys(), &keys) {
                    index.set_slice(key, None);
                }
            }
            Change::Lease(Event::Listed(keys)) => {
                self.has_listed_nodes = true;
                let mut gone: HashSet<_> = (index.snapshot().nodes.keys())
                    .map(|node| node_lease::name(node))
                    .collect();
                for key in keys {
                    gone.remove(&*key.name);
                }
                for lease in gone {
                    set_node(index, &lease, None);
                }
            }
        }
    }

    /// When [`Self::end_lingering`] next has something to do.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.lingering.front().map(|(end, _)| *end)
    }

    pub fn end_lingering(&mut self, index: &mut Index) {
        let now = Instant::now();
        while let Some((_, key)) = self.lingering.pop_front_if(|(end, _)| *end <= now) {
            index.set_slice(key, None);
        }
    }

    fn set_own(&mut self, index: &mut Index, id: Id, own: Own) {
        let (object, stored) = own.map(|boxed| *boxed).unzip();
        match stored {
            Some(stored) => self.stored.insert(id.clone(), Box::new(stored)),
            None => self.stored.remove(&id),
        };
        index.set_object(id, object);
    }

    fn set_service(&mut self, index: &mut Index, key: Key, service: Option<(Service, Own)>) {
        let (service, own) = service.unzip();
        self.set_own(index, Kind::Service.id(key.clone()), own.flatten());
        index.edit(|snapshot| snapshot.set_service(key, service));
    }

    fn set_slice(&mut self, index: &mut Index, key: Key, slice: Option<EndpointSlice>) {
        let old = index.snapshot().slice(&key);
        if let Some(left) = old.and_then(|old| departed(old, slice.as_ref())) {
            self.lingered += 1;
            // No real name has a slash.
            let key = key.sibling(format!("lingering/{}", self.lingered).into());
            (self.lingering).push_back((Instant::now() + LINGER, key.clone()));
            index.set_slice(key, Some(left));
        }
        index.set_slice(key, slice);
    }
}

/// Returns whether anything changed.
fn retain_listed<T>(known: &mut HashMap<String, T>, listed: &HashSet<Key>) -> bool {
    let before = known.len();
    known.retain(|name, _| listed.contains(&Key::new("", name)));
    known.len() != before
}

fn set_node(index: &mut Index, lease: &str, node: Option<Node>) {
    // A node knows itself better than its Lease does.
    if let Some(name) = node_lease::node(lease).filter(|name| !index.is_local(name)) {
        index.set_node(name, node);
    }
}

fn missing<'a>(known: impl Iterator<Item = &'a Key>, listed: &HashSet<Key>) -> Vec<Key> {
    known.filter(|key| !listed.contains(key)).cloned().collect()
}

/// The endpoints of `old` that `new` lacks, as a slice in which none is ready.
fn departed(old: &EndpointSlice, new: Option<&EndpointSlice>) -> Option<EndpointSlice> {
    let staying = new.iter().flat_map(|new| &new.endpoints);
    let staying: HashSet<_> = staying.map(|endpoint| endpoint.address).collect();
    let endpoints: Box<[_]> = (old.endpoints.iter())
        .filter(|endpoint| !staying.contains(&endpoint.address))
        .map(|endpoint| Endpoint {
            address: endpoint.address,
            health: Health::NotReady,
        })
        .collect();
    (!endpoints.is_empty()).then(|| EndpointSlice {
        service: old.service.clone(),
        ports: old.ports.clone(),
        endpoints,
    })
}
