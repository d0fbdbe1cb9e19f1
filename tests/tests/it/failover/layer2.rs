//! Nodes that die, return, or lose sight of each other.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use smartnat_tests::*;

use super::checks::*;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn streams_live_while_three_nodes_fail_in_turn_in_xdp() {
    let mut lab = start(Layout::nodes(3).mode(Mode::Xdp));
    settle_on_the_wire(&lab);
    assert_new_flows_use_the_owners_source(&lab);
    let traffic = lab.traffic(STREAMS);

    type Fault = fn(&mut FailoverLab, usize);
    let faults: [(Fault, Fault, _); 3] = [
        (FailoverLab::cut, FailoverLab::heal, V4),
        (FailoverLab::unplug, FailoverLab::heal, V6),
        (FailoverLab::power_off, FailoverLab::power_on, V4),
    ];
    for (fail, repair, family) in faults {
        let owner = lab.owner(family.public);
        let (addresses, sources) = (addresses_of(&lab, owner), lab.sources(owner));
        fail(&mut lab, owner);
        for address in addresses {
            wait_for_move(&lab, address, owner, "PeerDown");
        }
        traffic.wait_for_progress("without the owner");
        repair(&mut lab, owner);
        settle_on_the_wire(&lab);
        assert_eq!(lab.sources(owner), sources);
        traffic.wait_for_progress("after its return");
    }
    finish(traffic);
    assert_new_flows_use_the_owners_source(&lab);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_node_that_returns_empty_takes_nothing_until_it_has_the_flows() {
    let mut lab = start(Layout::nodes(2).one_nic());
    let traffic = lab.traffic(STREAMS);
    let first = lab.owner(V4.public);
    let (second, home) = (1 - first, lab.sources(first));
    lab.power_off(first);
    lab.settle();
    let taken = claims(&lab, second);

    // Its probes pass, so it knows that it is not alone.
    lab.boot(first);
    lab.nodes[first].netns.nft(
        "table inet unsynced { chain input {
            type filter hook input priority 0; tcp sport 7950 drop; tcp dport 7950 drop
        }; }",
    );
    traffic.loses_nothing("the start of a node with no flows", || {
        lab.nodes[first].agent.restart();
        wait_for_state(&lab, first, second, "Restarting");
        for &address in taken.keys() {
            assert_eq!(lab.answering(address), [second], "{address}");
        }
        assert_eq!(lab.view(first)["local"]["synced"], false);
    });
    traffic.loses_nothing("the return of its source addresses", || {
        lab.nodes[first].netns.nft("delete table inet unsynced");
        eventually_eq("the answer", [first], || lab.answering(home[0]));
        assert!(lab.flows(first, "streams") >= STREAMS as u64);
        settle_on_the_wire(&lab);
    });
    let public = |lab: &FailoverLab| PUBLIC.map(|it| claims(lab, second)[&it].clone());
    assert_eq!(public(&lab), PUBLIC.map(|it| taken[&it].clone()));

    // The streams left from the source address that it has back, so their replies pass through it.
    lab.reboot(second);
    lab.settle();
    finish(traffic);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_standbys_reboot_disturbs_nothing_and_a_partition_heals_to_one_owner() {
    let mut lab = start(Layout::nodes(2));
    let (owner, standby) = (0, 1);
    lab.drain(standby);
    for address in PUBLIC {
        eventually_eq("the owner", owner, || lab.owner(address));
    }
    lab.undrain(standby);
    settle_on_the_wire(&lab);
    let traffic = lab.traffic(STREAMS);
    let public = |lab: &FailoverLab| PUBLIC.map(|it| claims(lab, owner)[&it].clone());
    let before = public(&lab);
    traffic.loses_nothing("a standby's reboot", || {
        lab.power_off(standby);
        lab.settle();
        lab.power_on(standby);
        lab.settle();
    });
    assert_eq!(public(&lab), before);

    lab.partition(owner);
    for address in PUBLIC {
        wait_for_move(&lab, address, owner, "PeerDown");
        eventually_eq("who answers", [0, 1], || lab.answering(address));
    }
    traffic.wait_for_progress("with two owners");
    // The router has last heard the node with the lower term, which is going to lose.
    let loser = lab.layout.mac(Segment::Outside, owner);
    let loser = loser.map(|byte| format!("{byte:02x}")).join(":");
    for address in PUBLIC {
        lab.router.ip(&format!(
            "neighbour replace {address} lladdr {loser} dev eth0 nud reachable"
        ));
    }
    let listener = lab.listen(Segment::Outside);
    lab.heal(owner);
    settle_on_the_wire(&lab);
    assert_eq!(PUBLIC.map(|it| lab.owner(it)), [standby; 2]);
    wait_for_announcements(&lab, &listener);
    finish(traffic);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn connections_outlast_the_switch() {
    take_the_switch_away(Duration::ZERO);
}

#[test]
#[ignore = "needs root and time; run cargo xtask test --long"]
fn connections_outlast_a_minute_without_the_switch() {
    take_the_switch_away(Duration::from_secs(60));
}

fn take_the_switch_away(time: Duration) {
    let mut lab = start(Layout::nodes(2));
    let _servers = lab.ends.serve(Traffic::STREAM_PORT);
    let streams = hold_connections(&lab);
    lab.wait_for_flows("streams", streams.len());
    (0..2).for_each(|node| lab.unplug(node));
    (0..2).for_each(|node| wait_for_state(&lab, node, 1 - node, "Down"));
    thread::sleep(time);

    let listener = lab.listen(Segment::Outside);
    (0..2).for_each(|node| lab.heal(node));
    settle_on_the_wire(&lab);
    wait_for_announcements(&lab, &listener);
    for stream in streams {
        stream.echo(b"still here").unwrap();
    }
    wait_until_served(&lab, Traffic::STREAM_PORT);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn without_source_addresses_the_address_moves_and_its_connections_are_reset() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    let mut pool = FailoverLab::pool("Layer2");
    let spec = pool["spec"].as_object_mut().unwrap();
    spec.remove("sourceAddresses");
    lab.configure(&pool, &Traffic::apps());
    lab.start_from_files();
    let servers = lab.ends.serve(Traffic::STREAM_PORT);
    for family in FAMILIES {
        let owner = lab.owner(family.public);
        let client = lab.ends.from(family.allowed);
        let client = client.timeout(Duration::from_secs(30));
        let stream = client.tcp((family.public, Traffic::STREAM_PORT)).unwrap();
        stream.echo(b"before").unwrap();
        let own = lab.layout.node(Segment::Inside, family, owner);
        assert_eq!(last_source(&servers, &stream.pod), own);

        lab.cut(owner);
        wait_for_move(&lab, family.public, owner, "PeerDown");
        let error = stream.echo(b"after").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{error}");
        wait_until_served(&lab, Traffic::STREAM_PORT);
        lab.heal(owner);
        settle_on_the_wire(&lab);
    }
}

fn hold_connections(lab: &FailoverLab) -> [Stream; 2] {
    FAMILIES.map(|family| {
        let client = lab.ends.from(family.allowed);
        let client = client.timeout(Duration::from_secs(30));
        let stream = client.tcp((family.public, Traffic::STREAM_PORT)).unwrap();
        stream.echo(b"hello").unwrap();
        stream
    })
}

#[track_caller]
fn assert_new_flows_use_the_owners_source(lab: &FailoverLab) {
    let servers = lab.ends.serve(Traffic::SHORT_PORT);
    for (family, protocol) in Gateway::kinds() {
        let server = (family.public, Traffic::SHORT_PORT);
        let pod = lab.ends.ask(protocol, family.allowed, server).unwrap();
        let (source, sources) = (
            last_source(&servers, &pod),
            lab.sources(lab.owner(server.0)),
        );
        assert!(sources.contains(&source), "{source} is not in {sources:?}");
    }
}

fn last_source(servers: &[Echo; 2], pod: &str) -> std::net::IpAddr {
    let index = Lab::POD_NAMES.iter().position(|name| *name == pod);
    servers[index.unwrap()].last_peer().unwrap().ip()
}

/// Waits until the last announcement of each public address is its owner's, and the router follows it.
#[track_caller]
fn wait_for_announcements(lab: &FailoverLab, listener: &Listener) {
    let mut heard = Vec::new();
    for address in PUBLIC {
        let owner = lab.owner(address);
        let mac = lab.layout.mac(Segment::Outside, owner);
        eventually_eq("the last announcement", Some(mac), || {
            heard.extend(listener.announcements());
            heard.iter().rfind(|it| it.0 == address).map(|it| it.1)
        });
        eventually_eq("the router's entry", Some(owner), || lab.next_hop(address));
    }
}
