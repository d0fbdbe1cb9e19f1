//! What a Service asks of other load balancers, as far as that bears on who reaches it.
//!
//! Lists of sources, and requests for an address, a pool or a shared address, are honoured. Anything
//! else that may restrict is a [`Doubt`], and keeps the Service closed until
//! [`IGNORE_ANNOTATION`] names it.

mod placement;
mod sharing;
mod sources;
#[cfg(test)]
mod tests;
mod vendors;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::placement::{POOL_ANNOTATION, Placement};
pub use self::sharing::{EXCLUSIVE_ANNOTATION, Sharing, is_exclusive};
pub use self::sources::SourceRules;
use self::vendors::Setting;
use crate::field::{Field, quote};

/// Its value lists the keys whose restrictions are meant to be lost, separated by commas.
pub const IGNORE_ANNOTATION: &str = "smartnat.aureacentral.com/ignore-restrictions";

const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const AWS_SCHEME: &str = "service.beta.kubernetes.io/aws-load-balancer-scheme";
const AWS_INTERNAL: &str = "service.beta.kubernetes.io/aws-load-balancer-internal";
/// The longest key that Kubernetes allows.
const MAX_KEY: usize = 317;

/// The metadata of one object.
pub struct Metadata<'a> {
    annotations: Field<'a>,
    labels: Field<'a>,
    ignored: BTreeSet<&'a str>,
}

/// A setting that may restrict who gets in, and that smartnat cannot honour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub path: String,
    /// What to write in [`IGNORE_ANNOTATION`], escaped for a message.
    pub key: String,
    /// Quoted for a message.
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request<T> {
    pub wanted: T,
    /// The setting that asks for it, to be named if the request is not met.
    pub origin: Doubt,
}

impl<'a> Metadata<'a> {
    pub fn read(root: &Field<'a>) -> Self {
        let metadata = root.get("metadata");
        let annotations = metadata.get("annotations");
        let ignored = annotations.value()[IGNORE_ANNOTATION].as_str();
        let ignored = ignored.unwrap_or_default();
        Self {
            ignored: entries(ignored).collect(),
            labels: metadata.get("labels"),
            annotations,
        }
    }

    pub fn ignores(&self, key: &str) -> bool {
        self.ignored.contains(key)
    }

    /// For a Service whose [`SourceRules`] and [`Placement`] are honoured.
    pub fn doubts(&self) -> Vec<Doubt> {
        self.doubts_by(|key, setting| !is_read(key) && self.restricts(key, setting))
    }

    /// Like [`Self::doubts`], but a mere hint is enough. That suits a conversion, which someone
    /// attends, and which closes nothing that is running.
    pub fn doubts_and_hints(&self) -> Vec<Doubt> {
        self.doubts_by(|key, it| !is_read(key) && (self.restricts(key, it) || it.says_private()))
    }

    /// For an object of which no annotation is honoured.
    pub fn doubts_of_all(&self) -> Vec<Doubt> {
        self.doubts_by(|key, setting| key != IGNORE_ANNOTATION && self.restricts(key, setting))
    }

    /// Whether AWS's own controller would make a public load balancer. Its default is an internal one.
    pub fn is_public_on_aws(&self) -> bool {
        let text = |key| text(&self.annotations.value()[key]).to_ascii_lowercase();
        match text(AWS_SCHEME).trim() {
            "" => text(AWS_INTERNAL).trim() == "false",
            scheme => scheme == "internet-facing",
        }
    }

    fn restricts(&self, key: &str, setting: &Setting) -> bool {
        let value = text(&self.annotations.value()[key]);
        // Here `external` names the controller, and says nothing about the load balancer.
        match key == AWS_TYPE && matches!(value.trim(), "external" | "nlb-ip") {
            true => !self.is_public_on_aws(),
            false => setting.restricts_as_annotation(),
        }
    }

    fn doubts_by(&self, restricts: impl Fn(&str, &Setting) -> bool) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        for (map, is_label) in [(&self.annotations, false), (&self.labels, true)] {
            for (key, field) in map.entries() {
                let setting = Setting::new(key, &text(field.value()));
                let is_doubt = match is_label {
                    true => setting.restricts_as_label(),
                    false => restricts(key, &setting),
                };
                if is_doubt && !self.ignores(key) {
                    doubts.push(Doubt::new(&field, key));
                }
            }
        }
        doubts
    }

    /// `None` if it is absent, blank or ignored.
    fn honoured(&self, key: &str) -> Option<Field<'a>> {
        let field = self.annotations.get(key);
        (!self.ignores(key) && !text(field.value()).trim().is_empty()).then_some(field)
    }
}

impl Doubt {
    pub fn new(field: &Field, key: &str) -> Self {
        let key = key.chars().take(MAX_KEY).flat_map(char::escape_debug);
        Self {
            path: field.error("").path,
            key: key.collect(),
            value: quote(&text(field.value())),
        }
    }
}

/// How to open an object that has these doubts.
pub fn remedy<'a>(doubts: impl IntoIterator<Item = &'a Doubt>) -> String {
    let keys: Vec<_> = doubts.into_iter().map(|it| &*it.key).collect();
    format!(
        "remove it, or add \"{}\" to the annotation {IGNORE_ANNOTATION}",
        keys.join(",")
    )
}

fn is_read(key: &str) -> bool {
    key == IGNORE_ANNOTATION
        || SourceRules::reads(key)
        || placement::reads(key)
        || sharing::reads(key)
}

/// The parts of a list that is separated by commas or white space.
fn entries(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|it: char| it == ',' || it.is_whitespace());
    parts.filter(|part| !part.is_empty())
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
