//! Who has which tag, name and route in one Tailnet, and what each adds to the policy.
//!
//! The admin's objects come first. Tenants' ingresses get what is left.

use std::collections::BTreeSet;

use smartnat_api::tailnet::Policy;
use smartnat_api::tailnet::egress::Host;
use smartnat_core::tailnet::gateway::Config;

use super::context::Scope;
use super::ingress::{Pattern, Reserved};
use super::members::Members;
use super::{egress, gateway, ingress, site};
use crate::headscale::Node;
use crate::policy::{Additions, Contents};

pub struct Claims<'a> {
    pub egresses: Vec<egress::claims::Claim<'a>>,
    pub gateways: Vec<gateway::Claim<'a>>,
    pub sites: Vec<site::Claim<'a>>,
    pub ingresses: Vec<ingress::Claim<'a>>,
    /// The tags that the base names, if they have the tenants' form or are defined now. They stay
    /// defined without an ingress, or deleting one would make Headscale reject the base.
    awaited_tags: BTreeSet<String>,
    /// Those of every gateway that has a pod. A retained one keeps its tags and its names.
    running: Vec<Config>,
}

impl<'a> Claims<'a> {
    /// `base` holds the admin's own rules. It is `None` while they cannot be read.
    pub fn decide(scope: &Scope, members: &Members<'a>, base: Option<&Contents>) -> Self {
        let egresses = egress::claims::decide(scope.tailnet, &members.egresses);
        let specs = egresses.iter().filter_map(|it| it.grant.as_ref().ok());
        let targets: Vec<_> = specs.flat_map(|it| &it.spec.targets).collect();
        let mut claims = Self {
            gateways: gateway::decide(scope, &members.gateways, &targets),
            sites: site::decide(scope.tailnet, &members.sites),
            egresses,
            ingresses: Vec::new(),
            awaited_tags: BTreeSet::new(),
            running: gateway::configs(scope),
        };
        let mut reserved = claims.reserved(scope);
        reserved.policy_tags = base.map(|it| it.named_tags.clone());
        let tenants = Pattern::of_template(&scope.tailnet.ingress_tag_template, None);
        let named = base.iter().flat_map(|it| &it.named_tags);
        let is_live = |tag: &String| {
            scope
                .server
                .is_ok_and(|it| it.contents.defined_tags.contains(tag))
        };
        let awaited = named.filter(|it| tenants.matches(it) || is_live(it));
        claims.awaited_tags = awaited.cloned().collect();
        claims.ingresses = ingress::decide(scope, &members.ingresses, &reserved);
        claims
    }

    /// All tags, and the rules of the egresses. If Headscale rejects these, the Tailnet is at fault.
    pub fn fixed(&self, settings: &Policy, nodes: &[Node]) -> Vec<Additions> {
        let present = self.egresses.iter().filter(|it| !it.egress.is_deleted);
        let mut all: Vec<_> = present
            .filter_map(|it| {
                let targets = it.grant.as_ref().map_or(&[][..], |it| &it.spec.targets);
                let approvers = &settings.route_approvers;
                Some(Additions::of_egress(
                    it.tag.as_ref()?,
                    targets,
                    approvers,
                    nodes,
                ))
            })
            .collect();
        all.sort_by(|a, b| a.tags.cmp(&b.tags));
        let mut tags = self.awaited_tags.clone();
        tags.extend(self.running.iter().flat_map(|it| it.tags.clone()));
        tags.extend(self.gateways.iter().flat_map(|it| it.additions().approvers));
        tags.extend(self.ingresses.iter().filter_map(|it| it.tag.clone()));
        all.push(Additions {
            tags: tags.into_iter().collect(),
            ..Additions::default()
        });
        all
    }

    /// The rules of every other object, with its uid. Headscale may reject any of them alone.
    pub fn separable(&self) -> Vec<(&'a str, Additions)> {
        let gateways = (self.gateways.iter()).map(|it| (&*it.gateway.uid, it.additions()));
        let sites =
            (self.sites.iter()).filter_map(|it| Some((&*it.site.uid, it.grant.clone().ok()?)));
        let ingresses = self.ingresses.iter().filter_map(|it| {
            let grant = it.grant.as_ref().ok()?.access.clone().ok()?;
            let additions = Additions {
                grants: vec![grant],
                ..Additions::default()
            };
            Some((&*it.ingress.uid, additions))
        });
        gateways.chain(sites).chain(ingresses).collect()
    }

    fn reserved(&self, scope: &Scope) -> Reserved {
        let mut reserved = Reserved::default();
        if let Some(policy) = &scope.tailnet.policy {
            let named = policy.route_approvers.iter().chain(&policy.tag_owners);
            reserved.tags.extend(named.cloned());
        }
        for claim in &self.egresses {
            reserved.tags.extend(claim.tag.clone());
            reserved
                .hostnames
                .extend(claim.egress.status.hostname.clone());
            for target in claim.egress.spec.iter().flat_map(|it| &it.targets) {
                reserved.names.extend(target.aliases.iter().cloned());
                if let Host::Name(name) = &target.host {
                    (reserved.hostnames).extend(name.split('.').next().map(Into::into));
                }
            }
        }
        for config in &self.running {
            reserved.tags.extend(config.tags.iter().cloned());
            reserved.names.extend(config.records.iter().cloned());
        }
        for claim in &self.gateways {
            if let Ok(spec) = &claim.gateway.spec {
                reserved.tags.extend(spec.tags.iter().cloned());
                reserved.hostnames.insert(spec.hostname.clone());
                reserved.names.extend(gateway::own_names(&spec.dns));
            }
        }
        let sites = self.sites.iter().flat_map(|it| &it.site.spec);
        (reserved.tags).extend(sites.flat_map(|it| it.advertisers.clone()));
        reserved
    }
}
