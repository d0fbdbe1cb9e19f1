//! What the controller's ConfigMap and Service mean for every Ingress.

use std::collections::BTreeMap;
use std::net::IpAddr;

use smartnat_api::foreign::SourceRules;
use smartnat_api::ingress::IP_POLICIES_ANNOTATION;
use smartnat_api::values;

use super::controller;
use crate::convert::document::Document;
use crate::convert::ingress::Ingress;
use crate::convert::input::{CONFIG_MAP, Input};
use crate::convert::output::{Output, Rule};

const ALLOWED: &str = "whitelist-source-range";
const DENIED: &str = "denylist-source-range";
const BLOCKED: &str = "block-cidrs";
const GLOBAL_AUTH: &str = "global-auth-url";
/// Each is the default of the annotation of its name.
const DEFAULTS: &[&str] = &[
    ALLOWED,
    DENIED,
    "force-ssl-redirect",
    "proxy-body-size",
    "proxy-connect-timeout",
    "proxy-read-timeout",
    "proxy-send-timeout",
    "ssl-redirect",
];
const RESTRICTING: &[&str] = &[
    GLOBAL_AUTH,
    "bind-address",
    "block-referers",
    "block-user-agents",
    "enable-modsecurity",
    "http-snippet",
    "location-snippet",
    "server-snippet",
];

#[derive(Default)]
pub struct Settings<'a> {
    sources: SourceRules,
    defaults: BTreeMap<&'static str, &'a str>,
    /// The settings that cannot be converted, each with its ConfigMap.
    restricting: Vec<(&'static str, &'a Document)>,
    errors: Vec<String>,
}

impl<'a> Settings<'a> {
    /// `first` is the Ingress that gets the warnings which hold for all.
    pub fn read(first: &Document, input: &'a Input, addresses: &[IpAddr]) -> Self {
        let mut settings = Self::default();
        match *controller::fronts(None, input, addresses) {
            [] => first.peek().warn(
                "the controller's Service is not in the input; \
                 add it and its ConfigMap, to carry over the restrictions that they set",
            ),
            [service] => {
                settings.sources = controller::sources(service, addresses);
                settings.note_errors_of(service);
            }
            [one, other, ..] => settings.errors.push(format!(
                "both {one} and {other} could publish it; keep one in the input"
            )),
        }
        for object in input.all(CONFIG_MAP).filter(|it| is_of_controller(it)) {
            settings.read_config_map(object);
        }
        settings
    }

    pub fn apply(&self, ingress: &mut Ingress, output: &mut Output) {
        let source = ingress.origin.object.peek();
        self.errors.iter().for_each(|it| source.fail(it));
        let skips_global_auth = ingress.nginx_annotation("auth-url").is_some()
            || ingress.nginx_annotation("enable-global-auth") == Some("false");
        for (key, object) in &self.restricting {
            if *key != GLOBAL_AUTH || !skips_global_auth {
                source.fail(&format!(
                    "{key} of {object} may restrict access, and cannot be converted; \
                     say it in annotations or a TrafficPolicy, and remove it from the input"
                ));
            }
        }
        for (name, value) in &self.defaults {
            if *name != ALLOWED || ingress.nginx_annotation("allowlist-source-range").is_none() {
                ingress.default_nginx_annotation(name, value);
            }
        }
        let allowed = self.sources.allowed.as_deref();
        let denied = Some(&self.sources.denied).filter(|it| !it.is_empty());
        for (list, suffix, deny) in [(allowed, "sources", false), (denied, "denied", true)] {
            let Some(list) = list.filter(|it| !it.is_empty()) else {
                continue;
            };
            let rules: Vec<_> = list.iter().map(|&cidr| Rule { deny, cidr }).collect();
            let name = output.policy(&ingress.origin.suffixed(suffix), Some(&rules));
            ingress.append(IP_POLICIES_ANNOTATION, &name);
        }
    }

    fn read_config_map(&mut self, object: &'a Document) {
        let data = object.root().get("data");
        for name in DEFAULTS {
            let field = data.get(name);
            if let Some(value) = field.text().filter(|it| !it.is_empty())
                && *self.defaults.entry(name).or_insert(value) != value
            {
                field.fail("differs from that of another ConfigMap; keep one in the input");
            }
        }
        let blocked = data.get(BLOCKED).parse(|text| {
            let entries = text.split(',').map(str::trim).filter(|it| !it.is_empty());
            entries.map(values::prefix).collect::<Result<Vec<_>, _>>()
        });
        self.sources.denied.extend(blocked.into_iter().flatten());
        for key in RESTRICTING {
            if !data.get(key).is_empty() && data.get(key).text() != Some("false") {
                self.restricting.push((key, object));
            }
        }
        self.note_errors_of(object);
    }

    fn note_errors_of(&mut self, object: &Document) {
        if object.is_faulty() {
            self.errors
                .push(format!("{object} has errors; correct them"));
        }
    }
}

/// Only the controller's flags name its ConfigMap. A restriction counts wherever it is.
fn is_of_controller(object: &Document) -> bool {
    let data = object.peek().get("data");
    let has = |keys: &[&str]| keys.iter().any(|key| !data.get(key).is_empty());
    has(RESTRICTING)
        || has(&[ALLOWED, DENIED, BLOCKED])
        || (object.key.to_string().contains("nginx") && has(DEFAULTS))
}
