//! One node of a gateway that keeps its own records, and the wishes that tests send it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::object::Object;
use smartnat_api::tunnel_binding::Binding;
use smartnat_api::values;

use crate::compile::{Settings, Snapshot};
use crate::edge::{EdgeState, Host, Mode};
use crate::index::Index;
use crate::node::Node;
use crate::plan::{Frontend, Protocol, Sources};
use crate::report::{LocalAddress, NodeState, Programmed};
use crate::tunnel::{Answer, Claim, Hold, Serve, Session, SessionId, Wish, Wishes};

pub const ADDRESS: &str = "203.0.113.10";
pub const ENDPOINT: &str = "TCPEndpoint default/db";
pub const TUNNEL: &str = "Tunnel default/db";
const MAX_ROUNDS: usize = 12;

pub struct Gateway {
    pub index: Index,
    pub now: Timestamp,
    sessions: BTreeMap<SessionId, Arc<Session>>,
    opened: u64,
}

impl Gateway {
    /// It has the pool `public`, and the accounts `a` and `b`.
    pub fn new() -> Self {
        let mut gateway = Self {
            index: Index::new("nat-1".into(), Snapshot::new(Settings::default())),
            now: Timestamp::UNIX_EPOCH,
            sessions: BTreeMap::new(),
            opened: 0,
        };
        gateway.index.snapshot.imply_namespace("default".into());
        gateway.apply("AddressPool", "public", pool(ADDRESS, "apps.test"));
        gateway.account("a", json!({}));
        gateway.account("b", json!({}));
        gateway
    }

    /// Its keys `one` and `two` have both scopes, and `reserve` and `connect` only that one.
    /// Unless `spec` lists ports, it may choose 5432 and 5433.
    pub fn account(&mut self, name: &str, mut spec: Value) {
        let keys = ["one", "two", "reserve", "connect"].map(|key| {
            let hash = values::stable_hash(&format!("{name}/{key}"));
            let scopes = matches!(key, "reserve" | "connect").then_some([key]);
            json!({"name": key, "sha256": format!("{hash:064x}"), "scopes": scopes})
        });
        spec["keys"] = json!(keys);
        if spec["ports"].is_null() {
            spec["ports"] = json!([5432, 5433]);
        }
        self.apply("TunnelAccount", name, spec);
    }

    pub fn apply(&mut self, kind: &str, name: &str, spec: Value) {
        let id = id(kind, name);
        let value = json!({
            "apiVersion": smartnat_api::API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec,
        });
        let old = self.index.snapshot.objects.get(&id);
        let object = Object {
            recorded: old.map(|it| it.recorded.clone()).unwrap_or_default(),
            ..Object::read(id.kind, &value)
        };
        self.index.set_object(id, Some(object));
        self.settle();
    }

    pub fn delete(&mut self, id: Id) {
        self.index.set_object(id, None);
        self.settle();
    }

    /// `who` is `ACCOUNT/KEY/SITE`.
    pub fn connect(&mut self, who: &str, wishes: &[Wish]) -> SessionId {
        self.connect_with(who, wishes, |_| {})
    }

    pub fn connect_with(
        &mut self,
        who: &str,
        wishes: &[Wish],
        edit: impl FnOnce(&mut Session),
    ) -> SessionId {
        let parts = Vec::from_iter(who.split('/'));
        let mut session = Session {
            account: parts[0].into(),
            key: parts[1].into(),
            site: parts[2].into(),
            connector: "replica".into(),
            peer: "198.51.100.7:40000".parse().unwrap(),
            carrier: "tcp".into(),
            is_transient: false,
            is_draining: false,
            serial: 1,
            wishes: Some(Arc::new(numbered(wishes))),
        };
        edit(&mut session);
        self.opened += 1;
        self.sessions.insert((1, self.opened), Arc::new(session));
        self.report();
        (1, self.opened)
    }

    pub fn edit(&mut self, id: SessionId, edit: impl FnOnce(&mut Session)) {
        let mut session = Session::clone(&self.sessions[&id]);
        edit(&mut session);
        self.sessions.insert(id, Arc::new(session));
        self.report();
    }

    pub fn wish(&mut self, id: SessionId, wishes: &[Wish]) {
        self.edit(id, |it| it.wishes = Some(Arc::new(numbered(wishes))));
    }

    pub fn disconnect(&mut self, id: SessionId) {
        self.sessions.remove(&id);
        self.report();
    }

    pub fn pass_minutes(&mut self, minutes: usize) {
        for _ in 0..minutes {
            self.now += SignedDuration::from_mins(1);
            self.index.expire_bindings(self.now);
            self.settle();
        }
    }

    /// In the order of the wishes.
    pub fn answers(&self, id: SessionId) -> Vec<Answer> {
        let items = self.index.answers().remove(&id).unwrap().items;
        let asked = &self.sessions[&id].wishes.as_ref().unwrap().items;
        assert!(items.keys().eq(asked.keys()), "{items:?} for {asked:?}");
        items.into_values().collect()
    }

    /// For each wish, those of `held`, `adopted`, `served` and a refusal's reason that apply.
    pub fn verdicts(&self, id: SessionId) -> Vec<String> {
        let verdicts = self.answers(id).into_iter().map(|it| {
            let words = [
                (it.is_held && !it.is_adopted).then_some("held"),
                it.is_adopted.then_some("adopted"),
                it.served_as.is_some().then_some("served"),
                it.refusal.as_ref().map(|it| &*it.reason),
            ];
            Vec::from_iter(words.into_iter().flatten()).join(" ")
        });
        verdicts.collect()
    }

    /// That of the first wish.
    pub fn port(&self, id: SessionId) -> SocketAddr {
        self.answers(id)[0].port.unwrap()
    }

    pub fn bindings(&self) -> Vec<&Binding> {
        self.index.snapshot.bindings().collect()
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        (self.index.compiled.plan.edge.hosts.get(name)).map(|it| &**it)
    }

    /// Whom the kernel lets through to the edge. `None` if the port is closed.
    pub fn admitted(&self, protocol: Protocol, port: SocketAddr) -> Option<Sources> {
        let objects = self.index.compiled.plan.objects.values();
        let mut frontends = objects.flat_map(|it| &it.frontends);
        let wanted = (port.ip(), protocol, port.port());
        match frontends.find(|(it, _)| (it.address, it.protocol, it.port) == wanted)? {
            (_, Frontend::Edge { sources }) => Some(sources.clone()),
            _ => None,
        }
    }

    fn report(&mut self) {
        self.index.set_sessions(&self.sessions);
        self.settle();
    }

    /// Runs the agent's loop until it rests, with a kernel and an edge that follow at once.
    fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            self.follow();
            let was_stale = self.index.is_stale();
            self.index.compile(drop);
            self.index.broker(self.now);
            if !self.index.keep_record() && !was_stale && !self.index.is_stale() {
                return self.follow();
            }
        }
        panic!("it never rests: {:#?}", self.bindings());
    }

    fn follow(&mut self) {
        let addresses: [IpAddr; 2] = [ADDRESS, "192.0.2.10"].map(|it| it.parse().unwrap());
        let plan = self.index.health.plan.clone();
        let local = addresses.map(|address| {
            let (interface, primary) = ("eth0".into(), address == addresses[0]);
            (address, LocalAddress { interface, primary })
        });
        self.index.set_edge(Some(Arc::new(EdgeState {
            table: plan.edge.clone(),
            ..EdgeState::default()
        })));
        let state = NodeState {
            addresses: local.into(),
            programmed: Some(Programmed {
                plan,
                ..Programmed::default()
            }),
            ..NodeState::empty()
        };
        let node = Node {
            addresses: addresses.into(),
            primary_addresses: [addresses[0]].into(),
            protected_ports: vec!["22".parse().unwrap()],
            ephemeral_ports: 32_768..=60_999,
            can_announce: false,
            peer_address: None,
            labels: Default::default(),
        };
        self.index.set_local(state, node);
    }
}

impl Wish {
    pub(super) fn held(mut self) -> Self {
        let (object, retains) = (ENDPOINT.into(), false);
        self.hold = Some(Hold { object, retains });
        self
    }

    pub(super) fn retained(mut self) -> Self {
        let (object, retains) = (ENDPOINT.into(), true);
        self.hold = Some(Hold { object, retains });
        self
    }

    pub(super) fn served(self) -> Self {
        self.served_to(Sources::Everyone)
    }

    pub(super) fn served_to(mut self, sources: Sources) -> Self {
        self.serve = Some(Serve {
            object: TUNNEL.into(),
            mode: Mode::Passthrough,
            sources,
        });
        self
    }

    pub(super) fn in_pool(mut self, pool: &str) -> Self {
        self.pool = Some(pool.into());
        self
    }
}

pub fn host(name: &str) -> Wish {
    wish(Claim::Host(name.into()))
}

pub fn alias(alias: &str, port: Option<u16>) -> Wish {
    let alias = alias.into();
    wish(Claim::Alias { alias, port })
}

pub fn udp_port(port: u16) -> Wish {
    wish(Claim::UdpPort(port))
}

pub fn own_port(protocol: Protocol) -> Wish {
    wish(Claim::Port(protocol))
}

/// As they are read from a binding. A prefix after an exclamation mark denies.
pub fn rules(rules: &[&str]) -> Sources {
    let rules = (rules.iter()).map(|it| {
        (
            it.trim_start_matches('!').parse().unwrap(),
            !it.starts_with('!'),
        )
    });
    Sources::Rules(Arc::new(rules.collect()))
}

pub fn pool(address: &str, base_domain: &str) -> Value {
    json!({"addresses": [address], "edge": {"baseDomain": base_domain}})
}

pub fn id(kind: &str, name: &str) -> Id {
    let kind = Kind::named(kind).unwrap();
    kind.id(Key::new(
        if kind.is_namespaced() { "default" } else { "" },
        name,
    ))
}

fn wish(claim: Claim) -> Wish {
    Wish {
        claim,
        pool: None,
        hold: None,
        serve: None,
    }
}

fn numbered(wishes: &[Wish]) -> Wishes {
    let items = wishes.iter().enumerate();
    Wishes {
        items: (items.map(|(index, it)| (format!("{index:02}").into(), it.clone()))).collect(),
        ..Wishes::default()
    }
}
