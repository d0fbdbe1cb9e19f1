//! Another controller's Ingress, moved to smartnat's class.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use smartnat_api::field::{self, FieldError};
use smartnat_api::ingress::{self, CLASS, IP_POLICIES_ANNOTATION};
use smartnat_api::nginx::{self, Annotations};
use smartnat_api::registry::KindSpec;

use super::document::{Document, LAST_APPLIED, Severity, SourceField};
use super::host;
use super::input::{INGRESS, Input};
use super::output::{Origin, Output};

pub const NGINX: &str = "nginx";
pub const NGROK: &str = "ngrok";
pub const TUNA: &str = "tuna";

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub struct Ingress<'a> {
    pub origin: Origin<'a>,
    pub annotations: BTreeMap<String, String>,
    spec: Value,
}

pub fn of_class<'a>(input: &'a Input, class: &'a str) -> impl Iterator<Item = &'a Document> {
    (input.all(INGRESS)).filter(move |it| class_of(it).as_deref() == Some(class))
}

/// A class of another name may well be a private one.
pub fn leave_out_others(input: &Input) {
    for object in input.all(INGRESS).filter(|it| !it.is_used()) {
        let why = format!("only the classes {NGINX}, {NGROK} and {TUNA} are converted");
        object.leave_out("spec.ingressClassName", &why);
    }
}

impl<'a> Ingress<'a> {
    pub fn read(object: &'a Document) -> Self {
        let root = object.root();
        root.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
        let metadata = root.get("metadata");
        metadata.lose(&["ownerReferences"], "the new object has no owner");
        let mut annotations = BTreeMap::new();
        for (key, field) in metadata.get("annotations").entries() {
            if key != LAST_APPLIED && key != CLASS_ANNOTATION {
                let value = field.parse(|text| Ok(text.to_owned()));
                annotations.insert(key.to_owned(), value.unwrap_or_default());
            }
        }
        let mut spec = Some(root.get("spec").copy()).filter(Value::is_object);
        spec.get_or_insert_default()["ingressClassName"] = CLASS.into();
        Self {
            origin: Origin::of(object),
            annotations,
            spec: spec.unwrap_or_default(),
        }
    }

    pub fn source_annotations(&self) -> SourceField<'a> {
        self.origin.object.peek().get("metadata").get("annotations")
    }

    pub fn is_canary(&self) -> bool {
        let annotations = json!(self.annotations);
        field::read(&annotations, |it| Annotations::read(it, "").is_canary).0
    }

    /// Adds a name to an annotation that is a list.
    pub fn append(&mut self, key: &str, name: &str) {
        let list = self.annotations.entry(key.into()).or_default();
        if !list.is_empty() {
            list.push(',');
        }
        list.push_str(name);
    }

    pub fn nginx_annotation(&self, name: &str) -> Option<&str> {
        let key = format!("{}{name}", nginx::PREFIX);
        self.annotations.get(&key).map(String::as_str)
    }

    pub fn default_nginx_annotation(&mut self, name: &str, value: &str) {
        let entry = self.annotations.entry(format!("{}{name}", nginx::PREFIX));
        entry.or_insert_with(|| value.into());
    }

    pub fn drop_default_backend(&mut self) {
        (self.spec.as_object_mut()).map(|spec| spec.remove("defaultBackend"));
    }

    /// Drops the rules whose host was not served, and renames the hosts of the old provider.
    /// Returns whether a rule is left. If not, the Ingress has been reported as left out.
    pub fn move_hosts(&mut self, options: &host::Options, was_served: fn(&str) -> bool) -> bool {
        let object = self.origin.object;
        let spec = object.peek().get("spec");
        let mut rules = Vec::new();
        for rule in spec.get("rules").items() {
            let host = rule.get("host");
            if was_served(host.text().unwrap_or_default()) {
                rules.push(rule.copy());
                let last = rules.len() - 1;
                rules[last]["host"] = moved(&host, options);
            } else {
                rule.warn("left out: the old controller skips a rule for such a host");
            }
        }
        for (index, entry) in spec.get("tls").items().iter().enumerate() {
            let hosts = entry.get("hosts").items();
            if !hosts.is_empty() {
                let hosts = hosts.iter().map(|it| moved(it, options));
                self.spec["tls"][index]["hosts"] = hosts.collect();
            }
        }
        for (key, field) in self.source_annotations().entries() {
            if key.starts_with(nginx::PREFIX) {
                field.warn("had no effect under the old controller, and smartnat reads it");
            }
        }
        let is_left = !rules.is_empty();
        self.spec["rules"] = rules.into();
        if !is_left {
            object.leave_out(
                "spec.rules",
                "it has no rule that the old controller serves",
            );
        }
        is_left
    }

    /// Call it after the source has been read in full. An Ingress with an error is still printed,
    /// closed, or another one of its host would get its requests.
    pub fn finish(mut self, output: &mut Output) {
        self.check();
        if self.origin.object.is_faulty() {
            let name = output.close("Ingress", &self.origin);
            self.append(IP_POLICIES_ANNOTATION, &name);
        }
        output.ingress(&self.origin, json!(self.annotations), self.spec);
    }

    /// smartnat itself keeps an annotation's routes closed until it is corrected, so a warning is enough.
    fn check(&self) {
        let object = self.origin.object;
        let metadata = json!({"namespace": *object.key.namespace, "annotations": self.annotations});
        let new = json!({"metadata": metadata, "spec": self.spec});
        let (spec, errors) = field::read(&new, ingress::Spec::read);
        for FieldError { path, message } in errors {
            match path.starts_with("metadata.annotations") {
                true => object.note(
                    Severity::Warning,
                    &path,
                    &format!("would close its routes: {message}"),
                ),
                false => object.note(Severity::Error, &path, &message),
            }
        }
        for warning in spec.iter().flat_map(|it| &it.routing.warnings) {
            let (path, message) = warning.split_once(": ").unwrap_or(("", warning));
            object.note(Severity::Warning, path, message);
        }
    }
}

fn class_of(object: &Document) -> Option<Box<str>> {
    object.peek_with(|root| ingress::class_of(root.value())).0
}

fn moved(field: &SourceField, options: &host::Options) -> Value {
    let old = field.text().unwrap_or_default().to_ascii_lowercase();
    match (host::provider_label(&old), &options.base_domain) {
        (Some(label), Some(base)) => {
            field.warn(&format!(
                "belongs to the old provider; the host will be {label}.{base}"
            ));
            return format!("{label}.{base}").into();
        }
        (Some(_), None) => field.warn(
            "belongs to the old provider, so no client will reach it; \
             give the pool's baseDomain with --base-domain",
        ),
        (None, _) => {}
    }
    field.copy()
}
