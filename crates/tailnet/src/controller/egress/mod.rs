//! Reconciles one TailnetEgress: its finalizer, keys, Services, NetworkPolicy and Deployment.

pub mod claims;
mod describe;
#[cfg(test)]
mod tests;
mod workload;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::Value;
use smartnat_api::tailnet::status::TargetStatus;
use tracing::warn;

use self::claims::{Claim, Grant};
pub use self::describe::Findings;
use super::context::{Context, Scope};
use super::hosts::Hosts;
use super::identity::{self, Identity, Life};
use super::reason::Reason;
use super::resources::deleting;
use super::server::tag_known;
use super::standing::Describe;
use super::store::Store;
use super::tailscaled::{Files, Mode};
use super::verdict::Verdict;
use crate::resource::{Egress, Owner};

/// `None` once the egress is gone.
pub async fn reconcile(
    scope: &Scope<'_>,
    claim: &Claim<'_>,
    hosts: &mut Hosts,
) -> Option<Findings> {
    let egress = claim.egress;
    let mut findings = Findings::untouched(egress, None);
    findings.status.tag.clone_from(&claim.tag);
    findings.status.targets.clear();
    findings.standing.deployment = claim.tag.as_ref().map(|_| workload::name(egress));
    findings.standing.compare(egress.report(), scope.server);
    findings.tag_known = tag_known(claim.tag.as_deref(), scope.server);
    let outcome = match &claim.grant {
        _ if egress.is_deleted => Err(remove(scope, egress).await.err()?),
        Ok(grant) => provide(scope, egress, grant, &mut findings, hosts).await,
        Err(refusal) => Err(refusal.clone()),
    };
    findings.standing.obstacle = outcome.err();
    Some(findings)
}

async fn provide(
    scope: &Scope<'_>,
    egress: &Egress,
    grant: &Grant<'_>,
    findings: &mut Findings,
    hosts: &mut Hosts,
) -> Result<(), Verdict> {
    let (store, owner, status) = (
        &scope.context.store,
        egress.as_owner(),
        &mut findings.status,
    );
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
    let name = workload::name(egress);
    let identity = Identity {
        subject: egress.subject(),
        owner: &owner,
        secret: &name,
        tags: std::slice::from_ref(&grant.tag),
        files: Files::new(
            scope.context.options,
            scope.tailnet,
            &grant.hostname,
            Mode::Egress,
        ),
        life: Life::Ephemeral,
    };
    let workload = async {
        scope.context.egresses.set_finalizer(egress, true).await?;
        let confirm = confirm_current(scope.context, egress);
        let lifetime = identity
            .ensure(scope, confirm, &mut status.auth_keys)
            .await?;
        status.auth_key_expires_at = Some(lifetime.shown_expiry());
        workload::render(
            scope.context.options,
            scope.tailnet,
            (egress, grant),
            &identity.files,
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
    let Ok(server) = scope.server else {
        return Ok(());
    };
    let current = egress.report().and_then(|it| it.node_id.parse().ok());
    identity::collect_garbage(
        server,
        (&grant.tag, current),
        &mut findings.status.auth_keys,
    )
    .await
}

/// A stale cache could still show a deleted egress, whose new key nothing would ever revoke.
async fn confirm_current(context: &Context<'_>, egress: &Egress) -> Result<(), Verdict> {
    let why = match context.is_current_egress(egress).await {
        Ok(true) => return Ok(()),
        Ok(false) => "the egress has just changed".into(),
        Err(failure) => format!("cannot list the egresses: {failure}"),
    };
    let message = format!("no pre-auth key was minted: {why}");
    warn!("TailnetEgress {}: {message}", egress.key);
    Err(Verdict::no(Reason::NotWritten, message))
}

/// The pod ends at once, whether or not Headscale answers.
async fn remove(scope: &Scope<'_>, egress: &Egress) -> Result<(), Verdict> {
    let removal = async {
        let store = &scope.context.store;
        stop(store, egress).await?;
        let mut keys = egress.status.auth_keys.clone();
        keys.extend(identity::newest(
            store,
            &egress.as_owner(),
            &workload::name(egress),
        ));
        identity::remove(scope.server, &keys).await?;
        scope.context.egresses.set_finalizer(egress, false).await
    };
    removal.await.map_err(|why| deleting(&why.message))
}

/// A Service's first IP family is immutable, so a change of it replaces the Service.
async fn ensure_service(
    store: &Store,
    owner: &Owner,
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
