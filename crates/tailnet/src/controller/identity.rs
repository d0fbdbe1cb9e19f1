//! An egress's pre-auth keys, the Secret that holds the newest, and the nodes that they admitted.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use smartnat_api::tailnet;
use smartnat_api::tailnet::status::EgressStatus;
use tracing::{info, warn};

use super::claims::Grant;
use super::context::Context;
use super::lifetime::Lifetime;
use super::pod_spec::CONFIG_FOLDER;
use super::reason::Reason;
use super::server::ServerState;
use super::store::{Store, secret, secret_entry};
use super::verdict::Verdict;
use super::workload;
use crate::headscale::{Node, PreAuthKey, Token};
use crate::resource::Egress;
use crate::text::sha256;

struct Key {
    id: String,
    token: Token,
    lifetime: Lifetime,
    tag: String,
    server: String,
}

/// Leaves a usable key in the Secret, and returns tailscaled's configuration. A replaced key is
/// left to expire, since the pod's copy of the Secret lags.
pub async fn ensure(
    context: &Context<'_>,
    tailnet: &tailnet::Spec,
    (egress, grant): (&Egress, &Grant<'_>),
    server: Result<&ServerState, &Verdict>,
    status: &mut EgressStatus,
) -> Result<String, Verdict> {
    let (store, owner, name) = (&context.store, egress.as_owner(), workload::name(egress));
    // Create the Secret first, so that no key is minted that cannot be stored.
    let stored = store.secret(&owner, &name).await?;
    let old = Key::read(&stored);
    status
        .auth_keys
        .extend(old.as_ref().and_then(|it| fingerprint(&it.token)));
    let old = old.filter(|it| it.tag == grant.tag && it.server == tailnet.server);
    let is_good = |key: &Key, server: &ServerState| {
        let is_it = |it: &&PreAuthKey| {
            it.id == key.id
                && it
                    .key
                    .prefix()
                    .is_none_or(|it| Some(it) == key.token.prefix())
        };
        !key.lifetime.is_due(tailnet.auth_key_lifetime)
            && server.auth_keys.iter().find(is_it).is_some_and(is_alive)
    };
    let key = match (old, server) {
        (Some(old), Err(_)) => old,
        (Some(old), Ok(server)) if is_good(&old, server) => old,
        (None, Err(why)) => {
            let message = format!("it has no pre-auth key yet: {}", why.message);
            return Err(Verdict::no(Reason::TailnetNotReady, message));
        }
        (_, Ok(server)) => {
            confirm_current(context, egress).await?;
            let lifetime = Lifetime::starting_now(tailnet.auth_key_lifetime);
            let minted = server.client.create_auth_key(&grant.tag, lifetime.expires);
            let PreAuthKey { id, key: token, .. } = minted.await?;
            info!("TailnetEgress {}: minted a pre-auth key", egress.key);
            status.auth_keys.extend(fingerprint(&token));
            let (tag, server) = (grant.tag.clone(), tailnet.server.clone());
            Key {
                id,
                token,
                lifetime,
                tag,
                server,
            }
        }
    };
    let config = config(&tailnet.server, &grant.hostname);
    store.ensure(&owner, &key.to_secret(&name, &config)).await?;
    status.auth_key_expires_at = Some(key.lifetime.shown_expiry());
    Ok(config)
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

/// Deletes the nodes of earlier pods, which block the host name, and expires the keys of an earlier
/// tag. Drops a key from the status once it has expired and has no node.
pub async fn collect_garbage(
    server: &ServerState,
    egress: &Egress,
    status: &mut EgressStatus,
) -> Result<(), Verdict> {
    let current = egress
        .status
        .pod
        .as_ref()
        .and_then(|it| it.node_id.parse().ok());
    let is_earlier = |node: &&Node| !node.online && current.is_some_and(|id| node.id < id);
    for key in keys(server, status) {
        if is_alive(key)
            && !key
                .acl_tags
                .iter()
                .any(|tag| Some(tag) == status.tag.as_ref())
        {
            server.client.expire_auth_key(&key.id).await?;
        }
        for node in nodes(server, key).filter(is_earlier) {
            server.client.delete_node(node.id).await?;
        }
        if !is_alive(key) && nodes(server, key).next().is_none() {
            (status.auth_keys).retain(|it| Some(it) != fingerprint(&key.key).as_ref());
        }
    }
    Ok(())
}

/// Expires the egress's keys before it deletes its nodes, so that a terminating pod cannot register
/// again.
pub async fn remove(
    store: &Store,
    egress: &Egress,
    server: Result<&ServerState, &Verdict>,
) -> Result<(), Verdict> {
    let (owner, mut status) = (egress.as_owner(), egress.status.clone());
    let newest = (store.find(&owner, &workload::name(egress))).and_then(|it| Key::read(&it));
    status
        .auth_keys
        .extend(newest.and_then(|it| fingerprint(&it.token)));
    if status.auth_keys.is_empty() {
        return Ok(());
    }
    let server = server.map_err(Verdict::clone)?;
    let keys = keys(server, &status);
    for key in keys.iter().filter(|it| is_alive(it)) {
        server.client.expire_auth_key(&key.id).await?;
    }
    for node in server.client.nodes().await? {
        if keys.iter().any(|key| was_admitted(&node, key)) {
            server.client.delete_node(node.id).await?;
        }
    }
    Ok(())
}

/// Identifies a key in the status. Its id would not do: a restored or different server may have
/// given that to another key.
fn fingerprint(key: &Token) -> Option<String> {
    Some(sha256(key.prefix()?)[..16].to_owned())
}

fn keys<'a>(server: &'a ServerState, status: &EgressStatus) -> Vec<&'a PreAuthKey> {
    let is_ours =
        |key: &&PreAuthKey| fingerprint(&key.key).is_some_and(|it| status.auth_keys.contains(&it));
    server.auth_keys.iter().filter(is_ours).collect()
}

fn nodes<'a>(server: &'a ServerState, key: &PreAuthKey) -> impl Iterator<Item = &'a Node> {
    server.nodes.iter().filter(|node| was_admitted(node, key))
}

fn was_admitted(node: &Node, key: &PreAuthKey) -> bool {
    node.pre_auth_key.as_ref().is_some_and(|it| it.id == key.id)
}

fn is_alive(key: &PreAuthKey) -> bool {
    let expires = key
        .expiration
        .as_ref()
        .and_then(|it| it.parse::<Timestamp>().ok());
    expires.is_none_or(|expires| expires > Timestamp::now())
}

/// tailscaled's configuration. It has no tag, since the pre-auth key carries that, and Headscale
/// rejects a node that also advertises one.
fn config(server: &str, hostname: &str) -> String {
    let config = json!({
        "Version": "alpha0",
        "ServerURL": server,
        "AuthKey": format!("file:{CONFIG_FOLDER}/authkey"),
        "Hostname": hostname,
        "acceptRoutes": true,
        "acceptDNS": false,
        "NetfilterMode": "off",
        "ShieldsUp": true,
    });
    config.to_string()
}

impl Key {
    fn read(secret: &Secret) -> Option<Self> {
        Some(Self {
            id: secret_entry(secret, "id")?,
            token: Token::new(&secret_entry(secret, "authkey")?),
            lifetime: Lifetime::read(secret)?,
            tag: secret_entry(secret, "tag")?,
            server: secret_entry(secret, "server")?,
        })
    }

    fn to_secret(&self, name: &str, config: &str) -> Secret {
        let own = [
            ("id", self.id.clone()),
            ("authkey", self.token.reveal().into()),
            ("tag", self.tag.clone()),
            ("server", self.server.clone()),
            ("config.json", config.into()),
        ];
        secret(name, &[&own[..], &self.lifetime.entries()].concat())
    }
}
