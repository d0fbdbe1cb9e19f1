//! The doubles themselves: a peer that gets nothing proves little unless they enforce a policy.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use smartnat_tests::Protocol::{self, Tcp};
use smartnat_tests::{Dialect, Echo, Headscale, Netns, Owner, Peer, eventually};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn peers_reach_only_what_the_policy_grants() {
    let (hub, headscale) = start();
    let grant = |grants: Value| {
        let policy = json!({"tagOwners": {"tag:db": []}, "grants": grants});
        headscale.state().set_policy(&policy.to_string()).unwrap();
    };
    let to_db = |user, ip| json!({"src": [user], "dst": ["tag:db"], "ip": [ip]});
    grant(json!([to_db("alice@", "80"), to_db("bob@", "tcp:81")]));
    let db = join(&hub, 1, &headscale, Owner::Tags(&["tag:db"]));
    let alice = join(&hub, 2, &headscale, Owner::User("alice"));
    let bob = join(&hub, 3, &headscale, Owner::User("bob"));
    let _servers = [80, 81].map(|port| Echo::start(&db.netns, "db", port));
    let at_alice = Echo::start(&alice.netns, "alice", 80);
    let at = |port| db.addresses.map(|it| SocketAddr::new(it, port));
    let reaches = |peer: &Peer, protocol, port| {
        for server in at(port) {
            eventually("it answers", || peer.toward(server).ask(protocol, server));
        }
    };
    let is_denied = |peer: &Peer, protocol, server: SocketAddr| {
        peer.toward(server).is_ignored(protocol, server)
    };

    reaches(&bob, Tcp, 81);
    for protocol in Protocol::ALL {
        reaches(&alice, protocol, 80);
        assert!(is_denied(&alice, protocol, at(81)[0]));
        assert!(is_denied(&bob, protocol, at(80)[1]));
    }
    assert!(is_denied(&db, Tcp, (alice.addresses[0], 80).into()));
    assert_eq!(at_alice.peers(), []);
    assert_eq!(headscale.state().netmap(alice.id).peers.len(), 1);

    grant(json!([to_db("autogroup:member", "tcp:81")]));
    alice.sync();
    assert!(is_denied(&alice, Tcp, at(80)[0]));
    reaches(&alice, Tcp, 81);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_policy_is_refused_for_what_headscale_refuses() {
    let (_hub, headscale) = start();
    let mut state = headscale.state();
    state.users.extend(["twin".into(), "twin".into()]);
    let grant = |src, dst, ip| json!({"grants": [{"src": [src], "dst": [dst], "ip": [ip]}]});
    for policy in [
        grant("group:none", "*", "*"),
        grant("*", "tag:none", "*"),
        grant("alice", "*", "*"),
        grant("svc:web", "*", "*"),
        grant("autogroup:admin", "*", "*"),
        grant("autogroup:self", "*", "*"),
        grant("*", "0.0.0.0/0", "*"),
        grant("*", "*", "TCP:80"),
        grant("*", "*", "tcp:0"),
        json!({"tagOwners": {"tag:1": []}}),
        json!({"tagOwners": {"tag:a": ["autogroup:member"]}}),
        json!({"tagOwners": {"tag:a": ["twin@"]}}),
        json!({"tagOwners": {"tag:a": ["tag:none"]}}),
        json!({"autoApprovers": {"routes": {"10.0.0.0/8": ["tag:none"]}}}),
    ] {
        assert!(state.check_policy(&policy.to_string()).is_err(), "{policy}");
    }
    assert!(state.check_policy(r#"{"acls": [], "acls": []}"#).is_err());
    for source in ["nobody@", "twin@", "10.0.0.1", "autogroup:tagged"] {
        let policy = grant(source, "fd00::/8", "udp:53,5000-5009");
        state.check_policy(&policy.to_string()).unwrap();
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_machine_keeps_its_node_and_its_approved_routes() {
    let (_hub, headscale) = start();
    let mut state = headscale.state();
    let approvers = json!({"routes": {"10.0.0.0/8": ["tag:a"]}});
    let policy = json!({"tagOwners": {"tag:a": []}, "autoApprovers": approvers});
    state.set_policy(&policy.to_string()).unwrap();
    state.add_node("gw", Owner::User("admin"), &[]);
    let key = state.create_auth_key(&["tag:a"]);
    let first = state.register_machine(&key, "gw", "one").unwrap();
    assert_eq!([first.name, first.given_name], ["gw", "gw-1"]);
    assert!(state.register_machine(&key, "gw", "another").is_err());
    state.advertise(first.id, &["10.1.0.0/16", "192.0.2.0/24"]);

    state.auth_keys[0].expire();
    let again = state.register_machine(&key, "gw", "one").unwrap();
    assert_eq!((again.id, again.addresses), (first.id, first.addresses));
    assert_eq!(again.approved, ["10.1.0.0/16".parse().unwrap()]);
}

fn start() -> (Netns, Headscale) {
    let hub = Netns::new();
    hub.forward();
    hub.ip("address add 10.77.0.1/32 dev lo");
    let headscale = Headscale::start_in(&hub, Dialect::Rpc);
    (hub, headscale)
}

fn join(hub: &Netns, link: u8, headscale: &Headscale, owner: Owner) -> Peer {
    let (netns, name) = (Netns::new(), format!("peer{link}"));
    let [gateway, address] = [1, 2].map(|host| IpAddr::from([10, 77, link, host]));
    hub.veth(&name, &netns, "eth0");
    hub.add_address(&name, gateway, 24);
    netns.add_address("eth0", address, 24);
    netns.ip(&format!("route add 10.77.0.0/16 via {gateway}"));
    Peer::join_from(&netns, address, headscale, &name, owner)
}
