//! A stream to a real pod on `node2`, through the chart's agents, while the nodes come and go.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};
use smartnat_tests::{
    App, Client, Echo, Kubelets, Netns, Protocol, eventually, eventually_eq, object, to_yaml,
};

const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 10));
pub const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 100));
const PORT: u16 = 9000;
const SILENCE_NODE1: &str = r#"table inet death {
    chain in { type filter hook prerouting priority raw; iifname "node1" drop; }
    chain out { type filter hook postrouting priority 0; oifname "node1" drop; }
}"#;

/// Leaves the pool announcing, and both nodes alive. The client's network must outlive that.
pub fn keep_a_stream(site: &Kubelets) -> Netns {
    let (cluster, lan) = (&site.cluster, join_on_one_link(site));
    let _server = Echo::start(&site.run_pod("kept", "kept", &site.nodes[1]), "kept", PORT);
    let pool = json!({
        "addresses": [PUBLIC],
        "announce": "Layer2",
        "sourceAddresses": ["198.18.0.240/30"],
    });
    let app = App::new("kept").addresses([PUBLIC]);
    let app = app.port(Protocol::Tcp, PORT, PORT);
    let mut service = app.service();
    service["spec"]["selector"] = json!({"app": "kept"});
    let pool = object("AddressPool", "lan", pool);
    cluster.apply(&to_yaml(&[pool, service, app.mapping()]));

    let wait_for_owner = |node: &str| {
        eventually_eq("the owner", node, || {
            let view = ask(site, "node2", "addresses");
            view["addresses"][PUBLIC.to_string()]["owners"][0]["node"].clone()
        });
    };
    let settle = || {
        for node in ["node1", "node2"] {
            eventually(&format!("{node} is ready for a failover"), || {
                let view = ask(site, node, "addresses");
                let is_ready = |it: &Value| it["synced"] == true && it["drain"].is_null();
                let peer = &view["peers"][0];
                let has_source = !view["local"]["sourceAddresses"][0].is_null();
                (is_ready(&view["local"]) && is_ready(&peer["member"]) && has_source)
                    .then_some(())
                    .ok_or(view.to_string())
            });
        }
    };
    let drain = |from: &str, to: &str| {
        cluster.kubectl(&format!("cordon {from}"));
        wait_for_owner(to);
        cluster.kubectl(&format!("uncordon {from}"));
        settle();
    };
    settle();
    drain("node2", "node1");
    let client = Client::new(&lan, CLIENT);
    let stream = eventually("the pod answers", || client.tcp((PUBLIC, PORT)));
    stream.echo(b"through node1").unwrap();
    drain("node1", "node2");
    stream.echo(b"after the drain").unwrap();
    drain("node2", "node1");
    stream.echo(b"through node1 again").unwrap();
    assert_eq!(ask(site, "node2", "flows --object kept")["total"], 1);

    lan.ip("link set node1 nomaster");
    cluster.netns.nft(SILENCE_NODE1);
    wait_for_owner("node2");
    stream.echo(b"after the death").unwrap();
    cluster.netns.nft("delete table inet death");
    lan.ip("link set node1 master switch");
    settle();
    stream.echo(b"after the return").unwrap();
    lan
}

/// Returns the network of the switch and the client. `node2`'s pods are routed over it.
pub fn join_on_one_link(site: &Kubelets) -> Netns {
    let lan = Netns::new();
    // A bridge with no MAC of its own borrows a port's, so the client's could change at a node's death.
    lan.ip("link add switch up address 02:00:00:00:00:64 type bridge");
    lan.add_address("switch", CLIENT, 23);
    for (node, host) in site.nodes.iter().zip(1..) {
        lan.veth(&node.name, &node.netns, "lan0");
        lan.ip(&format!("link set {} master switch", node.name));
        (node.netns).add_address("lan0", Ipv4Addr::new(198, 18, 0, host).into(), 23);
    }
    for (node, other) in site.nodes.iter().zip([2, 1]) {
        let route = format!("route add 10.244.{other}.0/24 via 198.18.0.{other}");
        node.netns.ip(&route);
    }
    lan
}

/// The JSON that a command prints in a node's agent, or null.
fn ask(site: &Kubelets, node: &str, command: &str) -> Value {
    let agent =
        format!("-l app.kubernetes.io/component=agent --field-selector spec.nodeName={node}");
    let cluster = &site.cluster;
    let pod = cluster.kubectl(&format!("-n edge get pods {agent} -o name"));
    let printed = cluster.try_kubectl(&format!("-n edge exec {pod} -- smartnat {command} -o json"));
    serde_json::from_str(&printed.unwrap_or_default()).unwrap_or_default()
}
