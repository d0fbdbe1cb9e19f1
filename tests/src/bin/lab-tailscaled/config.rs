//! The configuration file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// Some of the fields that tailscaled knows, with its defaults. It refuses any other.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Config {
    version: String,
    #[serde(default = "yes")]
    pub locked: bool,
    #[serde(rename = "ServerURL")]
    pub server_url: String,
    auth_key: Option<String>,
    pub hostname: String,
    #[serde(rename = "acceptRoutes")]
    pub accept_routes: bool,
    #[serde(rename = "acceptDNS", default = "yes")]
    pub accept_dns: bool,
    #[serde(default)]
    pub netfilter_mode: NetfilterMode,
    #[serde(default)]
    pub shields_up: bool,
}

/// Numbered as in the preferences.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetfilterMode {
    Off = 0,
    #[default]
    On = 2,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let config: Self = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(config.version == "alpha0", "unsupported version");
        Ok(config)
    }

    /// Empty if there is none. A missing file is an error, even for a node that needs no key.
    pub fn auth_key(&self) -> Result<String> {
        let Some(key) = &self.auth_key else {
            return Ok(String::new());
        };
        let file = key.strip_prefix("file:");
        let key = fs::read_to_string(file.context("the key is not in a file")?);
        Ok(key.context("cannot read the key")?.trim().to_owned())
    }
}

fn yes() -> bool {
    true
}
