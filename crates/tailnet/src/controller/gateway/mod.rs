//! Reconciles one TailnetGateway: its identity, zone, Role, Services and Deployment.
//!
//! None of them has an owner reference, since a gateway's objects may outlive it.

mod claims;
mod describe;
mod node;
#[cfg(test)]
mod tests;
mod workload;
mod zone;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::ResourceExt;
use serde_json::json;
use smartnat_api::tailnet::gateway::Spec;
use smartnat_core::tailnet::gateway::{Config, Forward};

pub use self::claims::{Claim, configs, decide};
use self::claims::{Grant, name};
use self::describe::Written;
pub use self::describe::{Findings, split_dns};
pub use self::zone::own_names;
use self::zone::{COREFILE, ZONE_FILE};
use super::context::Scope;
use super::hosts::Hosts;
use super::resources::deleting;
use super::standing::Describe;
use super::store::{Store, config_map, is_as_written};
use super::verdict::Verdict;
use crate::CONFIG;
use crate::resource::{Gateway, Owner};
use crate::text::sha256;

/// `rejection` says why Headscale refuses its auto-approvers. Returns `None` once the gateway is gone.
pub async fn reconcile(
    scope: &Scope<'_>,
    claim: &Claim<'_>,
    rejection: Option<&Verdict>,
    hosts: &Hosts,
) -> Option<Findings> {
    let (gateway, gateways) = (claim.gateway, scope.context.gateways);
    let mut findings = Findings::untouched(gateway, None);
    let outcome = match (&gateway.spec, &claim.grant) {
        (Ok(spec), _) if gateway.is_deleted => {
            let removal = async {
                if spec.deletes {
                    remove(scope, gateway, spec).await?;
                }
                gateways.set_finalizer(gateway, false).await
            };
            Err(deleting(&removal.await.err()?.message))
        }
        (_, Ok(grant)) => provide(scope, (gateway, grant), hosts, &mut findings).await,
        (Ok(spec), Err(suspended)) => {
            let is_held = spec.deletes && claim.stored.is_some();
            (gateways.set_finalizer(gateway, is_held).await).and(Err(suspended.clone()))
        }
        (Err(_), Err(invalid)) => Err(invalid.clone()),
    };
    if let Some(written) = &mut findings.written {
        written.rejection = rejection.cloned();
    }
    findings.standing.obstacle = outcome.err();
    Some(findings)
}

async fn provide(
    scope: &Scope<'_>,
    (gateway, grant): (&Gateway, &Grant<'_>),
    hosts: &Hosts,
    findings: &mut Findings,
) -> Result<(), Verdict> {
    let (context, spec, status) = (scope.context, grant.spec, &mut findings.status);
    let (store, owner, name) = (&context.store, gateway.as_owner(), name(gateway));
    context
        .gateways
        .set_finalizer(gateway, spec.deletes)
        .await?;
    node::ensure_state(store, gateway, spec).await?;
    let config_hash = write_config(scope, (gateway, grant), hosts).await?;
    status.route_plan = grant.plan.clone();
    let files = node::ensure_key(scope, (gateway, spec), status).await?;
    let (role, binding) = workload::rights(gateway, spec, &store.namespace);
    store.ensure(&owner, &role).await?;
    store.ensure(&owner, &binding).await?;
    let deployment = workload::deployment(context.options, scope.tailnet, (gateway, spec), &files)?;
    store.ensure_json::<Deployment>(&owner, deployment).await?;

    let stale = scope
        .server
        .ok()
        .and_then(|it| node::stale(it, spec, status));
    findings.written = Some(Written {
        config_hash,
        routes: grant.routes.clone(),
        rejection: None,
        knows_stale_nodes: stale.is_some(),
    });
    status.stale_nodes = stale.unwrap_or(std::mem::take(&mut status.stale_nodes));
    findings.standing.deployment = Some(name.clone());
    findings.standing.compare(gateway.report(), scope.server);

    (store.prune::<Service>(&owner, &[&name, &spec.dns.service_name])).await?;
    let mut outcome = Ok(());
    for service in workload::services(gateway, spec) {
        outcome = outcome.and(ensure_service(store, &owner, &service).await);
    }
    let balancer = store.find::<Service>(&owner, &name);
    let given = balancer.and_then(|it| it.status?.load_balancer?.ingress);
    status.service_ip = (given.into_iter().flatten()).find_map(|it| it.ip?.parse().ok());
    outcome
}

/// Returns the hash of the pod's configuration.
async fn write_config(
    scope: &Scope<'_>,
    (gateway, Grant { spec, routes, .. }): (&Gateway, &Grant<'_>),
    hosts: &Hosts,
) -> Result<String, Verdict> {
    let zone = zone::render(&spec.dns, spec.service.address, hosts.entries());
    let forwards = spec.forwards.iter().map(|it| Forward {
        name: it.name.clone(),
        protocol: it.protocol,
        port: it.port,
        target: (it.target_address, it.target_port).into(),
    });
    let config = Config {
        uid: gateway.uid.clone(),
        tailnet: scope.name.into(),
        tags: spec.tags.clone(),
        state_secret: spec.state_secret.clone(),
        routes: routes.clone(),
        address: spec.service.address,
        zone: spec.dns.zone.clone(),
        serial: zone.serial,
        forwards: forwards.collect(),
        records: own_names(&spec.dns),
    };
    let (name, config) = (name(gateway), json!(config).to_string());
    let entries = [
        (CONFIG, &*config),
        (COREFILE, &zone.corefile),
        (ZONE_FILE, &zone.file),
    ];
    let object = config_map(&name, &entries);
    (scope.context.store.ensure(&gateway.as_owner(), &object)).await?;
    let files = sha256(&(zone.corefile + &zone.file));
    scope.context.refresh_files(&name, &files).await;
    Ok(sha256(&config))
}

/// A Service is replaced if one of its immutable fields differs.
async fn ensure_service(store: &Store, owner: &Owner, desired: &Service) -> Result<(), Verdict> {
    let name = desired.name_any();
    // A Service that is as it was written is left alone, even if a webhook has given it a class.
    let stored = store
        .find::<Service>(owner, &name)
        .filter(|it| !is_as_written(&it.metadata, desired));
    let stored = stored.and_then(|it| it.spec);
    if let Some((old, new)) = stored.as_ref().zip(desired.spec.as_ref()) {
        let has_moved = new.cluster_ip.is_some() && new.cluster_ip != old.cluster_ip;
        let has_other_class = old.load_balancer_class != new.load_balancer_class;
        if has_moved || has_other_class || new.ip_families != old.ip_families {
            store.delete::<Service>(owner, &name).await?;
        }
    }
    store.ensure(owner, desired).await
}

/// The pod ends at once. The Secrets go last, since they tell which node and keys are the gateway's.
async fn remove(scope: &Scope<'_>, gateway: &Gateway, spec: &Spec) -> Result<(), Verdict> {
    let (store, owner) = (&scope.context.store, gateway.as_owner());
    store.prune::<Deployment>(&owner, &[]).await?;
    store.prune::<Service>(&owner, &[]).await?;
    node::remove(scope, gateway, spec).await?;
    store.prune::<RoleBinding>(&owner, &[]).await?;
    store.prune::<Role>(&owner, &[]).await?;
    store.prune::<ConfigMap>(&owner, &[]).await?;
    store.prune::<Secret>(&owner, &[]).await
}
