//! Neighbours, a second NIC, forwarding, and drivers that refuse XDP.

use smartnat_common::maps;
use smartnat_tests::{
    Client, Config, FAMILIES, Gateway, Lab, Mode, Netns, Run, V4, V6, eventually,
};

use super::{exercise, hook_of};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_first_datagram_waits_for_its_neighbour_and_a_new_mac_is_followed() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let lab = &gateway.lab;
        let flows = FAMILIES.map(|family| {
            lab.node.ip("neigh flush all");
            let datagrams = lab.from(family.allowed).udp(Gateway::at(family)).unwrap();
            datagrams.echo(b"sent once").unwrap();
            (
                datagrams,
                lab.from(family.allowed).tcp(Gateway::at(family)).unwrap(),
            )
        });
        for (netns, mac) in [
            (&lab.client, "02:00:00:00:00:aa"),
            (&lab.pods[0], "02:00:00:00:00:bb"),
        ] {
            netns.sysctl("net.ipv4.conf.eth0.arp_notify", "1");
            netns.sysctl("net.ipv6.conf.eth0.ndisc_notify", "1");
            netns.ip(&format!("link set eth0 address {mac}"));
            for (datagrams, stream) in &flows {
                stream.echo(b"retransmitted until it arrives").unwrap();
                datagrams
                    .socket
                    .set_read_timeout(Some(std::time::Duration::from_millis(200)))
                    .unwrap();
                eventually("UDP has recovered", || datagrams.echo(b"again"));
            }
        }
        assert_eq!(gateway.maps().counters("web").flows_total, 4);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn replies_leave_by_the_nic_that_holds_the_address() {
    for mode in [Mode::Xdp, Mode::Auto] {
        let lab = Lab::new(mode);
        let uplink = Netns::new();
        lab.node.veth("first0", &uplink, "eth0");
        uplink.ip("address add 172.16.0.1/24 dev eth0\naddress add fd00:16::1/64 dev eth0");
        lab.node
            .ip("address add 172.16.0.2/24 dev first0\naddress add fd00:16::2/64 dev first0");
        lab.node
            .ip("route replace default via 172.16.0.1\nroute replace default via fd00:16::1");
        lab.node.sysctl("net.ipv4.conf.all.rp_filter", "1");
        // A router asks for a MAC from its own address, not from the client's.
        lab.client.sysctl("net.ipv4.conf.all.arp_announce", "2");
        let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[("--interfaces", "^ext")]);
        assert_eq!(exercise(&gateway.lab.client), "a");

        // No route names this router, so only its packets tell of its new MAC.
        let streams = FAMILIES.map(|family| {
            gateway
                .lab
                .from(family.allowed)
                .tcp(Gateway::at(family))
                .unwrap()
        });
        let node = gateway
            .lab
            .node
            .mac(Lab::OUTSIDE)
            .map(|byte| format!("{byte:02x}"))
            .join(":");
        for public in [V4.public, V6.public] {
            gateway.lab.client.ip(&format!(
                "neigh replace {public} lladdr {node} dev eth0 nud permanent"
            ));
        }
        gateway
            .lab
            .client
            .ip("link set eth0 address 02:00:00:00:00:aa");
        streams
            .iter()
            .for_each(|stream| stream.echo(b"from a new MAC").unwrap());
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_node_without_forwarding_still_serves_and_says_what_to_set() {
    let lab = Lab::new(Mode::Auto);
    lab.node.sysctl("net.ipv4.ip_forward", "0");
    lab.node.sysctl("net.ipv6.conf.all.forwarding", "0");
    let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
    assert_eq!(exercise(&gateway.lab.client), "a");
    assert!(gateway.agent.log().contains("set net.ipv4.ip_forward=1"));
    assert_eq!(
        gateway
            .lab
            .node
            .run("cat /proc/sys/net/ipv4/ip_forward")
            .trim(),
        "0"
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn where_xdp_is_refused_auto_runs_tc_and_xdp_fails() {
    let jumbo = |lab: &Lab| {
        lab.node
            .ip("link set ext0 mtu 9000\nlink set pod0 mtu 9000");
        [&lab.client, &lab.pods[0]]
            .iter()
            .for_each(|netns| drop(netns.ip("link set eth0 mtu 9000")));
    };
    let lab = Lab::new(Mode::Auto);
    jumbo(&lab);
    let gateway = Gateway::start(lab, &Gateway::web(&[0]), &[]);
    let (mode, reason) = hook_of(&gateway, Lab::OUTSIDE);
    assert!(mode == "tc" && reason.contains("veth"), "{mode}: {reason}");
    for family in FAMILIES {
        let size = 9000 - if family.public.is_ipv4() { 28 } else { 48 };
        Client::new(&gateway.lab.client, family.allowed)
            .udp(Gateway::at(family))
            .unwrap()
            .echo(&vec![1; size])
            .unwrap();
    }
    let counters = gateway.maps().counters("web");
    assert_eq!((counters.packets_in, counters.bytes_in), (2, 18_000));

    let config = Config::new(&Gateway::web(&[0]).yaml());
    let refusal = |lab: &Lab| {
        let mut agent = lab.agent().config(&config).flag("--max-flows", "64");
        agent.spawn();
        assert_eq!(agent.process().wait().code(), Some(1));
        agent.log()
    };
    let lab = Lab::new(Mode::Xdp);
    jumbo(&lab);
    let log = refusal(&lab);
    assert!(
        log.contains("ext0: native XDP was refused: the MTU (9000)") && log.contains("--mode auto"),
        "{log}"
    );

    // Any program will do as somebody else's.
    let lab = Lab::new(Mode::Xdp);
    let mut foreign = lab.node.command("ip");
    foreign
        .args(["link", "set", "ext0", "xdpdrv", "pinned"])
        .arg(gateway.agent.pin(maps::program::XDP))
        .run();
    let log = refusal(&lab);
    assert!(
        log.contains("ext0: native XDP was refused: another XDP program"),
        "{log}"
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_interface_that_refuses_xdp_later_gets_tc_and_a_reason() {
    let gateway = Gateway::start(Lab::new(Mode::Xdp), &Gateway::web(&[0]), &[]);
    let far = Netns::new();
    gateway.lab.node.ip(&format!(
        "link add late0 mtu 9000 up type veth peer name eth0 mtu 9000 netns {}",
        far.path()
    ));
    eventually("the agent says why", || {
        let log = gateway.agent.log();
        log.contains("late0: forwarding in TC (native XDP was refused: the MTU (9000)")
            .then_some(())
            .ok_or(log)
    });
    assert_eq!(exercise(&gateway.lab.client), "a");
}
