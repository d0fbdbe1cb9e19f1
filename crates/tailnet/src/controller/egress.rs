//! Reconciles one TailnetEgress: its finalizer, keys, Services, NetworkPolicy and Deployment.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;
use smartnat_api::tailnet;
use smartnat_api::tailnet::status::{EgressStatus, TargetStatus};

use super::claims::{Claim, Grant};
use super::context::Context;
use super::hosts::Hosts;
use super::reason::Reason;
use super::resources::FINALIZER;
use super::server::{ServerState, unchecked};
use super::store::Store;
use super::verdict::Verdict;
use super::{identity, workload};
use crate::headscale::Node;
use crate::policy;
use crate::resource::Egress;

/// The result of reconciling an egress. Its status is this, joined with its pod's latest report.
pub struct Findings {
    /// Without what the pod reports.
    pub status: EgressStatus,
    /// Why it is not set up as its spec says.
    pub obstacle: Option<Verdict>,
    /// Why a target has no Service, by the target's name.
    pub without_service: BTreeMap<String, Verdict>,
    pub tag_known: Verdict,
    pub nodes: Option<Arc<Vec<Node>>>,
    /// The id that the pod reported, if Headscale has no such node.
    pub removed_node: Option<String>,
}

pub struct EgressReconciler<'a> {
    pub context: &'a Context<'a>,
    pub tailnet: &'a tailnet::Spec,
    pub server: Result<&'a ServerState, &'a Verdict>,
}

impl Findings {
    /// For an egress that was left as it is.
    pub fn untouched(egress: &Egress, obstacle: Option<Verdict>) -> Self {
        let mut status = egress.status.clone();
        status.observed_generation = egress.generation;
        Self {
            status,
            obstacle,
            without_service: BTreeMap::new(),
            tag_known: unchecked(),
            nodes: None,
            removed_node: None,
        }
    }
}

impl EgressReconciler<'_> {
    /// `None` once the egress is gone.
    pub async fn reconcile(&self, claim: &Claim<'_>, hosts: &mut Hosts) -> Option<Findings> {
        let egress = claim.egress;
        let mut findings = Findings::untouched(egress, None);
        findings.status.tag.clone_from(&claim.tag);
        findings.status.targets.clear();
        if let Ok(server) = self.server {
            let is_gone = |id: &u64| !server.nodes.iter().any(|node| node.id == *id);
            let reported = egress.status.pod.as_ref().map(|it| it.node_id.clone());
            findings.removed_node = reported.filter(|it| it.parse().is_ok_and(|id| is_gone(&id)));
            findings.nodes = Some(server.nodes.clone());
            findings.tag_known = tag_known(claim.tag.as_deref(), server);
        }
        let outcome = match &claim.grant {
            _ if egress.is_deleted => Err(self.remove(egress).await.err()?),
            Ok(grant) => self.provide(egress, grant, &mut findings, hosts).await,
            Err(refusal) => Err(refusal.clone()),
        };
        findings.obstacle = outcome.err();
        Some(findings)
    }

    async fn provide(
        &self,
        egress: &Egress,
        grant: &Grant<'_>,
        findings: &mut Findings,
        hosts: &mut Hosts,
    ) -> Result<(), Verdict> {
        let (store, owner, status) = (&self.context.store, egress.as_owner(), &mut findings.status);
        status.hostname = Some(grant.hostname.clone());
        let targets = grant
            .targets
            .iter()
            .map(|&(target, listen_port)| TargetStatus {
                name: target.name.clone(),
                listen_port,
                ..TargetStatus::default()
            });
        status.targets = targets.collect();
        let workload = async {
            (self.context.egresses.set_finalizer(egress, true).await).map_err(|why| {
                Verdict::no(Reason::NotWritten, format!("cannot set a finalizer: {why}"))
            })?;
            let config = identity::ensure(
                self.context,
                self.tailnet,
                (egress, grant),
                self.server,
                status,
            );
            workload::render(
                self.context.options,
                self.tailnet,
                (egress, grant),
                &config.await?,
            )
        };
        let workload = workload.await;

        // Existing Services keep their aliases even after a failure.
        for (index, (target, _)) in grant.targets.iter().enumerate() {
            if let Ok(workload) = &workload {
                let desired = workload.services[index].clone();
                if let Err(why) = ensure_service(store, &owner, &target.name, desired).await {
                    findings.without_service.insert(target.name.clone(), why);
                }
            }
            if let Some(service) = store.find(&owner, &target.name) {
                hosts.add(&target.aliases, &service);
            }
        }
        let names: Vec<_> = grant.targets.iter().map(|(it, _)| &*it.name).collect();
        store.prune::<Service>(&owner, &names).await?;
        let workload = workload?;
        store
            .ensure_json::<NetworkPolicy>(&owner, workload.network_policy)
            .await?;
        store
            .ensure_json::<Deployment>(&owner, workload.deployment)
            .await?;
        match self.server {
            Ok(server) => identity::collect_garbage(server, egress, &mut findings.status).await,
            Err(_) => Ok(()),
        }
    }

    /// The pod ends at once, whether or not Headscale answers.
    async fn remove(&self, egress: &Egress) -> Result<(), Verdict> {
        let removal = async {
            stop(&self.context.store, egress).await?;
            identity::remove(&self.context.store, egress, self.server).await?;
            (self.context.egresses.set_finalizer(egress, false).await)
                .map_err(|failure| Verdict::no(Reason::NotWritten, failure.message))
        };
        removal.await.map_err(|why| deleting(&why.message))
    }
}

/// A Service's first IP family is immutable, so a change of it replaces the Service.
async fn ensure_service(
    store: &Store,
    owner: &OwnerReference,
    name: &str,
    desired: Value,
) -> Result<(), Verdict> {
    let stored = store.find::<Service>(owner, name);
    let families = stored
        .and_then(|it| it.spec?.ip_families)
        .unwrap_or_default();
    if let (Some(old), Some(new)) = (families.first(), desired["spec"]["ipFamilies"][0].as_str())
        && old != new
    {
        store.delete::<Service>(owner, name).await?;
    }
    store.ensure_json::<Service>(owner, desired).await
}

/// Deletes an egress's Deployment and Services.
pub async fn stop(store: &Store, egress: &Egress) -> Result<(), Verdict> {
    let owner = egress.as_owner();
    store.prune::<Deployment>(&owner, &[]).await?;
    store.prune::<Service>(&owner, &[]).await
}

pub fn deleting(obstacle: &str) -> Verdict {
    let message = format!(
        "cannot remove its node and keys yet: {obstacle}. To leave them to expire, remove the \
         finalizer {FINALIZER}"
    );
    Verdict::no(Reason::Deleting, message)
}

fn tag_known(tag: Option<&str>, server: &ServerState) -> Verdict {
    match (tag, &server.policy) {
        (None, _) => Verdict::no(Reason::NoTag, "it holds no tag"),
        (_, Err(error)) => Verdict::unknown(Reason::NotChecked, error.to_string()),
        (Some(tag), Ok(live)) if policy::tags(&live.policy).contains(tag) => {
            Verdict::yes(Reason::Known, format!("Headscale's policy has {tag}"))
        }
        (Some(tag), Ok(_)) => Verdict::no(
            Reason::TagUnknown,
            format!(
                "Headscale's policy has no {tag} in tagOwners; add it with its grants, or set the \
                 Tailnet's spec.policy with mode: Apply"
            ),
        ),
    }
}
