//! The standard lab with an agent, an edge, and a web server in each pod.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::ca::{Ca, Identity};
use super::objects::{Patch, edge_pool, http_tunnel, service};
use super::process::Edge;
use super::upstream::Upstream;
use super::visitor::Visitor;
use crate::{Agent, Cluster, Config, Lab, Mode, V4, V6, eventually, object, to_yaml};

const MARKER: &str = "marker.lab.test";

/// Besides what a test applies, it always has its `pool` and three Services in `default`: `web`
/// with both pods, `a` with the first, and `b` with the second. Their pods have IPv4 addresses.
pub struct EdgeLab {
    pub edge: Edge,
    pub agent: Agent,
    /// On port 80, named `a` and `b`.
    pub pods: [Upstream; 2],
    pub net: Lab,
    /// Every [`EdgeLab::visitor`] trusts it.
    pub ca: Ca,
    /// It is written anew with each edit.
    pub pool: Value,
    config: Config,
    edits: AtomicU32,
}

impl EdgeLab {
    /// Running from files, with no host yet.
    pub fn start() -> Self {
        Self::new(Lab::new(Mode::Auto)).started()
    }

    /// Not yet running, so that a test can change `pool` and the flags of `agent` and `edge`.
    pub fn new(net: Lab) -> Self {
        let config = Config::new("");
        let agent = net.agent().config(&config);
        Self::around(net, agent, config)
    }

    /// Not yet running. The agent has joined a cluster, and the edge needs its `--kubeconfig`.
    pub fn with_agent(net: Lab, agent: Agent) -> Self {
        Self::around(net, agent, Config::new(""))
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.config.replace(&to_yaml(&self.base()));
        self.agent.restart();
        self.edge.restart();
        self
    }

    /// Replaces the test's objects, and returns once the kernel and the edge follow them. So
    /// assert on the very next request, without `eventually`.
    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        self.apply_yaml(&to_yaml(objects));
    }

    #[track_caller]
    pub fn apply_yaml(&self, yaml: &str) {
        let (name, marker, identity) = self.marker();
        self.write_yaml(&(to_yaml(&marker) + yaml));
        self.wait_for_marker(&identity);
        self.wait_for_ready(&name);
    }

    /// Replaces the test's objects without waiting.
    pub fn write_yaml(&self, yaml: &str) {
        self.config.replace(&(to_yaml(&self.base()) + yaml));
    }

    /// Adds the lab's and these objects to a cluster, and returns once the edge serves an object
    /// that was written after them.
    #[track_caller]
    pub fn apply_to(&self, cluster: &Cluster, objects: &[Value]) {
        let (_, mut marker, identity) = self.marker();
        // Nothing removes the previous marker here.
        marker[1]["metadata"]["name"] = "marker".into();
        cluster.apply(&to_yaml(&[&self.base(), objects, &marker].concat()));
        self.wait_for_marker(&identity);
    }

    /// A further edge on the node, not yet running.
    pub fn another_edge(&self) -> Edge {
        Edge::beside(&self.agent, &self.net.node)
    }

    /// From the allowed IPv4 address.
    pub fn visitor(&self) -> Visitor {
        self.from(V4.allowed)
    }

    /// From one of the client's addresses, to the public address of its family.
    pub fn from(&self, source: IpAddr) -> Visitor {
        let family = if source.is_ipv4() { V4 } else { V6 };
        Visitor::new(&self.net.client, source, family.public).trusting(&self.ca.pem())
    }

    /// The requests that both pods have had.
    pub fn requests(&self) -> usize {
        self.pods.iter().map(Upstream::requests).sum()
    }

    /// Waits until the object's `Ready` condition has this `status`, and returns the condition.
    #[track_caller]
    pub fn wait_for_condition(&self, name: &str, status: &str) -> Value {
        eventually(&format!("Ready of {name} is {status}"), || {
            let whole = self.agent.status_of(name);
            let mut conditions = whole["conditions"].as_array().into_iter().flatten();
            let found = conditions.find(|it| it["type"] == "Ready" && it["status"] == status);
            found.cloned().ok_or_else(|| whole.to_string())
        })
    }

    /// Returns the object's status once it is ready.
    #[track_caller]
    pub fn wait_for_ready(&self, name: &str) -> Value {
        self.wait_for_condition(name, "True");
        self.agent.status_of(name)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    fn around(net: Lab, agent: Agent, config: Config) -> Self {
        let agent = agent.flag("--max-flows", "16384");
        Self {
            edge: Edge::beside(&agent, &net.node),
            agent,
            pods: [0, 1].map(|i| Upstream::start(&net.pods[i], Lab::POD_NAMES[i], 80)),
            net,
            ca: Ca::new(),
            pool: edge_pool(),
            config,
            edits: AtomicU32::new(0),
        }
    }

    fn base(&self) -> Vec<Value> {
        let [a, b] = V4.pods;
        let services = [("web", &[a, b][..]), ("a", &[a]), ("b", &[b])];
        let services = (services.into_iter()).flat_map(|(name, pods)| service(name, 80, pods));
        services.chain([self.pool.clone()]).collect()
    }

    /// A host with a new Secret, since the edge reads Secrets by itself. It admits only the router's
    /// address, which leaves the kernel's source list to the test.
    fn marker(&self) -> (String, Vec<Value>, Identity) {
        let name = format!("edit-{}", self.edits.fetch_add(1, Ordering::Relaxed));
        let identity = self.ca.issue(&[MARKER]);
        let tunnel = http_tunnel(&name, MARKER, "web")
            .with("spec.tlsTermination.secretName", name.as_str())
            .with("spec.allowedSources", json!([V4.router]));
        let mut objects = vec![identity.secret(&name), tunnel];
        if self.agent.args.iter().any(|it| it == "--require-domain") {
            objects.push(object("Domain", "marker-host", json!({"domain": MARKER})));
        }
        (name, objects, identity)
    }

    #[track_caller]
    fn wait_for_marker(&self, identity: &Identity) {
        let port = self.pool["spec"]["edge"]["httpsPort"].as_u64();
        let port = port.map_or(443, |port| port as u16);
        eventually("the edge serves the edit", || {
            // Until the kernel admits the router, a SYN is dropped and would be sent again late.
            let visitor = self.from(V4.router).timeout(Duration::from_millis(300));
            let tls = visitor.handshake(visitor.tcp(port)?, MARKER, &[])?;
            match tls.conn.peer_certificates() {
                Some([first, ..]) if *first == identity.der() => Ok(()),
                _ => Err(std::io::Error::other("an earlier certificate")),
            }
        });
    }
}
