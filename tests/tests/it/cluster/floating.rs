//! Announcing pools on a real API server.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use smartnat_tests::*;

use super::balancers::balancer;
use super::{join, start, wait_for_log, wait_for_reason};

const STREAMS: usize = 20;

/// Agents with only the rights of their role, and a controller, which knows of the election only what
/// they write.
fn site(nodes: usize, cluster: &Cluster) -> (FailoverLab, Agent) {
    let mut lab = FailoverLab::new(Layout::nodes(nodes));
    lab.use_cluster(cluster);
    let account = cluster.kubeconfig_of("smartnat", "smartnat-agent");
    for node in &mut lab.nodes {
        node.agent.set_flag("--kubeconfig", &account);
        node.agent.set_flag("--role", "agent");
    }
    let controller = join(Agent::new(&Netns::new()), cluster, "control", "controller");
    (lab, controller.flag("--lease-duration", "10s").start())
}

fn publish(cluster: &Cluster, pool: Value) {
    let apps: String = Traffic::apps().iter().map(App::yaml).collect();
    cluster.apply(&(to_yaml(&[pool]) + &apps));
}

fn create(cluster: &Cluster, objects: &[Value]) {
    let mut kubectl = cluster.command();
    kubectl.args(["create", "--validate=false", "-f", "-"]);
    kubectl.input(&to_yaml(objects)).run();
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    items(list)
        .find(|it| it[key] == value)
        .unwrap_or(&Value::Null)
}

#[track_caller]
fn wait_for_pool(cluster: &Cluster, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || {
        let status = cluster.get("addresspool public")["status"].take();
        holds(&status)
            .then(|| status.clone())
            .ok_or(status.to_string())
    })
}

#[track_caller]
fn wait_for_condition(cluster: &Cluster, name: &str, reason: &str) -> Value {
    wait_for_pool(cluster, &format!("{name} is {reason}"), |status| {
        find(&status["conditions"], "type", name)["reason"] == reason
    })
}

/// Waits until any of so many nodes may fail.
#[track_caller]
fn settle(cluster: &Cluster, nodes: usize) -> Value {
    for name in ["streams", "short"] {
        wait_for_reason(cluster, name, "Programmed");
    }
    wait_for_pool(cluster, "the pool has settled", |status| {
        let is_ready = |it: &&Value| it["synced"] == true && it["secondSourceAddress"].is_string();
        items(&status["conditions"])
            .filter(|it| it["status"] == "True")
            .count()
            == 4
            && items(&status["nodes"]).filter(is_ready).count() == nodes
    })
}

fn owner(status: &Value, address: IpAddr) -> Option<usize> {
    let name = find(&status["owners"], "address", &address.to_string())["nodes"][0].as_str()?;
    Some(name.strip_prefix("nat-")?.parse::<usize>().ok()? - 1)
}

#[track_caller]
fn wait_for_move(cluster: &Cluster, from: usize, reason: &str) -> usize {
    let name = json!([format!("nat-{}", from + 1)]);
    let status = wait_for_pool(cluster, "the addresses have moved", |status| {
        owner(status, V4.public).is_some() && items(&status["owners"]).all(|it| it["nodes"] != name)
    });
    let moved = find(&status["owners"], "address", &V4.public.to_string());
    assert_eq!(moved["reason"], reason, "{status}");
    owner(&status, V4.public).unwrap()
}

fn events(cluster: &Cluster, reason: &str) -> Vec<String> {
    let selector = format!("involvedObject.kind=AddressPool,reason={reason}");
    let events = cluster.get(&format!("events --field-selector {selector}"));
    items(&events["items"])
        .map(|it| it["message"].to_string())
        .collect()
}

fn finish(mut traffic: Traffic) {
    traffic.wait_for_progress("at the end");
    assert_eq!(traffic.stop().faults, [""; 0]);
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_owner_that_is_cut_off_loses_its_addresses_while_its_lease_lives() {
    let cluster = start();
    let (mut lab, _controller) = site(3, &cluster);
    publish(&cluster, FailoverLab::pool("Layer2"));
    lab.start_agents();
    let first = owner(&settle(&cluster, 3), V4.public).unwrap();
    assert_eq!(lab.answering(V4.public), [first]);
    let traffic = lab.traffic(STREAMS);
    let lease = format!("lease smartnat-node-{} -n smartnat", lab.nodes[first].name);
    let uid = cluster.get(&lease)["metadata"]["uid"].take();
    let ready = || cluster.get("mapping streams")["status"]["conditions"].take();
    let before = ready();

    lab.cut(first);
    let second = wait_for_move(&cluster, first, "PeerDown");
    assert_eq!(lab.answering(V4.public), [second]);
    assert_eq!(cluster.get(&lease)["metadata"]["uid"], uid);
    assert_eq!(ready(), before);
    eventually("an Event names the move", || {
        let notes = events(&cluster, "AddressMoved");
        let names_it =
            |it: &String| it.contains(&lab.nodes[second].name) && it.contains("PeerDown");
        notes.iter().any(names_it).then_some(()).ok_or(notes)
    });
    let text = lab.nodes[second].agent.command("status").run();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("2 addresses are announced by"), "{text}");
    finish(traffic);
}

/// The outage lasts at least until the leader has given up.
fn outlast_the_api_server(outage: Duration) {
    let mut cluster = start();
    let (mut lab, controller) = site(2, &cluster);
    publish(&cluster, FailoverLab::pool("Layer2"));
    lab.start_agents();
    let status = settle(&cluster, 2);
    let owners = FAMILIES.map(|it| vec![owner(&status, it.public).unwrap()]);
    let (first, traffic) = (owners[0][0], lab.traffic(STREAMS));

    traffic.loses_nothing("the outage", || {
        cluster.stop_api_server();
        let end = Instant::now() + outage;
        wait_for_log(&controller, "is no longer the leader");
        loop {
            assert_eq!(FAMILIES.map(|it| lab.answering(it.public)), owners);
            if Instant::now() >= end {
                break;
            }
            sleep(Duration::from_secs(5));
        }
    });
    lab.power_off(first);
    traffic.wait_for_progress("after the owner's death");
    assert_eq!(lab.answering(V4.public), [1 - first]);

    cluster.start_api_server();
    assert_eq!(wait_for_move(&cluster, first, "PeerDown"), 1 - first);
    let status = wait_for_condition(&cluster, "Redundant", "SingleNode");
    assert_eq!(items(&status["nodes"]).count(), 1, "{status}");
    finish(traffic);
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn nothing_moves_without_the_api_server_until_the_owner_dies() {
    outlast_the_api_server(Duration::ZERO);
}

#[test]
#[ignore = "needs root, Kubernetes and time; run cargo xtask test --long"]
fn nothing_moves_in_five_minutes_without_the_api_server() {
    outlast_the_api_server(Duration::from_secs(300));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_cordon_drains_a_node_unless_it_is_the_only_one() {
    let cluster = start();
    let (mut lab, _controller) = site(2, &cluster);
    for index in 0..2 {
        let address = json!({"type": "InternalIP", "address": lab.peer_address(index).ip()});
        let node = &mut lab.nodes[index];
        let metadata = json!({"name": node.name, "labels": {"rack": node.name}});
        let status = json!({"addresses": [address]});
        create(
            &cluster,
            &[json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})],
        );
        node.agent.set_flag("--peer-listen", "[::]:7950");
    }
    let mut pool = FailoverLab::pool("Layer2");
    publish(&cluster, pool.clone());
    lab.start_agents();
    let first = owner(&settle(&cluster, 2), V4.public).unwrap();
    let [drained, last] = [first, 1 - first].map(|it| lab.nodes[it].name.clone());
    let traffic = lab.traffic(STREAMS);

    traffic.loses_nothing("a cordon", || {
        cluster.kubectl(&format!("cordon {drained}"));
        assert_eq!(wait_for_move(&cluster, first, "Drained"), 1 - first);
        wait_for_pool(&cluster, "the node is drained", |status| {
            let entry = find(&status["nodes"], "name", &drained);
            entry["state"] == "Drained" && entry["drain"] == "Cordon"
        });
    });
    wait_for_condition(&cluster, "Redundant", "NoStandby");

    // One is from before the agents started.
    let earlier = events(&cluster, "NoEligibleNode");
    assert!(earlier.len() <= 1, "{earlier:?}");
    // The controller has dropped this label, since no selector read it.
    pool["spec"]["nodeSelector"] = json!({"matchLabels": {"rack": last}});
    cluster.apply(&to_yaml(&[pool]));
    wait_for_condition(&cluster, "Redundant", "SingleNode");
    let label = "node.kubernetes.io/exclude-from-external-load-balancers";
    for [begin, end] in [
        [format!("cordon {last}"), format!("uncordon {last}")],
        [
            format!("label node {last} {label}="),
            format!("label node {last} {label}-"),
        ],
    ] {
        traffic.loses_nothing(&begin, || {
            cluster.kubectl(&begin);
            let status = wait_for_condition(&cluster, "Redundant", "DrainBlocked");
            assert_eq!(owner(&status, V4.public), Some(1 - first));
        });
        cluster.kubectl(&end);
        wait_for_condition(&cluster, "Redundant", "SingleNode");
    }
    assert_eq!(events(&cluster, "NoEligibleNode"), earlier);
    finish(traffic);

    cluster.kubectl(&format!("label node {last} rack-"));
    wait_for_condition(&cluster, "Announced", "NoEligibleNode");
    let status = wait_for_reason(&cluster, "streams", "NoEligibleNode");
    assert_eq!(items(&status["ports"]).count(), 4);
    eventually_eq("who answers", [0; 0], || lab.answering(V4.public));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_move_under_a_thousand_services_writes_only_the_pool() {
    const SERVICES: usize = 1000;
    let cluster = start();
    let (mut lab, mut controller) = site(2, &cluster);
    // Five Services share an address, so there are more addresses than a status lists.
    let objects = (0..SERVICES).flat_map(|number| {
        let (name, port) = (format!("web-{number}"), 9000 + number as u16 % 5);
        let (mut service, _) = balancer(&name, port);
        service["spec"]["ipFamilyPolicy"] = "SingleStack".into();
        service["spec"]["allocateLoadBalancerNodePorts"] = false.into();
        let [slice, _] = App::new(&name).port(Protocol::Tcp, port, 80).slices();
        [slice, service]
    });
    let mut pool = FailoverLab::pool("Layer2");
    pool["spec"]["addresses"] = json!(["203.0.113.8/29", "2001:db8::10/125", "198.19.0.0/22"]);
    pool["spec"]["interfaces"] = "^ext0$".into();
    controller.terminate();
    create(&cluster, &objects.collect::<Vec<_>>());
    publish(&cluster, pool);
    lab.start_agents();
    controller.restart();
    // The controller writes to every Service before the first is ready, so any write is progress.
    let (mut seen, started) = (String::new(), Instant::now());
    while seen.matches("Assigned").count() < SERVICES {
        assert!(
            started.elapsed() < Duration::from_mins(10),
            "the writes never end"
        );
        seen = eventually("another Service is written", || {
            let now = cluster.kubectl(
                "get services -o jsonpath={.items[*].metadata.resourceVersion}{.items[*].status.conditions[0].reason}",
            );
            let ready = now.matches("Assigned").count();
            if now == seen { Err(ready) } else { Ok(now) }
        });
        sleep(Duration::from_secs(1));
    }
    let status = settle(&cluster, 2);
    assert_eq!(status["usedAddresses"], SERVICES / 5 + 2);
    assert!(status.to_string().len() < 32_768, "{status}");
    eventually_eq("the Mappings' entries", 4, || {
        let names = cluster.kubectl("get mappings -o jsonpath={.items[*].status.nodes[*].name}");
        names.split_whitespace().count()
    });

    let written = || {
        let versions = cluster
            .kubectl("get services,mappings -o jsonpath={.items[*].metadata.resourceVersion}");
        // A Lease is renewed whatever happens.
        let leases = cluster.get("leases -n smartnat");
        let leases = items(&leases["items"]).map(|it| &it["metadata"]);
        let leases = leases.map(|it| (it["uid"].to_string(), it["annotations"].clone()));
        (versions, leases.collect::<BTreeMap<_, _>>())
    };
    let before = written();
    assert_eq!(before.1.len(), 3);
    let listed = IpAddr::from([198, 19, 0, 1]);
    let first = owner(&status, listed).unwrap();
    lab.unplug(first);
    wait_for_pool(&cluster, "one node has every address", |status| {
        let entry = find(&status["nodes"], "name", &lab.nodes[1 - first].name);
        entry["announced"] == status["usedAddresses"] && owner(status, listed) == Some(1 - first)
    });
    lab.heal(first);
    settle(&cluster, 2);
    assert!(
        written() == before,
        "a Service, a Mapping or a Lease was written"
    );
    assert!(matches!(events(&cluster, "AddressMoved").len(), 1..10));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn behind_a_nat_statuses_show_the_public_address_and_keep_the_pools_own() {
    let cluster = start();
    let (mut lab, mut controller) = site(1, &cluster);
    let _servers = lab.ends.serve(80);
    let set_pool = |addresses: Value, external: Value| {
        let mut pool = FailoverLab::pool("Layer2");
        pool["spec"]["addresses"] = addresses;
        if !external.is_null() {
            pool["spec"]["externalAddresses"] = external;
        }
        cluster.apply(&to_yaml(&[pool]));
    };
    let own = V4.public.to_string();
    set_pool(json!([own]), json!({&own: "192.0.2.1"}));
    let (service, slices) = balancer("web", 443);
    let endpoint = object("TCPEndpoint", "db", json!({"alias": "db", "port": 5432}));
    let tunnel =
        json!({"protocol": "tcp", "portOrAlias": "db", "upstream": {"url": "tcp://web:443"}});
    let peer = json!({"myASN": 65001, "peerASN": 65000, "peerAddress": lab.layout.router(V4)});
    let others = [
        object("Tunnel", "db", tunnel),
        object("BGPPeer", "tor", peer),
    ];
    cluster.apply(&(slices + &to_yaml(&[service, endpoint]) + &to_yaml(&others)));
    lab.start_agents();
    let wait_until_shown = |address: &str| {
        let expected = json!([
            address,
            "Assigned",
            address,
            format!("tcp://{address}:5432"),
            "Programmed"
        ]);
        eventually_eq("the statuses", expected, || {
            let all = cluster.get("service/web tcpendpoint/db tunnel/db");
            let [service, endpoint, tunnel] = [0, 1, 2].map(|it| &all["items"][it]["status"]);
            let ingress = &service["loadBalancer"]["ingress"][0]["ip"];
            let ready = |it: &Value| find(&it["conditions"], "type", "Ready")["reason"].clone();
            json!([
                ingress,
                ready(service),
                endpoint["host"],
                tunnel["url"],
                ready(tunnel)
            ])
        });
    };
    wait_until_shown("192.0.2.1");
    let streams = [443, 5432].map(|port| {
        eventually("it connects", || {
            lab.ends.from(V4.allowed).tcp((V4.public, port))
        })
    });
    // The lab's router speaks no BGP.
    eventually_eq("the session", json!(["nat-1", "SessionDown"]), || {
        let status = cluster.get("bgppeer tor")["status"].take();
        let established = find(&status["conditions"], "type", "Established");
        json!([status["nodes"][0]["name"], established["reason"]])
    });

    // No process sees the edit happen, and a Service that had lost its record would get a lower address.
    for (external, shown) in [
        (json!({&own: "192.0.2.2"}), "192.0.2.2"),
        (Value::Null, &own),
    ] {
        controller.terminate();
        lab.nodes[0].agent.terminate();
        set_pool(json!(["203.0.113.8/29"]), external);
        lab.start_agents();
        controller.restart();
        wait_until_shown(shown);
        streams
            .iter()
            .for_each(|it| it.echo(b"still here").unwrap());
    }
    assert_eq!(
        items(&cluster.get("service web")["status"]["conditions"]).count(),
        1
    );
}
