//! Where the API keys come from: the connector's own, and those in Tunnels' Secrets.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use smartnat_api::status::Reason;
use smartnat_core::edge::SecretName;
use smartnat_core::tunnel::Refusal;
use smartnat_tunnel::ApiKey;
use tokio::sync::watch;

use crate::edge::secrets::Answer;

const VARIABLE: &str = "SMARTNAT_API_KEY";
const SECRET_FIELD: &str = "api-key";
const POLL: Duration = Duration::from_secs(1);

pub type Key = Result<ApiKey, Refusal>;

pub struct OwnKey {
    pub key: Key,
    file: Option<PathBuf>,
}

impl OwnKey {
    /// A key that is there and is wrong is no error, so that a pod reports it and does not restart.
    pub fn find(file: Option<&Path>) -> Result<Self> {
        let variable = std::env::var_os(VARIABLE).filter(|it| !it.is_empty());
        let key = match (file, variable) {
            (Some(_), Some(_)) => {
                bail!("both {VARIABLE} and --api-key-file give a key; remove one")
            }
            (None, None) => bail!(
                "there is no API key; set {VARIABLE} or give --api-key-file, with what `smartnat key create` has printed on the gateway"
            ),
            (None, Some(text)) => parse(text.as_encoded_bytes(), VARIABLE),
            // The path is not quoted, since someone may have given the key in its place.
            (Some(path), None) => parse(
                &std::fs::read(path).context("cannot read --api-key-file")?,
                "--api-key-file",
            ),
        };
        Ok(Self {
            key,
            file: file.map(Path::to_owned),
        })
    }

    /// The future never ends. A file that cannot be read, or holds no key, changes nothing.
    pub fn follow(self) -> (watch::Receiver<Key>, impl Future<Output = ()> + Send) {
        let (sender, receiver) = watch::channel(self.key);
        let follow = async move {
            let Some(path) = self.file else {
                return std::future::pending().await;
            };
            loop {
                tokio::time::sleep(POLL).await;
                let latest = std::fs::read(&path).map(|it| parse(&it, ""));
                if let Ok(latest @ Ok(_)) = latest {
                    sender.send_if_modified(|key| std::mem::replace(key, latest) != *key);
                }
            }
        };
        (receiver, follow)
    }
}

/// The key is a tenant's, so it is used only at the addresses of the connector's `own`.
pub fn of_tunnel(name: &SecretName, secret: &Answer, own: &ApiKey) -> Key {
    let place = format!("spec.apiKeySecretRef: Secret \"{}\"", name.name);
    let invalid = |why: &str| Refusal::new(Reason::InvalidSecret, format!("{place} {why}"));
    let text = match secret {
        Answer::Found(data) => data
            .get(SECRET_FIELD)
            .ok_or_else(|| invalid("has no api-key; add it"))?,
        Answer::Absent => {
            return Err(Refusal::new(
                Reason::SecretNotFound,
                format!("{place} does not exist; create it or correct the name"),
            ));
        }
        Answer::Invalid(why) | Answer::Unknown(why) => {
            return Err(invalid(&format!("cannot be read: {why}")));
        }
    };
    let mut key = parse(text, &place)?;
    if key.fingerprint != own.fingerprint {
        return Err(invalid(
            "has a key of another gateway than the connector's; use one of the same",
        ));
    }
    key.addresses.clone_from(&own.addresses);
    Ok(key)
}

fn parse(bytes: &[u8], place: &str) -> Key {
    let key = ApiKey::parse(&String::from_utf8_lossy(bytes));
    key.map_err(|why| {
        Refusal::new(
            Reason::KeyNotAccepted,
            format!("{place} has no API key: {why}"),
        )
    })
}
