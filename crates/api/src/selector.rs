//! Label selectors, and the labels of a `v1/Namespace`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::field::Field;
use super::schema;

pub const NAMESPACE_KIND: &str = "Namespace";

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const MAX_EXPRESSIONS: usize = 64;
const MAX_VALUES: usize = 1024;

pub type Labels = BTreeMap<String, String>;

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Expression {
    key: String,
    operator: Operator,
    values: Vec<String>,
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
    let mut labels: Labels = pairs(&metadata.get("labels")).collect();
    labels.extend(implied_labels(
        &metadata.get("name").text().unwrap_or_default(),
    ));
    labels
}

impl Selector {
    pub fn read(field: &Field) -> Self {
        field.closed(&["matchLabels", "matchExpressions"]);
        let labels = field.get("matchLabels");
        let labels = pairs(&labels).map(|(key, value)| Expression {
            key,
            operator: Operator::In,
            values: vec![value],
        });
        let expressions = field.get("matchExpressions").items(MAX_EXPRESSIONS);
        let expressions = expressions.into_iter().filter_map(Expression::read);
        Self {
            match_expressions: labels.chain(expressions).collect(),
        }
    }

    /// A namespace whose labels are not known yet passes no test.
    pub fn selects(&self, labels: Option<&Labels>) -> bool {
        let mut expressions = self.match_expressions.iter();
        expressions.all(|expression| labels.is_some_and(|labels| expression.holds(labels)))
    }

    pub fn schema(description: &str) -> Value {
        let text = |description| json!({"description": description, "type": "string"});
        let expression = json!({
            "key": text("The label."),
            "operator": {
                "description": "How the label is tested.",
                "type": "string",
                "enum": ["In", "NotIn", "Exists", "DoesNotExist"],
            },
            "values": {
                "description": "For In and NotIn.",
                "type": "array",
                "maxItems": MAX_VALUES,
                "items": text("A value of the label."),
            },
        });
        let fields = json!({
            "matchLabels": {
                "description": "Labels that must have these values.",
                "type": "object",
                "additionalProperties": text("The label's value."),
            },
            "matchExpressions": {
                "description": "Tests that must all hold.",
                "type": "array",
                "maxItems": MAX_EXPRESSIONS,
                "items": schema::object("One test.", &["key", "operator"], expression),
            },
        });
        schema::object(description, &[], fields)
    }
}

impl Expression {
    fn read(item: Field) -> Option<Self> {
        let item = item.required("write it like {key: team, operator: Exists}");
        (item.closed(&["key", "operator", "values"])).then_some(())?;
        let key = item.get("key").required("name a label").text();
        let remedy = "write In, NotIn, Exists or DoesNotExist";
        let operator = item.get("operator").required(remedy);
        let operator = operator.parse(|text| match text {
            "In" => Ok(Operator::In),
            "NotIn" => Ok(Operator::NotIn),
            "Exists" => Ok(Operator::Exists),
            "DoesNotExist" => Ok(Operator::DoesNotExist),
            _ => Err(format!("is not an operator; {remedy}")),
        })?;
        let list = item.get("values");
        let values = list.items(MAX_VALUES).into_iter();
        let values: Vec<_> = values
            .filter_map(|value| value.required("give a value").text())
            .collect();
        if values.is_empty() == matches!(operator, Operator::In | Operator::NotIn) {
            list.reject(format!(
                "does not suit {operator:?}; give values with In and NotIn, and only with them"
            ));
        }
        Some(Self {
            key: key?,
            operator,
            values,
        })
    }

    fn holds(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

fn pairs(map: &Field) -> impl Iterator<Item = (String, String)> {
    let entries = map.entries().into_iter();
    entries.map(|(key, value)| (key.to_owned(), value.text().unwrap_or_default()))
}
