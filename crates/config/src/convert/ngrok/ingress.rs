//! Ingresses of the class ngrok, with ngrok's annotations.

use smartnat_api::foreign::{Doubt, Metadata};
use smartnat_api::ingress::POLICY_ANNOTATION;
use smartnat_api::values;

use super::modules::ModuleSets;
use super::traffic_policy::Converter;
use crate::convert::document::Document;
use crate::convert::host;
use crate::convert::ingress::{self, Ingress};
use crate::convert::output::Output;

const HARMLESS: &[&str] = &[
    "computed-url",
    "description",
    "https-compression",
    "mapping-strategy",
    "metadata",
    "pooling-enabled",
];

pub fn convert(
    converter: &mut Converter,
    sets: &ModuleSets,
    options: &host::Options,
    output: &mut Output,
) {
    for object in ingress::of_class(converter.input, ingress::NGROK) {
        let mut ingress = Ingress::read(object);
        if ingress.move_hosts(options, |host| !host.is_empty()) {
            annotations(&mut ingress, converter, sets, output);
            // ngrok serves an Ingress only over HTTPS.
            if !is_internal(object) {
                ingress.default_nginx_annotation("force-ssl-redirect", "true");
            }
            ingress.finish(output);
        }
    }
}

fn annotations(
    ingress: &mut Ingress,
    converter: &mut Converter,
    sets: &ModuleSets,
    output: &mut Output,
) {
    let object = ingress.origin.object;
    let (mut of_modules, mut of_rules, mut with_rules) = (Vec::new(), Vec::new(), 0);
    for (key, field) in ingress.source_annotations().entries() {
        let Some(name) = own_name(key) else {
            continue;
        };
        ingress.annotations.remove(key);
        match &*name {
            "modules" => {
                let merged = sets.merge(
                    &field.required("name an NgrokModuleSet"),
                    &ingress.origin,
                    output,
                );
                with_rules += usize::from(merged.as_ref().is_some_and(|it| it.has_rules));
                of_modules.extend(merged.map(|it| it.name));
            }
            "traffic-policy" => {
                let policy =
                    converter.by_name(&field.required("name an NgrokTrafficPolicy"), output);
                of_rules.extend(policy.map(|(name, _)| name));
            }
            "bindings" if field.text() == Some("public") => {}
            "bindings" if field.text() == Some("internal") && is_internal(object) => {}
            name if HARMLESS.contains(&name) => {
                field.warn("not carried over: smartnat has no such setting")
            }
            _ => refuse(object, key),
        }
    }
    // The operator takes each annotation under two prefixes.
    of_rules.dedup();
    if with_rules + of_rules.len() > 1 {
        (ingress.source_annotations())
            .fail("give two traffic policies, and ngrok takes only one; keep one");
    }
    for name in of_modules.iter().chain(&of_rules) {
        ingress.append(POLICY_ANNOTATION, name);
    }
}

fn refuse(object: &Document, key: &str) {
    let doubt = object.peek_with(|root| {
        let field = root.get("metadata").get("annotations").get(key);
        (!Metadata::read(root).ignores(key)).then(|| Doubt::new(&field, key))
    });
    object.refuse(doubt.0.as_slice());
}

/// The name of one of ngrok's annotations, in lower case.
fn own_name(key: &str) -> Option<String> {
    let key = key.trim().to_ascii_lowercase();
    let (domain, name) = key.split_once('/')?;
    domain.contains("ngrok").then(|| name.to_owned())
}

fn is_internal(object: &Document) -> bool {
    let rules = object.peek().get("spec").get("rules").items();
    (rules.iter()).all(|it| it.get("host").text().is_some_and(values::is_internal))
}
