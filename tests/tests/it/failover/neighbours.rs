//! Other NICs, other hosts, and the software that manages a node's network.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::json;
use smartnat_tests::*;

use super::checks::*;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn one_nic_answers_and_the_address_leaves_a_node_that_loses_either_side() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    for (index, node) in lab.nodes.iter().enumerate() {
        for (device, host) in [("dead0", 100 + index), ("spare0", 110 + index)] {
            let port = format!("{device}-{index}");
            lab.plug(&node.netns, device, Segment::Outside, &port);
            node.netns.wait_for_link(device);
            node.netns.ip(&format!(
                "address add 203.0.113.{host}/24 dev {device} metric 500
                address add 2001:db8::{host}/64 dev {device} metric 500"
            ));
        }
        lab.switch.ip(&format!("link set dead0-{index} down"));
    }
    lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
    lab.start_from_files();
    let traffic = lab.traffic(STREAMS);
    let assert_one_answer = || {
        for address in PUBLIC {
            let owner = lab.owner(address);
            let device = lab.view(owner)["addresses"][address.to_string()]["interface"].take();
            let mac = lab.nodes[owner].netns.mac(device.as_str().unwrap());
            eventually_eq("the answers", [mac], || lab.solicit(address, None));
        }
    };
    assert_one_answer();

    let owner = lab.owner(V4.public);
    let port = lab.layout.port(Segment::Outside, owner);
    lab.switch.ip(&format!(
        "link set spare0-{owner} down\nlink set {port} down"
    ));
    wait_for_move(&lab, V4.public, owner, "Released");
    eventually_eq("the owner", 1 - owner, || lab.owner(V6.public));
    assert_one_answer();
    traffic.wait_for_progress("without the owner's outer links");
    lab.heal(owner);
    lab.settle();

    // The peers are on the inner link too, so this node hears of no successor.
    let port = lab.layout.port(Segment::Inside, 1 - owner);
    lab.switch.ip(&format!("link set {port} down"));
    for address in PUBLIC {
        eventually_eq("who answers", [owner], || lab.answering(address));
    }
    finish(traffic);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn no_interface_has_an_address_and_a_snooping_switch_finds_it_after_a_reload() {
    let mut lab = FailoverLab::new(Layout::nodes(2));
    // The querier needs an address. Its times are in hundredths of a second.
    lab.switch.sysctl("net.ipv6.conf.outside.disable_ipv6", "0");
    lab.switch.wait_for_link("outside");
    lab.switch.ip(
        "link set outside type bridge mcast_query_interval 100 mcast_startup_query_interval 100 \
         mcast_query_response_interval 20\nlink set outside type bridge mcast_querier 1",
    );
    lab.configure(&FailoverLab::pool("Layer2"), &Traffic::apps());
    lab.start_from_files();
    let router = Tap::listening(&lab.router, Lab::PEER);
    eventually_eq("that others hear a solicitation", false, || {
        let asker = lab.bystander.mac(Lab::OUTSIDE);
        lab.answering(V6.public);
        let heard = router.received_within(Duration::ZERO);
        let group = [0x33, 0x33, 0xff, 0, 0, 0x10];
        (heard.iter()).any(|frame| frame.starts_with(&[group, asker].concat()))
    });
    drop(router);
    settle_on_the_wire(&lab);
    let traffic = lab.traffic(STREAMS);

    // A CNI takes the node's address from an interface, or from the route to some host.
    for node in &lab.nodes {
        let seen = node.netns.ip(&format!(
            "address\nroute get {}\nroute get {}\nroute get {}\nroute get {}",
            V4.allowed, V6.allowed, V4.pods[0], V6.pods[0]
        ));
        let words: Vec<_> = seen.split([' ', '/', '\n']).collect();
        let owned = claims(&lab, 0).into_keys().map(|it| it.to_string());
        for word in owned.chain(["dadfailed".to_owned()]) {
            assert!(!words.contains(&word.as_str()), "{word} in {seen}");
        }
    }

    // A network manager removes what it did not configure, and here its own settings too.
    for (index, node) in lab.nodes.iter().enumerate() {
        let routes = || {
            let shown = node.netns.ip("route show dev lo");
            shown + &node.netns.run("ip -6 route show dev lo")
        };
        let before = routes();
        node.netns.run("ip -6 route flush dev lo");
        node.netns.ip(&format!(
            "route flush dev lo\naddress flush dev ext0 scope global
            address flush dev ext0 to ff00::/8\naddress flush dev int0 to ff00::/8\n{}",
            lab.network_settings(index)
        ));
        eventually_eq("the routes", before, routes);
    }
    settle_on_the_wire(&lab);
    finish(traffic);

    // A port that rejoins the bridge has no groups, until the node's kernel answers a query.
    let owner = lab.owner(V6.public);
    lab.nodes.iter_mut().for_each(|node| node.agent.kill());
    lab.cut(owner);
    lab.heal(owner);
    eventually_eq("who answers", [owner], || lab.answering(V6.public));
    let mac = lab.layout.mac(Segment::Outside, owner);
    assert_eq!(lab.solicit(V6.public, Some(mac)), [mac]);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_address_of_another_host_or_of_a_node_is_in_use_and_left_alone() {
    const PORT: u16 = 2222;
    let mut lab = FailoverLab::new(Layout::nodes(2));
    let foreign = FAMILIES.map(|family| family.other_public);
    let own = FAMILIES.map(|family| lab.layout.node(Segment::Outside, family, 0));
    for (family, length) in [(V4, 24), (V6, 64)] {
        (lab.bystander).add_address(Lab::OUTSIDE, family.other_public, length);
        let router = lab.layout.router(family);
        lab.bystander.ip(&format!("route add default via {router}"));
    }
    let _hosts = [
        Echo::start(&lab.bystander, "host", Traffic::STREAM_PORT),
        Echo::start(&lab.nodes[0].netns, "node", PORT),
    ];
    let _servers = lab.ends.serve(Traffic::STREAM_PORT);
    let mut pool = FailoverLab::pool("Layer2");
    let all: Vec<IpAddr> = [PUBLIC, foreign, own].concat();
    pool["spec"]["addresses"] = json!(all);
    let apps = [("free", PUBLIC), ("foreign", foreign), ("own", own)].map(|(name, addresses)| {
        let app = App::new(name).addresses(addresses);
        app.ports(Traffic::STREAM_PORT, Traffic::STREAM_PORT)
    });
    lab.configure(&pool, &apps);
    let listener = lab.listen(Segment::Outside);
    lab.start_from_files();
    wait_until_served(&lab, Traffic::STREAM_PORT);

    let hosts = [
        (foreign, &lab.bystander, "host", Traffic::STREAM_PORT),
        (own, &lab.nodes[0].netns, "node", PORT),
    ];
    for (addresses, host, name, port) in hosts {
        for (address, family) in addresses.into_iter().zip(FAMILIES) {
            // A node refuses the whole object that names one of its own addresses.
            for node in (0..2).filter(|&node| node == 1 || addresses == foreign) {
                let entry = || lab.view(node)["addresses"][address.to_string()].take();
                eventually_eq("the obstacle", "AddressInUse", || {
                    entry()["obstacle"]["reason"].take()
                });
                assert_eq!(entry()["owners"], json!([]));
            }
            let answers = lab.solicit(address, None);
            assert!(answers.iter().all(|it| *it == host.mac(Lab::OUTSIDE)));
            let answer = lab.ends.ask(Protocol::Tcp, family.allowed, (address, port));
            assert_eq!(answer.unwrap(), name, "{address}");
        }
    }
    for (node, object) in [(0, "own"), (0, "foreign"), (1, "own"), (1, "foreign")] {
        eventually_eq("the object's reason", "AddressInUse", || {
            lab.nodes[node].agent.status_of(object)["conditions"][0]["reason"].clone()
        });
    }
    let heard = listener.announcements();
    assert!(heard.iter().all(|it| PUBLIC.contains(&it.0)), "{heard:?}");

    lab.bystander.ip(&format!(
        "address delete {}/24 dev ext0\naddress delete {}/64 dev ext0",
        foreign[0], foreign[1]
    ));
    for (address, family) in foreign.into_iter().zip(FAMILIES) {
        lab.owner(address);
        let client = lab.ends.from(family.allowed);
        eventually("a pod answers at the freed address", || {
            client.ask(Protocol::Tcp, (address, Traffic::STREAM_PORT))
        });
    }
}
