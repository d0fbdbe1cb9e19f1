//! Selectors of namespaces and nodes, and the labels of a `v1/Namespace`.

use std::collections::BTreeMap;

use kube_core::{Expression, Selector, SelectorExt};
use serde::Serialize;
use serde_json::json;

use crate::field::Field;
use crate::format::{self, Format, declare};

pub const NAMESPACE_KIND: &str = "Namespace";

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const MAX_EXPRESSIONS: usize = 64;
const MAX_VALUES: usize = 1024;
const WRITE_AN_OPERATOR: &str = "write In, NotIn, Exists or DoesNotExist";

pub type Labels = BTreeMap<String, String>;

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector {
    selector: Selector,
    /// What `selector` was built from. It is kept for output, since `Selector` sorts the values.
    requirements: Box<[Requirement]>,
}

declare! {
    struct Fields {
        /// Labels that must have these values.
        match_labels: Labels = format::text()
            .described("The label's value.")
            .or(String::new())
            .by_key()
            .or_default(),
        /// Tests that must all hold.
        match_expressions: Vec<Requirement> = Requirement::format()
            .and_then(check_values)
            .list(MAX_EXPRESSIONS, "write it like {key: team, operator: Exists}")
            .or(Vec::new()),
    }
}

declare! {
    /// One test.
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Requirement {
        /// The label.
        key: String = format::text().required("name a label"),
        /// How the label is tested.
        operator: Operator = Operator::format().required(WRITE_AN_OPERATOR),
        /// For In and NotIn.
        values: Vec<String> = format::text()
            .described("A value of the label.")
            .list(MAX_VALUES, "give a value")
            .or(Vec::new()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// The one label that every namespace has.
pub fn implied_labels(namespace: &str) -> Labels {
    [(NAME_LABEL.into(), namespace.into())].into()
}

pub fn namespace_labels(root: &Field) -> Labels {
    let metadata = root.get("metadata");
    let text = |field: Field| field.text().unwrap_or_default();
    let written = metadata.get("labels").entries().into_iter();
    let written = written.map(|(key, value)| (key.to_owned(), text(value)));
    written
        .chain(implied_labels(&text(metadata.get("name"))))
        .collect()
}

impl LabelSelector {
    /// A namespace whose labels are not known yet matches only the empty selector.
    pub fn selects(&self, labels: Option<&Labels>) -> bool {
        labels.map_or(self.selector.selects_all(), |it| self.selector.matches(it))
    }

    /// The labels that it reads.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.requirements.iter().map(|it| it.key.as_str())
    }

    pub(crate) fn format() -> Format<Self> {
        let fields = |selector: &Self| Fields {
            match_labels: Labels::new(),
            match_expressions: selector.requirements.to_vec(),
        };
        Fields::format().map(Self::new, fields).or(Self::default())
    }

    fn new(fields: Fields) -> Self {
        let labels = fields
            .match_labels
            .into_iter()
            .map(|(key, value)| Requirement {
                key,
                operator: Operator::In,
                values: vec![value],
            });
        let requirements: Box<[_]> = labels.chain(fields.match_expressions).collect();
        Self {
            selector: requirements.iter().map(Requirement::expression).collect(),
            requirements,
        }
    }
}

impl Requirement {
    fn expression(&self) -> Expression {
        let (key, values) = (self.key.clone(), self.values.iter().cloned().collect());
        match self.operator {
            Operator::In => Expression::In(key, values),
            Operator::NotIn => Expression::NotIn(key, values),
            Operator::Exists => Expression::Exists(key),
            Operator::DoesNotExist => Expression::DoesNotExist(key),
        }
    }
}

impl Operator {
    const ALL: [Self; 4] = [Self::In, Self::NotIn, Self::Exists, Self::DoesNotExist];

    fn format() -> Format<Self> {
        let parse = |text: &str| {
            let known = Self::ALL.into_iter().find(|it| json!(it) == text);
            known.ok_or_else(|| format!("is not an operator; {WRITE_AN_OPERATOR}"))
        };
        let schema = json!({"type": "string", "enum": Self::ALL});
        format::scalar(schema, parse, |operator| json!(operator))
    }
}

fn check_values(requirement: Requirement, item: &Field) -> Option<Requirement> {
    let operator = requirement.operator;
    if requirement.values.is_empty() == matches!(operator, Operator::In | Operator::NotIn) {
        item.get("values").reject(format!(
            "does not suit {operator:?}; give values with In and NotIn, and only with them"
        ));
    }
    Some(requirement)
}
