//! What statuses make of the nodes' views of the election.

use jiff::Timestamp;
use smartnat_api::Details;
use smartnat_api::object::Object;
use smartnat_api::pool::{PoolDetails, PoolNode};
use smartnat_api::status::NodeStatus;

use super::floating::{balancer, gateway, ip, pool, site};
use super::*;
use crate::floating::{Method, Obstacle};
use crate::index::Index;
use crate::ownership::{
    Address, BgpSession, Cause, Drain, Member, Owner, Ownership, Peer, PeerState,
};
use crate::report::{NodeState, Programmed};

const NODES: [&str; 3] = ["nat-1", "nat-2", "nat-3"];

/// A Service on each of `addresses` in a pool, and what every node and a controller make of them.
struct Lab {
    agents: Vec<Index>,
    controller: Index,
    addresses: Vec<IpAddr>,
    entries: BTreeMap<String, PoolNode>,
}

fn pool_id() -> Id {
    Kind::AddressPool.id(Key::new("", "a"))
}

fn web_id() -> Id {
    Kind::Service.id(Key::new("default", "web"))
}

fn status(index: &Index, id: &Id) -> Value {
    json!(
        index
            .describe(id, &[], &[], Timestamp::UNIX_EPOCH)
            .unwrap()
            .status
    )
}

fn condition(index: &Index, id: &Id, name: &str) -> String {
    let status = status(index, id);
    let mut all = status["conditions"].as_array().into_iter().flatten();
    let found = all.find(|it| it["type"] == name);
    found.map_or(String::new(), |it| {
        let parts = ["status", "reason", "message"].map(|field| it[field].as_str().unwrap());
        parts.join(" ")
    })
}

fn member(node: usize) -> Member {
    Member {
        name: NODES[node].into(),
        synced: true,
        drain: None,
        source_addresses: [ip(&format!("10.0.0.24{node}"))].into(),
    }
}

impl Lab {
    fn new(nodes: usize, count: usize, more: Value) -> Self {
        let mut pool = pool("a", more);
        pool["spec"]["addresses"] = json!(["198.18.0.0/21"]);
        let mut objects = vec![pool, pod("10.244.0.1"), balancer("web", &["IPv4"])];
        objects.extend((1..count).map(|it| balancer(&format!("web{it}"), &["IPv4"])));
        let peer = json!({"myASN": 1, "peerASN": 2, "peerAddress": "10.0.0.1"});
        objects.push(object("BGPPeer", "tor", peer));
        let index = |name: &str| {
            let mut snapshot = site(&objects);
            snapshot.local_node = None;
            snapshot.nodes = NODES[..nodes]
                .iter()
                .map(|it| (it.to_string(), gateway(&[])))
                .collect();
            let mut index = Index::new(name.into(), snapshot);
            index.compile(drop);
            index.keep_record();
            index.compile(drop);
            index
        };
        let agents = NODES[..nodes].iter().map(|name| {
            let mut index = index(name);
            for _ in 0..2 {
                let (plan, faults) = (index.compiled.plan.clone(), BTreeMap::new());
                let state = NodeState {
                    programmed: Some(Programmed {
                        plan,
                        faults,
                        ..Programmed::default()
                    }),
                    ..NodeState::empty()
                };
                index.set_local(state, gateway(&[]));
                index.is_stale = true;
                index.compile(drop);
            }
            index
        });
        let controller = index("control");
        let addresses = &controller.compiled.announcements.pools["a"].addresses;
        Self {
            agents: agents.collect(),
            addresses: addresses.iter().copied().collect(),
            controller,
            entries: BTreeMap::new(),
        }
    }

    /// What `node` knows while `owner` has every address, and the nodes in `down` are silent.
    fn view(&self, node: usize, owner: Option<(usize, u32)>, down: &[usize]) -> Ownership {
        let all = || 0..self.agents.len();
        let standbys =
            all().filter(|it| !down.contains(it) && owner.is_none_or(|owner| owner.0 != *it));
        let address = Address {
            pool: "a".into(),
            method: Method::Layer2,
            is_source: false,
            interface: None,
            owners: Vec::from_iter(owner.map(|(owner, term)| Owner {
                node: NODES[owner].into(),
                term,
                since: Timestamp::UNIX_EPOCH,
                reason: if term > 1 {
                    Cause::PeerDown
                } else {
                    Cause::Elected
                },
                is_pending: false,
                has_no_link: false,
            })),
            standbys: standbys.map(|it| NODES[it].into()).collect(),
            obstacle: None,
        };
        let peers = all().filter(|it| *it != node).map(|peer| Peer {
            address: ([10, 0, 0, peer as u8], 7950).into(),
            state: if down.contains(&peer) {
                PeerState::Down
            } else {
                PeerState::Up
            },
            member: Some(member(peer)),
            version: None,
            last_error: None,
        });
        Ownership {
            listen: "[::]:7950".parse().ok(),
            local: member(node),
            peers: peers.collect(),
            addresses: self
                .addresses
                .iter()
                .map(|it| (*it, address.clone()))
                .collect(),
            ..Ownership::default()
        }
    }

    /// The node writes its entry, and the controller reads it from JSON.
    fn report(&mut self, node: usize, ownership: Ownership) {
        self.agents[node].set_ownership(Arc::new(ownership));
        self.agents[node].compile(drop);
        let status = status(&self.agents[node], &pool_id());
        let own = serde_json::from_value::<PoolDetails>(status).unwrap().nodes;
        self.entries
            .extend(own.into_iter().map(|it| (it.name.clone(), it)));
        let stored = Details::AddressPool(PoolDetails {
            nodes: self.entries.values().cloned().collect(),
            ..PoolDetails::default()
        });
        self.controller.set_entries(&pool_id(), Some(&stored));
        assert_eq!(self.controller.compile(drop), 0);
    }

    fn report_all(&mut self, edit: impl Fn(usize, &mut Ownership)) {
        for node in 0..self.agents.len() {
            let mut view = self.view(node, Some((0, 1)), &[]);
            edit(node, &mut view);
            self.report(node, view);
        }
    }

    #[track_caller]
    fn expect(&self, id: &Id, name: &str, start: &str) {
        let found = condition(&self.controller, id, name);
        assert!(found.starts_with(start), "{name} is {found}");
    }
}

fn sourced() -> Value {
    json!({"sourceAddresses": ["10.0.0.240/29"]})
}

#[test]
fn no_order_of_writes_during_a_move_changes_a_service_and_the_pool_stays_small() {
    let mut lab = Lab::new(3, 300, sourced());
    assert_eq!(condition(&lab.controller, &web_id(), "Ready"), "");
    lab.report_all(|_, _| {});
    lab.expect(&web_id(), "Ready", "True Assigned has 198.18.0.1");
    for name in ["Announced", "Redundant", "KeepsConnections"] {
        lab.expect(&pool_id(), name, "True");
    }
    let before = status(&lab.controller, &web_id());
    let owner = |lab: &Lab| status(&lab.controller, &pool_id())["owners"][0].take();
    assert_eq!(owner(&lab)["nodes"], json!(["nat-1"]));

    // The node that is cut off writes first, and has raised its term as well.
    let steps = [
        (0, Some((0, 3)), &[1, 2][..]),
        (2, None, &[0]),
        (1, None, &[0]),
        (1, Some((1, 2)), &[0]),
        (2, Some((1, 2)), &[0]),
    ];
    for (node, owner, down) in steps {
        lab.report(node, lab.view(node, owner, down));
        assert_eq!(status(&lab.controller, &web_id()), before);
    }
    let moved = owner(&lab);
    assert_eq!(
        (&moved["nodes"], &moved["reason"]),
        (&json!(["nat-2"]), &json!("PeerDown"))
    );
    lab.expect(
        &pool_id(),
        "Redundant",
        "True Redundant each of nat-2,nat-3",
    );
    let pool = status(&lab.controller, &pool_id());
    assert_eq!(pool["usedAddresses"], 300);
    assert_eq!(pool["nodes"][1]["announced"], 300);
    assert_eq!(pool["nodes"][1]["sourceAddress"], "10.0.0.241");
    assert!(pool.to_string().len() < 20_000, "{pool}");

    // An agent that has just started takes nothing back.
    let entries = lab.entries.clone();
    let mut restarted = Lab::new(3, 300, sourced()).agents.swap_remove(1);
    let nodes = entries.values().cloned().collect();
    let stored = Details::AddressPool(PoolDetails {
        nodes,
        ..PoolDetails::default()
    });
    restarted.set_entries(&pool_id(), Some(&stored));
    restarted.set_ownership(Arc::default());
    restarted.compile(drop);
    assert_eq!(status(&restarted, &pool_id()), pool);
}

#[test]
fn an_address_that_no_node_announces_is_not_ready_and_says_why() {
    let why = || "the cause".to_owned();
    let cases = [
        (Obstacle::AddressInUse(why()), "AddressInUse", false),
        (Obstacle::NoInterface(why()), "NoInterface", false),
        (Obstacle::HookFailed(why()), "HookFailed", true),
    ];
    for (obstacle, reason, is_owned) in cases {
        let mut lab = Lab::new(2, 1, sourced());
        lab.report_all(|node, view| {
            let address = view.addresses.values_mut().next().unwrap();
            address.obstacle = (node == 0 || !is_owned).then(|| obstacle.clone());
            address.owners[0].is_pending = true;
            if !is_owned {
                (address.owners, address.standbys) = Default::default();
            }
        });
        let message = "198.18.0.1 is not announced: on nat-1, the cause";
        lab.expect(
            &web_id(),
            "Ready",
            &format!("False {reason} spec.loadBalancerIP: {message}"),
        );
        lab.expect(
            &pool_id(),
            "Announced",
            &format!("False {reason} {message}"),
        );
        let lacking = |lab: &Lab| {
            lab.controller
                .outline(&web_id(), &[])
                .unwrap()
                .addresses_on_no_node
        };
        assert_eq!(lacking(&lab), 1);

        lab.controller.take_changed();
        lab.report_all(|_, _| {});
        assert!(lab.controller.changed().contains(&web_id()));
        lab.expect(&web_id(), "Ready", "True");
        assert_eq!(lacking(&lab), 0);

        NODES
            .iter()
            .for_each(|it| lab.controller.set_node(it, None));
        lab.controller.compile(drop);
        lab.expect(&web_id(), "Ready", "False NoEligibleNode");
        assert_eq!(
            status(&lab.controller, &web_id())["loadBalancer"]["ingress"][0]["ip"],
            "198.18.0.1"
        );
    }
}

#[test]
fn the_conditions_say_what_a_failover_lacks() {
    fn alone(view: &mut Ownership) {
        view.addresses
            .values_mut()
            .for_each(|it| it.standbys.clear());
    }
    type Edit = fn(usize, &mut Ownership);
    let none: Edit = |_, _| {};
    let keyless: Edit = |_, view| {
        alone(view);
        view.listen = None;
    };
    let refused: Edit = |_, view| {
        alone(view);
        (view.peers[0].state, view.peers[0].last_error) =
            (PeerState::NoAgent, Some("wrong key".into()));
    };
    let cordoned: Edit = |_, view| view.local.drain = Some(Drain::Cordon);
    let source_taken: Edit = |_, view| {
        let mut source = view.addresses.values().next().unwrap().clone();
        source.obstacle = Some(Obstacle::AddressInUse("a host has it".into()));
        view.addresses.insert(ip("10.0.0.241"), source);
    };
    let one = json!({"sourceAddresses": ["10.0.0.240"]});
    #[rustfmt::skip]
    let cases = [
        (2, json!({}), none, "KeepsConnections", "False NoSourceAddresses spec.sourceAddresses: has no IPv4"),
        (2, one, none, "KeepsConnections", "False TooFewSourceAddresses spec.sourceAddresses: has 1 IPv4 for 2"),
        (2, sourced(), source_taken, "KeepsConnections", "False AddressInUse spec.sourceAddresses: 10.0.0.241"),
        (1, sourced(), none, "KeepsConnections", "False NotRedundant"),
        (1, sourced(), none, "Redundant", "False SingleNode only nat-1"),
        (1, sourced(), cordoned, "Redundant", "False DrainBlocked nat-1 is cordoned"),
        (2, sourced(), keyless, "Redundant", "False NoPeerKey"),
        (2, sourced(), refused, "Redundant", "False PeerError on nat-1, peer nat-2: wrong key"),
    ];
    for (nodes, spec, edit, name, expected) in cases {
        let mut lab = Lab::new(nodes, 1, spec);
        lab.report_all(edit);
        lab.expect(&pool_id(), name, expected);
        lab.expect(&web_id(), "Ready", "True");
    }
}

#[test]
fn from_files_one_node_shows_its_peers_and_its_sessions() {
    let mut lab = Lab::new(3, 1, json!({"announce": "BGP"}));
    let (peer, mut view) = (
        Kind::BgpPeer.id(Key::new("", "tor")),
        lab.view(0, Some((1, 1)), &[2]),
    );
    let session = BgpSession {
        session: "Active".into(),
        last_error: Some("refused".into()),
        ..BgpSession::default()
    };
    view.bgp.insert("tor".into(), session);
    let mut agent = lab.agents.swap_remove(0);
    NODES[1..].iter().for_each(|it| agent.set_node(it, None));
    agent.speak_for_peers();
    agent.set_ownership(Arc::new(view));
    agent.compile(drop);
    let pool = status(&agent, &pool_id());
    let states = pool["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["state"]);
    assert!(states.eq(["Unavailable", "Active", "Down"]), "{pool}");
    assert_eq!(pool["owners"][0]["nodes"], json!(["nat-2"]));
    assert!(condition(&agent, &web_id(), "Ready").starts_with("True"));
    assert_eq!(status(&agent, &peer)["nodes"][0]["lastError"], "refused");
    assert!(condition(&agent, &peer, "Established").starts_with("False SessionDown on nat-1"));
}

#[test]
fn a_public_address_is_shown_and_read_back_whatever_the_pool_then_says() {
    let tunnel =
        json!({"protocol": "tcp", "portOrAlias": "db", "upstream": {"url": "tcp://web:80"}});
    let objects = [
        pool(
            "a",
            json!({"addresses": [V4], "externalAddresses": {V4: "198.51.100.1"}}),
        ),
        balancer("web", &["IPv4"]),
        object("TCPEndpoint", "db", json!({"alias": "db", "port": 5432})),
        object("Tunnel", "db", tunnel),
        mapping("own", &[V4], &[81]),
        mapping("public", &["198.51.100.1"], &[82]),
    ];
    let mut index = Index::new("control".into(), site(&objects));
    while index.is_stale() {
        index.compile(drop);
        index.keep_record();
    }
    assert!(problem(&index.compiled, "public").ends_with("write 203.0.113.10"));
    #[rustfmt::skip]
    let cases = [
        (Kind::Service, "web", "/loadBalancer/ingress/0/ip", "198.51.100.1"),
        (Kind::TcpEndpoint, "db", "/host", "198.51.100.1"),
        (Kind::Tunnel, "db", "/url", "tcp://198.51.100.1:5432"),
        (Kind::Mapping, "own", "/summary/addresses", "198.51.100.1"),
    ];
    for (kind, name, path, expected) in cases {
        let id = kind.id(Key::new("default", name));
        let status = status(&index, &id);
        assert_eq!(status.pointer(path).unwrap(), expected);
        let read = Object::read(kind, &json!({"status": status}));
        assert_eq!(read.recorded, index.outcomes()[&id].record(), "{id}");
        assert_eq!(read.recorded[0].address, ip(V4));
    }
}

#[test]
fn a_pool_without_announce_has_no_more_status_than_its_usage() {
    let plain = object("AddressPool", "a", json!({"addresses": [V4]}));
    let mut index = Index::new("control".into(), site(&[plain]));
    index.compile(drop);
    let status = status(&index, &pool_id());
    let mut fields: Vec<_> = status.as_object().unwrap().keys().collect();
    fields.sort();
    assert_eq!(
        fields,
        [
            "addresses",
            "conditions",
            "namespaces",
            "ports",
            "usedPorts"
        ]
    );
    assert_eq!(status["conditions"].as_array().unwrap().len(), 1);
}

fn only(view: &mut Ownership) -> &mut Address {
    view.addresses.values_mut().next().unwrap()
}

#[test]
fn only_the_first_call_of_a_hook_shows_on_objects() {
    let mut lab = Lab::new(2, 1, json!({"announce": "Hook"}));
    lab.report_all(|_, view| only(view).owners[0].is_pending = true);
    assert_eq!(condition(&lab.controller, &web_id(), "Ready"), "");
    lab.report_all(|_, _| {});
    lab.expect(&web_id(), "Ready", "True");
    let before = status(&lab.controller, &web_id());

    let failure = || Obstacle::HookFailed("the cause".into());
    lab.report_all(|node, view| only(view).obstacle = (node == 0).then(failure));
    lab.expect(&pool_id(), "Announced", "False HookFailed on nat-1");
    assert_eq!(status(&lab.controller, &web_id()), before);

    // The last node takes over.
    lab.entries.remove("nat-1");
    let mut view = lab.view(1, Some((1, 2)), &[0]);
    only(&mut view).owners[0].is_pending = true;
    lab.report(1, view.clone());
    assert_eq!(status(&lab.controller, &web_id()), before);
    only(&mut view).obstacle = Some(failure());
    lab.report(1, view);
    lab.expect(&web_id(), "Ready", "False HookFailed");
}

#[test]
fn an_owner_without_a_link_announces_nothing_unless_a_standby_is_taking_over() {
    for (nodes, expected) in [(1, "False NotAnnounced"), (2, "True")] {
        let mut lab = Lab::new(nodes, 1, sourced());
        lab.report_all(|_, _| {});
        lab.report_all(|_, view| only(view).owners[0].has_no_link = true);
        lab.expect(&web_id(), "Ready", expected);
    }
}

/// The status of a Mapping on the first address, given each node's reason. Each has three flows.
fn mapping_status(more: Value, reasons: [&str; 2]) -> Value {
    let mut lab = Lab::new(2, 1, more);
    lab.report_all(|_, _| {});
    let id = Kind::Mapping.id(Key::new("default", "a"));
    let mut loaded = snapshot(&[mapping("a", &["198.18.0.1"], &[81])]);
    record(&mut loaded, "a", 81);
    let mut object = loaded.objects.remove(&id).unwrap();
    object.recorded[0].address = lab.addresses[0];
    let entries = [0, 1].map(|node| {
        let mut entry = NodeStatus {
            name: NODES[node].into(),
            reason: reasons[node].into(),
            observed_generation: object.generation,
            ..NodeStatus::default()
        };
        entry.counters.flows_active = 3;
        entry
    });
    lab.controller.set_object(id.clone(), Some(object));
    lab.controller.compile(drop);
    let described = lab
        .controller
        .describe(&id, &entries, &[], Timestamp::UNIX_EPOCH);
    json!(described.unwrap().status)
}

#[test]
fn ready_is_the_owners_word_and_not_a_standbys() {
    for reasons in [["Unservable", "Programmed"], ["Programmed", "Unservable"]] {
        let status = mapping_status(sourced(), reasons);
        assert_eq!(status["conditions"][0]["reason"], reasons[0], "{status}");
    }
}

#[test]
fn flows_are_summed_unless_the_nodes_copy_them() {
    for (more, expected) in [(json!({}), 6), (sourced(), 3)] {
        let status = mapping_status(more, ["Programmed"; 2]);
        assert_eq!(status["counters"]["flowsActive"], expected);
    }
}
