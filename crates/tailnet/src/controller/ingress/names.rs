//! Decides which DNS names an ingress gets.

use std::collections::BTreeSet;

use smartnat_api::tailnet::ingress::{Expose, Spec};
use smartnat_api::tailnet::{Dns, expand_in};
use smartnat_api::values;

use crate::controller::reason::Reason;
use crate::controller::verdict::Verdict;
use crate::resource::Ingress;

pub struct Names<'a> {
    /// The node's own.
    pub node: Option<String>,
    /// Why the node has none, though the Tailnet has a template.
    pub fault: Option<Verdict>,
    pub exposes: Vec<Named<'a>>,
}

pub struct Named<'a> {
    pub expose: &'a Expose,
    pub name: Option<String>,
    pub alias: Option<String>,
    /// Why it lacks its name or its alias.
    pub fault: Option<Verdict>,
    /// False for an HTTP expose that cannot have its name.
    pub is_served: bool,
}

impl<'a> Names<'a> {
    /// `is_free` says whether nobody else has a name.
    pub fn decide(
        dns: &Dns,
        (ingress, spec): (&Ingress, &'a Spec),
        is_free: impl Fn(&str) -> bool,
    ) -> Self {
        let claim = |template: &String, label: &str| {
            let text = expand_in(template, &ingress.key.namespace, label);
            let name = values::hostname(&text).map_err(|why| {
                let message = format!("{text} {why}; set a shorter dnsLabel");
                Verdict::no(Reason::InvalidDNSName, message)
            })?;
            // The other's namespace is none of this tenant's business.
            let message = format!("another object has the name {name}; set another dnsLabel");
            match is_free(&name) {
                true => Ok(name),
                false => Err(Verdict::no(Reason::DNSNameConflict, message)),
            }
        };
        let lacking = |field: &str, template: &str| {
            let message = format!("{field} needs the Tailnet's dns.{template}; ask its admin");
            Verdict::no(Reason::InvalidDNSName, message)
        };
        let mut taken = BTreeSet::new();
        let mut named = |expose: &'a Expose| {
            let label = expose.dns_label.as_deref().unwrap_or(&ingress.key.name);
            let mut on_port = |name: Result<String, Verdict>| {
                let name = name?;
                let message = format!("an earlier expose has {name} on this port; change one");
                (taken.insert((name.clone(), expose.port)).then_some(name))
                    .ok_or_else(|| Verdict::no(Reason::DNSNameConflict, message))
            };
            let name = match (&dns.ingress_name_template, &expose.dns_label) {
                _ if !expose.is_http => None,
                (Some(template), _) => Some(on_port(claim(template, label))),
                (None, Some(_)) => Some(Err(lacking("dnsLabel", "ingressNameTemplate"))),
                (None, None) => None,
            };
            let is_served = !matches!(name, Some(Err(_)));
            let alias = match &dns.ingress_alias_template {
                _ if !expose.alias || !is_served => None,
                Some(template) => Some(claim(template, label)),
                None => Some(Err(lacking("alias", "ingressAliasTemplate"))),
            };
            let alias = alias.filter(|it| Some(it) != name.as_ref()).map(on_port);
            let fault = [&name, &alias].into_iter().find_map(|it| it.clone()?.err());
            Named {
                expose,
                fault,
                name: name.and_then(Result::ok),
                alias: alias.and_then(Result::ok),
                is_served,
            }
        };
        let node = (dns.ingress_name_template.as_ref()).map(|it| claim(it, &ingress.key.name));
        Self {
            fault: node.clone().and_then(Result::err),
            node: node.and_then(Result::ok),
            exposes: spec.exposes.iter().map(&mut named).collect(),
        }
    }

    pub fn served(&self) -> impl Iterator<Item = &Named<'a>> {
        self.exposes.iter().filter(|it| it.is_served)
    }

    /// Those of the HTTP exposes.
    pub fn hosts(&self) -> BTreeSet<String> {
        self.exposes.iter().flat_map(Named::hosts).collect()
    }

    /// The node's own comes first.
    pub fn all(&self) -> Vec<String> {
        let hosts = self.hosts().into_iter();
        let others = hosts.filter(|it| Some(it) != self.node.as_ref());
        self.node.clone().into_iter().chain(others).collect()
    }
}

impl Named<'_> {
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.name.iter().chain(&self.alias).cloned()
    }
}
