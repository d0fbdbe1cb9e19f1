//! `register!`, which turns the list of kinds into enums that dispatch on the kind.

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

pub(crate) use register;
