//! An egress's pre-auth keys, the Secret that holds the newest, and the nodes that they admitted.

use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::info;

use super::claims::Grant;
use super::lifetime::Lifetime;
use super::server::Survey;
use super::store::{Store, secret, secret_entry};
use super::verdict::Verdict;
use super::workload::{self, CONFIG_FOLDER};
use crate::headscale::{Node, PreAuthKey, Token};
use crate::resource::Egress;
use crate::sha256;
use smartnat_api::tailnet;
use smartnat_api::tailnet::status::EgressStatus;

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
    store: &Store,
    tailnet: &tailnet::Spec,
    (egress, grant): (&Egress, &Grant<'_>),
    survey: Result<&Survey, &Verdict>,
    status: &mut EgressStatus,
) -> Result<String, Verdict> {
    let (owner, name) = (egress.as_owner(), workload::name(egress));
    // First, so that no key is minted which could not be kept.
    let stored = match store.find(&owner, "Secret", &name) {
        Some(stored) => stored.clone(),
        None => store.ensure(&owner, secret(&name, &[])).await?,
    };
    let old = Key::read(&stored);
    status
        .auth_keys
        .extend(old.as_ref().and_then(|it| fingerprint(&it.token)));
    let old = old.filter(|it| it.tag == grant.tag && it.server == tailnet.server);
    let is_good = |key: &Key, survey: &Survey| {
        let is_it = |it: &&PreAuthKey| {
            it.id == key.id
                && it
                    .key
                    .prefix()
                    .is_none_or(|it| Some(it) == key.token.prefix())
        };
        !key.lifetime.is_due(tailnet.auth_key_lifetime)
            && survey.auth_keys.iter().find(is_it).is_some_and(is_alive)
    };
    let key = match (old, survey) {
        (Some(old), Err(_)) => old,
        (Some(old), Ok(survey)) if is_good(&old, survey) => old,
        (None, Err(why)) => {
            let message = format!("it has no pre-auth key yet: {}", why.message);
            return Err(Verdict::no("TailnetNotReady", message));
        }
        (_, Ok(survey)) => {
            let lifetime = Lifetime::starting_now(tailnet.auth_key_lifetime);
            let minted = survey.client.create_auth_key(&grant.tag, lifetime.expires);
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
    store
        .put(&owner, key.to_secret(&name, &config), Some(&stored))
        .await?;
    status.auth_key_expires_at = Some(key.lifetime.shown_expiry());
    Ok(config)
}

/// Removes the nodes of earlier pods, which hold on to the host name, expires the keys for an
/// earlier tag, and forgets the keys that no longer matter.
pub async fn tidy(
    survey: &Survey,
    egress: &Egress,
    status: &mut EgressStatus,
) -> Result<(), Verdict> {
    let current = egress
        .status
        .pod
        .as_ref()
        .and_then(|it| it.node_id.parse().ok());
    let is_earlier = |node: &&Node| !node.online && current.is_some_and(|id| node.id < id);
    for key in keys(survey, status) {
        if is_alive(key)
            && !key
                .acl_tags
                .iter()
                .any(|tag| Some(tag) == status.tag.as_ref())
        {
            survey.client.expire_auth_key(&key.id).await?;
        }
        for node in nodes(survey, key).filter(is_earlier) {
            survey.client.delete_node(node.id).await?;
        }
        if !is_alive(key) && nodes(survey, key).next().is_none() {
            (status.auth_keys).retain(|it| Some(it) != fingerprint(&key.key).as_ref());
        }
    }
    Ok(())
}

/// Keys go first, so that a pod which is still ending cannot come back.
pub async fn remove(
    store: &Store,
    egress: &Egress,
    survey: Result<&Survey, &Verdict>,
) -> Result<(), Verdict> {
    let (owner, mut status) = (egress.as_owner(), egress.status.clone());
    let newest = (store.find(&owner, "Secret", &workload::name(egress))).and_then(Key::read);
    status
        .auth_keys
        .extend(newest.and_then(|it| fingerprint(&it.token)));
    if status.auth_keys.is_empty() {
        return Ok(());
    }
    let survey = survey.map_err(Verdict::clone)?;
    let keys = keys(survey, &status);
    for key in keys.iter().filter(|it| is_alive(it)) {
        survey.client.expire_auth_key(&key.id).await?;
    }
    for node in survey.client.nodes().await? {
        if keys.iter().any(|key| was_admitted(&node, key)) {
            survey.client.delete_node(node.id).await?;
        }
    }
    Ok(())
}

/// Not the key's id, which a restored or another server gives to somebody else's key.
fn fingerprint(key: &Token) -> Option<String> {
    Some(sha256(key.prefix()?)[..16].to_owned())
}

fn keys<'a>(survey: &'a Survey, status: &EgressStatus) -> Vec<&'a PreAuthKey> {
    let is_ours =
        |key: &&PreAuthKey| fingerprint(&key.key).is_some_and(|it| status.auth_keys.contains(&it));
    survey.auth_keys.iter().filter(is_ours).collect()
}

fn nodes<'a>(survey: &'a Survey, key: &PreAuthKey) -> impl Iterator<Item = &'a Node> {
    survey.nodes.iter().filter(|node| was_admitted(node, key))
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

/// The key brings the tag. Headscale rejects a node that also asks for one.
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
    fn read(secret: &Value) -> Option<Self> {
        Some(Self {
            id: secret_entry(secret, "id")?,
            token: Token::new(&secret_entry(secret, "authkey")?),
            lifetime: Lifetime::read(secret)?,
            tag: secret_entry(secret, "tag")?,
            server: secret_entry(secret, "server")?,
        })
    }

    fn to_secret(&self, name: &str, config: &str) -> Value {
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
