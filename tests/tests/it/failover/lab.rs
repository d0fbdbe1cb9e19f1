//! The failover lab itself, with kernel addresses and no agent.

use smartnat_tests::*;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_bystander_sees_who_has_an_address_through_each_fault() {
    for layout in [Layout::nodes(2), Layout::nodes(2).one_nic().mode(Mode::Xdp)] {
        let mut lab = FailoverLab::new(layout);
        let _servers = lab.ends.serve(80);
        let heard = |lab: &FailoverLab, nodes: &[usize]| {
            for family in FAMILIES {
                eventually_eq("who answers", nodes, || lab.answering(family.public));
            }
        };
        let asks = |lab: &FailoverLab, from: usize, server| {
            let source = layout.node(Segment::Inside, V4, from);
            !Client::new(&lab.nodes[from].netns, source).is_ignored(Protocol::Udp, (server, 80))
        };
        assert!(!lab.answers_ping(V4.public));
        for (node, family) in lab.nodes.iter().flat_map(|it| FAMILIES.map(|f| (it, f))) {
            let length = if family.public.is_ipv4() { 24 } else { 64 };
            node.netns.add_address(Lab::OUTSIDE, family.public, length);
        }
        heard(&lab, &[0, 1]);
        let second = layout.mac(Segment::Outside, 1);
        assert_eq!(lab.solicit(V6.public, Some(second)), [second]);
        for fault in [FailoverLab::cut, FailoverLab::unplug] {
            fault(&mut lab, 0);
            heard(&lab, &[1]);
            lab.heal(0);
            heard(&lab, &[0, 1]);
        }

        let _peer = Echo::start(&lab.nodes[1].netns, "nat-2", 80);
        let peer = lab.peer_address(1).ip();
        lab.partition(0);
        assert!(!asks(&lab, 0, peer));
        eventually_eq("a pod's answer", true, || asks(&lab, 0, V4.pods[0]));
        lab.heal(0);
        eventually_eq("the peer's answer", true, || asks(&lab, 0, peer));

        lab.power_off(0);
        lab.boot(0);
        heard(&lab, &[1]);
        lab.router.ip("neighbour flush all");
        for family in FAMILIES {
            eventually_eq("the ping", true, || lab.answers_ping(family.public));
            assert_eq!(lab.next_hop(family.public), Some(1));
        }
    }
}
