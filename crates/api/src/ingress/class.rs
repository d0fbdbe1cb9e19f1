//! Which Ingresses are smartnat's.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::field::{self, Field, resembles};
use crate::{GROUP, values};

pub const CLASS: &str = "smartnat";
pub const CLASS_KIND: &str = "IngressClass";
/// An IngressClass with this `spec.controller` is smartnat's, whatever its name.
pub const CONTROLLER: &str = "smartnat.aureacentral.com/edge";
pub(super) const CLASS_FIELD: &str = "ingressClassName";
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IngressClass {
    pub is_ours: bool,
    is_default: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IngressClasses {
    /// `--default-ingress-class`.
    pub is_default: bool,
    pub by_name: BTreeMap<Box<str>, IngressClass>,
}

impl IngressClass {
    pub fn read(root: &Field) -> Self {
        let field = root.get("spec").get("controller");
        let controller = field.value().as_str().unwrap_or_default().trim();
        // A near miss counts, so that the class's Ingresses do not vanish.
        let is_ours =
            controller.starts_with(GROUP) || resembles(controller, &[CONTROLLER]).is_some();
        if is_ours && controller != CONTROLLER {
            field.reject_value(&format!("is not known; write {CONTROLLER}"));
        }
        let default = &root.value()["metadata"]["annotations"][DEFAULT_ANNOTATION];
        Self {
            is_ours,
            is_default: field::peek(default, values::boolean) == Some(true),
        }
    }
}

impl IngressClasses {
    pub fn new(is_default: bool) -> Self {
        let by_name = BTreeMap::new();
        Self {
            is_default,
            by_name,
        }
    }

    /// Whether an Ingress whose [`class_of`] is `class` is served.
    pub fn include(&self, class: Option<&str>) -> bool {
        match class {
            Some(name) => self
                .by_name
                .get(name)
                .map_or(name == CLASS, |it| it.is_ours),
            None => self.is_default || self.by_name.values().any(|it| it.is_ours && it.is_default),
        }
    }
}

/// A misspelt field counts too, so that the Ingress is closed and says why instead of vanishing.
pub fn class_of(ingress: &Value) -> Option<Box<str>> {
    let fields = ingress["spec"].as_object().into_iter().flatten();
    let misspelt = fields.filter(|(name, _)| resembles(name, &[CLASS_FIELD]).is_some());
    let written = [
        &ingress["spec"][CLASS_FIELD],
        &ingress["metadata"]["annotations"][CLASS_ANNOTATION],
    ];
    let all = written.into_iter().chain(misspelt.map(|(_, value)| value));
    let mut names = all.filter_map(Value::as_str).map(str::trim);
    Some(names.find(|it| !it.is_empty())?.to_ascii_lowercase().into())
}
