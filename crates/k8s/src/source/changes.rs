//! The watches of every kind that the compiler reads, merged into one queue.

use std::pin::pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::{core, discovery, networking};
use kube::Client;
use kube::core::ApiResource;
use serde_json::Value;
use smartnat_api::endpoint_slice::{self, EndpointSlice};
use smartnat_api::ingress::{self, IngressClass};
use smartnat_api::kind::Kind;
use smartnat_api::node::ClusterNode;
use smartnat_api::object::Object;
use smartnat_api::selector::{self, Labels};
use smartnat_api::service::Service;
use smartnat_api::{GROUP, balancer, field};
use smartnat_core::node::Node;
use smartnat_core::service_faults::ServiceFaults;
use tokio::sync::{Notify, mpsc};
use tracing::warn;

use super::ingresses::AnyIngress;
use crate::client::Failure;
use crate::lease::node::{ANNOTATION, FAULTS_ANNOTATION, SELECTOR};
use crate::stored::{self, Stored};
use crate::trimmed::Trim;
use crate::watch::{Event, Watch};

const QUEUE: usize = 1024;

/// An object whose status smartnat writes. `None` for a Service that is not its load balancer.
pub type WithStatus = Option<Box<(Object, Stored)>>;

#[derive(Clone, Debug)]
pub struct AnyService {
    pub service: Service,
    pub own: WithStatus,
    /// Then `own` counts only under `--default-load-balancer`, and `disowned` only without it.
    pub is_classless: bool,
    /// Its status, if it once was smartnat's load balancer.
    pub disowned: Option<Box<Stored>>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeLease {
    pub node: Option<Node>,
    pub faults: ServiceFaults,
}

pub enum Change {
    Object(Kind, Event<WithStatus>),
    Service(Event<AnyService>),
    Ingress(Event<AnyIngress>),
    IngressClass(Event<IngressClass>),
    Slice(Event<EndpointSlice>),
    Namespace(Event<Labels>),
    Node(Event<ClusterNode>),
    Lease(Event<NodeLease>),
}

pub struct Watches {
    /// One for each kind, with its name. Each runs until `changes` is dropped.
    pub tasks: Vec<(String, BoxFuture<'static, ()>)>,
    pub changes: mpsc::Receiver<Change>,
    /// For [`super::Cluster::new`].
    pub relist_nodes: Arc<Notify>,
}

impl Watches {
    /// `namespace` holds the nodes' Leases.
    pub fn new(client: &Client, namespace: &str) -> Self {
        let (queue, changes) = mpsc::channel(QUEUE);
        let watch = |resource| Watch::new(client, resource);
        let services = Watch::registered(client, Kind::Service.info());
        let slices = watch(ApiResource::erase::<discovery::v1::EndpointSlice>(&()));
        let slices = slices.labels(endpoint_slice::SERVICE_LABEL);
        let namespaces = watch(ApiResource::erase::<core::v1::Namespace>(&()));
        let nodes = watch(ApiResource::erase::<core::v1::Node>(&()));
        let relist_nodes = nodes.relist_trigger();
        let leases = watch(ApiResource::erase::<Lease>(&()));
        let leases = leases.namespace(namespace).labels(SELECTOR);
        let ingresses = Watch::registered(client, Kind::Ingress.info());
        let classes = watch(ApiResource::erase::<networking::v1::IngressClass>(&()));
        let mut tasks = vec![
            forward(ingresses, &queue, Change::Ingress),
            forward(classes, &queue, Change::IngressClass),
            forward(services, &queue, Change::Service),
            forward(slices, &queue, Change::Slice),
            forward(namespaces, &queue, Change::Namespace),
            forward(nodes, &queue, Change::Node),
            forward(leases, &queue, Change::Lease),
        ];
        tasks.extend(Kind::custom().map(|kind| {
            let watch = Watch::registered(client, kind.info());
            forward(watch, &queue, move |event| Change::Object(kind, event))
        }));
        Self {
            tasks,
            changes,
            relist_nodes,
        }
    }

    /// Of the kinds that a connector serves, in the `watched` namespace or in all.
    pub fn for_connector(client: &Client, namespace: &str, watched: Option<&str>) -> Self {
        let (queue, changes) = mpsc::channel(QUEUE);
        let watch = |resource| Watch::new(client, resource);
        let scope = watched.unwrap_or_default();
        let registered = |kind: Kind| Watch::registered(client, kind.info()).namespace(scope);
        let slices = watch(ApiResource::erase::<discovery::v1::EndpointSlice>(&()));
        let slices = slices
            .namespace(scope)
            .labels(endpoint_slice::SERVICE_LABEL);
        let leases = watch(ApiResource::erase::<Lease>(&()));
        let classes = watch(ApiResource::erase::<networking::v1::IngressClass>(&()));
        let mut tasks = vec![
            forward(registered(Kind::Ingress), &queue, Change::Ingress),
            forward(classes, &queue, Change::IngressClass),
            forward(registered(Kind::Service), &queue, Change::Service),
            forward(slices, &queue, Change::Slice),
            forward(
                leases.namespace(namespace).labels(SELECTOR),
                &queue,
                Change::Lease,
            ),
        ];
        let kinds = Kind::custom().filter(|it| is_watched_by_connector(*it, watched.is_some()));
        tasks.extend(kinds.map(|kind| {
            forward(registered(kind), &queue, move |event| {
                Change::Object(kind, event)
            })
        }));
        Self {
            tasks,
            changes,
            relist_nodes: Arc::default(),
        }
    }
}

/// One that `has_one_namespace` has no rights in the whole cluster, and no two namespaces to judge between.
pub fn is_watched_by_connector(kind: Kind, has_one_namespace: bool) -> bool {
    kind == Kind::Service || kind.is_for_connector() && (kind.is_namespaced() || !has_one_namespace)
}

fn forward<T: Trim>(
    watch: Watch,
    queue: &mpsc::Sender<Change>,
    wrap: impl Fn(Event<T>) -> Change + Send + 'static,
) -> (String, BoxFuture<'static, ()>) {
    let (resource, queue) = (watch.resource().clone(), queue.clone());
    let name = format!("watch {}", resource.plural);
    let task = async move {
        let mut events = pin!(watch.events());
        let mut was_forbidden = false;
        while let Some(event) = events.next().await {
            // A missing right is news only once: it stays missing until someone grants it.
            let is_forbidden = event.is_forbidden();
            let is_repeated = std::mem::replace(&mut was_forbidden, is_forbidden) && is_forbidden;
            if let Event::Failed(failure) = &event {
                if !is_repeated {
                    log_failure(&resource, failure);
                }
                if !is_forbidden {
                    continue;
                }
            }
            if queue.send(wrap(event)).await.is_err() {
                return;
            }
        }
    };
    (name, task.boxed())
}

fn log_failure(resource: &ApiResource, failure: &Failure) {
    let remedy = match failure.code {
        // The roles of a release without BGP are no fault, so the server's refusal is not quoted.
        403 if *resource == Kind::BgpPeer.info().resource => {
            return warn!(
                "cannot watch bgppeers; a pool with announce: BGP needs this account to list and \
                 watch them"
            );
        }
        403 if is_for_edge(&resource.kind) => {
            let plural = &resource.plural;
            return warn!(
                "cannot watch {plural}; a pool with spec.edge needs this account to list and \
                 watch them"
            );
        }
        404 if resource.group == GROUP => "; run: smartnat crds | kubectl apply -f -",
        403 => "; let this account list and watch them",
        _ => "",
    };
    let plural = &resource.plural;
    warn!("cannot watch {plural}, and will retry: {failure}{remedy}");
}

fn is_for_edge(kind: &str) -> bool {
    kind == ingress::CLASS_KIND || Kind::named(kind).is_some_and(Kind::is_for_edge)
}

impl Trim for WithStatus {
    /// The actions of a traffic policy nest deeply.
    const DEPTH: usize = 32;

    fn trim(object: &Value) -> Self {
        let kind = Kind::named(object["kind"].as_str()?)?;
        Some(Box::new(stored::read(kind, object)))
    }
}

// The API server has validated the built-in kinds, so field errors are ignored: they can only be
// fields newer than this program. The items of their lists have no `kind`.
impl Trim for AnyService {
    fn trim(object: &Value) -> Self {
        let (is_ours, is_classless) = (balancer::is_ours(object), balancer::is_classless(object));
        let own = (is_ours || is_classless).then(|| Box::new(stored::read(Kind::Service, object)));
        let disowned = (!is_ours).then(|| stored::read_disowned(object));
        Self {
            service: field::read(object, Service::read).0,
            own,
            is_classless,
            disowned: disowned.flatten().map(Box::new),
        }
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

impl Trim for NodeLease {
    fn trim(lease: &Value) -> Self {
        let text = |name| lease["metadata"]["annotations"][name].as_str();
        let (node, faults) = (text(ANNOTATION), text(FAULTS_ANNOTATION));
        Self {
            node: node.and_then(|it| serde_json::from_str(it).ok()),
            faults: (faults.and_then(|it| serde_json::from_str(it).ok())).unwrap_or_default(),
        }
    }
}
