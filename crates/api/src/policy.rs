//! The rules of a traffic policy, checked when their object is read.

use std::sync::Arc;

use serde_json::{Value, json};
use smartnat_policy::{Dialect, Document, Needs, TlsVersion};

use crate::field::Field;
use crate::format::{self, Format};
use crate::meta::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedPolicy {
    pub document: Document,
    pub needs: Needs,
}

impl CheckedPolicy {
    /// `origin` names the policy, given the name of the object that holds it.
    pub(crate) fn format(origin: fn(&str) -> String) -> Format<Arc<Self>> {
        let read = move |field: &Field| {
            let rules = Some(field.typed_value()).filter(|it| !it.is_null())?;
            let name = field.root().value()["metadata"]["name"].as_str();
            let checked = Self::check(&origin(name.unwrap_or_default().trim()), field, &rules);
            let errors = checked.as_ref().err().into_iter().flatten();
            errors.for_each(|it| field.reject_inside(&it.path, it.message.clone()));
            checked.ok()
        };
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        Format::new(schema, read, |it| {
            serde_json::from_str(&it.document.rules).ok()
        })
    }

    /// `field` is any field of the object that holds the rules.
    pub(crate) fn check(
        origin: &str,
        field: &Field,
        rules: &Value,
    ) -> Result<Arc<Self>, Vec<smartnat_policy::Error>> {
        let namespace = Key::namespace_of(field.root().value());
        let (document, needs) = Document::check(origin, Dialect::Ngrok, &namespace, rules)?;
        Ok(Arc::new(Self { document, needs }))
    }
}

pub(crate) fn tls_version_format() -> Format<TlsVersion> {
    format::choice(
        &[("1.2", TlsVersion::V1_2), ("1.3", TlsVersion::V1_3)],
        "is not a supported TLS version; write 1.2 or 1.3, in quotes",
    )
}
