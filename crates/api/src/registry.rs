//! What a kind must provide, and what is known of every kind. The list itself is in `lib.rs`.

use std::any::TypeId;

use ipnet::IpNet;
use kube_core::{ApiResource, NamespaceResourceScope, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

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
    fn dedicated(&self) -> &[IpNet] {
        &[]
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
        (self.derived_crd)().map(|derived| crd::complete(derived, stores_nodes))
    }

    /// Reports an object's errors to `root`.
    pub fn check(&self, root: &Field) {
        (self.check)(root);
    }
}

/// Makes `$spec` the spec of the custom kind whose kube-derived type is `$resource`. Its reader,
/// its writer and its schema all come from `$format`.
macro_rules! custom_kind {
    ($resource:ty, $spec:ty, $format:expr $(,)?) => {
        const _: () = {
            use serde::de::Error;
            use serde_json::{Value, json};
            use $crate::field::{self, Field};

            static FORMAT: std::sync::LazyLock<$crate::format::Format<$spec>> =
                std::sync::LazyLock::new(|| $format);

            impl $spec {
                /// Reads a whole object. If `root` then has errors, the result is incomplete.
                pub fn read(root: &Field) -> Option<Self> {
                    root.closed(&["spec", "apiVersion", "kind", "metadata", "status"]);
                    $crate::meta::check_for_cluster(root);
                    FORMAT.read(&root.get("spec"))
                }
            }

            impl $crate::registry::KindSpec for $spec {
                type Resource = $resource;

                fn read(root: &Field) -> Option<Self> {
                    Self::read(root)
                }

                fn to_json(&self) -> Value {
                    FORMAT.write(self).unwrap_or_default()
                }

                fn derived_crd() -> Option<Value> {
                    Some($crate::crd::derive::<$resource>())
                }
            }

            impl serde::Serialize for $spec {
                fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    FORMAT.write(self).serialize(to)
                }
            }

            impl<'de> serde::Deserialize<'de> for $spec {
                fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    let object = json!({"spec": Value::deserialize(from)?});
                    let (spec, errors) = field::read(&object, Self::read);
                    field::all_or_nothing(spec, &errors).map_err(D::Error::custom)
                }
            }

            impl schemars::JsonSchema for $spec {
                fn schema_name() -> std::borrow::Cow<'static, str> {
                    concat!(stringify!($resource), "Spec").into()
                }

                fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                    FORMAT.schema()
                }
            }
        };
    };
}

/// Defines `Kind`, `Spec`, `Details` and `KINDS`, and everything that dispatches on the kind.
macro_rules! register {
    (
        compiled { $($kind:ident: $spec:ty, $crd:ident;)* }
        cluster_only { $($other_spec:ty, $other_crd:ident;)* }
    ) => {
        use $crate::registry::{CompiledKind, Crd, KindInfo, KindSpec, Registered};

        /// The compiled kinds come first, each at the index of its `Kind`.
        static KINDS: std::sync::LazyLock<Vec<KindInfo>> = std::sync::LazyLock::new(|| vec![
            $(KindInfo::new::<$spec>(Some(Kind::$kind), Crd::$crd),)*
            $(KindInfo::new::<$other_spec>(None, Crd::$other_crd),)*
        ]);
        $(impl Registered for $spec {})*
        $(impl Registered for $other_spec {})*

        /// The kinds that `smartnat-core` compiles and gives a status. `Service` stands only for
        /// those of type LoadBalancer with smartnat's class.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind,)* }

        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Spec { $($kind($spec),)* }

        /// The part of a status that differs by kind.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[serde(untagged)]
        pub enum Details { $($kind(<$spec as CompiledKind>::Details),)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn info(self) -> &'static KindInfo {
                &KINDS[self as usize]
            }

            /// Whether its objects have frontends, and so counters.
            pub fn forwards(self) -> bool {
                match self { $(Self::$kind => <$spec>::FORWARDS,)* }
            }

            /// Whether its stored status has `counters` and `nodes`.
            pub fn stores_nodes(self) -> bool {
                match self { $(Self::$kind => <$spec>::STORES_NODES,)* }
            }

            /// The field to name in a message about an object's address.
            pub fn address_field(self) -> &'static str {
                match self { $(Self::$kind => <$spec>::ADDRESS_FIELD,)* }
            }

            /// The field to name in a message about an object's public port.
            pub fn port_field(self) -> &'static str {
                match self { $(Self::$kind => <$spec>::PORT_FIELD,)* }
            }

            /// The field to name in a message about an object's Service.
            pub fn service_field(self) -> &'static str {
                match self { $(Self::$kind => <$spec>::SERVICE_FIELD,)* }
            }
        }

        impl Spec {
            /// If `root` then has errors, the result is incomplete, and is good only for
            /// [`Self::dedicated`].
            pub fn read(kind: Kind, root: &$crate::field::Field) -> Option<Self> {
                match kind { $(Kind::$kind => <$spec>::read(root).map(Self::$kind),)* }
            }

            /// The spec as it was understood, with its defaults filled in.
            pub fn to_json(&self) -> serde_json::Value {
                match self { $(Self::$kind(spec) => spec.to_json(),)* }
            }

            pub fn publication(&self) -> Option<&$crate::publication::Publication> {
                match self { $(Self::$kind(spec) => spec.publication(),)* }
            }

            /// The addresses whose unmapped ports are closed to the host.
            pub fn dedicated(spec: Option<&Self>) -> Box<[ipnet::IpNet]> {
                match spec {
                    $(Some(Self::$kind(spec)) => spec.dedicated().into(),)*
                    None => Box::default(),
                }
            }
        }

        impl Details {
            /// A status that does not decode counts as empty, and so is written again.
            pub fn read(kind: Kind, status: &serde_json::Value) -> Self {
                use serde::Deserialize;
                match kind {
                    $(Kind::$kind => {
                        Self::$kind(Deserialize::deserialize(status).unwrap_or_default())
                    })*
                }
            }

            /// The ports that it records as granted, sorted.
            pub fn recorded(&self) -> Vec<$crate::status::GrantedPort> {
                let mut ports = match self {
                    $(Self::$kind(details) => <$spec>::recorded(details),)*
                };
                ports.sort_unstable();
                ports.dedup_by_key(|port| port.listener());
                ports
            }
        }
    };
}

pub(crate) use {custom_kind, register};
