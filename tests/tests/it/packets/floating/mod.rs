//! Floating addresses. The agent is killed first, and the test takes the election's part.

mod flows;
mod neighbours;
mod reflector;

use std::net::IpAddr;

use serde_json::json;
use smartnat_common::address::Ip6;
use smartnat_common::counters::Reason;
use smartnat_common::floating::{Failover, Floating};
use smartnat_common::maps;
use smartnat_dataplane::clock::Now;
use smartnat_dataplane::floating::FloatingMaps;
use smartnat_tests::{Addresses, FAMILIES, Fate, Ip, Lab, Rig, Side, Tunnel, eventually};

use super::web;

pub const STANDBY: u32 = Floating::SERVED | Floating::ON_LINK;
pub const OWNER: u32 = STANDBY | Floating::ANNOUNCED;
/// Ticks: more than twice as long as any test.
const LONG: u32 = 1 << 20;

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_programs_serve_floating_addresses_with_no_agent() {
    let flags = [
        ("--cluster-cidrs", "10.244.0.0/16,fd00:244::/32"),
        ("--snat-addresses", "10.244.2.1,fd00:244:2::1"),
    ];
    Rig::each(&web().spec("egress", json!(true)).yaml(), &flags, |rig| {
        let tunnel = reflector::add_tunnel(rig);
        eventually("the tunnel has the program", || {
            let log = rig.agent.log();
            let line = format!("{}: forwarding in TC", Tunnel::DEVICE);
            log.contains(&line).then_some(()).ok_or(log)
        });
        rig.agent.kill();
        let mut node = Node::new(rig);
        for family in FAMILIES {
            flows::only_a_served_address_is_handled(&mut node, family);
            flows::new_flows_take_the_floating_source(&mut node, family);
            flows::what_is_not_mapped_ends_here(&mut node, family);
            flows::a_replica_takes_only_its_own_replies(&mut node, family);
            flows::egress_needs_the_announcement(&mut node, family);
            flows::ping_is_answered_within_a_budget(&mut node, family);
            reflector::only_a_peers_probes_are_reflected(&node, family);
        }
        // Real packets come last: on Linux 6.1 they can interrupt a test run.
        for family in FAMILIES {
            reflector::probes_return_over_real_links(&node, family);
            neighbours::only_the_owner_answers(&mut node, family);
            neighbours::a_rival_is_noted_and_wins_without_an_agent(&mut node, family);
            neighbours::a_linux_neighbour_is_probed_and_told(&mut node, family);
        }
        drop(tunnel);
    });
}

/// A node whose public addresses are on no interface.
struct Node<'a> {
    rig: &'a Rig,
    maps: FloatingMaps,
}

impl<'a> Node<'a> {
    fn new(rig: &'a Rig) -> Self {
        let mut held = rig.maps().get(maps::ADDRESSES);
        for family in FAMILIES {
            let (public, bits) = (family.public, link_bits(family));
            (rig.lab.node).ip(&format!("address del {public}/{bits} dev {}", Lab::OUTSIDE));
            held.remove(&public.into()).unwrap();
        }
        let maps = FloatingMaps::open(&rig.agent.pin_dir()).unwrap();
        Self { rig, maps }
    }

    fn set_public(&mut self, family: Addresses, flags: u32) {
        let entry = Floating {
            ifindex: self.rig.lab.node.ifindex(Lab::OUTSIDE),
            flags,
            source: Ip6::from(source(family)),
            ..Floating::default()
        };
        self.maps.set(family.public, &entry).unwrap();
    }

    fn set_source(&mut self, family: Addresses, flags: u32) {
        let entry = Floating {
            ifindex: self.rig.lab.node.ifindex(Lab::INSIDE[0]),
            flags: flags | Floating::SOURCE,
            ..Floating::default()
        };
        self.maps.set(source(family), &entry).unwrap();
    }

    /// Each is zero for a deadline that has passed, or [`LONG`] for one that will not.
    fn set_deadlines(&mut self, agent: u32, quiet: u32) {
        // The programs' coarse clock lags far behind on a machine that stalls.
        let past = Now::read().unwrap().tick().wrapping_sub(LONG / 2);
        let failover = Failover {
            agent_until: past.wrapping_add(agent),
            quiet_until: past.wrapping_add(quiet),
            ..Failover::default()
        };
        self.maps.set_failover(&failover).unwrap();
    }

    /// The drops for this reason that belong to no object.
    fn drops(&self, reason: Reason) -> u64 {
        let counters = self.rig.maps().get(maps::COUNTERS).get(&0, 0).unwrap();
        counters.iter().map(|it| it.dropped.of(reason)).sum()
    }

    #[track_caller]
    fn assert_unmapped(&self, from: Side, ip: &Ip) {
        let before = self.drops(Reason::UnmappedPort);
        assert_eq!(self.rig.run(from, ip), Fate::Dropped, "{ip:02x?}");
        assert_eq!(self.drops(Reason::UnmappedPort), before + 1, "{ip:02x?}");
    }
}

/// On the first pod's link.
fn source(family: Addresses) -> IpAddr {
    match family.public.is_ipv4() {
        true => [10, 244, 1, 240].into(),
        false => [0xfd00, 0x244, 1, 0, 0, 0, 0, 0xf0].into(),
    }
}

fn link_bits(family: Addresses) -> u8 {
    if family.public.is_ipv4() { 24 } else { 64 }
}
