//! Tsunaro's five kinds. smartnat has the same fields, but for a few.

use serde_json::Value;
use smartnat_api::registry::KindSpec;
use smartnat_api::tailnet::{self, egress, gateway, ingress, site};

use super::document::{Document, SourceField};
use super::input::{CONFIG_MAP, Input, Kind};
use super::output::{self, Origin, Output};

pub const KINDS: &[Kind] = &[TAILNET, EGRESS, INGRESS, SITE, GATEWAY];

const VERSION: &str = "tsunaro.io/v1alpha1";
const TAILNET: Kind = (VERSION, "Tailnet");
const EGRESS: Kind = (VERSION, "TailnetEgress");
const INGRESS: Kind = (VERSION, "TailnetIngress");
const SITE: Kind = (VERSION, "TailnetSite");
const GATEWAY: Kind = (VERSION, "TailnetGateway");

const OWN_IMAGE: &str = "the pod runs smartnat's own image";
const NO_CLAIMS: &str = "the pod needs no resource claim";

/// The fields that are left out, each with the reason.
type Losses = &'static [(&'static [&'static str], &'static str)];

pub fn convert(input: &Input, output: &mut Output) {
    let tailnet: Losses = &[
        (&["headscale", "ref"], "smartnat runs no Headscale"),
        (&["proxy", "image"], OWN_IMAGE),
        (&["proxy", "resources", "claims"], NO_CLAIMS),
    ];
    let pod: Losses = &[
        (&["image"], OWN_IMAGE),
        (&["resources", "claims"], NO_CLAIMS),
    ];
    let gateway: Losses = &[
        (
            &["adoption"],
            "a gateway adopts no objects; its stateSecretRef keeps the node",
        ),
        (
            &["forwardImage"],
            "smartnat's dataplane serves the forwards",
        ),
    ];
    copy::<tailnet::Spec>(input, TAILNET, tailnet, output);
    copy::<egress::Spec>(input, EGRESS, pod, output);
    copy::<ingress::Spec>(input, INGRESS, pod, output);
    copy::<site::Spec>(input, SITE, &[], output);
    copy::<gateway::Spec>(input, GATEWAY, gateway, output);
}

fn copy<S: KindSpec>(input: &Input, kind: Kind, losses: Losses, output: &mut Output) {
    for object in input.all(kind) {
        let source = object.body("spec");
        let mut spec = source.copy();
        for (path, why) in losses {
            remove(&source, &mut spec, path, why);
        }
        advise(input, kind, object, &mut spec);
        let origin = match kind {
            EGRESS | INGRESS => Origin::of(object),
            _ => Origin::cluster_wide(object, &object.key.name),
        };
        if output::check::<S>(kind.1, &spec, object) && !object.is_faulty() {
            output.add(kind.1, &origin, spec);
        } else {
            object.peek().fail("left out because of its errors");
        }
    }
}

fn remove(source: &SourceField, spec: &mut Value, path: &[&str], why: &str) {
    match (path, spec.as_object_mut()) {
        ([name], Some(fields)) => {
            source.lose(&[name], why);
            fields.remove(*name);
        }
        ([name, rest @ ..], Some(fields)) => {
            if let Some(inner) = fields.get_mut(*name) {
                remove(&source.get(name), inner, rest, why);
            }
        }
        _ => {}
    }
}

/// Warns of what works differently here.
fn advise(input: &Input, kind: Kind, object: &Document, spec: &mut Value) {
    let source = object.peek().get("spec");
    match kind {
        TAILNET => {
            let name = source.get("policy").get("baseConfigMap").text();
            if let Some(base) = name.and_then(|it| input.named(CONFIG_MAP, it)) {
                base.leave_out(
                    "",
                    "it is a Tailnet's base policy; copy it to smartnat's namespace as it is",
                );
            }
        }
        EGRESS if *object.key.namespace != *"smartnat" => {
            let namespace = object.peek().get("metadata").get("namespace");
            namespace.warn("an egress is honoured only in smartnat's namespace; check this one");
        }
        INGRESS => {
            let resources = source.get("resources");
            if ["limits", "requests"]
                .iter()
                .any(|it| !resources.get(it).is_empty())
            {
                resources.warn(
                    "must stay within the Tailnet's proxy.resources.limits, or else 2 CPUs and 2Gi",
                );
            }
            for expose in source.get("exposes").items() {
                let namespace = expose.get("backend").get("namespace");
                if namespace
                    .text()
                    .is_some_and(|it| !it.is_empty() && *it != *object.key.namespace)
                {
                    namespace.warn(&format!(
                        "its Service must consent; annotate that with {}={}",
                        ingress::CONSENT,
                        object.key.namespace
                    ));
                }
            }
        }
        GATEWAY if spec["suspend"] == false => {
            spec["suspend"] = true.into();
            (source.get("suspend")).warn(
                "set to true, since two pods must not share one state; stop the old gateway, and \
                 then set it to false",
            );
        }
        _ => {}
    }
}
