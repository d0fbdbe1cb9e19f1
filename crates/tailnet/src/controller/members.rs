//! The objects that name a Tailnet, and what was found of each.

use smartnat_api::tailnet::status::SiteStatus;

use super::context::Context;
use super::reason::Reason;
use super::resources::{FINALIZER, deleting};
use super::standing::Describe;
use super::verdict::Verdict;
use super::{egress, gateway, ingress, site};
use crate::resource::{Egress, Gateway, Ingress, Resource, Site, Spec};

/// The kinds that are listed anew for each reconciliation, oldest first.
///
/// Egresses come from a cache, and no policy is written until a fresh list agrees with that. For
/// ingresses, a tenant who kept editing could then keep the policy from ever being written.
#[derive(Default)]
pub struct Listed {
    pub ingresses: Vec<Ingress>,
    pub sites: Vec<Site>,
    pub gateways: Vec<Gateway>,
}

/// Each kind is sorted oldest first.
pub struct Members<'a> {
    pub egresses: Vec<&'a Egress>,
    pub ingresses: Vec<&'a Ingress>,
    pub sites: Vec<&'a Site>,
    pub gateways: Vec<&'a Gateway>,
    /// Why all but the egresses are missing.
    pub unlisted: Option<Verdict>,
}

#[derive(Default)]
pub struct Found<'a> {
    pub egresses: Vec<(&'a Egress, egress::Findings)>,
    pub ingresses: Vec<(&'a Ingress, ingress::Findings)>,
    pub sites: Vec<(&'a Site, SiteStatus)>,
    pub gateways: Vec<(&'a Gateway, gateway::Findings)>,
}

impl<'a> Members<'a> {
    /// `egresses` have been selected. Of the others, it takes those whose Tailnet `is_wanted`.
    pub fn select(
        egresses: Vec<&'a Egress>,
        listed: &'a Result<Listed, String>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Self {
        fn of<S: Spec>(
            all: Option<&Vec<Resource<S>>>,
            is_wanted: impl Fn(&str) -> bool,
        ) -> Vec<&Resource<S>> {
            let all = all.into_iter().flatten();
            all.filter(|it| is_wanted(&it.tailnet)).collect()
        }
        let all = listed.as_ref().ok();
        Self {
            egresses,
            ingresses: of(all.map(|it| &it.ingresses), &is_wanted),
            sites: of(all.map(|it| &it.sites), &is_wanted),
            gateways: of(all.map(|it| &it.gateways), &is_wanted),
            unlisted: listed.as_ref().err().map(|why| {
                let message = format!("{why}; apply the roles of this release");
                Verdict::no(Reason::NotListed, message)
            }),
        }
    }

    /// For a Tailnet that is refused: all keeps running as it is, but a deleted pod ends.
    pub async fn leave(&self, context: &Context<'_>, why: &str) -> Found<'a> {
        let mut found = Found::default();
        let (store, waiting) = (&context.store, Verdict::no(Reason::TailnetNotReady, why));
        let stopped = |outcome: Result<(), Verdict>| outcome.err().unwrap_or_else(|| deleting(why));
        for &it in &self.egresses {
            let why = match it.is_deleted {
                true => stopped(egress::stop(store, it).await),
                false => waiting.clone(),
            };
            (found.egresses).push((it, Describe::untouched(it, Some(why))));
        }
        for &it in &self.ingresses {
            let why = match it.is_deleted {
                true => stopped(ingress::stop(store, it).await),
                false => waiting.clone(),
            };
            (found.ingresses).push((it, Describe::untouched(it, Some(why))));
        }
        found.add_unserved(self, &waiting);
        found
    }
}

impl<'a> Found<'a> {
    pub fn append(&mut self, other: Self) {
        self.egresses.extend(other.egresses);
        self.ingresses.extend(other.ingresses);
        self.sites.extend(other.sites);
        self.gateways.extend(other.gateways);
    }

    /// Adds the sites and the gateways, as they are.
    pub fn add_unserved(&mut self, members: &Members<'a>, why: &Verdict) {
        for &it in &members.sites {
            self.sites.push((it, site::refused(it, why.clone())));
        }
        for &it in &members.gateways {
            (self.gateways).push((it, Describe::untouched(it, Some(why.clone()))));
        }
    }

    /// How many objects will need the Tailnet's key to remove their nodes.
    pub fn dependents(&self) -> usize {
        let is_held = |it: &Gateway| it.finalizers.iter().any(|it| it == FINALIZER);
        let gateways = self.gateways.iter().filter(|it| is_held(it.0));
        self.egresses.len() + self.ingresses.len() + gateways.count()
    }
}
