//! NgrokModuleSet.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use smartnat_api::field::quote;
use smartnat_api::meta::Key;
use smartnat_api::traffic_policy::Spec;

use super::access::Access;
use super::source::{self, MODULE_SET};
use super::traffic_policy::{self, Converter, ON_REQUEST};
use crate::convert::document::{Document, SourceField};
use crate::convert::output::{self, Origin, Output};

const POLICY: &str = "policy";
const COPIED: [&str; 3] = ["compression", "headers", "webhookVerification"];
const LOGINS: [&str; 3] = ["oauth", "oidc", "saml"];
const OTHERS: [&str; 5] = [
    "circuitBreaker",
    "ipRestriction",
    "mutualTLS",
    POLICY,
    "tlsTermination",
];

/// Each set's new name and modules. One with errors has no modules.
pub struct ModuleSets(HashMap<Key, (String, Option<Map<String, Value>>)>);

/// The TrafficPolicy that stands for a list of module sets.
pub struct Merged {
    pub name: String,
    pub has_rules: bool,
}

impl ModuleSets {
    pub fn convert(converter: &mut Converter, output: &mut Output) -> Self {
        let sets = converter.input.all(MODULE_SET).map(|object| {
            let modules = read(object, converter, output);
            output::check::<Spec>("TrafficPolicy", &spec(&modules), object);
            let modules = Some(modules).filter(|_| !object.is_faulty());
            let name = traffic_policy::add(&Origin::of(object), modules.as_ref().map(spec), output);
            (object.key.clone(), (name, modules))
        });
        Self(sets.collect())
    }

    /// `field` lists sets, with commas. Of each module, the last set that has it counts.
    pub fn merge(
        &self,
        field: &SourceField,
        origin: &Origin,
        output: &mut Output,
    ) -> Option<Merged> {
        let sets = field.parse(|text| {
            let find = |name: &str| match self.0.get(&field.object.key.sibling(name.into())) {
                Some((new_name, Some(modules))) => Ok((new_name, modules)),
                Some(_) => Err(format!(
                    "names {}, which has errors; correct them",
                    quote(name)
                )),
                None => Err(format!(
                    "names {}, which is not in the input; add that NgrokModuleSet",
                    quote(name)
                )),
            };
            text.split(',')
                .map(str::trim)
                .map(find)
                .collect::<Result<Vec<_>, _>>()
        })?;
        let modules: Map<_, _> = sets.iter().flat_map(|it| it.1.clone()).collect();
        let name = match *sets {
            [(name, _)] => name.clone(),
            _ => {
                field.warn("its sets are merged into one TrafficPolicy; later edits to them do not reach it");
                traffic_policy::add(&origin.suffixed("modules"), Some(spec(&modules)), output)
            }
        };
        let has_rules = modules.contains_key(POLICY);
        Some(Merged { name, has_rules })
    }
}

fn read(object: &Document, converter: &Converter, output: &mut Output) -> Map<String, Value> {
    let source = object.body("modules").required("give the set's modules");
    source.only(&[&COPIED[..], &LOGINS, &OTHERS].concat());
    source.lose(&["circuitBreaker"], "smartnat has no circuit breaker");
    let mut modules = Map::new();
    for (name, field) in source.entries() {
        let module = match name {
            "ipRestriction" => {
                let mut access = Access::new(converter.ip_policies);
                access.ip_restriction(&field);
                let names = access.finish(&Origin::of(object), output);
                (!names.is_empty()).then(|| json!({"policies": names}))
            }
            "tlsTermination" => tls_termination(&field),
            "mutualTLS" => {
                field.fail(
                    "names authorities in an ngrok account; put them in a Secret, \
                     and name that in a terminate-tls action of the policy",
                );
                None
            }
            POLICY => Some(converter.rules(&field, ON_REQUEST, output).0),
            _ if LOGINS.contains(&name) => {
                field.fail("smartnat has no login of its own; use jwt-validation, or auth-url with a login service");
                None
            }
            _ if COPIED.contains(&name) => Some(field.copy()),
            _ => None,
        };
        modules.extend(module.map(|it| (name.to_owned(), it)));
    }
    if source::written(&source, "webhookVerification").is_some_and(|it| it.is_absent()) {
        source
            .get("webhookVerification")
            .required("give its provider and secret");
    }
    warn_of_templates(&source.get("headers"));
    modules
}

fn tls_termination(field: &SourceField) -> Option<Value> {
    field.only(&["minVersion", "terminateAt"]);
    field.lose(&["terminateAt"], "the edge ends TLS for an Ingress");
    source::min_version(&field.get("minVersion")).map(|it| json!({"minVersion": it}))
}

fn warn_of_templates(headers: &SourceField) {
    for side in ["request", "response"] {
        for (_, value) in headers.get(side).get("add").entries() {
            if value.text().is_some_and(|it| it.contains("${")) {
                value.warn("is sent as it is written; for a variable, use an add-headers action");
            }
        }
    }
}

/// A TrafficPolicy has its rules beside its modules.
fn spec(modules: &Map<String, Value>) -> Value {
    let (mut modules, mut spec) = (modules.clone(), json!({}));
    if let Some(rules) = modules.remove(POLICY) {
        spec[POLICY] = rules;
    }
    if !modules.is_empty() || spec[POLICY].is_null() {
        spec["modules"] = modules.into();
    }
    spec
}
