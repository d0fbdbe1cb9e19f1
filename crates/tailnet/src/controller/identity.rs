//! A pod's pre-auth keys, the Secret that holds the newest, and the nodes that they admitted.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use smartnat_k8s::status::writer::Subject;
use tracing::{info, warn};

use super::context::Scope;
use super::lifetime::Lifetime;
use super::reason::Reason;
use super::server::ServerState;
use super::store::{Store, secret, secret_entry};
use super::tailscaled::{AUTH_KEY, Files};
use super::verdict::Verdict;
use crate::headscale::{Node, PreAuthKey, Token};
use crate::resource::Owner;

/// The fingerprints of the keys that were minted for one object.
pub type Keys = BTreeSet<String>;

pub struct Identity<'a> {
    pub subject: Subject,
    pub owner: &'a Owner,
    pub secret: &'a str,
    pub tags: &'a [String],
    pub files: Files,
    pub life: Life,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    /// Each start of tailscaled makes a new node, so its key must always be good.
    Ephemeral,
    /// Its key admits one node, and matters only until then.
    Lasting { needs_key: bool },
}

struct Key {
    id: String,
    token: Token,
    lifetime: Lifetime,
    /// With commas.
    tags: String,
    server: String,
}

impl Identity<'_> {
    /// Leaves a usable key and tailscaled's files in the Secret. A replaced key is left to expire,
    /// since the pod's copy of the Secret lags. `confirm` runs before a key is minted.
    pub async fn ensure(
        &self,
        scope: &Scope<'_>,
        confirm: impl Future<Output = Result<(), Verdict>>,
        keys: &mut Keys,
    ) -> Result<Lifetime, Verdict> {
        let (store, tailnet, tags) = (&scope.context.store, scope.tailnet, self.tags.join(","));
        // Create the Secret first, so that no key is minted that cannot be stored.
        let old = Key::read(&store.secret(self.owner, self.secret).await?);
        keys.extend(old.as_ref().and_then(|it| it.token.fingerprint()));
        let old = old.filter(|it| it.tags == tags && it.server == tailnet.server);
        let is_good = |key: &Key, server: &ServerState| {
            let is_it = |it: &&PreAuthKey| {
                let prefix = it.key.prefix();
                it.id == key.id && prefix.is_none_or(|it| Some(it) == key.token.prefix())
            };
            let listed = server.auth_keys.iter().find(is_it);
            match self.life {
                Life::Ephemeral => {
                    listed.is_some_and(is_alive) && !key.lifetime.is_due(tailnet.auth_key_lifetime)
                }
                // tailscaled sends its key at each start, and Headscale refuses one that it does not know.
                Life::Lasting { needs_key } => {
                    listed.is_some_and(|it| !needs_key || (is_alive(it) && !it.used))
                }
            }
        };
        let key = match (old, scope.server) {
            (Some(old), Err(_)) => old,
            (Some(old), Ok(server)) if is_good(&old, server) => old,
            (None, Err(why)) => {
                let message = format!("it has no pre-auth key yet: {}", why.message);
                return Err(Verdict::no(Reason::TailnetNotReady, message));
            }
            (_, Ok(server)) => {
                confirm.await?;
                let lifetime = Lifetime::starting_now(tailnet.auth_key_lifetime);
                let is_ephemeral = self.life == Life::Ephemeral;
                let minted =
                    (server.client).create_auth_key(self.tags, is_ephemeral, lifetime.expires);
                let PreAuthKey { id, key: token, .. } = minted.await?;
                info!("{}: minted a pre-auth key", self.subject);
                keys.extend(token.fingerprint());
                Key {
                    id,
                    token,
                    lifetime,
                    tags,
                    server: tailnet.server.clone(),
                }
            }
        };
        self.write(store, key.entries()).await?;
        Ok(key.lifetime)
    }

    /// For a key that the user has minted.
    pub async fn adopt(&self, store: &Store, key: &Token) -> Result<(), Verdict> {
        self.write(store, vec![(AUTH_KEY, key.reveal().into())])
            .await
    }

    async fn write(&self, store: &Store, mut entries: Vec<(&str, String)>) -> Result<(), Verdict> {
        for entry in self.files.entries() {
            entries.push(entry);
        }
        store
            .ensure(self.owner, &secret(self.secret, &entries))
            .await
    }
}

/// The fingerprint of the key in the Secret, which may not be on record yet.
pub fn newest(store: &Store, owner: &Owner, secret: &str) -> Option<String> {
    Key::read(&store.find(owner, secret)?)?.token.fingerprint()
}

/// Deletes the nodes of earlier pods, which block the host name, and expires the keys of an earlier
/// tag. Deletes a key once it has expired and has no node. `current` is the id of the pod's node.
pub async fn collect_garbage(
    server: &ServerState,
    (tag, current): (&str, Option<u64>),
    keys: &mut Keys,
) -> Result<(), Verdict> {
    let is_earlier = |node: &&Node| !node.online && current.is_some_and(|id| node.id < id);
    for key in listed(server, keys) {
        if is_alive(key) && !key.acl_tags.iter().any(|it| it == tag) {
            server.client.expire_auth_key(&key.id).await?;
        }
        let nodes = || server.nodes.iter().filter(|node| was_admitted(node, key));
        for node in nodes().filter(is_earlier) {
            server.client.delete_node(node.id).await?;
        }
        if !is_alive(key) && nodes().next().is_none() {
            delete(server, key).await;
            keys.retain(|it| Some(it) != key.key.fingerprint().as_ref());
        }
    }
    Ok(())
}

/// Expires the keys before it deletes their nodes, so that a terminating pod cannot register again.
pub async fn remove(server: Result<&ServerState, &Verdict>, keys: &Keys) -> Result<(), Verdict> {
    if keys.is_empty() {
        return Ok(());
    }
    let server = server.map_err(Verdict::clone)?;
    expire(server, keys, |_| true).await?;
    let keys = listed(server, keys);
    for node in server.client.nodes().await? {
        if keys.iter().any(|key| was_admitted(&node, key)) {
            server.client.delete_node(node.id).await?;
        }
    }
    for key in keys {
        delete(server, key).await;
    }
    Ok(())
}

/// Headscale lists an expired key for ever, and any tenant can cause new ones.
async fn delete(server: &ServerState, key: &PreAuthKey) {
    if let Ok(id) = key.id.parse()
        && let Err(error) = server.client.delete_auth_key(id).await
    {
        warn!("the expired pre-auth key {id} stays in Headscale: {error}");
    }
}

pub async fn expire(
    server: &ServerState,
    keys: &Keys,
    is_due: fn(&PreAuthKey) -> bool,
) -> Result<(), Verdict> {
    for key in listed(server, keys) {
        if is_alive(key) && is_due(key) {
            server.client.expire_auth_key(&key.id).await?;
        }
    }
    Ok(())
}

/// The nodes that these keys have admitted.
pub fn nodes<'a>(server: &'a ServerState, keys: &Keys) -> Vec<&'a Node> {
    let keys = listed(server, keys);
    let is_ours = |node: &&Node| keys.iter().any(|key| was_admitted(node, key));
    server.nodes.iter().filter(is_ours).collect()
}

fn listed<'a>(server: &'a ServerState, keys: &Keys) -> Vec<&'a PreAuthKey> {
    let found = keys.iter().filter_map(|it| server.by_fingerprint.get(it));
    found.map(|index| &server.auth_keys[*index]).collect()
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

impl Key {
    fn read(secret: &Secret) -> Option<Self> {
        Some(Self {
            id: secret_entry(secret, "id")?,
            token: Token::new(&secret_entry(secret, AUTH_KEY)?),
            lifetime: Lifetime::read(secret)?,
            tags: secret_entry(secret, "tag")?,
            server: secret_entry(secret, "server")?,
        })
    }

    fn entries(&self) -> Vec<(&'static str, String)> {
        let own = [
            ("id", self.id.clone()),
            (AUTH_KEY, self.token.reveal().into()),
            ("tag", self.tags.clone()),
            ("server", self.server.clone()),
        ];
        [&own[..], &self.lifetime.entries()].concat()
    }
}
