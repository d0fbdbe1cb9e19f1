//! Traffic policies for HTTP and TLS. They keep their form, and are checked as smartnat would.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};
use smartnat_api::meta::Key;
use smartnat_api::values;
use smartnat_policy::{Dialect, Needs};

use super::access::{ALLOWS_NOBODY, Access, Policies};
use super::source::{self, AGENT_ENDPOINT, TRAFFIC_POLICY};
use crate::convert::document::{Document, SourceField};
use crate::convert::host;
use crate::convert::input::Input;
use crate::convert::output::{Origin, Output};

pub const ON_CONNECT: &str = "on_tcp_connect";
pub const ON_REQUEST: &str = "on_http_request";

pub struct Converter<'a> {
    pub input: &'a Input,
    pub ip_policies: &'a Policies,
    /// The `.internal` hosts of the AgentEndpoints, each in its namespace.
    internal_hosts: HashSet<Key>,
    /// The NgrokTrafficPolicies so far, each with its new name.
    converted: HashMap<Key, (String, Needs)>,
}

impl<'a> Converter<'a> {
    pub fn new(input: &'a Input, ip_policies: &'a Policies) -> Self {
        let hosts = input.all(AGENT_ENDPOINT).filter_map(|object| {
            let url = object.peek().get("spec").get("url").text()?;
            let host = url.rsplit("://").next()?.split([':', '/']).next()?;
            Some(object.key.sibling(host.to_ascii_lowercase().into()))
        });
        Self {
            input,
            ip_policies,
            internal_hosts: hosts.filter(|it| values::is_internal(&it.name)).collect(),
            converted: HashMap::new(),
        }
    }

    /// Converts the NgrokTrafficPolicy that `field` names, once. Returns its new name.
    pub fn by_name(&mut self, field: &SourceField, output: &mut Output) -> Option<(String, Needs)> {
        field.parse(|name| {
            let key = field.object.key.sibling(name.into());
            let policy = self.input.get(TRAFFIC_POLICY, &key);
            let policy = policy.ok_or("is not in the input; add that NgrokTrafficPolicy")?;
            let converted = self.convert(policy, output);
            match policy.is_faulty() {
                true => Err("has errors; correct them".into()),
                false => Ok(converted),
            }
        })
    }

    pub fn convert_unused(&mut self, output: &mut Output) {
        for object in self.input.all(TRAFFIC_POLICY).filter(|it| !it.is_used()) {
            self.convert(object, output);
        }
    }

    /// `inbound` is the phase that the old name of that spelling stands for. If the object then has
    /// an error, the rules admit nobody.
    pub fn rules(
        &self,
        policy: &SourceField,
        inbound: &str,
        output: &mut Output,
    ) -> (Value, Needs) {
        let mut phases = Map::new();
        for (name, field) in policy.entries() {
            let phase = match name {
                "enabled" => {
                    if field.parse(values::boolean) == Some(false) {
                        field.warn("not carried over: the policy is enforced");
                    }
                    continue;
                }
                _ if field.is_empty() => continue,
                "inbound" => inbound,
                "outbound" => "on_http_response",
                _ => name,
            };
            let rules = field
                .items()
                .iter()
                .map(|it| self.rule(it, output))
                .collect();
            if phases.insert(phase.into(), rules).is_some() {
                field.fail("has the same phase under its old and its new name; keep one");
            }
        }
        let (rules, object) = (Value::Object(phases), policy.object);
        let namespace = &object.key.namespace;
        match smartnat_policy::Document::check("policy", Dialect::Ngrok, namespace, &rules) {
            Ok((_, needs)) if !object.is_faulty() => {
                self.warn_of_needs(policy, &needs);
                return (rules, needs);
            }
            Ok(_) => {}
            Err(errors) => errors
                .iter()
                .for_each(|it| policy.fail_inside(&it.path, &it.message)),
        }
        (closed(), Needs::default())
    }

    fn convert(&mut self, object: &Document, output: &mut Output) -> (String, Needs) {
        if let Some(converted) = self.converted.get(&object.key) {
            return converted.clone();
        }
        let field = source::rules_of(object).required("give the policy's rules");
        let (rules, needs) = self.rules(&field, ON_REQUEST, output);
        let spec = Some(json!({"policy": rules})).filter(|_| !object.is_faulty());
        let converted = (add(&Origin::of(object), spec, output), needs);
        self.converted.insert(object.key.clone(), converted.clone());
        converted
    }

    fn rule(&self, rule: &SourceField, output: &mut Output) -> Value {
        for expression in rule.get("expressions").items() {
            if expression.text().is_some_and(host::mentions_provider) {
                expression.fail(
                    "tests for a host of ngrok's, and would no longer match; write the new host",
                );
            }
        }
        let mut copy = rule.copy();
        for (index, action) in rule.get("actions").items().iter().enumerate() {
            if action.get("type").text() == Some("restrict-ips")
                && let Some(actions) = self.restrict_ips(&action.get("config"), output)
            {
                copy["actions"][index]["config"] = actions;
            }
        }
        copy
    }

    /// A new `config`, if the old one names IPPolicies.
    fn restrict_ips(&self, config: &SourceField, output: &mut Output) -> Option<Value> {
        if config.get("ip_policies").is_empty() {
            if config.get("allow").is_empty() {
                config.fail(ALLOWS_NOBODY);
            }
            return None;
        }
        config.only(&["allow", "deny", "enforce", "ip_policies"]);
        let mut access = Access::new(self.ip_policies);
        access.lists(config);
        let mut new = json!({"ip_policies": access.finish(&Origin::of(config.object), output)});
        if !config.get("enforce").is_absent() {
            new["enforce"] = config.get("enforce").copy();
        }
        Some(new)
    }

    fn warn_of_needs(&self, policy: &SourceField, needs: &Needs) {
        for name in &needs.secrets {
            policy.warn(&format!(
                "ngrok's vault {name} becomes a Secret of this namespace; create it"
            ));
        }
        for host in &needs.internal_hosts {
            if !(self.internal_hosts).contains(&policy.object.key.sibling(host.as_str().into())) {
                policy.warn(&format!(
                    "forwards to {host}, which no AgentEndpoint of this namespace in the input has; \
                     smartnat forwards only within a namespace"
                ));
            }
        }
    }
}

/// Makes a TrafficPolicy, and returns its name. Without a spec it admits nobody.
pub fn add(origin: &Origin, spec: Option<Value>, output: &mut Output) -> String {
    let spec = spec.unwrap_or_else(|| {
        (origin.object.peek()).fail("it admits nobody; correct the errors and convert again");
        json!({"policy": closed()})
    });
    output.add("TrafficPolicy", origin, spec)
}

fn closed() -> Value {
    json!({ON_CONNECT: [{"actions": [{"type": "deny"}]}]})
}
