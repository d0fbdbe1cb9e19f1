//! Pods that see their clients: on the NAT node, and elsewhere through `--role return`.

mod fallback;
mod site;

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream};
use std::time::Duration;

use smartnat_tests::*;

use self::site::{Network, PORT, SPARE_PORT, Site};
use crate::operate::metrics::{documented_for_return_path, names};

const CONDITION: &str = "smartnat.aureacentral.com/ClientIPPreserved";

/// One series of an agent's metrics.
fn metric(agent: &Agent, series: &str) -> u64 {
    let (_, page) = agent.get("/metrics").unwrap();
    let mut values = page.lines().filter_map(|it| it.strip_prefix(series));
    values.next().map_or(0, |it| it.trim().parse().unwrap())
}

/// Bytes that no shift or repeat of a segment leaves as they were.
fn noise(length: usize) -> Vec<u8> {
    let mut block = vec![0; 1_000_003.min(length)];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let mut all = block.repeat(length.div_ceil(block.len()));
    all.truncate(length);
    all
}

/// Both ends of a connection of each family, so that the pod's can speak first.
fn both_ends(site: &Site) -> [(TcpStream, TcpStream); 2] {
    let listen = || TcpListener::bind((Ipv6Addr::UNSPECIFIED, SPARE_PORT)).unwrap();
    let listeners = site.lab.ends.pods.each_ref().map(|pod| pod.enter(listen));
    FAMILIES.map(|family| {
        let kind = (
            socket2::Domain::for_address((family.public, 0).into()),
            socket2::Type::STREAM,
        );
        let near = site
            .lab
            .ends
            .client
            .enter(|| socket2::Socket::new(kind.0, kind.1, None));
        let (near, patience) = (near.unwrap(), scaled(Duration::from_secs(20)));
        let address = |ip, port| std::net::SocketAddr::new(ip, port).into();
        near.bind(&address(family.allowed, 0)).unwrap();
        near.set_read_timeout(Some(patience)).unwrap();
        (near.connect_timeout(&address(family.public, SPARE_PORT), patience)).unwrap();
        let far = eventually("a pod accepts", || {
            let accepted = listeners.iter().find_map(|it| {
                it.set_nonblocking(true).unwrap();
                it.accept().ok()
            });
            accepted.ok_or("none has")
        });
        (near.into(), far.0)
    })
}

/// Moves both families to this node, and leaves the other as a standby.
fn gather_on(site: &Site, owner: usize) {
    site.lab.settle();
    site.lab.drain(1 - owner);
    site.lab.undrain(1 - owner);
    site.lab.settle();
}

/// The clients send nothing after the death, so the worker alone must find the new owner.
fn push_through_a_death(site: &mut Site, owner: usize) {
    let mut quiet = replicated(site, owner);
    site.lab.power_off(owner);
    push(&mut quiet);
}

fn push(quiet: &mut [(TcpStream, TcpStream)]) {
    for (near, far) in quiet {
        far.write_all(b"pushed").unwrap();
        near.read_exact(&mut [0; 6]).unwrap();
    }
}

/// Opens a connection of each family, and waits until the standby has both.
fn replicated(site: &Site, owner: usize) -> [(TcpStream, TcpStream); 2] {
    let quiet = both_ends(site);
    eventually_eq("the flows on the standby", true, || {
        let text = site.lab.nodes[1 - owner].agent.command("flows").run();
        (quiet.iter()).all(|(near, _)| text.contains(&near.local_addr().unwrap().to_string()))
    });
    quiet
}

fn survives_restarts_and_a_death(mut site: Site, megabytes: usize, way: &str) {
    site.assert_clients_are_seen();
    let payload = noise(megabytes * 1_000_000);
    let streams = FAMILIES.map(|it| site.client(it).tcp((it.public, PORT)).unwrap());
    let flows = FAMILIES.map(|it| site.client(it).udp((it.public, PORT)).unwrap());
    let check = |when: &str, length: usize| {
        for (stream, flow) in streams.iter().zip(&flows) {
            (stream.echo(&payload[..length])).unwrap_or_else(|it| panic!("{when}: {it}"));
            flow.ask().unwrap_or_else(|it| panic!("{when}: {it}"));
        }
    };
    check("at the start", payload.len());
    // These fragments may be cut again, so the first try must work.
    flows[0].echo(&payload[..5000]).unwrap();
    for family in FAMILIES {
        // Each end may first have to learn the path's MTU.
        let large = site.client(family).timeout(Duration::from_millis(300));
        for length in [1440, 5000] {
            let flow = large.udp((family.public, PORT)).unwrap();
            eventually(
                &format!("{length} bytes come back from {}", family.public),
                || flow.echo(&payload[..length]),
            );
        }
        let closed = site
            .client(family)
            .ask(Protocol::Udp, (family.public, SPARE_PORT));
        assert_eq!(closed.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let denied = site.lab.ends.from(family.denied);
        assert!(denied.is_ignored(Protocol::Udp, (family.public, PORT)));
    }
    let peers = site.servers.iter().flat_map(Echo::peers);
    assert!(
        peers
            .into_iter()
            .all(|it| [V4.allowed, V6.allowed].contains(&it.ip()))
    );
    assert!(
        metric(
            &site.worker,
            &format!("smartnat_return_replies_total{{way=\"{way}\"}}")
        ) > 0
    );
    let pages = [&site.worker, &site.lab.nodes[0].agent].map(|it| it.get("/metrics").unwrap().1);
    assert!(documented_for_return_path().is_subset(&names(&pages.concat())));

    site.worker.kill();
    check("without the return agent", 100_000);
    site.assert_clients_are_seen();
    site.worker.restart();
    check("after its restart", 100_000);
    let owner = site.lab.owner(V4.public);
    site.lab.nodes[owner].agent.restart();
    site.assert_clients_are_seen();
    check("after the NAT agent's restart", 100_000);

    gather_on(&site, owner);
    check("after a drain", 100_000);
    push_through_a_death(&mut site, owner);
    check("after the owner's death", 2_000_000);
    site.assert_clients_are_seen();
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn on_a_routed_network() {
    let site = Site::start(Layout::nodes(2).one_nic(), Network::Routed);
    survives_restarts_and_a_death(site, 2, "direct");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn over_vxlan_in_xdp() {
    let site = Site::start(Layout::nodes(2).mode(Mode::Xdp), Network::Vxlan);
    survives_restarts_and_a_death(site, 2, "direct");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn behind_a_router() {
    let site = Site::start(Layout::nodes(2), Network::BehindRouter);
    let said = site.explain(V6, V6.allowed);
    assert!(
        said.contains("fd00:90::2, on UDP port 7951, with an MTU of 1440"),
        "{said}"
    );
    // The MSS is clamped, so TCP needs no ICMP.
    let stream = site.client(V4).tcp((V4.public, PORT)).unwrap();
    stream.echo(&noise(100_000)).unwrap();
    assert_eq!(
        metric(
            &site.worker,
            "smartnat_return_refused_total{reason=\"TooBig\"}"
        ),
        0
    );
    let owner = &site.lab.nodes[site.lab.owner(V4.public)].agent;
    assert!(owner.status_of("web")["counters"]["dropped"]["TooBig"].is_null());
    survives_restarts_and_a_death(site, 10, "tunnel");
}

/// Without offloads the kernel must segment what has been wrapped and unwrapped.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn behind_a_router_in_xdp_and_without_tcx() {
    without_tcx(|| {
        let site = Site::start(Layout::nodes(2).mode(Mode::Xdp), Network::BehindRouter);
        survives_restarts_and_a_death(site, 2, "tunnel");
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_workers_firewall_applies_and_its_other_traffic_is_left_alone() {
    for network in [Network::Routed, Network::BehindRouter] {
        let site = Site::start(Layout::nodes(2), network);
        let worker = &site.lab.ends.node;
        worker.nft(&format!(
            "table inet own {{ chain through {{ type filter hook forward priority 0;
                iifname eth0 ip saddr {} drop; iifname eth0 ip6 saddr {} drop; }}; }}",
            V4.allowed, V6.allowed
        ));
        for family in FAMILIES {
            for protocol in Protocol::ALL {
                assert!(
                    site.client(family)
                        .is_ignored(protocol, (family.public, PORT))
                );
            }
        }
        assert!(site.servers.iter().all(|it| it.peers().is_empty()));
        worker.nft("delete table inet own");
        site.assert_clients_are_seen();

        let remembered = || {
            let mut dump = std::process::Command::new("bpftool");
            let table = site.worker.pin(smartnat_common::maps::RETURN_BRIEF.name());
            dump.args(["map", "dump", "pinned"])
                .arg(table)
                .run()
                .lines()
                .count()
        };
        let (before, own) = (remembered(), site.lab.layout.node(Segment::Inside, V4, 0));
        let direct = Client::new(&site.lab.nodes[0].netns, own);
        direct.ask(Protocol::Udp, (V4.pods[0], PORT)).unwrap();
        assert_eq!(remembered(), before);
        site.ask(Protocol::Udp, V4);
        assert!(remembered() > before);
    }
}

/// The worker is told each NAT node's own address, and the other flows leave from floating ones.
fn with_and_without_source_nat() -> Site {
    let mut site = Site::new(Layout::nodes(2), Network::Routed);
    let plain = ["198.18.0.1", "2001:db8:f::1"];
    for (node, address) in site
        .lab
        .nodes
        .iter()
        .flat_map(|it| plain.map(|ip| (it, ip)))
    {
        node.netns.ip(&format!("address add {address} dev lo"));
    }
    let shown = Site::app().addresses(plain.map(|it| it.parse().unwrap()));
    let mut shown = shown.spec("preserveClientIP", true.into()).mapping();
    shown["metadata"]["name"] = "shown".into();
    let pool = object(
        "AddressPool",
        "plain",
        serde_json::json!({"addresses": plain}),
    );
    site.configure(
        [Some("worker"); 2],
        [pool, shown, Site::app().mapping()].as_slice().into(),
    );
    site.worker.restart();
    site.lab.start_from_files();
    eventually_eq("the worker's addresses on the link", 2, || {
        metric(
            &site.lab.nodes[0].agent,
            "smartnat_return_nodes{way=\"direct\"}",
        )
    });
    gather_on(&site, 0);
    site
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn flows_with_source_nat_to_the_same_worker_outlive_their_node() {
    push_through_a_death(&mut with_and_without_source_nat(), 0);
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn flows_with_source_nat_to_the_same_worker_outlive_a_rolling_reboot() {
    let mut site = with_and_without_source_nat();
    let mut quiet = replicated(&site, 0);
    site.lab.drain(0);
    // The worker believes a request's MAC for up to two ticks of its clock.
    let pause = || std::thread::sleep(Duration::from_millis(300));
    pause();
    push(&mut quiet);
    pause();
    site.lab.undrain(0);
    gather_on(&site, 0);
    site.lab.power_off(1);
    push(&mut quiet);
}
