//! Corrects every status once smartnat is gone, since no leader is left to do it.
//!
//! The record of granted ports stays, so that a new install gives each object its ports again.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use smartnat_api::kind::Kind;
use smartnat_api::meta::Key;
use smartnat_api::registry::{self, KindInfo};
use smartnat_api::status::{Condition, READY, Reason};
use smartnat_api::{GROUP, balancer};
use smartnat_core::status::condition::{self, Observation};
use tokio::time::sleep;

use super::writer::{LEADER_MANAGER, Precondition, Subject, Writer};
use crate::client::{self, Failure, request};
use crate::lease::duration::duration_of;
use crate::lease::{election, node};
use crate::stored;
use crate::trimmed::Trim;

const MAX_IN_FLIGHT: usize = 16;
const PAGE: u32 = 500;
/// How often a leader that may only be shutting down is given two more periods of renewal.
const LEADER_CHECKS: usize = 3;
const LONGEST_CHECK: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
struct Found {
    uid: String,
    generation: i64,
    ready: Option<Condition>,
    /// For a Service.
    is_ours: bool,
    /// What stays of its status, if it is not of smartnat's class and smartnat has written there.
    released: Option<Value>,
}

/// Whether `namespace` has the leader's Lease, held or not.
pub async fn has_had_leader(client: &Client, namespace: &str) -> Result<bool> {
    Ok(leader_lease(client, namespace).await?.is_some())
}

/// Whether a process goes on renewing the leader's Lease in `namespace`.
pub async fn has_leader(client: &Client, namespace: &str) -> Result<bool> {
    let mut last = leader_lease(client, namespace).await?;
    for _ in 0..LEADER_CHECKS {
        let Some(lease) = &last else {
            return Ok(false);
        };
        // A leader renews five times in its duration, and a standby takes a free Lease as soon.
        sleep(LONGEST_CHECK.min(duration_of(lease) * 2 / 5)).await;
        let now = leader_lease(client, namespace).await?;
        if now == last {
            return Ok(false);
        }
        last = now;
    }
    Ok(true)
}

/// Takes a node out of every status at once, or all nodes and the leader's Lease with `None`.
pub async fn delete_leases(client: &Client, namespace: &str, node: Option<&str>) -> Result<()> {
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    let names = match node {
        Some(node) => vec![node::lease_name(node)],
        None => {
            let listed = request(leases.list(&ListParams::default().labels(node::SELECTOR))).await;
            let listed = listed.context("cannot list the nodes' Leases")?;
            let names = listed.iter().map(ResourceExt::name_any);
            names.chain([election::NAME.into()]).collect()
        }
    };
    for name in names {
        match request(leases.delete(&name, &Default::default())).await {
            Ok(_) | Err(Failure { code: 404, .. }) => {}
            Err(failure) => bail!("cannot delete Lease {name}: {failure}"),
        }
    }
    Ok(())
}

/// Sets Ready to False on every object, and returns how many it changed. One that cannot be written
/// holds up no other.
pub async fn mark_all(client: &Client) -> Result<usize> {
    let writer = Writer {
        client: client.clone(),
        instance: GROUP.into(),
    };
    let (mut changed, mut first_error) = (0, None);
    for kind in registry::custom().chain([Kind::Service.info()]) {
        let objects = list(client, kind).await.unwrap_or_else(|error| {
            first_error.get_or_insert(error);
            Vec::new()
        });
        let writes = stream::iter(&objects).map(|(subject, found)| mark(&writer, subject, found));
        for result in writes
            .buffer_unordered(MAX_IN_FLIGHT)
            .collect::<Vec<_>>()
            .await
        {
            match result {
                Ok(()) => changed += 1,
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
    }
    match release_ingresses(&writer).await {
        Ok(count) => changed += count,
        Err(error) => drop(first_error.get_or_insert(error)),
    }
    first_error.map_or(Ok(changed), Err)
}

/// Takes back the addresses that a leader wrote, and returns of how many Ingresses. The classes may
/// be gone by now, so only the field managers tell which are smartnat's.
async fn release_ingresses(writer: &Writer) -> Result<usize> {
    let resource = &Kind::Ingress.info().resource;
    let api = Api::<DynamicObject>::all_with(writer.client.clone(), resource);
    let (mut params, mut count) = (ListParams::default().limit(PAGE), 0);
    loop {
        let page = match request(api.list_metadata(&params)).await {
            // An account without this right has served none.
            Err(Failure { code: 403, .. }) => return Ok(count),
            page => page.context("cannot list the ingresses")?,
        };
        params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
        let ours = page.items.iter().filter(|ingress| {
            let mut managers = ingress.managed_fields().iter();
            managers.any(|it| it.manager.as_deref() == Some(LEADER_MANAGER))
        });
        let writes = stream::iter(ours).map(async |it| {
            let key = Key::new(&it.namespace().unwrap_or_default(), &it.name_any());
            let uid = it.uid().unwrap_or_default();
            let (subject, nothing) = (Subject { resource, key, uid }, json!({}));
            match (writer.apply::<()>(&subject, LEADER_MANAGER, Precondition::Uid, &nothing)).await
            {
                Ok(_) | Err(Failure { code: 404, .. }) => Ok(()),
                Err(failure) => bail!("cannot write the status of {subject}: {failure}"),
            }
        });
        let results: Vec<_> = writes.buffer_unordered(MAX_IN_FLIGHT).collect().await;
        count += results.into_iter().collect::<Result<Vec<()>>>()?.len();
        if params.continue_token.is_none() {
            return Ok(count);
        }
    }
}

async fn leader_lease(client: &Client, namespace: &str) -> Result<Option<Lease>> {
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    let lease = request(leases.get_opt(election::NAME)).await;
    lease.context("cannot read the leader's Lease")
}

/// The objects of a kind that have yet to be marked.
async fn list(client: &Client, kind: &'static KindInfo) -> Result<Vec<(Subject, Found)>> {
    let resource = &kind.resource;
    let api = client::api::<Found>(client, "", resource);
    let (mut params, mut objects) = (ListParams::default().limit(PAGE), Vec::new());
    loop {
        let page = match request(api.list(&params)).await {
            // Its CRD is not installed.
            Err(Failure { code: 404, .. }) => return Ok(objects),
            page => page.with_context(|| format!("cannot list the {}", resource.plural))?,
        };
        params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
        for item in page.items {
            let key = Key::new(&item.namespace().unwrap_or_default(), &item.name_any());
            let found = item.object;
            let reason = found
                .ready
                .as_ref()
                .and_then(|it| Reason::named(&it.reason));
            let is_ours = kind.kind != Some(Kind::Service) || found.is_ours;
            if (is_ours && reason != Some(Reason::Uninstalled))
                || (!is_ours && found.released.is_some())
            {
                let uid = found.uid.clone();
                objects.push((Subject { resource, key, uid }, found));
            }
        }
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

async fn mark(writer: &Writer, subject: &Subject, found: &Found) -> Result<()> {
    let observation = Observation {
        is_true: Some(false),
        reason: Reason::Uninstalled,
        message: "smartnat was uninstalled; install it again, or delete this object".into(),
    };
    let now = Timestamp::now();
    let ready = condition::new(READY, observation, found.generation, &found.ready, now);
    let mut status = json!({"conditions": [ready]});
    let kind = Kind::named(&subject.resource.kind);
    let written = if kind == Some(Kind::Service) {
        // An apply leaves other controllers' conditions alone. It takes back the address, unless the
        // Service has no class, and so can go on with that address under another load balancer.
        let mut rest = found.released.clone().unwrap_or(json!({}));
        if found.is_ours {
            rest["conditions"] = status["conditions"].take();
        }
        (writer.apply::<()>(subject, LEADER_MANAGER, Precondition::Uid, &rest)).await
    } else {
        if let Some(kind) = kind.filter(|it| it.stores_nodes()) {
            status[kind.entries_field()] = Value::Null;
            status["counters"] = Value::Null;
        }
        if matches!(kind, Some(Kind::AddressPool | Kind::BgpPeer | Kind::Domain)) {
            status["nodes"] = Value::Null;
        }
        if kind == Some(Kind::AddressPool) {
            status["owners"] = Value::Null;
        }
        if kind == Some(Kind::Mapping) {
            status["configuredAddresses"] = Value::Null;
        }
        let (api, patch) = (
            subject.api(&writer.client),
            Patch::Merge(json!({"status": status})),
        );
        request(api.patch_status(&subject.key.name, &PatchParams::default(), &patch)).await
    };
    match written {
        Ok(_) | Err(Failure { code: 404, .. }) => Ok(()),
        Err(failure) => bail!("cannot write the status of {subject}: {failure}"),
    }
}

impl Trim for Found {
    fn trim(object: &Value) -> Self {
        let mut conditions = object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let ready = conditions.find(|it| it["type"] == READY);
        let is_ours = balancer::is_ours(object);
        let disowned = stored::read_disowned(object).filter(|_| !is_ours);
        let reason = (disowned.as_ref()).and_then(|it| Reason::named(&it.ready()?.reason));
        let was_served = reason.is_some_and(stored::was_served);
        Self {
            uid: object["metadata"]["uid"]
                .as_str()
                .unwrap_or_default()
                .into(),
            generation: object["metadata"]["generation"]
                .as_i64()
                .unwrap_or_default(),
            ready: ready.and_then(|it| Condition::deserialize(it).ok()),
            is_ours: is_ours || (was_served && balancer::is_classless(object)),
            released: disowned.as_ref().map(stored::released_status),
        }
    }
}
