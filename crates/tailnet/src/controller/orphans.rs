//! Objects whose Tailnet is missing, and what is left of objects that are gone.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use tracing::warn;

use super::context::Context;
use super::members::{Found, Members};
use super::reason::Reason;
use super::resources::Resources;
use super::site;
use super::standing::Describe;
use super::store::{Kind, Store};
use super::verdict::Verdict;
use crate::resource::{Resource, Spec};

/// Says why each is not served. Without a Tailnet no key can be revoked, so none is held.
pub async fn describe<'a>(context: &Context<'_>, members: &Members<'a>) -> Found<'a> {
    let mut found = Found {
        egresses: release(context.egresses, &members.egresses).await,
        ingresses: release(context.ingresses, &members.ingresses).await,
        gateways: release(context.gateways, &members.gateways).await,
        sites: (members.sites.iter())
            .map(|&it| (it, site::refused(it, not_found(it))))
            .collect(),
    };
    for (egress, findings) in &mut found.egresses {
        if !context.is_allowed(egress) {
            findings.standing.deployment = None;
            findings.standing.obstacle = Some(Verdict::no(
                Reason::NamespaceNotAllowed,
                format!(
                    "only egresses in namespace {} are honoured; create it there, with this \
                     namespace in spec.consumerNamespaces",
                    context.store.namespace
                ),
            ));
        }
    }
    found
}

/// Deletes the objects that carry the label of an owner of this kind who is gone. `known` may be
/// stale, so the API server is asked before anything is deleted.
pub async fn sweep<S: Spec>(store: &Store, resources: &Resources<S>, known: &[Resource<S>]) {
    let swept = async {
        sweep_kind::<S, Deployment>(store, resources, known).await?;
        sweep_kind::<S, ConfigMap>(store, resources, known).await?;
        sweep_kind::<S, Secret>(store, resources, known).await
    };
    if let Err(why) = swept.await {
        let kind = &Resource::<S>::api_resource().kind;
        warn!("cannot remove what is left of a {kind}, and will retry: {why}");
    }
}

async fn sweep_kind<S: Spec, K: Kind>(
    store: &Store,
    resources: &Resources<S>,
    known: &[Resource<S>],
) -> Result<(), String> {
    let mut left = store.labelled::<K>(&Resource::<S>::api_resource().kind);
    let known: BTreeSet<_> = known.iter().map(|it| &it.uid).collect();
    left.retain(|(owner, _)| !known.contains(&owner.uid));
    if left.is_empty() {
        return Ok(());
    }
    let listed = resources.list_optional(true).await?;
    for (owner, object) in left {
        if listed.iter().all(|it| it.uid != owner.uid) {
            let name = object.metadata().name.as_deref().unwrap_or_default();
            if let Err(why) = store.delete::<K>(&owner, name).await {
                // The role of an earlier release may delete no Secret.
                (store.leave_to_collector::<K>(&owner, name).await).map_err(|_| why.message)?;
            }
        }
    }
    Ok(())
}

async fn release<'a, F: Describe>(
    resources: &Resources<F::Spec>,
    objects: &[&'a Resource<F::Spec>],
) -> Vec<(&'a Resource<F::Spec>, F)> {
    let mut found = Vec::new();
    for &it in objects {
        if !it.is_deleted || resources.set_finalizer(it, false).await.is_err() {
            found.push((it, F::untouched(it, Some(not_found(it)))));
        }
    }
    found
}

fn not_found<S: Spec>(object: &Resource<S>) -> Verdict {
    let name = &object.tailnet;
    let message = format!("spec.tailnetRef.name: there is no Tailnet {name}; create it");
    Verdict::no(Reason::TailnetNotFound, message)
}
