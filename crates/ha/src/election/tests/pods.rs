//! An address prefers a node that has its objects' pods.

use smartnat_core::floating::Method::{Bgp, Hook, Layer2};
use smartnat_core::ownership::Cause;
use smartnat_core::report::Programmed;

use super::network::{Network, TICKS_PER_SECOND, public};
use super::started;

/// Only these nodes have a pod for the first address.
fn put_pods(network: &mut Network, nodes: &[usize]) {
    for (index, node) in network.nodes.iter_mut().enumerate() {
        let missing = (!nodes.contains(&index)).then_some((public(0), 1));
        node.missing_pods = Some(missing.into_iter().collect());
    }
}

/// Runs for some seconds, in which the first address is always announced.
fn run_announced(network: &mut Network) -> Vec<usize> {
    for _ in 0..3 * TICKS_PER_SECOND {
        network.tick();
        assert!(!network.owners(public(0)).is_empty());
    }
    network.owners(public(0))
}

#[test]
fn an_address_follows_the_last_pod_and_no_other_moves() {
    for seed in 0..10 {
        let mut network = started(seed, Layer2, 3);
        network.delay = seed as u32 % 3;
        let others = |network: &Network| [1, 2, 3].map(|it| network.owners(public(it)));
        let (first, before) = (network.owners(public(0))[0], others(&network));
        let (second, third) = ((first + 1) % 3, (first + 2) % 3);
        for (pods, owner) in [
            (&[first, second][..], first),
            (&[], first),
            (&[third], third),
            (&[first, second, third], third),
            (&[second], second),
        ] {
            put_pods(&mut network, pods);
            assert_eq!(run_announced(&mut network), [owner], "{pods:?}");
            assert_eq!(network.router[&public(0)], owner);
        }
        let report = &network.nodes[second].agent.as_ref().unwrap().report;
        assert_eq!(report.advert(public(0)).claim.unwrap().cause, Cause::HasPod);
        assert_eq!(others(&network), before);
    }
}

#[test]
fn a_dead_owners_address_goes_to_a_node_with_a_pod() {
    for (method, step) in [(Layer2, 1), (Layer2, 2), (Hook, 1), (Hook, 2)] {
        let mut network = started(1, method, 3);
        let owner = network.owners(public(0))[0];
        let heir = (owner + step) % 3;
        put_pods(&mut network, &[owner, heir]);
        network.run(1);
        network.power_off(owner);
        network.run(3);
        assert_eq!(network.owners(public(0)), [heir], "{method:?}");
    }
}

#[test]
fn a_hook_pool_stays_where_it_is() {
    let mut network = started(1, Hook, 2);
    let owner = network.owners(public(0));
    put_pods(&mut network, &[1 - owner[0]]);
    assert_eq!(run_announced(&mut network), owner);
}

#[test]
fn a_whole_hook_pool_leaves_a_node_without_an_edge_if_another_has_one() {
    let mut network = started(1, Hook, 2);
    let first = network.owners(public(0))[0];
    for (without, owner) in [
        (&[0, 1][..], first),
        (&[first], 1 - first),
        (&[], 1 - first),
    ] {
        for (index, node) in network.nodes.iter_mut().enumerate() {
            let missing = (without.contains(&index)).then_some((public(1), Programmed::NO_EDGE));
            node.missing_pods = Some(missing.into_iter().collect());
        }
        assert_eq!(run_announced(&mut network), [owner], "{without:?}");
        assert_eq!(network.owners(public(1)), [owner]);
    }
}

#[test]
fn under_bgp_the_nodes_with_pods_announce_and_a_restart_changes_nothing() {
    let mut network = started(1, Bgp, 3);
    for (pods, owners) in [(&[][..], &[0, 1, 2][..]), (&[1, 2], &[1, 2]), (&[0], &[0])] {
        put_pods(&mut network, pods);
        assert_eq!(run_announced(&mut network), owners);
    }
    for node in [0, 1] {
        network.stop(node);
        assert_eq!(run_announced(&mut network), [0]);
        network.nodes[node].missing_pods = None;
        network.start(node);
        assert_eq!(run_announced(&mut network), [0]);
        put_pods(&mut network, &[0]);
        assert_eq!(run_announced(&mut network), [0]);
    }
    network.power_off(0);
    network.run(2);
    assert_eq!(network.owners(public(0)), [1, 2]);
}
