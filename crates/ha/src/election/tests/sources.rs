//! Source addresses, while the pods hear a node that has lost its peers or its clients.

use std::net::IpAddr;

use smartnat_core::floating::Method::{Bgp, Layer2};

use super::network::{Network, TICKS_PER_SECOND, pool, source, targets};
use super::{assert_converged, started};
use crate::election::targets::Link;

#[test]
fn nodes_that_share_a_link_and_cannot_talk_leave_each_other_their_source_addresses() {
    for (seed, method, nodes) in [(13, Layer2, 2), (14, Layer2, 3), (15, Bgp, 4)] {
        let mut network = started(seed, method, nodes);
        let sources = |network: &Network| {
            let owner = |it| (network.owners(it), network.router.get(&it).copied());
            (0..4).map(source).map(owner).collect::<Vec<_>>()
        };
        let before = sources(&network);
        network.nodes[0].is_firewalled = true;
        network.run(20);
        for _ in 0..15 * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(sources(&network), before);
        }
        network.nodes[0].is_firewalled = false;
        network.run(5);
        assert_converged(&network, "when they can again");
    }
}

#[test]
fn a_node_that_has_lost_its_clients_and_its_peers_gives_way_on_the_pods_link() {
    // A link can be dead for a while before its carrier or its BGP session goes.
    for (seed, method, silent_seconds) in [(16, Layer2, 0), (17, Layer2, 10), (18, Bgp, 10)] {
        let mut network = started(seed, method, 2);
        let homes = [0, 1].map(|node| home_of(&network, node));
        network.nodes[0].is_firewalled = true;
        network.run(silent_seconds);
        network.nodes[0].has_no_link = true;
        network.run(5);
        for home in homes {
            assert_eq!((network.owners(home), network.router[&home]), (vec![1], 1));
        }
        (network.nodes[0].has_no_link, network.nodes[0].is_firewalled) = (false, false);
        network.run(5);
        assert_converged(&network, "once it has its link");
    }
}

#[test]
fn an_agent_that_starts_without_a_session_keeps_its_source_address_until_a_peer_has_it() {
    let mut network = started(21, Bgp, 2);
    let home = home_of(&network, 0);
    network.nodes[0].has_no_link = true;
    network.start(0);
    for _ in 0..3 * TICKS_PER_SECOND {
        assert_ne!(network.owners(home), [0; 0]);
        network.tick();
    }
    assert_eq!(network.owners(home), [1]);
}

#[test]
fn a_node_that_only_the_pods_hear_draws_its_replies_back() {
    for (seed, sources) in [(19, 4), (20, 1)] {
        let mut network = Network::new(seed, Layer2, 2, (2, sources));
        (0..2).for_each(|node| network.start(node));
        network.run(6);
        // With one source address, only one node has a home.
        let node = (0..sources).find_map(|it| network.owners(source(it)).pop());
        let node = node.unwrap();
        let home = home_of(&network, node);
        network.nodes[node].is_isolated = true;
        network.run(6);
        assert_eq!(network.owners(home), [0, 1]);
        for _ in 0..10 * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(network.router[&home], node, "with {sources} sources");
        }
    }
}

#[test]
fn nodes_that_cannot_talk_settle_who_adopts_a_dead_nodes_source_address() {
    for seed in 0..20 {
        let mut network = started(seed, Layer2, 3);
        let home = home_of(&network, 0);
        network.power_off(0);
        network.nodes[1].is_firewalled = true;
        network.run(15);
        let owners = network.owners(home);
        assert_eq!(owners.len(), 1, "with the seed {seed}");
        for _ in 0..10 * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(network.owners(home), owners, "with the seed {seed}");
        }
    }
}

#[test]
fn a_source_address_needs_a_bgp_session_unless_a_layer_2_pool_shares_it() {
    let link = |pools: &[_]| targets(pools, Link::Down)[&source(0)].link;
    let (bgp, layer2) = (pool(Bgp, 0..1, 1), pool(Layer2, 1..2, 1));
    assert_eq!(link(&[("a", bgp.clone())]), Link::Down);
    assert_eq!(link(&[("a", bgp.clone()), ("b", layer2.clone())]), Link::Up);
    assert_eq!(link(&[("a", layer2), ("b", bgp)]), Link::Up);
}

fn home_of(network: &Network, node: usize) -> IpAddr {
    let report = &network.nodes[node].agent.as_ref().unwrap().report;
    *report.member.source_addresses.first().unwrap()
}
