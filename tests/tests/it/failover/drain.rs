//! Planned moves, and edits that must move nothing.

use smartnat_tests::*;

use super::checks::*;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_drain_loses_nothing_and_lasts_until_undrain() {
    let mut lab = start(Layout::nodes(2));
    let traffic = lab.traffic(STREAMS);
    let first = lab.owner(V6.public);
    let homes = [0, 1].map(|node| lab.sources(node));
    let drain = |lab: &FailoverLab, node| {
        let addresses = addresses_of(lab, node);
        lab.drain(node);
        for address in addresses {
            wait_for_move(lab, address, node, "Drained");
        }
        settle_on_the_wire(lab);
    };
    let undrain = |lab: &FailoverLab, node| {
        lab.undrain(node);
        settle_on_the_wire(lab);
        assert_eq!(addresses_of(lab, node), homes[node]);
    };

    traffic.loses_nothing("a drain", || drain(&lab, first));
    let drained = claims(&lab, first);
    type Restart = fn(&mut FailoverLab, usize);
    let restart: Restart = |lab, node| lab.nodes[node].agent.restart();
    for restart in [restart, FailoverLab::reboot] {
        traffic.loses_nothing("a drained node's restart", || {
            restart(&mut lab, first);
            lab.settle();
        });
        assert_eq!(lab.view(first)["local"]["drain"], "Command");
        assert_eq!(claims(&lab, first), drained);
    }
    traffic.loses_nothing("an undrain", || undrain(&lab, first));
    traffic.loses_nothing("the other's drain", || drain(&lab, 1 - first));
    traffic.loses_nothing("the other's undrain", || undrain(&lab, 1 - first));

    lab.nodes[first].agent.restart();
    lab.settle();
    assert!(lab.view(first)["local"]["drain"].is_null());
    finish(traffic);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_address_stays_with_its_owner_until_its_last_object_goes() {
    let mut lab = FailoverLab::new(Layout::nodes(2).one_nic().mode(Mode::Xdp));
    let pool = FailoverLab::pool("Layer2");
    let others = [V4.other_public, V6.other_public];
    let extra = App::new("extra").ports(9000, Traffic::SHORT_PORT);
    let extra = extra.addresses(PUBLIC.into_iter().chain(others));
    lab.configure(&pool, &[&Traffic::apps()[..], &[extra]].concat());
    lab.start_from_files();
    settle_on_the_wire(&lab);
    let traffic = lab.traffic(STREAMS);
    wait_until_served(&lab, 9000);
    let mut expected = claims(&lab, 0);
    assert!(others.iter().all(|it| expected.remove(it).is_some()));

    traffic.loses_nothing("a deletion", || {
        lab.configure(&pool, &Traffic::apps());
        for node in 0..2 {
            eventually_eq("the owners", expected.clone(), || claims(&lab, node));
        }
        for address in others {
            eventually_eq("who answers", [0; 0], || lab.answering(address));
        }
    });
    settle_on_the_wire(&lab);
    finish(traffic);
}
