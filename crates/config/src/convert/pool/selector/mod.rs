//! Label selectors. Other products take a list of them, of which one must match, and a pool has one.

mod population;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use self::population::{NAMESPACES, NODES};
use crate::convert::document::{Document, SourceField};
use smartnat_api::selector::Labels;

/// All of its requirements must hold, so the default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(BTreeSet<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Requirement {
    key: String,
    operator: Operator,
    values: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn read(field: &SourceField) -> Self {
        field.only(&["matchExpressions", "matchLabels"]);
        let labels = field.get("matchLabels").entries().into_iter();
        let labels = labels.map(|(key, value)| {
            let value = value.parse(|text| Ok(text.to_owned())).unwrap_or_default();
            Requirement::new(key, Operator::In, [&*value])
        });
        let expressions = field.get("matchExpressions").items();
        let expressions = expressions.iter().filter_map(Requirement::read);
        Self(labels.chain(expressions).collect())
    }

    pub fn read_all(list: &SourceField) -> Vec<Self> {
        list.items().iter().map(Self::read).collect()
    }

    pub fn selects_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.0.iter().all(|it| {
            let value = labels.get(&it.key);
            let is_listed = value.is_some_and(|value| it.values.contains(value));
            match it.operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// Whether it plainly selects everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    pub fn to_json(&self) -> Value {
        let labels = self.0.iter().filter_map(|it| {
            let is_equality = it.operator == Operator::In && it.values.len() == 1;
            Some((&it.key, it.values.first().filter(|_| is_equality)?))
        });
        let labels: BTreeMap<_, _> = labels.collect();
        if labels.len() == self.0.len() {
            return json!({"matchLabels": labels});
        }
        let expressions = self.0.iter().map(|it| match it.values.is_empty() {
            true => json!({"key": it.key, "operator": it.operator}),
            false => json!({"key": it.key, "operator": it.operator, "values": it.values}),
        });
        json!({"matchExpressions": expressions.collect::<Value>()})
    }

    /// Possible if one covers the other, or if they differ only in the values of one `In`.
    fn or(&self, other: &Self) -> Option<Self> {
        let [ours, theirs] = [&self.0 - &other.0, &other.0 - &self.0].map(Vec::from_iter);
        match (&*ours, &*theirs) {
            ([], _) => Some(self.clone()),
            (_, []) => Some(other.clone()),
            ([a], [b]) if a.key == b.key && [a.operator, b.operator] == [Operator::In; 2] => {
                let mut shared = &self.0 & &other.0;
                let values = &a.values | &b.values;
                shared.insert(Requirement {
                    values,
                    ..a.clone()
                });
                Some(Self(shared))
            }
            _ => None,
        }
    }
}

impl Requirement {
    fn new<'a>(key: &str, operator: Operator, values: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            key: key.into(),
            operator,
            values: values.into_iter().map(Into::into).collect(),
        }
    }

    fn read(field: &SourceField) -> Option<Self> {
        const OPERATORS: &str = "write In, NotIn, Exists or DoesNotExist";
        field.only(&["key", "operator", "values"]);
        let key = field.get("key").required("name a label");
        let key = key.parse(|text| Ok(text.to_owned()));
        let values = field.get("values").texts();
        let operator = field.get("operator").required(OPERATORS);
        let operator = operator.parse(|text| match (&*text.to_lowercase(), values.len()) {
            ("in", 1..) => Ok(Operator::In),
            ("notin", 1..) => Ok(Operator::NotIn),
            ("exists", 0) => Ok(Operator::Exists),
            ("doesnotexist", 0) => Ok(Operator::DoesNotExist),
            _ => Err(format!(
                "does not fit; {OPERATORS}, and give values with the first two only"
            )),
        });
        Some(Self::new(&key?, operator?, values.iter().map(|it| &**it)))
    }
}

pub fn labels(object: &Document) -> Labels {
    let labels = object.peek().get("metadata").get("labels").entries();
    let pair = |(key, value): (&str, SourceField)| {
        (key.into(), value.text().unwrap_or_default().to_owned())
    };
    labels.into_iter().map(pair).collect()
}

fn union(selectors: &[Selector]) -> Option<Selector> {
    if selectors.is_empty() || selectors.iter().any(Selector::selects_all) {
        return Some(Selector::default());
    }
    (selectors.iter()).try_fold(selectors[0].clone(), |all, it| all.or(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_selects_exactly_what_one_of_its_parts_does() {
        use Operator::*;
        let mut rng = fastrand::Rng::with_seed(1);
        let mut merged = 0;
        for _ in 0..5000 {
            let count = rng.usize(2..4);
            let mut requirement = || {
                let operator = [In, In, In, NotIn, Exists, DoesNotExist][rng.usize(..6)];
                let value = matches!(operator, In | NotIn).then(|| ["1", "2", "3"][rng.usize(..3)]);
                Requirement::new(["a", "b"][rng.usize(..2)], operator, value)
            };
            let selector = |_| Selector([requirement(), requirement()].into());
            let parts: Vec<_> = (0..count).map(selector).collect();
            let Some(all) = union(&parts) else { continue };
            merged += 1;
            for case in 0..16 {
                let pairs = [("a", case / 4), ("b", case % 4)].into_iter();
                let pairs = pairs.filter(|(_, value)| *value > 0);
                let labels = (pairs.map(|(key, it)| (key.into(), it.to_string()))).collect();
                let expected = parts.iter().any(|it| it.selects(&labels));
                assert_eq!(all.selects(&labels), expected, "{parts:?} {labels:?}");
            }
        }
        assert!(merged > 100, "{merged}");
    }
}
