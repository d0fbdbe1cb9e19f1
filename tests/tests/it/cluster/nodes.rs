//! Several NAT nodes, and several candidates for the leader.

use serde_json::{Value, json};
use smartnat_tests::{Agent, App, Cluster, Lab, Mode, Netns, Protocol, V4, eventually};

use super::{join, start, wait_for_log, wait_for_reason, wait_for_status};

fn node_names(status: &Value) -> Vec<&str> {
    let nodes = status["nodes"].as_array().into_iter().flatten();
    let mut names: Vec<_> = nodes.filter_map(|node| node["name"].as_str()).collect();
    names.sort_unstable();
    names
}

fn leader(cluster: &Cluster) -> Option<String> {
    let get = "get lease smartnat-leader -n smartnat -o jsonpath={.spec.holderIdentity}";
    let identity = cluster.try_kubectl(get).ok()?;
    Some(identity.split_once('_')?.0.to_owned())
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn each_node_serves_its_own_address_and_a_dead_one_is_pruned() {
    let (labs, cluster) = ([Mode::Auto; 2].map(Lab::new), start());
    let _servers = labs.each_ref().map(|lab| lab.serve(80));
    let addresses = [V4.public, V4.other_public];
    let change = |node: usize, verb, address: usize| {
        let (address, device) = (addresses[address], Lab::OUTSIDE);
        (labs[node].node).ip(&format!("address {verb} {address}/24 dev {device}"));
    };
    change(0, "delete", 1);
    change(1, "delete", 0);
    let controller = join(Agent::new(&Netns::new()), &cluster, "control", "controller").start();
    let [first, mut second] = [(0, "nat-1"), (1, "nat-2")]
        .map(|(node, name)| join(labs[node].agent(), &cluster, name, "agent").start());

    cluster.apply(&App::new("web").addresses(addresses).ports(8000, 80).yaml());
    wait_for_status(&cluster, "web", |status| {
        status["conditions"][0]["message"] == "served by nat-1,nat-2"
    });
    for (lab, address) in labs.iter().zip(addresses) {
        lab.ask(Protocol::Udp, V4.allowed, (address, 8000)).unwrap();
    }
    let status = wait_for_status(&cluster, "web", |it| it["counters"]["packetsIn"] == 2);
    assert_eq!(node_names(&status), ["nat-1", "nat-2"]);
    assert_eq!(status["nodes"][1]["counters"]["packetsIn"], 1);
    assert_eq!(status["configuredAddresses"].as_object().unwrap().len(), 2);

    // The second address moves to the first node, and back.
    change(1, "delete", 1);
    change(0, "add", 1);
    wait_for_status(&cluster, "web", |status| {
        node_names(status) == ["nat-1"] && status["conditions"][0]["message"] == "served by nat-1"
    });
    eventually("the first node serves the second address", || {
        labs[0].ask(Protocol::Tcp, V4.allowed, (addresses[1], 8000))
    });
    change(0, "delete", 1);
    change(1, "add", 1);
    wait_for_status(&cluster, "web", |status| node_names(status).len() == 2);

    second.kill();
    let status = wait_for_status(&cluster, "web", |status| {
        node_names(status) == ["nat-1"]
            && status["conditions"][0]["message"]
                == "served by nat-1; no NAT node holds 203.0.113.11"
    });
    let configured = json!({"203.0.113.10": {"podIPs": V4.pods}});
    assert_eq!(status["configuredAddresses"], configured);
    for agent in [&controller, &first, &second] {
        assert!(!agent.log().contains("forbidden"), "{}", agent.log());
    }
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn another_controller_takes_over_and_rewrites_nothing() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _agent = join(lab.agent(), &cluster, "nat-1", "agent").start();
    let controller = |name| join(Agent::new(&Netns::new()), &cluster, name, "controller");
    // Its Lease outlasts the test, so only a release can free it.
    let mut first = controller("first").flag("--lease-duration", "1h").start();
    wait_for_log(&first, "became the leader");
    let mut second = controller("second").start();
    let app = |name, port| App::new(name).ports(port, 80).yaml();
    cluster.apply(&app("one", 8001));
    wait_for_reason(&cluster, "one", "Programmed");
    assert_eq!(leader(&cluster).unwrap(), "first");
    let version = || cluster.get("mapping one")["metadata"]["resourceVersion"].take();
    let before = version();

    assert!(first.terminate().success());
    cluster.apply(&app("two", 8002));
    wait_for_reason(&cluster, "two", "Programmed");
    assert_eq!(leader(&cluster).unwrap(), "second");

    let _third = controller("third").start();
    second.kill();
    cluster.apply(&app("three", 8003));
    wait_for_reason(&cluster, "three", "Programmed");
    assert_eq!(leader(&cluster).unwrap(), "third");
    assert_eq!(version(), before);
}
