//! The namespaces or nodes that a selector chooses from.

use super::{Operator, Requirement, Selector, labels, union};
use crate::convert::document::{Document, SourceField};
use crate::convert::input::{Input, Kind};
use smartnat_api::selector::Labels;

pub const NAMESPACES: Population = Population {
    kind: ("v1", "Namespace"),
    name_label: "kubernetes.io/metadata.name",
};
pub const NODES: Population = Population {
    kind: ("v1", "Node"),
    name_label: "kubernetes.io/hostname",
};

pub struct Population {
    pub kind: Kind,
    name_label: &'static str,
}

impl Population {
    /// Selects by name. `In` with no name selects nothing, and `NotIn` with none everything.
    pub fn named<'a>(
        &self,
        operator: Operator,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Selector {
        let requirement = Requirement::new(self.name_label, operator, names);
        match (operator, requirement.values.is_empty()) {
            (Operator::In, true) => self.named(Operator::DoesNotExist, []),
            (Operator::NotIn, true) => Selector::default(),
            _ => Selector([requirement].into()),
        }
    }

    /// One selector for what any of `selectors` selects; for none, everything. Where no selector
    /// says the same, it names the objects of the input that match. Reports to `field`.
    pub fn any_of(&self, selectors: &[Selector], input: &Input, field: &SourceField) -> Selector {
        if let Some(exact) = union(selectors) {
            return exact;
        }
        let kind = self.kind.1;
        let all: Vec<_> = input.all(self.kind).map(|it| self.labels(it)).collect();
        if all.is_empty() {
            field.fail(&format!(
                "an AddressPool has one selector of {kind}s, and no single one says this; \
                 add the {kind}s to the input, and those that match are listed by name"
            ));
        } else {
            field.warn(&format!(
                "an AddressPool has one selector, so the {kind}s that match now are listed by \
                 name; it will not follow their labels"
            ));
        }
        let matching = (all.iter()).filter(|it| selectors.iter().any(|any| any.selects(it)));
        self.named(Operator::In, matching.map(|it| &*it[self.name_label]))
    }

    pub fn labels(&self, object: &Document) -> Labels {
        let mut labels = labels(object);
        (labels.entry(self.name_label.into())).or_insert_with(|| object.key.name.to_string());
        labels
    }

    /// `None` if that depends on the labels of an object that is not in the input.
    pub fn is_selected(&self, selector: &Selector, name: &str, input: &Input) -> Option<bool> {
        match input.named(self.kind, name) {
            Some(object) => Some(selector.selects(&self.labels(object))),
            None => (selector.0.iter().all(|it| it.key == self.name_label))
                .then(|| selector.selects(&[(self.name_label.into(), name.into())].into())),
        }
    }

    /// Reads a selector in which `label` stands for the name. `None` if it has another label.
    pub fn by_label(&self, selector: &Selector, label: &str) -> Option<Selector> {
        let renamed = selector.0.iter().map(|it| {
            let key = self.name_label.into();
            (it.key == label).then(|| Requirement { key, ..it.clone() })
        });
        renamed.collect::<Option<_>>().map(Selector)
    }
}
