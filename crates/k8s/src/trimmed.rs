//! Decodes an object from the API server straight into what smartnat keeps of it.
//!
//! This cannot fail on well-formed JSON. One object that failed would stall the watch of its
//! whole kind.

use std::borrow::Cow;
use std::fmt;

use kube::Resource;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// The part of an object that is kept, which can be read from any JSON value.
pub trait Trim: Clone + fmt::Debug + Send + Sync + 'static {
    /// Nesting below this depth is skipped, so it must exceed that of every field that is read.
    /// Without a limit, preserved unknown fields could exceed the JSON decoder's recursion limit.
    const DEPTH: usize = 8;

    fn trim(object: &Value) -> Self;
}

#[derive(Clone, Debug)]
pub struct Trimmed<T> {
    metadata: ObjectMeta,
    pub object: T,
}

impl<'de, T: Trim> Deserialize<'de> for Trimmed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Shallow(T::DEPTH).deserialize(deserializer)?;
        let text = |name| value["metadata"][name].as_str().map(str::to_owned);
        let metadata = ObjectMeta {
            name: text("name"),
            namespace: text("namespace"),
            resource_version: text("resourceVersion"),
            ..ObjectMeta::default()
        };
        let object = T::trim(&value);
        Ok(Self { metadata, object })
    }
}

impl<T> Resource for Trimmed<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// For replies of which only the metadata matters.
impl Trim for () {
    fn trim(_: &Value) {}
}

/// Builds a value down to a depth, below which collections are left empty.
#[derive(Clone, Copy)]
struct Shallow(usize);

impl<'de> DeserializeSeed<'de> for Shallow {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Shallow {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        if let Some(depth) = self.0.checked_sub(1) {
            while let Some(item) = access.next_element_seed(Self(depth))? {
                items.push(item);
            }
        } else {
            IgnoredAny.visit_seq(access)?;
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        if let Some(depth) = self.0.checked_sub(1) {
            while let Some(name) = access.next_key::<String>()? {
                // Often the larger part of an object, and never read.
                let depth = if name == "managedFields" { 0 } else { depth };
                fields.insert(name, access.next_value_seed(Self(depth))?);
            }
        } else {
            IgnoredAny.visit_map(access)?;
        }
        Ok(Value::Object(fields))
    }
}
