//! The working API key of a Tailnet, minted from the bootstrap key and later from itself.

use k8s_openapi::api::core::v1::Secret;
use smartnat_api::tailnet::Spec;
use tracing::{info, warn};

use super::lifetime::Lifetime;
use super::reason::Reason;
use super::store::{Store, secret, secret_entry};
use super::verdict::Verdict;
use crate::headscale::{Client, Error, Token};
use crate::resource::Tailnet;
use crate::text::sha256;

pub struct Access {
    pub client: Client,
    pub lifetime: Lifetime,
    /// The condition ApiKeyValid. The working key is usable even if this is false.
    pub verdict: Verdict,
}

struct Key {
    token: Token,
    lifetime: Lifetime,
    /// The hash of the bootstrap key that it descends from.
    origin: String,
}

pub async fn sign_in(store: &Store, tailnet: &Tailnet, spec: &Spec) -> Result<Access, Verdict> {
    let client = |token: &Token| Client::new(&spec.api_url, token.clone());
    let (owner, name) = (tailnet.as_owner(), secret_name(tailnet));
    // Create the Secret first, so that no key is minted that cannot be stored.
    let stored = store.secret(&owner, &name).await?;
    let mut working = Key::read(&stored);
    if let Some(key) = &working {
        match client(&key.token).users().await {
            Ok(_) => {}
            Err(Error::Unauthorized) => working = None,
            Err(error) => return Err(error.into()),
        }
    }

    let mut verdict = Verdict::yes(
        Reason::Valid,
        "the working key is replaced at half of its lifetime",
    );
    let mint = async |signer: &Token, origin: String| {
        let lifetime = Lifetime::starting_now(spec.api_key_lifetime);
        let token = client(signer).create_api_key(lifetime.expires).await?;
        let key = Key {
            token,
            lifetime,
            origin,
        };
        // A failed write may still have been stored, so after one both keys stay valid.
        store.ensure(&owner, &key.to_secret(&name)).await?;
        info!("Tailnet {}: minted an API key", tailnet.key);
        if let Some(prefix) = working.as_ref().and_then(|old| old.token.prefix())
            && let Err(error) = client(&key.token).expire_api_key(prefix).await
        {
            warn!(
                "Tailnet {}: the old API key is left to expire: {error}",
                tailnet.key
            );
        }
        Ok::<_, Verdict>(key)
    };
    let mut minted = None;
    match (bootstrap(store, spec).await, &working) {
        (Err(missing), None) => return Err(missing),
        (Ok(token), None) => minted = Some(mint(&token, sha256(token.reveal())).await?),
        // Try a new bootstrap key at once, so that whoever set it sees the result.
        (Ok(token), Some(key)) if sha256(token.reveal()) != key.origin => {
            match mint(&token, sha256(token.reveal())).await {
                Ok(key) => minted = Some(key),
                Err(refusal) => verdict = refusal,
            }
        }
        (_, Some(_)) => {}
    }
    if let (None, Some(key)) = (&minted, &working)
        && key.lifetime.is_due(spec.api_key_lifetime)
    {
        match mint(&key.token, key.origin.clone()).await {
            Ok(key) => minted = Some(key),
            Err(refusal) => verdict = refusal,
        }
    }
    if !verdict.is_true() {
        verdict.message += ". The working key is still accepted";
    }
    let key = minted.or(working).ok_or(Error::Unauthorized)?;
    Ok(Access {
        client: client(&key.token),
        lifetime: key.lifetime,
        verdict,
    })
}

/// Expires the working key, if there is one that still works.
pub async fn sign_out(store: &Store, tailnet: &Tailnet, spec: &Spec) -> Result<(), Error> {
    let token = stored(store, tailnet);
    let Some((token, prefix)) = token.as_ref().and_then(|it| Some((it, it.prefix()?))) else {
        return Ok(());
    };
    let client = Client::new(&spec.api_url, token.clone());
    match client.expire_api_key(prefix).await {
        Err(Error::Unauthorized) => Ok(()),
        other => other,
    }
}

pub fn stored(store: &Store, tailnet: &Tailnet) -> Option<Token> {
    let owner = tailnet.as_owner();
    Some(Key::read(&store.find(&owner, &secret_name(tailnet))?)?.token)
}

async fn bootstrap(store: &Store, spec: &Spec) -> Result<Token, Verdict> {
    let (name, key) = (&spec.secret.name, &spec.secret.key);
    let secret = store.get::<Secret>(name).await;
    let why = match secret.map(|it| secret_entry(&it?, key)) {
        Ok(Some(text)) if !text.trim().is_empty() => return Ok(Token::new(&text)),
        Ok(_) => format!(
            "there is no entry {key} in a Secret {}/{name}; put a key from `headscale apikeys \
             create` there",
            store.namespace
        ),
        Err(failure) => failure.message,
    };
    Err(Verdict::no(
        Reason::SecretNotFound,
        format!("spec.apiSecretRef: {why}"),
    ))
}

fn secret_name(tailnet: &Tailnet) -> String {
    format!("smartnat-tailnet-{}", tailnet.key.name)
}

impl Key {
    fn read(secret: &Secret) -> Option<Self> {
        Some(Self {
            token: Token::new(&secret_entry(secret, "apiKey")?),
            lifetime: Lifetime::read(secret)?,
            origin: secret_entry(secret, "origin")?,
        })
    }

    fn to_secret(&self, name: &str) -> Secret {
        let own = [
            ("apiKey", self.token.reveal().into()),
            ("origin", self.origin.clone()),
        ];
        secret(name, &[own, self.lifetime.entries()].concat())
    }
}
