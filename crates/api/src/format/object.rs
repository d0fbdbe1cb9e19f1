//! Objects with known fields.
//!
//! The schema of every object preserves unknown fields, and the reader refuses them. The API server
//! would otherwise drop a misspelt `allowedSources` silently for clients without strict validation,
//! and the port would be open.

use std::sync::Arc;

use heck::ToLowerCamelCase;
use serde_json::{Map, Value, json};

use super::combinator::{Format, Shape};
use crate::field::Field;

/// Defines a struct together with its [`Format`].
///
/// A field is written `name: Type = format`. Its JSON name is the name in camelCase, unless it is
/// written `name as "jsonName"`. Doc comments become the descriptions in the CRD. The struct gets
/// `format()`, which reads it from an object of its own, and `flattened()`, which puts its fields
/// among those of the enclosing struct.
macro_rules! declare {
    (
        $(#[$($attribute:tt)*])*
        $vis:vis struct $name:ident {$(
            $(#[doc = $doc:literal])*
            $field_vis:vis $field:ident $(as $json_name:literal)?: $type:ty = $format:expr,
        )*}
    ) => {
        $(#[$($attribute)*])*
        $vis struct $name {$(
            $(#[doc = $doc])*
            $field_vis $field: $type,
        )*}

        impl $name {
            #[allow(dead_code, reason = "some structs are only flattened")]
            pub(crate) fn format() -> $crate::format::Format<Self> {
                let doc = concat!($($crate::format::declare!(@doc $($attribute)*),)*);
                Self::flattened().nested(doc)
            }

            pub(crate) fn flattened() -> $crate::format::Format<Self> {
                use $crate::format::object::{Member, Members, camel_case};

                let mut members = Members::default();
                let readers = std::sync::Arc::new(($({
                    let name = [$($json_name.into(),)? camel_case(stringify!($field))];
                    let member: Member<$type> = members.add(&name[0], concat!($($doc,)*), $format);
                    member
                },)*));
                let writers = readers.clone();
                members.into_format(
                    move |parent| {
                        // Every field is read before any may fail, so that all report their errors.
                        let ($($field,)*) = &*readers;
                        let ($($field,)*) = ($($field.read(parent),)*);
                        Some(Self { $($field: $field?,)* })
                    },
                    move |value, object| {
                        let ($($field,)*) = &*writers;
                        $($field.write(&value.$field, object);)*
                    },
                )
            }
        }
    };
    (@doc doc = $doc:literal) => { $doc };
    (@doc $($other:tt)*) => { "" };
}

pub(crate) use declare;

/// One field of a struct.
pub struct Member<T> {
    name: String,
    format: Format<T>,
}

/// The schema of a struct, while its fields are added.
#[derive(Default)]
pub struct Members {
    names: Vec<String>,
    properties: Map<String, Value>,
    required: Vec<Value>,
}

pub fn camel_case(name: &str) -> String {
    name.to_lower_camel_case()
}

impl<T: 'static> Member<T> {
    pub fn read(&self, parent: &Field) -> Option<T> {
        match self.format.shape.flattened.is_empty() {
            true => self.format.read(&parent.get(&self.name)),
            false => (self.format.read)(parent),
        }
    }

    pub fn write(&self, value: &T, object: &mut Map<String, Value>) {
        match self.format.write(value) {
            Some(Value::Object(fields)) if !self.format.shape.flattened.is_empty() => {
                object.extend(fields);
            }
            written => object.extend(written.map(|value| (self.name.clone(), value))),
        }
    }
}

impl Members {
    pub fn add<T: 'static>(&mut self, name: &str, doc: &str, format: Format<T>) -> Member<T> {
        let format = format.documented(doc);
        let Shape {
            schema,
            is_required,
            flattened,
        } = &format.shape;
        if flattened.is_empty() {
            self.names.push(name.into());
            self.properties.insert(name.into(), schema.clone());
            self.required.extend(is_required.then(|| name.into()));
        } else {
            self.names.extend_from_slice(flattened);
            (self.properties).extend(
                schema["properties"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default(),
            );
            (self.required).extend(schema["required"].as_array().cloned().unwrap_or_default());
        }
        let name = name.into();
        Member { name, format }
    }

    pub fn into_format<T: 'static>(
        self,
        read: impl Fn(&Field) -> Option<T> + Send + Sync + 'static,
        write: impl Fn(&T, &mut Map<String, Value>) + Send + Sync + 'static,
    ) -> Format<T> {
        let mut schema = json!({
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": self.properties,
        });
        if !self.required.is_empty() {
            schema["required"] = self.required.into();
        }
        let mut format = Format::new(schema, read, move |value| {
            let mut object = Map::new();
            write(value, &mut object);
            Some(object.into())
        });
        format.shape.flattened = self.names;
        format
    }
}

impl<T: 'static> Format<T> {
    /// Gives flattened fields an object of their own, in which any other field is an error.
    pub fn nested(mut self, doc: &str) -> Self {
        let names = std::mem::take(&mut self.shape.flattened);
        self.documented(doc).wrap(move |read, object| {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            object.closed(&names).then(|| read(object))?
        })
    }

    /// An object whose only field, `name`, is this value.
    pub fn inside(self, name: &str) -> Self {
        let mut members = Members::default();
        let reader = Arc::new(members.add(name, "", self));
        let writer = reader.clone();
        let write = move |value: &T, object: &mut Map<_, _>| writer.write(value, object);
        (members.into_format(move |parent| reader.read(parent), write)).nested("")
    }

    fn documented(self, doc: &str) -> Self {
        match doc.trim() {
            "" => self,
            doc => self.described(doc),
        }
    }
}
