//! The node's identity and preferences, in memory or in a Secret.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use smartnat_tests::Run;

use crate::client::Server;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const FROM_ENV: &str = "TS_KUBERNETES_READ_API_SERVER_ADDRESS_FROM_ENV";
/// The entries are named like tailscaled's, but their content is the double's own.
const MACHINE_KEY: &str = "_machinekey";
const PROFILE: &str = "profile-lab";

pub struct Store {
    pub private_key: String,
    /// The routes to advertise.
    pub routes: Vec<String>,
    /// The API server, and the Secret's path there.
    secret: Option<(Server, String)>,
}

impl Store {
    /// Makes a key if the state has none.
    pub fn open(state: &str) -> Result<Self> {
        let secret = state.strip_prefix("kube:").map(locate).transpose()?;
        ensure!(secret.is_some() || state == "mem:", "unsupported --state");
        let saved = match &secret {
            Some((server, path)) => server.call("GET", path, &Value::Null)?,
            None => Value::Null,
        };
        let entry = |name: &str| {
            let bytes = BASE64_STANDARD.decode(saved["data"][name].as_str()?);
            String::from_utf8(bytes.ok()?).ok()
        };
        let store = Self {
            private_key: entry(MACHINE_KEY)
                .unwrap_or_else(|| Command::new("wg").arg("genkey").run()),
            routes: serde_json::from_str(entry(PROFILE).as_deref().unwrap_or("[]"))?,
            secret,
        };
        store.write(MACHINE_KEY, &store.private_key)?;
        Ok(store)
    }

    pub fn set_routes(&mut self, routes: Vec<String>) -> Result<()> {
        self.write(PROFILE, &json!(routes).to_string())?;
        self.routes = routes;
        Ok(())
    }

    fn write(&self, name: &str, value: &str) -> Result<()> {
        if let Some((server, path)) = &self.secret {
            let patch = json!({"data": {name: BASE64_STANDARD.encode(value)}});
            server.call("PATCH", path, &patch)?;
        }
        Ok(())
    }
}

fn locate(secret: &str) -> Result<(Server, String)> {
    ensure!(
        env::var(FROM_ENV).is_ok_and(|it| it == "true"),
        "cannot resolve kubernetes.default.svc"
    );
    let variable = |name| env::var(name).context(name);
    let address = SocketAddr::new(
        variable("KUBERNETES_SERVICE_HOST")?.parse()?,
        variable("KUBERNETES_SERVICE_PORT_HTTPS")?.parse()?,
    );
    let account = Path::new(ACCOUNT);
    let read = |name| fs::read_to_string(account.join(name)).context("no service account");
    let server = Server::kubernetes(address, account.join("ca.crt"), &read("token")?);
    let path = format!("/api/v1/namespaces/{}/secrets/{secret}", read("namespace")?);
    Ok((server, path))
}
