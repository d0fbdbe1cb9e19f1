//! Reconciles one TailnetIngress: its finalizer, keys, certificate, ConfigMap and Deployment.

mod certificate;
mod claims;
mod describe;
mod limits;
mod names;
mod pattern;
mod record;
#[cfg(test)]
mod tests;
mod tls;
mod workload;

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use smartnat_api::tailnet::status::{ExposeStatus, IngressStatus};
use tracing::warn;

use self::claims::Grant;
pub use self::claims::{Claim, Reserved, decide};
pub use self::describe::Findings;
pub use self::pattern::Pattern;
use self::record::{RECORD, Record};
use self::tls::Tls;
use super::context::Scope;
use super::hosts::Hosts;
use super::identity::{self, Identity, Life};
use super::reason::Reason;
use super::resources::deleting;
use super::server::{tag_known, unchecked};
use super::standing::Describe;
use super::store::{Store, config_map, json_entry};
use super::tailscaled::{Files, Mode};
use super::verdict::Verdict;
use crate::CONFIG;
use crate::resource::Ingress;
use crate::text::sha256;

/// `rejection` says why Headscale refuses its grant. Returns `None` once the ingress is gone.
pub async fn reconcile(
    scope: &Scope<'_>,
    claim: &Claim<'_>,
    rejection: Option<&Verdict>,
    hosts: &mut Hosts,
) -> Option<Findings> {
    let (ingress, mut record) = (claim.ingress, claim.record.clone());
    let mut findings = Findings::untouched(ingress, None);
    findings.status = IngressStatus {
        tag: claim.tag.clone(),
        ..IngressStatus::default()
    };
    findings.standing.compare(ingress.report(), scope.server);
    findings.tag_known = tag_known(claim.tag.as_deref(), scope.server);
    findings.has_rules = scope.server.is_ok_and(|it| it.contents.has_rules);
    findings.granted = granted(scope, claim, rejection);
    let outcome = match &claim.grant {
        _ if ingress.is_deleted => {
            let removal = async {
                remove(scope, ingress, &record).await?;
                scope.context.ingresses.set_finalizer(ingress, false).await
            };
            Err(deleting(&removal.await.err()?.message))
        }
        Ok(grant) => {
            let outcome = provide(scope, (ingress, grant), &mut record, &mut findings).await;
            let addresses = record.node.map(|it| it.1).unwrap_or_default();
            hosts.add_names(&grant.names.all(), &ingress.key.to_string(), &addresses);
            outcome
        }
        Err(refusal) => {
            let closed = match claim.tag {
                Some(_) => save(&scope.context.store, ingress, None, &record)
                    .await
                    .map(drop),
                None => remove(scope, ingress, &record).await,
            };
            Err(match closed {
                Ok(()) => refusal.clone(),
                Err(why) => Verdict::no(
                    refusal.reason,
                    format!("{}; also, {}", refusal.message, why.message),
                ),
            })
        }
    };
    findings.standing.obstacle = outcome.err();
    Some(findings)
}

/// Revokes the keys of the ingresses that went without their finalizer, which a tenant can remove.
/// If that fails, they are left to expire.
pub async fn revoke_orphans(scope: &Scope<'_>, present: &[&Ingress]) {
    let kind = &Ingress::api_resource().kind;
    let present: BTreeSet<_> = present.iter().map(|it| &it.uid).collect();
    for (owner, object) in scope.context.store.labelled::<ConfigMap>(kind) {
        let record = json_entry::<Record>(&object, RECORD).filter(|it| it.tailnet == scope.name);
        if let Some(record) = record.filter(|_| !present.contains(&owner.uid))
            && let Err(why) = identity::remove(scope.server, &record.auth_keys).await
        {
            warn!(
                "the keys of a deleted {kind} are left to expire: {}",
                why.message
            );
        }
    }
}

pub async fn stop(store: &Store, ingress: &Ingress) -> Result<(), Verdict> {
    (store.delete::<Deployment>(&ingress.as_owner(), &record::name(ingress))).await
}

/// The pod's configuration is written whatever else fails, since an edit may close an expose.
async fn provide(
    scope: &Scope<'_>,
    (ingress, grant): (&Ingress, &Grant<'_>),
    record: &mut Record,
    findings: &mut Findings,
) -> Result<(), Verdict> {
    let (context, owner, name) = (scope.context, ingress.as_owner(), record::name(ingress));
    let held = context.ingresses.set_finalizer(ingress, true).await;
    record.tailnet = scope.name.into();
    record.tag = Some(grant.tag.clone());
    record.hostname = Some(grant.hostname.clone());
    record.names = grant.names.all().into_iter().collect();
    let identity = Identity {
        subject: ingress.subject(),
        owner: &owner,
        secret: &name,
        tags: std::slice::from_ref(&grant.tag),
        files: Files::new(
            context.options,
            scope.tailnet,
            &grant.hostname,
            Mode::Ingress,
        ),
        life: Life::Ephemeral,
    };
    // The ingresses have just been listed, so there is nothing to confirm.
    let key = (identity.ensure(scope, async { Ok(()) }, &mut record.auth_keys)).await;
    let mut collected = Ok(());
    if let Ok(server) = scope.server {
        let newest = record.nodes(server).pop();
        record.node = newest.map(|it| (it.id, it.ip_addresses.clone()));
        let current = (&*grant.tag, newest.map(|it| it.id));
        collected = identity::collect_garbage(server, current, &mut record.auth_keys).await;
    }
    let mut tls = Tls::default();
    let copied = tls::copy(scope, (ingress, grant), record, &mut tls).await;
    describe_grant((ingress, grant), tls, findings);
    findings.config_hash = save(&context.store, ingress, Some(grant), record).await?;
    findings.status.auth_key_expires_at = Some(key?.shown_expiry());
    let deployment = workload::deployment(
        context.options,
        scope.tailnet,
        (ingress, grant),
        &identity.files,
    )?;
    (context.store.ensure_json::<Deployment>(&owner, deployment)).await?;
    held.and(copied).and(collected)
}

/// Returns the hash of the configuration.
async fn save(
    store: &Store,
    ingress: &Ingress,
    grant: Option<&Grant<'_>>,
    record: &Record,
) -> Result<String, Verdict> {
    let config = json!(workload::config(ingress, grant)).to_string();
    let entries = [(CONFIG, &*config), (RECORD, &json!(record).to_string())];
    let object = config_map(&record::name(ingress), &entries);
    store.ensure(&ingress.as_owner(), &object).await?;
    Ok(sha256(&config))
}

/// The pod ends at once, whether or not Headscale answers. The record goes last, since it tells
/// which keys and nodes are this ingress's.
async fn remove(scope: &Scope<'_>, ingress: &Ingress, record: &Record) -> Result<(), Verdict> {
    let (store, owner, name) = (
        &scope.context.store,
        ingress.as_owner(),
        record::name(ingress),
    );
    stop(store, ingress).await?;
    identity::remove(scope.server, &record.auth_keys).await?;
    store
        .delete::<Secret>(&owner, &tls::copy_name(ingress))
        .await?;
    store.delete::<Secret>(&owner, &name).await?;
    store.delete::<ConfigMap>(&owner, &name).await
}

fn describe_grant((ingress, grant): (&Ingress, &Grant), tls: Tls, findings: &mut Findings) {
    let (status, names) = (&mut findings.status, &grant.names);
    status.hostname = Some(grant.hostname.clone());
    status.dns_name.clone_from(&names.node);
    status.hosts = names.hosts();
    if !grant.spec.exposes.iter().any(|it| it.is_http) {
        status.hosts.extend(names.node.clone());
    }
    status.tls_secret_name = tls.secret_name;
    for named in &names.exposes {
        let expose = named.expose;
        status.exposes.push(ExposeStatus {
            name: expose.name.clone(),
            listen_port: expose.port,
            backend: workload::expose(ingress, named).backend.to_string(),
            dns_name: named.name.clone(),
            dns_aliases: named.alias.clone().into_iter().collect(),
            tls_ready: expose.is_http.then_some(false),
            ..ExposeStatus::default()
        });
        let authority =
            (expose.backend.tls.as_ref()).and_then(|it| tls.unverifiable.get(&it.authority));
        findings
            .faults
            .push([named.fault.clone(), authority.cloned()]);
    }
    findings.name_fault.clone_from(&names.fault);
    findings.tls_fault = tls.fault;
}

fn granted(scope: &Scope, claim: &Claim, rejection: Option<&Verdict>) -> Verdict {
    let Ok(grant) = &claim.grant else {
        return Verdict::no(
            Reason::NotGenerated,
            "it is refused; see the condition Ready",
        );
    };
    let server = scope.server.ok().filter(|it| it.policy.is_ok());
    match (&grant.access, rejection, server) {
        (Err(why), ..) | (_, Some(why), _) => why.clone(),
        (Ok(_), None, None) => unchecked(),
        (Ok(entry), None, Some(server)) if server.contents.has(entry) => {
            Verdict::yes(Reason::Granted, "Headscale's policy admits allowFrom")
        }
        _ => Verdict::no(
            Reason::NoGrant,
            "Headscale's policy lacks its grant; see the Tailnet's condition PolicyApplied",
        ),
    }
}
