//! `custom_kind!`, which implements the traits of one custom kind from its format.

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

pub(crate) use custom_kind;
