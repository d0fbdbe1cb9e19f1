//! Whether a Service asks to share its address, or to have it to itself.

use std::collections::BTreeSet;

use super::{Doubt, Metadata, Request, entries};
use crate::field::{self, Field, quote};
use crate::values;

pub const EXCLUSIVE_ANNOTATION: &str = "smartnat.aureacentral.com/exclusive-address";

/// These keys hold across namespaces.
const METALLB_KEYS: &[&str] = &[
    "metallb.io/allow-shared-ip",
    "metallb.universe.tf/allow-shared-ip",
];
/// These hold in the Service's namespace, and in those that [`CILIUM_NAMESPACES`] lists.
const CILIUM_KEYS: &[&str] = &[
    "lbipam.cilium.io/sharing-key",
    "io.cilium/lb-ipam-sharing-key",
];
const CILIUM_NAMESPACES: &[&str] = &[
    "lbipam.cilium.io/sharing-cross-namespace",
    "io.cilium/lb-ipam-sharing-cross-namespace",
];
const EVERY_NAMESPACE: &str = "*";

/// Services with the same key are placed on one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub key: Request<String>,
    /// The other namespaces that it shares with by name.
    pub namespaces: BTreeSet<String>,
    pub admits_all: bool,
}

impl Sharing {
    pub fn admits(&self, namespace: &str) -> bool {
        self.admits_all || self.namespaces.contains(namespace)
    }

    /// Also checks [`EXCLUSIVE_ANNOTATION`], which contradicts a key.
    pub(super) fn read(metadata: &Metadata) -> Option<Self> {
        let keys = [METALLB_KEYS, CILIUM_KEYS].concat();
        let key = agreed(metadata, &keys, "sharing key", str::to_owned);
        let exclusive = metadata.annotations.get(EXCLUSIVE_ANNOTATION);
        if let (Some(true), Some(key)) = (exclusive.parse(values::boolean), &key) {
            exclusive.reject(format!(
                "asks for an address to itself, and {} for a shared one; remove one",
                key.origin.key
            ));
        }
        let key = key?;
        let list = |text: &str| entries(text).map(str::to_owned).collect::<BTreeSet<_>>();
        let listed = agreed(metadata, CILIUM_NAMESPACES, "list of namespaces", list);
        let mut namespaces = listed.map(|it| it.wanted).unwrap_or_default();
        Some(Self {
            admits_all: namespaces.remove(EVERY_NAMESPACE)
                || METALLB_KEYS.contains(&&*key.origin.key),
            namespaces,
            key,
        })
    }
}

/// Whether the Service asks for an address to itself. It reports no error.
pub fn is_exclusive(service: &Field) -> bool {
    let value = &service.value()["metadata"]["annotations"][EXCLUSIVE_ANNOTATION];
    field::peek(value, values::boolean) == Some(true)
}

pub fn reads(key: &str) -> bool {
    let lists = [METALLB_KEYS, CILIUM_KEYS, CILIUM_NAMESPACES];
    key == EXCLUSIVE_ANNOTATION || lists.iter().any(|it| it.contains(&key))
}

/// The value of an annotation that has several spellings. It is an error if two differ.
fn agreed<T: PartialEq>(
    metadata: &Metadata,
    spellings: &[&str],
    what: &str,
    read: impl Fn(&str) -> T,
) -> Option<Request<T>> {
    let mut first: Option<Request<T>> = None;
    for key in spellings {
        let Some(field) = metadata.honoured(key) else {
            continue;
        };
        let Some(text) = field.text() else {
            continue;
        };
        let wanted = read(&text);
        match &first {
            Some(old) if old.wanted == wanted => {}
            Some(old) => field.reject(format!(
                "is {}, and {} is {}; give one {what}",
                quote(&text),
                old.origin.key,
                old.origin.value
            )),
            None => {
                let origin = Doubt::new(&field, key);
                first = Some(Request { wanted, origin });
            }
        }
    }
    first
}
