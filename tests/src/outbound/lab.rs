//! A gateway from files, with one account and one home.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Connector, Home};
use crate::edge::{EdgeLab, Patch};
use crate::{Agent, Lab, Mode, Protocol, Run, V4, object};

/// What `smartnat key create` prints.
#[derive(Clone)]
pub struct Key {
    pub text: String,
    pub account: Value,
}

pub struct TunnelLab {
    /// Of the account `home`, which may use every name under `home.test`.
    pub key: Key,
    /// Its servers are named `home`.
    pub home: Home,
    /// Its pool has the ports 20000 to 20099, and a certificate for the subdomains of `apps.test`.
    pub gateway: EdgeLab,
    certificate: Value,
}

impl Key {
    /// For the gateway of this agent. `flags` are split at spaces.
    #[track_caller]
    pub fn create(agent: &Agent, account: &str, url: impl Into<SocketAddr>, flags: &str) -> Self {
        let mut command = agent.command("key");
        command.args(["create", "-o", "json", "--account", account]);
        command.arg("--url").arg(url.into().to_string());
        let printed: Value = serde_json::from_str(&command.args(flags.split_whitespace()).run())
            .expect("key create prints JSON");
        Self {
            text: printed["apiKey"].as_str().expect("it has a key").into(),
            account: printed["account"].clone(),
        }
    }
}

impl TunnelLab {
    pub fn start() -> Self {
        Self::with_home(|internet| Home::behind(internet, 1, "home"))
    }

    pub fn with_home(home: impl FnOnce(&crate::Netns) -> Home) -> Self {
        let mut gateway = EdgeLab::new(Lab::new(Mode::Auto));
        gateway.pool["spec"]["ports"] = "20000-20099".into();
        let certificate = gateway.ca.issue(&["*.apps.test"]).secret("apps");
        gateway.pool["spec"]["edge"]["certificateSecret"] = json!({"name": "apps"});
        let gateway = gateway.started();
        let mut key = Key::create(&gateway.agent, "home", (V4.public, 443), "--name first");
        key.account = key.account.with("spec.domains", json!(["*.home.test"]));
        let lab = Self {
            key,
            home: home(&gateway.net.client),
            gateway,
            certificate,
        };
        lab.apply(std::slice::from_ref(&lab.key.account));
        lab
    }

    /// Replaces the gateway's objects, the account among them, and returns once it follows them.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        (self.gateway).apply(&[objects, std::slice::from_ref(&self.certificate)].concat());
    }

    /// A further key for the gateway's IPv4 address. Its account is not yet applied.
    #[track_caller]
    pub fn create_key(&self, account: &str, flags: &str) -> Key {
        Key::create(&self.gateway.agent, account, (V4.public, 443), flags)
    }

    /// One at home that is not yet running. All that this returns are replicas of each other.
    pub fn connector(&self, objects: &[Value]) -> Connector {
        Connector::new(&self.home.host, &self.key.text).serving("home", objects)
    }
}

/// A Tunnel from a port of the gateway's choice to the home's echo server.
pub fn port_tunnel(name: &str, protocol: Protocol) -> Value {
    let scheme = protocol.name().to_lowercase();
    let upstream = json!({"url": format!("{scheme}://echo:7")});
    let spec = json!({"protocol": scheme, "upstream": upstream});
    object("Tunnel", name, spec)
}

/// The TCPEndpoint `ALIAS-port`, and the Tunnel `ALIAS` from it to the home's echo server.
pub fn endpoint(alias: &str) -> [Value; 2] {
    let spec = json!({"alias": alias});
    [
        object("TCPEndpoint", &format!("{alias}-port"), spec),
        port_tunnel(alias, Protocol::Tcp).with("spec.portOrAlias", alias),
    ]
}

/// A Tunnel from `NAME.apps.test` to the home's web server.
pub fn site(name: &str) -> Value {
    let upstream = json!({"url": "http://web:80"});
    let spec = json!({"protocol": "http", "subdomain": name, "upstream": upstream});
    object("Tunnel", name, spec)
}
