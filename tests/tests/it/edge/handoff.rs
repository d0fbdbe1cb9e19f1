//! How a connection gets from the programs to the edge's listener, with real sockets.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use smartnat_common::floating::Floating;
use smartnat_common::maps;
use smartnat_dataplane::floating::FloatingMaps;
use smartnat_tests::edge::{
    Edge, EdgeLab, Http1, Patch, Request, Upstream, Visitor, edge_pool, http_tunnel, service,
};
use smartnat_tests::{
    Addresses, App, Client, Echo, FAMILIES, FailoverLab, Folder, Gateway, Lab, Layout, Maps, Mode,
    Netns, Packet, Protocol, Segment, Tap, V4, V6, binary, eventually, eventually_eq, to_yaml,
};

use crate::operate::doctor::expect;
use crate::operate::trace::Trace;
use crate::operate::{parsed, text, unwrapped};

const URL: &str = "https://app.test/";
/// The allowed clients, the first pod, and the nodes.
const SOURCES: [&str; 8] = [
    V4.allowed_prefix,
    V6.allowed_prefix,
    "10.244.1.0/24",
    "fd00:244:1::/48",
    "203.0.113.0/24",
    "2001:db8::/64",
    "10.0.0.0/24",
    "fd00:10::/64",
];

/// The `vm` suite runs this one, so it does little.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_connection_reaches_the_edge_and_no_other_socket() {
    let mut lab = EdgeLab::new(Lab::new(Mode::Xdp)).started();
    let host = Echo::start(&lab.net.node, "host", 443);
    lab.apply(&[app()]);
    for family in FAMILIES {
        assert_served(&lab.net.client, family.allowed, family);
        assert!((lab.net.from(family.denied)).is_ignored(Protocol::Tcp, (family.public, 443)));
    }
    assert!(Maps::of(&lab.agent).counters("edge").dropped.source_denied >= 2);

    lab.edge.kill();
    for family in FAMILIES {
        // The agent first holds connections for a while, for the next edge.
        eventually_eq("clients are refused", ErrorKind::ConnectionRefused, || {
            refusal(&lab.net, family)
        });
        let unpublished = (family.other_public, 443);
        assert_eq!(
            lab.net
                .ask(Protocol::Tcp, family.allowed, unpublished)
                .unwrap(),
            "host"
        );
    }
    assert_eq!(host.peers().len(), 2);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn it_needs_only_the_charts_capabilities_and_outlives_the_agent() {
    let (mut lab, folder) = (EdgeLab::new(Lab::new(Mode::Tc)), Folder::scratch());
    lab.agent.binary = confined(
        &folder,
        "agent",
        "-all,+bpf,+net_admin,+perfmon,+net_bind_service",
    );
    lab.edge.binary = confined(&folder, "edge", "-all");
    lab.pool["spec"]["dedicated"] = true.into();
    lab.net.node.sysctl("net.ipv4.conf.all.rp_filter", "1");
    // The second pod's link runs no program.
    lab.agent.set_flag("--interfaces", "ext0|pod0");
    lab.agent.set_flag("--max-frontends", "100");
    let mut lab = lab.started();
    let status = fs::read_to_string(format!("/proc/{}/status", lab.edge.process().id())).unwrap();
    assert!(status.contains("CapEff:\t0000000000000000"), "{status}");
    let (net, _host) = (&lab.net, Echo::start(&lab.net.node, "host", 443));
    lab.apply(&[app()]);
    // A connection to the edge keeps no server of the host from binding its port.
    let mut plain = lab.visitor().http1("http://app.test/").unwrap();
    plain.send(Request::get("http://app.test/")).unwrap();
    net.node.enter(|| TcpListener::bind("0.0.0.0:80")).unwrap();
    for family in FAMILIES {
        for source in [family.node, family.public] {
            assert_served(&net.node, source, family);
        }
        assert_served(&net.pods[0], family.pods[0], family);
        let unlisted = Client::new(&net.pods[1], family.pods[1]).tcp((family.public, 443));
        assert_eq!(unlisted.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }

    let mut held = FAMILIES.map(|it| visitor(&net.client, it.allowed, it).http1(URL).unwrap());
    let mut assert_all_served = || {
        for (connection, family) in held.iter_mut().zip(FAMILIES) {
            assert_eq!(connection.send(Request::get(URL)).unwrap().status, 200);
            assert_served(&net.client, family.allowed, family);
        }
    };
    let listeners = Maps::of(&lab.agent).get(maps::LISTENERS).0;
    let cookies = || [0, 1].map(|family| listeners.get(&family, 0).unwrap());
    let before = cookies();
    lab.agent.kill();
    assert_all_served();
    // The new agent replaces the map of frontends, which the pinned sk_lookup program reads.
    lab.agent.set_flag("--max-frontends", "200");
    lab.agent.restart();
    assert_all_served();
    assert_eq!(cookies(), before);
    let link = lab.agent.pin("lookup");
    fs::remove_file(&link).unwrap();
    eventually_eq("the link is pinned again", true, || link.exists());

    // The program is there only while the edge has a port.
    let to_host = || net.ask(Protocol::Tcp, V4.allowed, (V4.public, 443)).ok();
    lab.config().replace(&Gateway::web(&[0]).yaml());
    eventually_eq("the link is gone", false, || link.exists());
    assert_eq!(to_host().as_deref(), Some("host"));
    lab.apply(&[app()]);
    assert_served(&net.client, V6.allowed, V6);
    lab.agent.cleanup();
    assert_eq!(to_host().as_deref(), Some("host"));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_floating_address_is_local_only_on_its_owner_and_follows_the_edge() {
    let mut lab = FailoverLab::new(Layout::nodes(2).mode(Mode::Xdp));
    let pod = Upstream::start(&lab.ends.pods[0], "a", 80);
    pod.on("/large", |_| {
        ::http::Response::new("x".repeat(20_000).into())
    });
    let _mapped = Echo::start(&lab.ends.pods[1], "b", Gateway::POD);
    let pool = FailoverLab::pool("Layer2").with("spec.edge", edge_pool()["spec"]["edge"].take());
    let objects = [&[pool, app()][..], &service("web", 80, &[V4.pods[0]])].concat();
    let mapping = App::new("mapped").port(Protocol::Tcp, 8000, Gateway::POD);
    let mapping = mapping.pods(FAMILIES.map(|it| it.pods[1])).allow(SOURCES);
    lab.config.replace(&(to_yaml(&objects) + &mapping.yaml()));
    for node in &mut lab.nodes {
        node.agent.set_flag("--interfaces", "ext0|int0");
        node.netns.sysctl("net.ipv4.conf.ext0.rp_filter", "1");
    }
    lab.start_from_files();
    let mut edges: Vec<_> = (lab.nodes.iter())
        .map(|node| Edge::beside(&node.agent, &node.netns).start())
        .collect();

    let assert_owned_by = |lab: &FailoverLab, owner: usize, family: Addresses| {
        for (index, node) in lab.nodes.iter().enumerate() {
            eventually_eq("only the owner has a route", index == owner, || {
                let routes = node.netns.ip("route show table all protocol 83");
                routes.contains(&format!("local {} ", family.public))
            });
        }
        assert_eq!(lab.answering(family.public), [owner]);
        let before = packets_in(lab, owner);
        assert_served(&lab.ends.client, family.allowed, family);
        assert!(packets_in(lab, owner) > before);
        // Each node reaches the edge, and the Mapping that shares its address.
        for (index, node) in lab.nodes.iter().enumerate() {
            let own = lab.layout.node(Segment::Outside, family, index);
            assert_served(&node.netns, own, family);
            let any = Client::new(&node.netns, unspecified(own));
            assert_eq!(any.ask(Protocol::Tcp, (family.public, 8000)).unwrap(), "b");
        }
    };
    // An address leaves a node whose edge is gone, and then comes back for the same reason.
    for (dead, owner) in [(0, 1), (1, 0)] {
        edges[dead].kill();
        for family in FAMILIES {
            eventually_eq("the owner has an edge", owner, || lab.owner(family.public));
            assert_owned_by(&lab, owner, family);
        }
        edges[dead].restart();
    }

    for family in FAMILIES {
        assert!((lab.ends.from(family.denied)).is_ignored(Protocol::Tcp, (family.public, 443)));
        // Only the router's errors tell the edge that its segments are too large.
        let (client, router) = (family.allowed, &lab.router);
        let way = router.ip(&format!("route get {client}"));
        let way = way.split(" src ").next().unwrap().replace(" from ::", "");
        router.ip(&format!("route add {way} mtu lock 1280"));
        let reply = visitor(&lab.ends.client, client, family).get("https://app.test/large");
        assert_eq!(reply.body.len(), 20_000);
        let learnt = lab.nodes[0].netns.ip(&format!("route get {client}"));
        assert!(learnt.contains("mtu 1280"), "{learnt}");
        fragments_out_of_order_open_a_connection(&lab, family);
    }

    // A pod whose link runs no program reaches the edge, and none of the host's own ports.
    let (owner, pod) = (&lab.nodes[0].netns, Netns::new());
    let _host = Echo::start(owner, "host", 22);
    let [gateway, inside] = [1, 2].map(|host| IpAddr::from([10, 244, 1, 128 + host]));
    owner.veth("bare", &pod, Lab::PEER);
    owner.add_address("bare", gateway, 30);
    pod.add_address(Lab::PEER, inside, 30);
    pod.ip(&format!("route add default via {gateway}"));
    assert_served(&pod, inside, V4);
    for protocol in Protocol::ALL {
        let ask = |address| Client::new(&pod, inside).ask(protocol, (address, 22));
        assert_eq!(ask(gateway).unwrap(), "host");
        assert_eq!(
            ask(V4.public).unwrap_err().kind(),
            ErrorKind::ConnectionRefused
        );
    }

    // A restarted owner keeps its route, and so its connections.
    let mut held: Http1 = visitor(&lab.ends.client, V4.allowed, V4)
        .http1(URL)
        .unwrap();
    lab.nodes[0].agent.restart();
    assert_eq!(held.send(Request::get(URL)).unwrap().status, 200);
    lab.settle();

    // With no agent, the programs give the address up to a rival. The route that stays leads nowhere.
    lab.nodes[0].agent.kill();
    let mut floating = FloatingMaps::open(&lab.nodes[0].agent.pin_dir()).unwrap();
    let mut entry = floating.get(V4.public).unwrap().unwrap();
    entry.flags &= !Floating::ANNOUNCED;
    floating.set(V4.public, &entry).unwrap();
    let stale = Client::new(&pod, inside).tcp((V4.public, 443));
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::ConnectionRefused);

    lab.power_off(0);
    for family in FAMILIES {
        eventually("the other node serves", || {
            let brief = visitor(&lab.ends.client, family.allowed, family);
            brief
                .timeout(Duration::from_millis(300))
                .try_send(Request::get(URL))
        });
    }
    lab.nodes[1].agent.cleanup();
    assert_eq!(
        lab.nodes[1].netns.ip("route show table all protocol 83"),
        ""
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn explain_trace_and_doctor_say_what_is_in_the_way() {
    let mut lab = EdgeLab::new(Lab::new(Mode::Xdp)).started();
    lab.apply(&[app()]);
    let (agent, node) = (&lab.agent, &lab.net.node);
    let line = |client: IpAddr| format!("explain --from {client} tcp://{}:443", V4.public);
    let verdict = |client| {
        let (code, it) = parsed(agent, &line(client));
        json!([code, it["verdict"], it["reason"], it["edge"]["listening"]])
    };
    assert_eq!(verdict(V4.allowed), json!([0, "Forward", null, true]));
    assert_eq!(verdict(V4.denied), json!([1, "Drop", "SourceDenied", true]));

    let mut trace = Trace::start(agent, "--port 443");
    assert_served(&lab.net.client, V4.allowed, V4);
    assert!((lab.net.from(V4.denied)).is_ignored(Protocol::Tcp, (V4.public, 443)));
    let traced = trace.end();
    assert_eq!(traced.matches("to the edge").count(), 1);
    assert!(traced.contains("SourceDenied"));

    expect(agent, 0, "", "it listens for 203.0.113.10:80");
    let (open, both) = (
        "tcp dport { 22, 80, 400-500 } accept",
        "203.0.113.10:443, [2001:db8::10]:443",
    );
    let input = |rules: &str| {
        format!(
            "table inet wall {{ chain in {{ type filter hook input priority 0; policy drop;
             ct state vmap {{ established : accept, invalid : drop }}; iif lo accept;
             meta l4proto ipv6-icmp accept; jump ports; }}; chain ports {{ {rules}; }}; }}"
        )
    };
    // As kube-proxy's nftables mode looks up a Service's address.
    let proxy = "table ip proxy {
        chain service { meta l4proto tcp dnat to 10.244.1.5:81; }
        map ips { type ipv4_addr . inet_proto . inet_service : verdict;
                  elements = { 203.0.113.10 . tcp . 443 : goto service } }
        chain pre { type nat hook prerouting priority -100;
                    ip daddr . meta l4proto . th dport vmap @ips; }
    }";
    let host_port = "table ip cni { chain pre { type nat hook prerouting priority -100;
        fib daddr type local tcp dport 80 dnat to 10.244.1.5:81; }; }";
    let some = input("tcp dport 80 accept; ip saddr 198.51.100.0/24 accept");
    // The rules, doctor's complaints and words, and whether the allowed client gets through.
    let cases = [
        (input(open), "", "no rule of nftables".to_owned(), true),
        (
            input("tcp dport 80 accept"),
            "fail firewall",
            format!("wall/in drops connections to {both}"),
            false,
        ),
        (
            some,
            "warn firewall, fail firewall",
            "unless an earlier rule".to_owned(),
            true,
        ),
        (
            proxy.to_owned(),
            "fail firewall",
            "proxy/service sends connections to 203.0.113.10:443".to_owned(),
            false,
        ),
        (
            host_port.to_owned(),
            "fail firewall",
            "cni/pre sends connections to 203.0.113.10:80".to_owned(),
            true,
        ),
    ];
    for (rules, listed, words, passes) in cases {
        node.nft(&format!("flush ruleset\n{rules}"));
        expect(agent, i32::from(!listed.is_empty()), listed, &words);
        let explained = unwrapped(&text(agent, &line(V4.allowed)).1);
        assert_eq!(!explained.contains("before the edge"), passes);
        let patience = Duration::from_millis(if passes { 5000 } else { 200 });
        assert_eq!(lab.visitor().timeout(patience).tcp(443).is_ok(), passes);
    }
    node.nft("flush ruleset");

    // As ufw writes its rules, and then as the CNI's portmap plugin does for a hostPort.
    let iptables = |line: &str| node.run(&format!("iptables-nft {line}"));
    iptables("-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT");
    iptables("-A INPUT -p tcp -m multiport --dports 22,70:90 -j ACCEPT");
    iptables("-A INPUT -i ext0 -p tcp --syn -j REJECT");
    let words = "filter/INPUT drops connections to 203.0.113.10:443 Fix";
    expect(agent, 1, "fail firewall", words);
    iptables("-I INPUT -p tcp --dport 443 -m comment --comment web -j ACCEPT");
    expect(agent, 0, "", "no rule of nftables");
    iptables("-t nat -N PORTS");
    iptables("-t nat -A PREROUTING -m addrtype --dst-type LOCAL -j PORTS");
    iptables("-t nat -A PORTS -p tcp --dport 443 -j DNAT --to-destination 10.244.1.5:81");
    let words = "nat/PORTS sends connections to 203.0.113.10:443 elsewhere";
    expect(agent, 1, "fail firewall", words);
    node.nft("flush ruleset");

    let _host = Echo::start(node, "host", 80);
    expect(agent, 0, "warn edge", "a process listens on");
    lab.edge.kill();
    expect(
        agent,
        1,
        "warn agent, fail edge, warn edge",
        "no edge listens",
    );
    assert_eq!(verdict(V4.allowed), json!([1, "Drop", "NoListener", false]));
}

fn app() -> Value {
    http_tunnel("app", "app.test", "web").with("spec.allowedSources", json!(SOURCES))
}

fn visitor(netns: &Netns, source: IpAddr, family: Addresses) -> Visitor {
    Visitor::new(netns, source, family.public)
}

/// The pod must learn the client's own address from the edge.
#[track_caller]
fn assert_served(netns: &Netns, source: IpAddr, family: Addresses) {
    let seen = visitor(netns, source, family).get(URL).seen();
    assert_eq!(seen.header("x-forwarded-for"), source.to_string());
}

fn refusal(net: &Lab, family: Addresses) -> ErrorKind {
    let outcome = net.from(family.allowed).tcp((family.public, 443));
    outcome.unwrap_err().kind()
}

fn packets_in(lab: &FailoverLab, node: usize) -> u64 {
    Maps::of(&lab.nodes[node].agent)
        .counters(FailoverLab::POOL)
        .packets_in
}

fn unspecified(like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => [0_u8; 4].into(),
        IpAddr::V6(_) => [0_u8; 16].into(),
    }
}

/// A SYN in fragments, the first of them last, must leave a half-open connection on the owner.
fn fragments_out_of_order_open_a_connection(lab: &FailoverLab, family: Addresses) {
    // Nothing has this address, so no reset ends the connection.
    let client: IpAddr = match family.public {
        IpAddr::V4(_) => [198, 51, 100, 99].into(),
        IpAddr::V6(_) => [0x2001, 0xdb8, 0xa, 0, 0, 0, 0, 0x99].into(),
    };
    let syn = Packet::first(Protocol::Tcp, (client, 40_000), (family.public, 443));
    let tap = Tap::toward(&lab.router, Lab::PEER, lab.layout.mac(Segment::Outside, 0));
    for fragment in syn.carrying(&[7; 100]).ip().fragments(48, 1).iter().rev() {
        tap.send(fragment);
    }
    eventually("the host has the SYN", || {
        let sockets = lab.nodes[0].netns.run("ss -Htn state syn-recv");
        sockets
            .contains(&client.to_string())
            .then_some(())
            .ok_or(sockets)
    });
}

/// The binary, with only these capabilities.
fn confined(folder: &Folder, name: &str, capabilities: &str) -> PathBuf {
    let (path, binary) = (folder.join(name), binary());
    let flags = format!("--no-new-privs --inh-caps=-all --bounding-set={capabilities}");
    let script = format!(
        "#!/bin/sh\nexec setpriv {flags} '{}' \"$@\"\n",
        binary.display()
    );
    fs::write(&path, script).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}
