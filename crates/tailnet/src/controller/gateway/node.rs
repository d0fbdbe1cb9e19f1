//! A gateway's lasting identity: its state, its key and its node.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use smartnat_api::tailnet::gateway::{AuthKey, Spec};
use smartnat_api::tailnet::status::GatewayStatus;
use smartnat_core::tailnet::gateway::Config;

use super::claims::name;
use crate::CONFIG;
use crate::controller::context::Scope;
use crate::controller::identity::{self, Identity, Life};
use crate::controller::reason::{ConditionType, Reason};
use crate::controller::server::ServerState;
use crate::controller::store::{Store, is_managed_for_another_kind, json_entry, secret_entry};
use crate::controller::tailscaled::{AUTH_KEY, Files, Mode};
use crate::controller::verdict::Verdict;
use crate::headscale::{Node, Token};
use crate::resource::Gateway;

/// For how many intervals tailscaled may be starting, before it counts as refused.
const LOGIN_INTERVALS: u32 = 2;

/// Keeps the id and the addresses that a pod has last reported, also while there is none.
pub fn remember(gateway: &Gateway, status: &mut GatewayStatus) {
    let report = gateway.report().filter(|it| it.is_running());
    if let Some(report) = report.filter(|it| !it.node_id.is_empty()) {
        let addresses = || report.tailnet_ips.iter().copied();
        status.node_id = Some(report.node_id.clone());
        status.ipv4 = addresses().find(|it| it.is_ipv4());
        status.ipv6 = addresses().find(|it| it.is_ipv6());
    }
}

/// The id alone would not do, since a restored server may have given it to another node.
pub fn find<'a>(nodes: &'a [Node], status: &GatewayStatus) -> Option<&'a Node> {
    let address = status.ipv4.or(status.ipv6)?;
    let is_it = |it: &&Node| {
        Some(it.id.to_string()) == status.node_id && it.ip_addresses.contains(&address)
    };
    nodes.iter().find(is_it)
}

/// The ids of the other nodes that have its host name or one of its keys.
pub fn stale(server: &ServerState, spec: &Spec, status: &GatewayStatus) -> Option<Vec<String>> {
    let own = find(&server.nodes, status)?;
    let admitted = identity::nodes(server, &status.auth_keys);
    let is_stale =
        |it: &&Node| it.id != own.id && (it.name == spec.hostname || admitted.contains(it));
    let stale = server.nodes.iter().filter(is_stale);
    Some(stale.map(|it| it.id.to_string()).collect())
}

/// Makes the state's Secret unless it exists. One that exists is used, and never becomes the gateway's.
pub async fn ensure_state(store: &Store, gateway: &Gateway, spec: &Spec) -> Result<(), Verdict> {
    let (owner, secret) = (gateway.as_owner(), &spec.state_secret);
    let refuse = |why: String| {
        let message = format!("spec.stateSecretRef: Secret {secret} {why}; name another");
        Err(Verdict::no(Reason::NameConflict, message))
    };
    // Two pods with one state would be one node twice. A retained gateway counts too.
    for (other, object) in store.labelled::<ConfigMap>(owner.kind) {
        let config = json_entry::<Config>(&object, CONFIG).filter(|_| other.uid != owner.uid);
        if config.is_some_and(|it| it.state_secret == *secret) {
            let holder = object.metadata.name.unwrap_or_default();
            let message = format!(
                "spec.stateSecretRef: Secret {secret} is in use by {holder}; name another. If that gateway was \
     deleted, keep the Secret, and delete its other objects to take over its node"
            );
            return Err(Verdict::no(Reason::NameConflict, message));
        }
    }
    if *secret == name(gateway) {
        return refuse("is the name of its pre-auth key's Secret".into());
    }
    match store.get::<Secret>(secret).await {
        Ok(Some(found)) if is_managed_for_another_kind(&found.metadata, &owner) => {
            refuse("holds a key of the controller's".into())
        }
        Ok(Some(_)) => Ok(()),
        Ok(None) => store.secret(&owner, secret).await.map(drop),
        Err(failure) => Err(Verdict::no(Reason::NotWritten, failure.message)),
    }
}

/// Leaves a key in the pod's Secret for as long as tailscaled may need one. Returns its other files.
pub async fn ensure_key(
    scope: &Scope<'_>,
    (gateway, spec): (&Gateway, &Spec),
    status: &mut GatewayStatus,
) -> Result<Files, Verdict> {
    let (store, owner, name) = (&scope.context.store, gateway.as_owner(), name(gateway));
    status
        .auth_keys
        .extend(identity::newest(store, &owner, &name));
    let patience = scope.context.options.tailnet_interval * LOGIN_INTERVALS;
    let needs_key = scope.server.is_ok_and(|server| match status.node_id {
        Some(_) => find(&server.nodes, status).is_none() || is_refused(status, patience),
        None => identity::nodes(server, &status.auth_keys).is_empty(),
    });
    let identity = Identity {
        subject: gateway.subject(),
        owner: &owner,
        secret: &name,
        tags: &spec.tags,
        files: Files::new(
            scope.context.options,
            scope.tailnet,
            &spec.hostname,
            Mode::Gateway,
        ),
        life: Life::Lasting { needs_key },
    };
    match &spec.auth_key {
        Some(given) => {
            let copy = store
                .find(&owner, &name)
                .and_then(|it| secret_entry(&it, AUTH_KEY));
            let key = match (read(store, given).await, copy) {
                (Ok(key), _) => key,
                // A key that has done its work may be deleted.
                (Err(_), Some(copy)) if !needs_key => Token::new(&copy),
                (Err(missing), _) => return Err(missing),
            };
            identity.adopt(store, &key).await?;
        }
        // The gateways have just been listed, so there is nothing to confirm.
        None => drop((identity.ensure(scope, async { Ok(()) }, &mut status.auth_keys)).await?),
    }
    if let Ok(server) = scope.server
        && !needs_key
        && gateway.report().is_some_and(|it| it.is_running())
    {
        identity::expire(server, &status.auth_keys, |it| !it.used).await?;
    }
    Ok(identity.files)
}

/// Expires its keys. Deletes its node, unless that came with a state that the user brought.
pub async fn remove(scope: &Scope<'_>, gateway: &Gateway, spec: &Spec) -> Result<(), Verdict> {
    let (store, owner) = (&scope.context.store, gateway.as_owner());
    let mut status = gateway.status.clone();
    remember(gateway, &mut status);
    (status.auth_keys).extend(identity::newest(store, &owner, &name(gateway)));
    if status.auth_keys.is_empty() && status.node_id.is_none() {
        return Ok(());
    }
    let server = scope.server.map_err(Verdict::clone)?;
    identity::expire(server, &status.auth_keys, |_| true).await?;
    let admitted = identity::nodes(server, &status.auth_keys);
    let has_own_state = store.find::<Secret>(&owner, &spec.state_secret).is_some();
    let node = match status.node_id {
        Some(_) => find(&server.nodes, &status).filter(|it| has_own_state || admitted.contains(it)),
        // Its pod has not got to report.
        None => admitted.last().copied(),
    };
    match node {
        Some(node) => Ok(server.client.delete_node(node.id).await?),
        None => Ok(()),
    }
}

/// A tailscaled whose login is refused stays in the state in which it starts, so only time tells.
fn is_refused(status: &GatewayStatus, patience: Duration) -> bool {
    let registered = status
        .conditions
        .iter()
        .find(|it| it.r#type == ConditionType::Registered.to_string());
    let logged_out = registered.filter(|it| it.reason == Reason::NotLoggedIn.to_string());
    let since = logged_out.and_then(|it| it.last_transition_time.parse::<Timestamp>().ok());
    since.is_some_and(|it| Timestamp::now().duration_since(it).unsigned_abs() > patience)
}

async fn read(store: &Store, AuthKey { name, key }: &AuthKey) -> Result<Token, Verdict> {
    let why = match (store.get::<Secret>(name).await).map(|it| secret_entry(&it?, key)) {
        Ok(Some(text)) if !text.trim().is_empty() => return Ok(Token::new(&text)),
        Ok(_) => format!(
            "there is no entry {key} in a Secret {}/{name}; put a key from `headscale preauthkeys \
             create` there",
            store.namespace
        ),
        Err(failure) => failure.message,
    };
    let message = format!("spec.authKeySecretRef: {why}");
    Err(Verdict::no(Reason::SecretNotFound, message))
}
