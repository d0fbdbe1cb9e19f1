//! Addresses, links and routes that come and go.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use smartnat_tests::{
    Agent, Config, Echo, FAMILIES, Folder, Gateway, Lab, Mode, Netns, Process, Run, V4, V6,
    eventually, eventually_eq,
};

use super::{exercise, wait_for_reason};

fn wait_for_addresses(agent: &Agent, count: usize) {
    eventually_eq("the number of addresses served", count, || {
        agent.status_of("web")["configuredAddresses"]
            .as_object()
            .map_or(0, serde_json::Map::len)
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_address_is_served_while_the_node_holds_it() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let lab = &gateway.lab;
        let streams =
            FAMILIES.map(|family| lab.from(family.allowed).tcp(Gateway::at(family)).unwrap());
        lab.node.ip(&format!(
            "address del {}/24 dev ext0\naddress del {}/64 dev ext0",
            V4.public, V6.public
        ));
        wait_for_reason(gateway, "AddressNotOnAnyNode");
        // The client still has the node's MAC for it.
        let before = gateway.requests();
        for (family, protocol) in Gateway::kinds() {
            let client = lab
                .from(family.allowed)
                .timeout(std::time::Duration::from_millis(100));
            assert!(client.ask(protocol, Gateway::at(family)).is_err());
        }
        assert_eq!(gateway.requests(), before);

        lab.node.add_address(Lab::OUTSIDE, V4.public, 24);
        lab.node.add_address(Lab::OUTSIDE, V6.public, 64);
        wait_for_addresses(&gateway.agent, 2);
        lab.client.ip("neigh flush all");
        streams
            .iter()
            .for_each(|stream| stream.echo(b"the address is back").unwrap());
        exercise(&lab.client);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_link_that_bounces_keeps_its_flows_and_one_made_anew_is_attached() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let lab = &gateway.lab;
        lab.node.sysctl("net.ipv6.conf.all.keep_addr_on_down", "1");
        lab.node.ip("route del default\nroute del ::/0");
        let streams =
            FAMILIES.map(|family| lab.from(family.allowed).tcp(Gateway::at(family)).unwrap());
        lab.node.ip("link set pod0 down");
        wait_for_reason(gateway, "NoReadyEndpoints");
        lab.node.ip("link set pod0 up");
        wait_for_reason(gateway, "Programmed");
        streams
            .iter()
            .for_each(|stream| stream.echo(b"after the bounce").unwrap());

        let ifindex = lab.node.ifindex("pod0");
        lab.node.ip(&format!(
            "link del pod0\nlink add pod0 index {ifindex} up type veth peer name eth0 netns {}",
            lab.pods[0].path()
        ));
        if lab.mode == Mode::Xdp {
            lab.pods[0].face_xdp("eth0");
        }
        lab.pods[0].ip("link set eth0 up");
        for (family, bits) in [(V4, 24), (V6, 64)] {
            lab.node.add_address("pod0", family.gateways[0], bits);
            lab.pods[0].add_address("eth0", family.pods[0], bits);
        }
        streams
            .iter()
            .for_each(|stream| stream.echo(b"over a new link").unwrap());
        exercise(&lab.client);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_link_stays_attached_whatever_its_alias_and_its_other_names() {
    Gateway::each(&Gateway::web(&[0]), |gateway| {
        let lab = &gateway.lab;
        let streams =
            FAMILIES.map(|family| lab.from(family.allowed).tcp(Gateway::at(family)).unwrap());
        for device in [Lab::OUTSIDE, Lab::INSIDE[0]] {
            let mut command = lab.node.command("ip");
            command.args(["link", "set", device, "alias"]);
            command.arg(OsStr::from_bytes(b"Li\xe8ge")).run();
        }
        // Together these outgrow the largest datagram that the kernel picks for a dump.
        let names = (0..300).map(|n| format!("link property add dev ext0 altname {n:x>120}\n"));
        lab.node.ip(names.collect::<String>().trim_end());
        gateway.apply(&Gateway::web(&[0]).yaml());
        gateway.agent.restart();
        for stream in &streams {
            stream.echo(b"still attached").unwrap();
        }
        assert_eq!(exercise(&gateway.lab.client), "a");
    });
}

/// Two nodes on the client's bridge, each with a pod of its own at the same address.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn keepalived_moves_the_service_with_the_address() {
    let (client, files) = (Netns::new(), Folder::scratch());
    client.ip("link add lan up type bridge");
    for (family, [link, host]) in [(V4, [24, 32]), (V6, [64, 128])] {
        client.add_address("lan", family.router, link);
        client.add_address("lan", family.allowed, host);
    }
    let config = Config::new(&Gateway::web(&[0]).yaml());
    let nodes = [(1, "first", 200), (2, "second", 100)].map(|(number, name, priority)| {
        let (node, pod) = (Netns::new(), Netns::new());
        node.forward();
        node.veth("ext0", &client, name);
        client.ip(&format!("link set {name} master lan"));
        node.veth("pod0", &pod, "eth0");
        node.ip(&format!("address add 203.0.113.{number}/24 dev ext0\naddress add 2001:db8::{number}/64 dev ext0"));
        let mut settings = String::from("global_defs { vrrp_version 3\n }\n");
        for (family, bits) in [(V4, 24), (V6, 64)] {
            node.add_address("pod0", family.gateways[0], bits);
            pod.add_address("eth0", family.pods[0], bits);
            node.ip(&format!("route add default via {}", family.router));
            let public = family.public;
            settings += &format!(
                "vrrp_instance v{bits} {{\n interface ext0\n virtual_router_id {bits}\n priority {priority}\n advert_int 0.3\n virtual_ipaddress {{\n {public}/{bits}\n }}\n }}\n"
            );
        }
        fs::write(files.join(name), settings).unwrap();
        let agent = Agent::new(&node).config(&config).flag("--max-flows", "1024").start();
        (name, node, agent, Echo::start(&pod, name, Gateway::POD), pod)
    });
    let keepalived = |index: usize| {
        let (name, node, ..) = &nodes[index];
        let mut command = node.command("keepalived");
        command.args([
            "--dont-fork",
            "--dont-respawn",
            "--log-console",
            "--no-syslog",
            "--vrrp",
        ]);
        for (flag, suffix) in [
            ("--use-file", ""),
            ("--pid", ".pid"),
            ("--vrrp_pid", ".vrrp.pid"),
        ] {
            command.arg(flag).arg(files.join(format!("{name}{suffix}")));
        }
        Process::spawn(command, &files.join(format!("{name}.log")))
    };
    let served_by = |holder: usize| {
        wait_for_addresses(&nodes[holder].2, 2);
        wait_for_addresses(&nodes[1 - holder].2, 0);
        for (family, protocol) in Gateway::kinds() {
            let client = smartnat_tests::Client::new(&client, family.allowed)
                .timeout(std::time::Duration::from_millis(500));
            let pod = eventually("the address answers", || {
                client.ask(protocol, Gateway::at(family))
            });
            assert_eq!(pod, nodes[holder].0);
        }
    };
    let stop = |mut process: Process| {
        process.signal(nix::sys::signal::Signal::SIGTERM);
        process.wait();
    };
    let (first, second) = (keepalived(0), keepalived(1));
    served_by(0);
    stop(first);
    served_by(1);
    let first = keepalived(0);
    served_by(0);
    [first, second].into_iter().for_each(stop);
}
