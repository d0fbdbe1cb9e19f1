//! tailscaled's configuration.

use serde_json::json;
use smartnat_api::tailnet;

use super::options::Options;
use crate::text::sha256;

/// Where tailscaled finds its Secret.
pub const CONFIG_FOLDER: &str = "/etc/tailscaled";
/// Entries of that Secret.
pub const AUTH_KEY: &str = "authkey";
pub const AUTHORITY: &str = "ca.crt";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Egress,
    Ingress,
    Gateway,
}

/// All that tailscaled reads at its start, apart from its key.
pub struct Files {
    pub config: String,
    pub authority: Option<String>,
}

impl Files {
    /// There is no tag in it, since the pre-auth key carries that, and Headscale rejects a node that
    /// also advertises one.
    pub fn new(options: &Options, tailnet: &tailnet::Spec, hostname: &str, mode: Mode) -> Self {
        let mut config = json!({
            "Version": "alpha0",
            "ServerURL": tailnet.server,
            "AuthKey": format!("file:{CONFIG_FOLDER}/{AUTH_KEY}"),
            "Hostname": hostname,
            "acceptRoutes": mode == Mode::Egress,
            "acceptDNS": false,
            "NetfilterMode": "off",
            "ShieldsUp": mode == Mode::Egress,
        });
        if mode == Mode::Gateway {
            // It masquerades what it routes, and smartnat sets its routes without a restart.
            config["NetfilterMode"] = "on".into();
            config["Locked"] = false.into();
        }
        Self {
            config: config.to_string(),
            authority: authority(options, tailnet).cloned(),
        }
    }

    /// A pod is replaced when this changes.
    pub fn hash(&self, tag: &str) -> String {
        let authority = self.authority.as_deref().unwrap_or_default();
        sha256(&format!("{tag} {}{authority}", self.config))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        let authority = self.authority.clone().map(|it| (AUTHORITY, it));
        [("config.json", self.config.clone())]
            .into_iter()
            .chain(authority)
    }
}

/// The controller's private authority, if tailscaled may need it too.
pub fn authority<'a>(options: &'a Options, tailnet: &tailnet::Spec) -> Option<&'a String> {
    let is_secure = tailnet.server.to_ascii_lowercase().starts_with("https:");
    options.authority.as_ref().filter(|_| is_secure)
}
