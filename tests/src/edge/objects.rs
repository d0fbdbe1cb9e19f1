//! The objects that the edge serves. None names a namespace until [`Patch::within`] gives it one.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::{App, FAMILIES, Protocol, object};

/// Edits of an object, by value.
pub trait Patch {
    fn within(self, namespace: &str) -> Self;
    /// Sets a field by its dotted path, such as `spec.upstream.protocol`.
    fn with(self, path: &str, value: impl Into<Value>) -> Self;
}

impl Patch for Value {
    fn within(self, namespace: &str) -> Self {
        self.with("metadata.namespace", namespace)
    }

    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self, |at, key| &mut at[key]) = value.into();
        self
    }
}

/// The pool `edge`: hostnames on both public addresses, and subdomains under `apps.test`.
pub fn edge_pool() -> Value {
    let addresses = FAMILIES.map(|family| family.public);
    let edge = json!({"addresses": addresses, "baseDomain": "apps.test"});
    let spec = json!({"addresses": addresses, "edge": edge});
    object("AddressPool", "edge", spec)
}

/// A Service whose port 80, named `tcp-80`, leads to `port` of these pods, and its two slices.
pub fn service(name: &str, port: u16, pods: &[IpAddr]) -> [Value; 3] {
    let app = App::new(name).port(Protocol::Tcp, 80, port);
    let app = app.pods(pods.iter().copied());
    let [v4, v6] = app.slices();
    [app.service(), v4, v6]
}

pub fn secret(name: &str, data: &[(&str, &str)]) -> Value {
    let encode =
        |(key, text): &(&str, &str)| (key.to_string(), BASE64_STANDARD.encode(text).into());
    let data: Map<_, _> = data.iter().map(encode).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
}

/// From `domain` to port 80 of a Service.
pub fn http_tunnel(name: &str, domain: &str, service: &str) -> Value {
    let upstream = json!({"url": format!("http://{service}:80")});
    let spec = json!({"protocol": "http", "domain": domain, "upstream": upstream});
    object("Tunnel", name, spec)
}

/// From `domain` to port 80 of a Service, with TLS ending at the `edge` or the `upstream`.
pub fn tls_tunnel(name: &str, domain: &str, service: &str, terminate_at: &str) -> Value {
    let scheme = if terminate_at == "edge" { "tcp" } else { "tls" };
    http_tunnel(name, domain, service)
        .with("spec.protocol", "tls")
        .with("spec.upstream.url", format!("{scheme}://{service}:80"))
        .with("spec.tlsTermination.terminateAt", terminate_at)
}

/// An Ingress of the class `smartnat`. Each backend is port 80 of a Service.
#[derive(Clone, Debug)]
pub struct Ingress(Value);

impl Ingress {
    pub fn new(name: &str) -> Self {
        Self(json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": name},
            "spec": {"ingressClassName": "smartnat"},
        }))
    }

    /// A path of the type `Prefix`. An empty host is a rule without one.
    pub fn path(self, host: &str, path: &str, service: &str) -> Self {
        self.typed_path(host, "Prefix", path, service)
    }

    pub fn typed_path(mut self, host: &str, kind: &str, path: &str, service: &str) -> Self {
        let path = json!({"path": path, "pathType": kind, "backend": backend(service)});
        let rules = self.list("rules");
        let host = (!host.is_empty()).then_some(host);
        match rules.iter_mut().find(|rule| rule["host"].as_str() == host) {
            Some(rule) => push(&mut rule["http"]["paths"], path),
            None => {
                let rule = json!({"http": {"paths": [path]}});
                rules.push(host.iter().fold(rule, |rule, it| rule.with("host", *it)));
            }
        }
        self
    }

    pub fn default_backend(self, service: &str) -> Self {
        Self(self.0.with("spec.defaultBackend", backend(service)))
    }

    pub fn tls(mut self, host: &str, secret: &str) -> Self {
        let entry = json!({"hosts": [host], "secretName": secret});
        self.list("tls").push(entry);
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// One of ingress-nginx's annotations, without its prefix.
    pub fn nginx(self, key: &str, value: &str) -> Self {
        self.annotation(&format!("nginx.ingress.kubernetes.io/{key}"), value)
    }

    pub fn policy(self, name: &str) -> Self {
        self.annotation("smartnat.aureacentral.com/traffic-policy", name)
    }

    pub fn object(self) -> Value {
        self.0
    }

    fn list(&mut self, field: &str) -> &mut Vec<Value> {
        let list = &mut self.0["spec"][field];
        if list.is_null() {
            *list = json!([]);
        }
        list.as_array_mut().expect("a list")
    }
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("a list").push(item);
}
