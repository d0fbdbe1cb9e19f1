//! The names behind the object ids in the maps.

use std::collections::BTreeMap;

use smartnat_common::policy::NODE_OBJECT;
use smartnat_core::plan::ObjectRef;
use smartnat_core::report::node_object;

pub struct Names(BTreeMap<u16, ObjectRef>);

impl Names {
    /// Adds the node's own id, which the maps do not name.
    pub(super) fn new(named: impl IntoIterator<Item = (u16, ObjectRef)>) -> Self {
        Self(
            named
                .into_iter()
                .chain([(NODE_OBJECT, node_object())])
                .collect(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectRef, u16)> {
        self.0.iter().map(|(id, name)| (name, *id))
    }

    pub fn label(&self, id: u16) -> String {
        self.0.get(&id).map_or_else(|| format!("#{id}"), label)
    }
}

/// `kind/namespace/name`, without the parts that an object lacks.
pub fn label(object: &ObjectRef) -> String {
    let parts = [&*object.kind, &object.namespace, &object.name];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("/")
}
