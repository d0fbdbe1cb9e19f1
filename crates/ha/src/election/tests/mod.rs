mod network;
mod pods;
mod sources;

use std::collections::BTreeSet;
use std::net::IpAddr;

use smartnat_common::floating::Floating as Entry;
use smartnat_core::floating::Method::{self, Bgp, Hook, Layer2};

use self::network::{Network, TICKS_PER_SECOND, public, source};

fn started(seed: u64, method: Method, nodes: usize) -> Network {
    let mut network = Network::new(seed, method, nodes, (4, 4));
    (0..nodes).for_each(|node| network.start(node));
    network.run(6);
    assert_converged(&network, "at the start");
    network
}

fn all_owners(network: &Network) -> Vec<Vec<usize>> {
    network
        .targets
        .keys()
        .map(|it| network.owners(*it))
        .collect()
}

/// For a network in which every node runs and reaches the others.
#[track_caller]
fn assert_converged(network: &Network, when: &str) {
    let nodes = || network.nodes.iter().enumerate();
    let serving: Vec<_> = nodes()
        .filter(|(_, it)| !it.is_drained)
        .map(|it| it.0)
        .collect();
    let context = || {
        let reports = nodes().map(|(_, it)| format!("\n{:?}", it.agent.as_ref().unwrap().report));
        format!("{when}: {}", reports.collect::<String>())
    };
    let mut hook_owners = BTreeSet::new();
    for (&address, target) in &network.targets {
        let owners = network.owners(address);
        let is_served = nodes().any(|(_, it)| it.entries.contains_key(&address));
        if target.is_source && !is_served {
            continue;
        }
        if target.is_shared() {
            let is_right = owners == serving || serving.is_empty() && !owners.is_empty();
            assert!(is_right, "{address} has {owners:?} {}", context());
        } else {
            assert_eq!(owners.len(), 1, "{address} has {owners:?} {}", context());
            assert_eq!(
                network.router.get(&address),
                owners.first(),
                "{address} {}",
                context()
            );
            assert!(
                serving.is_empty() || serving.contains(&owners[0]),
                "{address} {}",
                context()
            );
        }
        hook_owners.extend(owners.iter().copied().filter(|_| target.method == Hook));
        // Where sources suffice, a new flow's replies come back to the node that opened it.
        let has_enough = target.sources.len()
            >= if target.method == Hook {
                1
            } else {
                network.nodes.len()
            };
        for &owner in owners
            .iter()
            .filter(|_| !target.is_source && has_enough && !serving.is_empty())
        {
            let source = IpAddr::from(network.nodes[owner].entries[&address].source);
            assert_eq!(network.owners(source), [owner], "{address} {}", context());
        }
    }
    assert!(
        hook_owners.len() <= 1 || serving.is_empty(),
        "{}",
        context()
    );
}

#[test]
fn after_any_upheaval_each_address_has_one_owner_and_keeps_it() {
    let first = std::env::var("SMARTNAT_TEST_SEED").map_or(0, |it| it.parse().unwrap());
    for seed in first..first + 60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (method, nodes) = (
            [Layer2, Layer2, Bgp, Hook][random.usize(..4)],
            random.usize(2..=4),
        );
        let mut network = Network::new(seed, method, nodes, (2, random.u8(1..=4)));
        (network.loss, network.delay) = (random.f32() * 0.6, random.u32(0..5));
        network.copy = random.u32(0..30);
        let hooks_fail = random.u8(..4) == 0 && method == Hook;
        network
            .nodes
            .iter_mut()
            .for_each(|it| it.hook_fails = hooks_fail);
        for _ in 0..random.u32(1..25) {
            let node = random.usize(..nodes);
            match random.u8(..10) {
                0..=2 => network.start(node),
                3 => network.stop(node),
                4 => network.power_off(node),
                // The router stays with the first node, or it would miss what the nodes never learn of.
                5 | 6 => network.nodes[node.max(1)].side = random.u8(..3),
                7 => network.nodes[node].is_firewalled ^= true,
                8 => network.nodes[node].has_no_link ^= true,
                _ => network.nodes[node].is_drained ^= true,
            }
            let longest = [3, 20, 150][random.usize(..3)];
            (0..random.u32(..longest)).for_each(|_| network.tick());
        }

        network.loss = 0.0;
        for node in 0..nodes {
            (network.nodes[node].side, network.nodes[node].is_firewalled) = (0, false);
            network.nodes[node].has_no_link = false;
            if network.nodes[node].agent.is_none() {
                network.start(node);
            }
        }
        network.run(12);
        assert_converged(&network, &format!("with the seed {seed}"));
        let owners = all_owners(&network);
        for _ in 0..2 * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(all_owners(&network), owners, "with the seed {seed}");
        }
    }
}

#[test]
fn a_dead_owner_is_replaced_within_three_heartbeats_and_takes_nothing_back() {
    for (seed, nodes) in [(1, 2), (2, 3), (3, 4)] {
        let mut network = started(seed, Layer2, nodes);
        let dead = network.owners(public(0))[0];
        let before = all_owners(&network);
        network.power_off(dead);
        // A node also waits until its peers report the death, which here can take a tick.
        (0..6).for_each(|_| network.tick());
        let after = all_owners(&network);
        for (before, after) in before.iter().zip(&after) {
            assert!(before.len() == after.len() && (before == after || *before == [dead]));
        }
        network.start(dead);
        network.run(5);
        assert_converged(&network, "after its return");
        assert_eq!(all_owners(&network)[4..], after[4..]);
    }
}

#[test]
fn an_agent_that_is_away_keeps_its_addresses_until_the_takeover() {
    let mut network = started(4, Layer2, 3);
    let (owner, before) = (network.owners(public(0))[0], all_owners(&network));
    let stays = |network: &mut Network, seconds: u32| {
        for _ in 0..seconds * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(all_owners(network), before);
        }
    };
    // The others restart too, and so have never heard what it announces.
    network.stop(owner);
    (0..3)
        .filter(|it| *it != owner)
        .for_each(|it| network.start(it));
    stays(&mut network, 4);
    network.start(owner);
    stays(&mut network, 2);

    network.stop(owner);
    network.run(7);
    let new = network.owners(public(0));
    assert!(new.len() == 1 && new != [owner], "{new:?}");
    network.start(owner);
    network.run(4);
    assert_eq!(network.owners(public(0)), new);
}

#[test]
fn a_standby_that_was_cut_off_or_boots_alone_takes_nothing_when_it_is_back() {
    for (seed, nodes, reboots) in [(5, 3, false), (6, 2, true), (7, 3, true)] {
        let mut network = Network::new(seed, Layer2, nodes, (1, 4));
        (0..nodes).for_each(|node| network.start(node));
        network.run(6);
        let owner = network.owners(public(0))[0];
        let standby = (owner + 1) % nodes;
        network.nodes[standby].side = 1;
        if reboots {
            network.power_off(standby);
            network.start(standby);
        }
        network.run(3);
        assert_eq!(network.owners(public(0)).len(), 2);
        network.nodes[standby].side = 0;
        for _ in 0..5 * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(network.router[&public(0)], owner);
        }
        assert_eq!(network.owners(public(0)), [owner]);
    }
}

#[test]
fn a_drain_leaves_no_address_unannounced_for_a_moment_and_the_last_node_keeps_all() {
    for method in [Layer2, Bgp, Hook] {
        let mut network = started(8, method, 3);
        network.delay = 3;
        let announced: Vec<_> = all_owners(&network).iter().map(Vec::is_empty).collect();
        for node in 0..3 {
            network.nodes[node].is_drained = true;
            for _ in 0..4 * TICKS_PER_SECOND {
                network.tick();
                assert!(
                    all_owners(&network)
                        .iter()
                        .map(Vec::is_empty)
                        .eq(announced.clone())
                );
            }
            assert_converged(&network, "after a drain");
        }
    }
}

#[test]
fn a_node_announces_nothing_before_it_has_the_flows() {
    for method in [Layer2, Bgp] {
        let mut network = started(9, method, 2);
        network.power_off(0);
        network.run(1);
        network.copy = 5 * TICKS_PER_SECOND;
        network.nodes[1].is_drained = true;
        network.start(0);
        network.run(4);
        assert!(all_owners(&network).iter().all(|it| !it.contains(&0)));
        network.run(5);
        assert_converged(&network, "once it has them");
    }
}

#[test]
fn another_hosts_address_is_neither_announced_nor_served_until_that_host_has_gone() {
    let mut network = Network::new(10, Layer2, 2, (2, 3));
    network.foreign = vec![public(0), source(0)];
    (0..2).for_each(|node| network.start(node));
    for _ in 0..10 * TICKS_PER_SECOND {
        network.tick();
        for node in &network.nodes {
            let mut entries = network.foreign.iter().filter_map(|it| node.entries.get(it));
            assert!(entries.all(|it| !it.has(Entry::SERVED)));
        }
    }
    assert_eq!(network.owners(public(1)).len(), 1);
    network.foreign.clear();
    network.run(5);
    assert_converged(&network, "after it has gone");
}

#[test]
fn a_standby_that_gets_another_key_takes_nothing_until_the_owner_is_dead() {
    for method in [Layer2, Hook] {
        let mut network = Network::new(11, method, 2, (1, 2));
        (0..2).for_each(|node| network.start(node));
        network.run(6);
        let (owner, before) = (network.owners(public(0))[0], all_owners(&network));
        network.nodes[1 - owner].key = 1;
        network.start(1 - owner);
        for _ in 0..15 * TICKS_PER_SECOND {
            network.tick();
            assert_eq!(all_owners(&network), before);
        }
        network.power_off(owner);
        network.run(1);
        assert_eq!(network.owners(public(0)), [1 - owner]);
    }
}

#[test]
fn a_drained_node_takes_what_the_other_has_no_link_for() {
    let mut network = started(12, Layer2, 2);
    network.nodes[0].is_drained = true;
    network.run(4);
    network.nodes[1].has_no_link = true;
    network.run(2);
    assert!((0..4).all(|it| network.owners(public(it)) == [0]));
}

#[test]
fn a_hook_pool_stays_for_a_new_address_and_until_the_next_owners_hook_succeeds() {
    for seed in 0..3 {
        let mut network = Network::new(seed, Hook, 3, (8, 0));
        let mut later = network.targets.clone();
        network.targets = later.split_off(&public(7));
        (0..3).for_each(|node| network.start(node));
        network.run(3);
        let owner = network.owners(public(7))[0];
        while let Some((address, target)) = later.pop_last() {
            network.targets.insert(address, target);
            network.run(2);
            assert!(all_owners(&network).iter().all(|it| *it == [owner]));
        }
        network.nodes.iter_mut().for_each(|it| it.hook_fails = true);
        network.nodes[owner].is_drained = true;
        network.run(2);
        assert!(
            all_owners(&network)
                .iter()
                .all(|it| it.len() == 2 && it.contains(&owner))
        );
        network
            .nodes
            .iter_mut()
            .for_each(|it| it.hook_fails = false);
        network.run(1);
        assert_converged(&network, "after the hook");
    }
}

#[test]
fn rendezvous_weights_never_change_and_spread_addresses_evenly() {
    use super::view::weight;
    assert_eq!(weight(public(10), "nat-1"), 0x8ac7bef3b84ab631);
    let wins = (0..=255).filter(|it| weight(public(*it), "nat-1") > weight(public(*it), "nat-2"));
    assert!((100..156).contains(&wins.count()));
}
