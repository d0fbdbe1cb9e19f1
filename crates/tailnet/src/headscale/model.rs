//! The parts of Headscale's answers that smartnat reads.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de};

use super::token::Token;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    #[serde(deserialize_with = "id")]
    pub id: u64,
    /// The host name that it asked for.
    #[serde(default)]
    pub name: String,
    /// The first label of its MagicDNS name.
    #[serde(default)]
    pub given_name: String,
    #[serde(default, deserialize_with = "parsed")]
    pub ip_addresses: Vec<IpAddr>,
    #[serde(default, deserialize_with = "parsed")]
    pub available_routes: Vec<IpNet>,
    #[serde(default, deserialize_with = "parsed")]
    pub approved_routes: Vec<IpNet>,
    #[serde(default, deserialize_with = "parsed")]
    pub tags: Vec<String>,
    #[serde(default)]
    pub online: bool,
    pub pre_auth_key: Option<PreAuthKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreAuthKey {
    pub id: String,
    /// Masked, except in the answer that creates it.
    pub key: Token,
    pub expiration: Option<String>,
    #[serde(default)]
    pub used: bool,
    #[serde(default, deserialize_with = "parsed")]
    pub acl_tags: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct User {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LivePolicy {
    /// HuJSON.
    pub policy: String,
    updated_at: Option<String>,
}

impl Node {
    pub fn has_any_tag(&self, tags: &[String]) -> bool {
        self.tags.iter().any(|it| tags.contains(it))
    }
}

impl LivePolicy {
    /// The policy of a database that has none yet.
    pub(super) fn unset() -> Self {
        Self {
            policy: String::new(),
            updated_at: Some(String::new()),
        }
    }

    /// A policy from a file comes without a time, or with Go's zero time.
    pub fn is_in_database(&self) -> bool {
        (self.updated_at.as_ref()).is_some_and(|time| !time.starts_with("0001-"))
    }
}

fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map_err(de::Error::custom)
}

fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let texts = Option::<Vec<String>>::deserialize(deserializer)?;
    Ok((texts.iter().flatten().filter_map(|text| text.parse().ok())).collect())
}
