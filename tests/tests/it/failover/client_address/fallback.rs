//! What a `Local` Service does where the return path is not open, and which node it prefers.

use std::collections::BTreeSet;
use std::fs;

use smartnat_tests::*;

use super::metric;
use super::site::{Network, PORT, Site};

fn doctor(agent: &Agent) -> String {
    let printed = agent.command("doctor").outcome().stdout;
    let words = String::from_utf8(printed).unwrap();
    words.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn source_nat_serves_until_the_worker_answers_with_the_right_key() {
    let mut site = Site::new(Layout::nodes(2), Network::Vxlan);
    site.configure([Some("worker"); 2], Site::app().local_balancer());
    site.lab.start_from_files();
    let why = site.wait_for_condition("SourceNAT");
    assert!(
        why.contains("10.0.0.254 does not answer on the return path"),
        "{why}"
    );
    let owner = site.lab.owner(V4.public);
    let seen = site.ask(Protocol::Tcp, V4).1;
    assert!(site.lab.sources(owner).contains(&seen), "{seen}");
    let translated = site.client(V4).tcp((V4.public, PORT)).unwrap();
    let nat = &site.lab.nodes[owner].agent;
    assert_eq!(metric(nat, "smartnat_client_ip_hidden_services "), 1);
    let said = doctor(nat);
    assert!(
        said.contains("WARN client ip default/web should see"),
        "{said}"
    );

    let wrong = site.files.join("wrong.key");
    fs::write(&wrong, "another key than the NAT nodes have").unwrap();
    site.worker.set_flag("--return-key-file", &wrong);
    site.worker.restart();
    eventually_eq("doctor names the key", true, || {
        doctor(&site.worker).contains("greeted only with another key")
    });
    assert_ne!(site.ask(Protocol::Udp, V4).1, V4.allowed);

    (site.worker).set_flag("--return-key-file", site.files.join("return.key"));
    site.worker.restart();
    site.wait_for_condition("AllPods");
    site.assert_clients_are_seen();
    translated.echo(b"it keeps its source NAT").unwrap();
    let said = doctor(&site.worker);
    assert!(
        said.contains("on eth0") && said.contains("0 failures"),
        "{said}"
    );

    let worker = &site.lab.ends.node;
    let gateway = site.lab.layout.bystander(Segment::Inside, V6);
    worker.ip(&format!("route delete default via {gateway}"));
    eventually_eq("doctor names the route", true, || {
        doctor(&site.worker).contains("for fd00:10::fe: no default route")
    });
    eventually_eq("IPv6 gets source NAT", true, || {
        let status = site.lab.nodes[site.lab.owner(V6.public)]
            .agent
            .status_of("web");
        status
            .to_string()
            .contains("fd00:10::fe has no IPv6 default route")
    });
    assert_ne!(site.ask(Protocol::Tcp, V6).1, V6.allowed);
    assert_eq!(site.ask(Protocol::Tcp, V4).1, V4.allowed);

    assert!(site.worker.cleanup().starts_with("Detached from 2 hooks"));
    assert!(!site.worker.pin_dir().exists());
    site.wait_for_condition("SourceNAT");
    eventually_eq("IPv4 gets source NAT too", true, || {
        let nat = &site.lab.nodes[site.lab.owner(V4.public)].agent;
        metric(nat, "smartnat_return_nodes{way=\"closed\"}") == 2
    });
    assert_ne!(site.ask(Protocol::Tcp, V4).1, V4.allowed);
    translated.echo(b"and still works").unwrap();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_mapping_takes_the_path_and_a_client_on_the_pods_own_node_gets_source_nat() {
    let mut site = Site::new(Layout::nodes(2).one_nic(), Network::Routed);
    let app = Site::app().spec("preserveClientIP", true.into());
    site.configure([Some("worker"), None], app.mapping());
    (site.lab.nodes.iter_mut()).for_each(|it| it.agent.set_flag("--return-tunnel", "always"));
    site.worker.restart();
    site.lab.start_from_files();
    for node in &site.lab.nodes {
        eventually_eq("the worker's addresses in the tunnel", 2, || {
            metric(&node.agent, "smartnat_return_nodes{way=\"tunnel\"}")
        });
    }
    site.assert_clients_are_seen();

    let owner = site.lab.owner(V4.public);
    let via = site.lab.layout.node(Segment::Inside, V4, owner);
    (site.lab.ends.node).ip(&format!("route add {} via {via}", V4.public));
    let neighbour = Client::new(&site.lab.ends.pods[1], V4.pods[1]);
    neighbour
        .tcp((V4.public, PORT))
        .unwrap()
        .echo(b"hi")
        .unwrap();
    assert_eq!(site.servers[0].last_peer().unwrap().ip(), via);
    let said = site.explain(V4, site.addresses[0]);
    assert!(
        said.contains("is inside the cluster") && said.contains(&via.to_string()),
        "{said}"
    );
}

/// No node has the return path's key, so only a pod on the owner can see its clients.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_address_moves_to_a_node_with_a_pod_when_its_owners_last_one_leaves() {
    let mut site = Site::new(Layout::nodes(2), Network::Routed);
    (site.lab.nodes.iter_mut()).for_each(|it| it.agent.unset_flag("--return-key-file"));
    (0..2).for_each(|pod| site.move_pod(pod, pod));
    let service = || Site::app().local_balancer();
    site.configure([Some("nat-1"), None], service());
    site.lab.start_from_files();
    let wait_for_owner = |node| {
        for family in FAMILIES {
            eventually_eq("the owner", node, || site.lab.owner(family.public));
        }
    };
    wait_for_owner(0);
    site.assert_clients_are_seen();

    site.configure([Some("nat-1"), Some("nat-2")], service());
    eventually("the owner says that it passes over a pod", || {
        let status = site.lab.nodes[0].agent.status_of("web").to_string();
        let is_said = status.contains("SomePodsUnused") && status.contains("returnPath.enabled");
        is_said.then_some(()).ok_or(status)
    });
    let answers: BTreeSet<_> = (0..20).map(|_| site.ask(Protocol::Tcp, V4)).collect();
    assert_eq!(answers, [(0, V4.allowed)].into());

    site.configure([None, Some("nat-2")], service());
    wait_for_owner(1);
    for family in FAMILIES {
        assert_eq!(site.ask(Protocol::Udp, family), (1, family.allowed));
    }
    let view = site.lab.view(1);
    assert_eq!(
        view["addresses"][V4.public.to_string()]["owners"][0]["reason"],
        "HasPod"
    );
}

/// The standby has a copy of the flow, and must still let its conntrack see both directions.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_pod_on_the_standby_sees_its_client_through_a_strict_firewall() {
    let mut site = Site::new(Layout::nodes(2), Network::Routed);
    (0..2).for_each(|pod| site.move_pod(pod, pod));
    site.configure([Some("nat-1"), Some("nat-2")], Site::app().local_balancer());
    let _agents = site.lab.nodes.iter().map(|node| {
        node.netns.nft(
            "table inet cni { chain through { type filter hook forward priority 0;
                ct state invalid drop; }; }",
        );
        let agent = Agent::new(&node.netns).flag("--role", "return");
        let agent = agent.flag("--return-key-file", site.files.join("return.key"));
        let agent = agent
            .flag("--interfaces", "^(ext|int)0$")
            .flag("--max-flows", "4096");
        agent.listen(([127, 0, 0, 1], 8081).into()).start()
    });
    let _agents: Vec<_> = _agents.collect();
    site.lab.start_from_files();
    site.wait_for_condition("AllPods");
    site.wait_for_workers();
    let standby = 1 - site.lab.owner(V4.public);
    let stream = eventually("a connection reaches the standby's pod", || {
        let stream = site.client(V4).tcp((V4.public, PORT)).unwrap();
        match stream.pod == Lab::POD_NAMES[standby] {
            true => Ok(stream),
            false => Err(stream.pod),
        }
    });
    assert_eq!(site.servers[standby].last_peer().unwrap().ip(), V4.allowed);
    let client = stream.socket.local_addr().unwrap().to_string();
    eventually_eq("the standby has the flow", true, || {
        site.lab.nodes[standby]
            .agent
            .command("flows")
            .run()
            .contains(&client)
    });
    stream.echo(&super::noise(4_000_000)).unwrap();
    site.lab.power_off(1 - standby);
    stream.echo(&super::noise(4_000_000)).unwrap();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_client_on_the_pods_bridge_gets_source_nat_and_a_host_network_pod_draws_no_address() {
    let mut site = Site::new(Layout::nodes(2), Network::Routed);
    site.move_pod(0, 0);
    let (node, neighbour) = (site.lab.nodes[0].netns.clone(), Netns::new());
    node.veth("pod9", &neighbour, "eth0");
    node.ip("link add cni0 up type bridge
         address flush dev pod0 scope global
         link set pod0 master cni0
         link set pod9 master cni0
         address add 10.244.1.1/24 dev cni0
         address add fd00:244:1::1/64 dev cni0");
    site.lab.ends.pods[0].ip("neighbour flush all");
    neighbour.ip("address add 10.244.1.9/24 dev eth0\nroute add default via 10.244.1.1");
    site.configure([Some("nat-1"), None], Site::app().local_balancer());
    site.lab.start_from_files();
    eventually_eq("the owner", 0, || site.lab.owner(V4.public));
    assert_eq!(site.ask(Protocol::Tcp, V4), (0, V4.allowed));
    let insider = Client::new(&neighbour, "10.244.1.9".parse().unwrap());
    insider.tcp((V4.public, PORT)).unwrap().echo(b"hi").unwrap();
    let seen = site.servers[0].last_peer().unwrap().ip();
    assert!(site.lab.sources(0).contains(&seen), "{seen}");

    // The second pod's address is now nat-2's own, so that node could show it no client.
    let host = &site.lab.nodes[1].netns;
    host.ip(&format!("address add {} dev lo", V4.pods[1]));
    site.configure([None, Some("nat-2")], Site::app().local_balancer());
    for node in &site.lab.nodes {
        eventually_eq("the Services with source NAT", 1, || {
            metric(&node.agent, "smartnat_client_ip_hidden_services ")
        });
    }
    // IPv6 has no such obstacle, and its move shows that the election has seen the change.
    eventually_eq("the owner in IPv6", 1, || site.lab.owner(V6.public));
    assert_eq!(site.lab.owner(V4.public), 0);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_udp_tunnel_shows_its_client() {
    let mut site = Site::new(Layout::nodes(1), Network::Routed);
    let spec = serde_json::json!({
        "protocol": "udp",
        "upstream": {"url": format!("udp://web:{PORT}")},
        "preserveClientIP": true,
    });
    site.configure([Some("worker"), None], object("Tunnel", "game", spec));
    site.worker.restart();
    site.lab.use_files();
    site.lab.start_agents();
    let agent = &site.lab.nodes[0].agent;
    eventually("the pod answers", || {
        let status = agent.status_of("game");
        let url = status["url"]
            .as_str()
            .and_then(|it| it.strip_prefix("udp://"));
        let public: std::net::SocketAddr = url.ok_or(status.to_string())?.parse().unwrap();
        let client = site
            .client(V4)
            .timeout(std::time::Duration::from_millis(300));
        (client.ask(Protocol::Udp, public)).map_err(|it| it.to_string())
    });
    assert_eq!(site.servers[0].last_peer().unwrap().ip(), V4.allowed);
}
