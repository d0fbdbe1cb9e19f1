//! What a kind must provide, and what is known of every kind. The list itself is in `lib.rs`.

mod custom;
mod dispatch;

use std::any::TypeId;

use ipnet::IpNet;
use kube_core::{ApiResource, NamespaceResourceScope, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::custom::custom_kind;
pub(crate) use self::dispatch::register;
use crate::field::Field;
use crate::publication::Publication;
use crate::status::GrantedPort;
use crate::{KINDS, Kind, crd};

/// The spec of a kind. `custom_kind!` implements this from the kind's declaration.
pub trait KindSpec: Sized {
    type Resource: Resource<DynamicType = ()>;

    /// Reads a whole object. If `root` then has errors, the result is incomplete.
    fn read(root: &Field) -> Option<Self>;

    /// The spec as it was understood, with its defaults filled in.
    fn to_json(&self) -> Value;

    /// The CRD as kube derives it. `None` for a built-in kind.
    fn derived_crd() -> Option<Value>;

    fn info() -> &'static KindInfo
    where
        Self: Registered,
    {
        named(&Self::Resource::kind(&())).expect("a registered kind is in the list")
    }
}

/// Implemented by `register!` for the spec of every kind that it lists.
pub trait Registered {}

/// The spec of a kind that `smartnat-core` compiles.
pub trait CompiledKind: KindSpec {
    /// The part of the status that only this kind has.
    type Details: Default + DeserializeOwned;

    /// Whether its objects have frontends, and so counters.
    const FORWARDS: bool = false;
    /// Whether its stored status has `counters` and `nodes`.
    const STORES_NODES: bool = false;
    /// The fields that a message about the address, the public port or the Service names.
    const ADDRESS_FIELD: &str = "spec.address";
    const PORT_FIELD: &str = "spec.port";
    const SERVICE_FIELD: &str = "spec.serviceName";

    fn publication(&self) -> Option<&Publication> {
        None
    }

    /// The addresses whose unmapped ports are closed to the host.
    fn dedicated(&self) -> Vec<IpNet> {
        Vec::new()
    }

    /// The ports that a status records as granted.
    fn recorded(_details: &Self::Details) -> Vec<GrantedPort> {
        Vec::new()
    }
}

#[derive(Debug)]
pub struct KindInfo {
    pub resource: ApiResource,
    /// `None` for a kind that needs a cluster.
    pub kind: Option<Kind>,
    pub is_namespaced: bool,
    crd: Crd,
    derived_crd: fn() -> Option<Value>,
    check: fn(&Field),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Crd {
    /// Kubernetes itself defines the kind.
    BuiltIn,
    /// Nothing is programmed until the CRD is installed.
    Required,
    /// Without the CRD, the kind has no objects.
    Optional,
}

/// The kinds of smartnat's own API group.
pub fn custom() -> impl Iterator<Item = &'static KindInfo> {
    KINDS.iter().filter(|info| info.crd != Crd::BuiltIn)
}

pub fn named(name: &str) -> Option<&'static KindInfo> {
    KINDS.iter().find(|info| info.name() == name)
}

/// Every CustomResourceDefinition, in the order of their files in `crds/`.
pub fn definitions() -> Vec<Value> {
    let mut kinds: Vec<_> = custom().collect();
    kinds.sort_by_key(|info| &info.resource.plural);
    kinds.iter().filter_map(|info| info.definition()).collect()
}

impl KindInfo {
    pub(crate) fn new<S: KindSpec>(kind: Option<Kind>, crd: Crd) -> Self
    where
        <S::Resource as Resource>::Scope: 'static,
    {
        let scope = TypeId::of::<<S::Resource as Resource>::Scope>();
        Self {
            resource: ApiResource::erase::<S::Resource>(&()),
            kind,
            is_namespaced: scope == TypeId::of::<NamespaceResourceScope>(),
            crd,
            derived_crd: S::derived_crd,
            check: |root| drop(S::read(root)),
        }
    }

    pub fn name(&self) -> &str {
        &self.resource.kind
    }

    /// Whether a cluster that does not serve the kind is broken.
    pub fn is_required(&self) -> bool {
        self.crd != Crd::Optional
    }

    /// Whether its objects have no effect in files.
    pub fn needs_cluster(&self) -> bool {
        self.kind.is_none()
    }

    /// `None` for a built-in kind.
    pub fn definition(&self) -> Option<Value> {
        let stores_nodes = self.kind.is_some_and(Kind::stores_nodes);
        let mut definition = crd::complete((self.derived_crd)()?, stores_nodes);
        if !["Tunnel", "TunnelBinding", "TailnetIngress"].contains(&self.name()) {
            crd::remove_request_counters(&mut definition["spec"]["versions"][0]);
        }
        Some(definition)
    }

    /// Reports an object's errors to `root`.
    pub fn check(&self, root: &Field) {
        (self.check)(root);
    }
}
