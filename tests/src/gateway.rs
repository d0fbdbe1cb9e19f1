//! The standard lab with a running agent and an echo server in each pod.

use std::cell::Cell;
use std::net::SocketAddr;

use crate::{
    Addresses, Agent, App, Config, Echo, FAMILIES, Lab, Maps, Mode, Protocol, V4, V6, eventually,
};

pub struct Gateway {
    pub agent: Agent,
    pub servers: [Echo; 2],
    pub lab: Lab,
    config: Config,
    edits: Cell<u32>,
}

impl Gateway {
    pub const PUBLIC: u16 = 8000;
    pub const POD: u16 = 80;

    /// The Mapping `web`: both protocols and families, the allowed prefixes, and these pods.
    pub fn web(pods: &[usize]) -> App {
        let pods = pods
            .iter()
            .flat_map(|&pod| FAMILIES.map(|family| family.pods[pod]));
        let app = App::new("web").ports(Self::PUBLIC, Self::POD).pods(pods);
        app.allow([V4.allowed_prefix, V6.allowed_prefix])
    }

    /// Where `web` is.
    pub fn at(family: Addresses) -> SocketAddr {
        (family.public, Self::PUBLIC).into()
    }

    /// Each family with each protocol.
    pub fn kinds() -> impl Iterator<Item = (Addresses, Protocol)> {
        FAMILIES
            .into_iter()
            .flat_map(|family| Protocol::ALL.map(|protocol| (family, protocol)))
    }

    /// Runs the test in XDP, and then in TC with the veths' offloads as the kernel sets them.
    pub fn each(app: &App, test: impl Fn(&mut Self)) {
        for mode in [Mode::Xdp, Mode::Auto] {
            test(&mut Self::start(Lab::new(mode), app, &[]));
        }
    }

    pub fn start(lab: Lab, app: &App, flags: &[(&str, &str)]) -> Self {
        println!("with --mode {}", lab.mode.name());
        let config = Config::new(&app.yaml());
        let mut agent = lab.agent().config(&config).flag("--max-flows", "16384");
        for (name, value) in flags {
            agent.set_flag(name, value);
        }
        Self {
            agent: agent.start(),
            servers: lab.serve(Self::POD),
            lab,
            config,
            edits: Cell::new(0),
        }
    }

    /// Replaces the configuration, and returns once the agent reports it as programmed. The very
    /// next packet must follow the new configuration, so assert on it without `eventually`.
    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        self.edits.set(self.edits.get() + 1);
        let name = format!("edit-{}", self.edits.get());
        let marker = App::new(&name)
            .addresses([V4.other_public])
            .port(Protocol::Udp, 1, 1);
        self.config.replace(&(marker.yaml() + yaml));
        eventually("the edit is programmed", || {
            let ready = self.agent.status_of(&name)["conditions"][0].clone();
            if ready["status"] == "True" {
                Ok(())
            } else {
                Err(ready)
            }
        });
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn maps(&self) -> Maps {
        Maps::of(&self.agent)
    }

    /// The connections and datagrams that the pods have had.
    pub fn requests(&self) -> [usize; 2] {
        self.servers.each_ref().map(|server| server.peers().len())
    }
}
