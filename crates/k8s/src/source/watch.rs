//! Lists and watches the kinds that smartnat reads.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::core::{ApiResource, GroupVersionKind};
use kube::runtime::watcher::{self, Config, Error, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::mpsc;
use tracing::{debug, warn};

use super::stored::{self, Stored};
use super::trimmed::{Trim, Trimmed};
use crate::status::node_lease;
use smartnat_api::endpoint_slice::{self, EndpointSlice};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::node::{self, ClusterNode};
use smartnat_api::object::Object;
use smartnat_api::selector::{self, Labels};
use smartnat_api::service::Service;
use smartnat_api::{GROUP, VERSION, balancer, field};
use smartnat_core::node::Node;

const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// Bounds how long a connection that died silently can go unnoticed.
const WATCH_SECONDS: u32 = 60;
const QUEUE: usize = 1024;

/// How many watches there are, beside that of the Leases.
pub const KINDS: usize = Kind::CUSTOM.len() + 4;

/// `None` for a Service that asks for no load balancer of ours.
pub type Own = Option<Box<(Object, Stored)>>;

pub enum Change {
    Own(Kind, Event<Own>),
    Service(Event<(Service, Own)>),
    Slice(Event<EndpointSlice>),
    Namespace(Event<Labels>),
    Node(Event<ClusterNode>),
    Lease(Event<Option<Node>>),
}

pub enum Event<T> {
    /// `None` when the object was deleted.
    Set(Key, Option<T>),
    /// A list is complete, and these are all objects of the kind.
    Listed(HashSet<Key>),
}

pub fn resource_of(kind: Kind) -> ApiResource {
    match kind {
        Kind::Service => resource("", "v1", kind.name(), kind.plural()),
        _ => resource(GROUP, VERSION, kind.name(), kind.plural()),
    }
}

/// For requests about one object, whose replies are not read.
pub fn api_of(client: &Client, id: &Id) -> Api<Trimmed<()>> {
    let (client, resource) = (client.clone(), resource_of(id.kind));
    match id.kind.is_namespaced() {
        true => Api::namespaced_with(client, &id.key.namespace, &resource),
        false => Api::all_with(client, &resource),
    }
}

/// The watches run until the receiver is dropped. `namespace` holds the nodes' Leases.
pub fn start(client: &Client, namespace: &str) -> mpsc::Receiver<Change> {
    let (sender, receiver) = mpsc::channel(QUEUE);
    let config = Config::default().timeout(WATCH_SECONDS);
    let watch = |resource, namespace: Option<&str>, label| Watch {
        client: client.clone(),
        resource,
        namespace: namespace.map(str::to_owned),
        config: match label {
            Some(label) => config.clone().labels(label),
            None => config.clone(),
        },
        sender: sender.clone(),
    };
    let namespaces = resource("", "v1", selector::NAMESPACE_KIND, "namespaces");
    let nodes = resource("", "v1", node::KIND, "nodes");
    let slices = resource(
        "discovery.k8s.io",
        "v1",
        endpoint_slice::KIND,
        "endpointslices",
    );
    let leases = resource("coordination.k8s.io", "v1", "Lease", "leases");
    for kind in Kind::CUSTOM {
        let wrap = move |event| Change::Own(kind, event);
        tokio::spawn(watch(resource_of(kind), None, None).run(wrap));
    }
    tokio::spawn(watch(resource_of(Kind::Service), None, None).run(Change::Service));
    tokio::spawn(watch(namespaces, None, None).run(Change::Namespace));
    tokio::spawn(watch(nodes, None, None).run(Change::Node));
    tokio::spawn(watch(slices, None, Some(endpoint_slice::SERVICE_LABEL)).run(Change::Slice));
    tokio::spawn(watch(leases, Some(namespace), Some(node_lease::SELECTOR)).run(Change::Lease));
    receiver
}

fn resource(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

struct Watch {
    client: Client,
    resource: ApiResource,
    namespace: Option<String>,
    config: Config,
    sender: mpsc::Sender<Change>,
}

impl Watch {
    async fn run<T>(self, wrap: impl Fn(Event<T>) -> Change)
    where
        T: Trim + Clone + Debug + Send + 'static,
    {
        let api: Api<Trimmed<T>> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client, namespace, &self.resource),
            None => Api::all_with(self.client, &self.resource),
        };
        let key = |it: &Trimmed<T>| Key::new(&it.namespace().unwrap_or_default(), &it.name_any());
        let mut events = pin!(watcher(api, self.config));
        let mut listed = HashSet::new();
        let mut backoff = MIN_BACKOFF;
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(watcher::Event::Init) => {
                    listed.clear();
                    continue;
                }
                Ok(watcher::Event::InitApply(object)) => {
                    let key = key(&object);
                    listed.insert(key.clone());
                    Event::Set(key, Some(object.object))
                }
                Ok(watcher::Event::InitDone) => Event::Listed(std::mem::take(&mut listed)),
                Ok(watcher::Event::Apply(object)) => Event::Set(key(&object), Some(object.object)),
                Ok(watcher::Event::Delete(object)) => Event::Set(key(&object), None),
                Err(error) => {
                    report(&self.resource, &error);
                    tokio::time::sleep(backoff).await;
                    backoff = MAX_BACKOFF.min(backoff * 2);
                    continue;
                }
            };
            backoff = MIN_BACKOFF;
            if self.sender.send(wrap(event)).await.is_err() {
                return;
            }
        }
    }
}

fn report(resource: &ApiResource, error: &Error) {
    let plural = &resource.plural;
    let status = match error {
        Error::WatchError(status)
        | Error::InitialListFailed(kube::Error::Api(status))
        | Error::WatchStartFailed(kube::Error::Api(status)) => status,
        _ => return warn!("cannot watch {plural}, and will retry: {error}"),
    };
    let remedy = match status.code {
        410 => return debug!("the watch of {plural} expired; listing them again"),
        404 if resource.group == GROUP => "; run: smartnat crds | kubectl apply -f -",
        403 => "; let this account list and watch them",
        _ => "",
    };
    let message = status.message.trim();
    warn!("cannot watch {plural}, and will retry: {message}{remedy}");
}

impl Trim for Own {
    fn trim(object: &Value) -> Self {
        let kind = Kind::named(object["kind"].as_str()?)?;
        Some(Box::new(stored::read(kind, object)))
    }
}

// The API server has validated the built-in kinds, so a mistake here is at most a field that is
// newer than this program. Their lists leave each item's kind out.
impl Trim for (Service, Own) {
    fn trim(object: &Value) -> Self {
        let own = balancer::is_ours(object).then(|| Box::new(stored::read(Kind::Service, object)));
        (field::read(object, Service::read).0, own)
    }
}

impl Trim for Labels {
    fn trim(object: &Value) -> Self {
        field::read(object, selector::namespace_labels).0
    }
}

impl Trim for ClusterNode {
    fn trim(object: &Value) -> Self {
        field::read(object, Self::read).0
    }
}

impl Trim for EndpointSlice {
    fn trim(object: &Value) -> Self {
        field::read(object, Self::read).0
    }
}

impl Trim for Option<Node> {
    fn trim(lease: &Value) -> Self {
        let text = lease["metadata"]["annotations"][node_lease::ANNOTATION].as_str()?;
        serde_json::from_str(text).ok()
    }
}
