//! The pod of a TailnetGateway on a real kubelet, with real CoreDNS and peers over real WireGuard.

use std::net::IpAddr;
use std::time::Duration;

use smartnat_tests::Protocol::{Tcp, Udp};
use smartnat_tests::edge::Dns;
use smartnat_tests::{Dialect, Echo, Owner, Peer, coredns_image, eventually_eq, tailscale_image};

use super::*;

pub const NAS: [&str; 2] = ["10.210.0.5", "fd00:210::5"];
pub const BALANCER: &str = "10.211.0.53";
const SERVICE: &str = "10.96.0.53";

#[test]
#[ignore = "needs root, Kubernetes, CoreDNS and dig; run cargo xtask test"]
fn peers_resolve_and_route_through_a_node_that_outlives_its_pod() {
    let lab = start_node();
    let cluster = &lab.cluster;
    lab.import(&tailscale_image(
        TAILSCALE_IMAGE,
        env!("CARGO_BIN_EXE_lab-tailscaled"),
    ));
    lab.import(&coredns_image(COREDNS_IMAGE));
    // Its certificate is private, so the pods log in only if the controller hands that on.
    let headscale = Headscale::start_secure(cluster, Dialect::Rpc);
    headscale.state().auto_approves = false;
    let _controller = controller(cluster)
        .env("SSL_CERT_FILE", headscale.certificate())
        .start();
    add_applied_office(cluster, &headscale);
    let nas = add_lan(&lab.nodes[0].netns);
    let _ssh = Echo::start(&nas, "nas", 22);
    let earlier = headscale
        .state()
        .add_node("gateway", Owner::Tags(&["tag:fabric"]), &[]);
    cluster.apply(&runnable_gateway());
    wait_for(cluster, MAIN, "Registered", "Registered");
    wait_for(cluster, MAIN, "Ready", "NoAddress");
    assign_address(cluster);
    wait_for(cluster, MAIN, "Ready", "Programmed");
    wait_for(cluster, MAIN, "RoutesInSync", "InSync");
    wait_for(cluster, MAIN, "StaleNodes", "Found");
    assert!(wait_for(cluster, OFFICE, "SplitDNS", "NotConfigured").contains(BALANCER));
    (headscale.state().split_dns).insert("office.example.com".into(), vec![BALANCER.into()]);
    wait_for(cluster, OFFICE, "SplitDNS", "Configured");
    let identity = || {
        let status = get(cluster, MAIN)["status"].take();
        json!([
            status["nodeId"],
            status["ipv4"],
            status["ipv6"],
            status["staleNodes"]
        ])
    };
    let before = identity();
    assert_eq!(before[3], json!([earlier.id.to_string()]));
    let own: IpAddr = serde_json::from_value(before[1].clone()).unwrap();

    let admin = Peer::join(cluster, &headscale, "laptop", Owner::User("admin"));
    let look_up = |name: &str| {
        dig(
            &admin.netns,
            BALANCER,
            &format!("{name}.office.example.com"),
        )
    };
    let assert_served = || {
        eventually_eq("the answer", "nas.office.example.com. 10.210.0.5", || {
            look_up("files")
        });
        let servers = [
            (parse(NAS[0]), 22),
            (parse(NAS[1]), 22),
            (parse(BALANCER), 2222),
            (own, 2222),
        ];
        for server in servers {
            let stream = eventually("the NAS answers", || admin.toward(server).tcp(server));
            assert_eq!(stream.pod, "nas");
            stream.echo(&vec![3; 2_000_000]).unwrap();
        }
    };
    assert_served();
    assert_eq!(look_up("absent"), "");
    wait_until(cluster, MAIN, |it| {
        it["status"]["forwards"][0]["counters"]["bytesIn"].as_u64() > Some(4_000_000)
    });
    let explain = format!(
        "explain --from {} tcp://{BALANCER}:2222",
        admin.addresses[0]
    );
    for (command, words) in [
        ("status", "10.210.0.5:22"),
        ("doctor", "is node"),
        (&explain, "FORWARD"),
    ] {
        let (is_ok, text) = in_pod(cluster, MAIN, command);
        assert!(is_ok && text.contains(words), "{command}: {text}");
    }
    let guest = Peer::join(cluster, &headscale, "guest", Owner::User("guest"));
    let base = get(cluster, "configmap office-policy")["data"]["policy"].take();
    let rule = r#""grants": [{"src": ["guest@"], "dst": ["*"], "ip": ["udp:53"]},"#;
    set_base(
        cluster,
        &base.as_str().unwrap().replace(r#""grants": ["#, rule),
    );
    eventually_eq("the guest's answer", NAS[0], || {
        dig(&guest.netns, BALANCER, "nas.office.example.com")
    });
    for server in [(parse(NAS[0]), 22), (parse(BALANCER), 2222), (own, 2222)] {
        assert!(
            guest
                .toward(server)
                .timeout(Duration::from_millis(300))
                .ask(Tcp, server)
                .is_err()
        );
    }

    // Edits reach the pod that runs, and cut nothing.
    let (pod, forward) = (pod_name(cluster, MAIN), (parse(BALANCER), 2222));
    let stream = admin.toward(forward).tcp(forward).unwrap();
    let upstream = Dns::start(&nas, parse(NAS[0]));
    upstream.set("printer.lan.test", &[parse("10.210.0.9")]);
    let mut forwards = get(cluster, MAIN)["spec"]["forwards"].take();
    let by_udp = json!({"name": "udp", "port": 22, "protocol": "udp", "targetAddress": NAS[1], "targetPort": 22});
    forwards.as_array_mut().unwrap().push(by_udp);
    let dns = json!({"wildcardAddress": "10.210.0.80", "extraZones": [{"zone": "lan.test", "upstreams": [NAS[0]]}]});
    let routes = json!({"lan": ["10.210.0.0/24"]});
    set(
        cluster,
        MAIN,
        json!({"dns": dns, "forwards": forwards, "routes": routes}),
    );
    cluster.kubectl("create namespace shop");
    cluster.apply(INGRESS);
    wait_for(cluster, ORDERS, "Registered", "Registered");
    let ingress = get(cluster, ORDERS)["status"]["tailnetIps"][0].take();
    eventually_eq("the ingress's address", ingress.as_str().unwrap(), || {
        look_up("orders")
    });
    assert_eq!(look_up("absent"), "10.210.0.80");
    eventually_eq("the printer", "10.210.0.9", || {
        dig(&admin.netns, BALANCER, "printer.lan.test")
    });
    let by_udp: (IpAddr, _) = (serde_json::from_value(before[2].clone()).unwrap(), 22);
    assert_eq!(
        eventually("UDP is answered", || admin.toward(by_udp).ask(Udp, by_udp)),
        "nas"
    );
    wait_until(cluster, MAIN, |it| {
        it["status"]["routesAdvertised"] == json!(["10.210.0.0/24", "10.211.0.0/24"])
    });
    headscale.state().is_down = true;
    wait_for(cluster, MAIN, "RoutesInSync", "NotChecked");
    wait_for(cluster, MAIN, "Ready", "Programmed");
    stream.echo(&[1; 100_000]).unwrap();
    assert_eq!(look_up("nas"), NAS[0]);
    headscale.state().is_down = false;
    assert_eq!(pod_name(cluster, MAIN), pod);

    // The next pod's cluster DNS forwards the zone.
    wait_for(cluster, MAIN, "ClusterDNSForward", "NotForwarded");
    let _resolver = add_cluster_dns(&lab);
    set(
        cluster,
        MAIN,
        json!({"routes": {"lan": ["10.210.0.0/24", "fd00:210::/64"]}}),
    );
    wait_until_gone(cluster, &format!("pod {pod}"));
    wait_until(cluster, MAIN, |it| it["status"]["pod"]["name"] != *pod);
    wait_for(cluster, MAIN, "RoutesInSync", "InSync");
    wait_for(cluster, MAIN, "Ready", "Programmed");
    wait_for(cluster, MAIN, "ClusterDNSForward", "Forwarded");
    assert_eq!(identity(), before);
    assert_served();

    // A gateway that loses its state gets a new key and a new node, and its old node is stale.
    set(
        cluster,
        MAIN,
        json!({"stateSecretRef": {"name": "other-state"}}),
    );
    wait_until(cluster, MAIN, |it| {
        it["status"]["staleNodes"] == json!([earlier.id.to_string(), before[0]])
    });
    wait_for(cluster, MAIN, "RoutesInSync", "InSync");

    // Without its object, a retained gateway goes on.
    cluster.kubectl(&format!("delete --timeout=60s {MAIN}"));
    wait_for_a_reconciliation(&headscale);
    eventually_eq("the answer", NAS[0], || look_up("nas"));
    assert_eq!(admin.toward(forward).ask(Tcp, forward).unwrap(), "nas");
    assert!(headscale.state().nodes.iter().any(|it| it.id == earlier.id));
}

/// The example, with the lab's CoreDNS.
pub fn runnable_gateway() -> String {
    let example = GATEWAY.replace("suspend: true", "suspend: false");
    example.replace("coredns/coredns:1.12.1", COREDNS_IMAGE)
}

/// As a load balancer would. Peers do not pass through it.
pub fn assign_address(cluster: &Cluster) {
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": BALANCER}]}}});
    patch(
        cluster,
        "service smartnat-gateway-main --subresource=status",
        status,
    );
}

/// A host beside the node, which knows nothing of the tailnet.
pub fn add_lan(node: &Netns) -> Netns {
    let host = Netns::new();
    node.veth("lan0", &host, "eth0");
    for (address, (router, length), pods) in [
        (NAS[0], ("10.210.0.1", 24), "10.244.0.0/16"),
        (NAS[1], ("fd00:210::1", 64), "fd00:244::/32"),
    ] {
        node.add_address("lan0", parse(router), length);
        host.add_address("eth0", parse(address), length);
        host.ip(&format!("route add {pods} via {router}"));
    }
    host
}

/// The answers to a question for an IPv4 address, on one line.
pub fn dig(netns: &Netns, server: &str, name: &str) -> String {
    let mut dig = netns.command("dig");
    let output =
        (dig.args(["+short", "+time=1", "+tries=3", &format!("@{server}"), name])).outcome();
    let text = String::from_utf8_lossy(&output.stdout);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Starts a CoreDNS in a pod's network, and makes it the name server of the tailnet's pods.
fn add_cluster_dns(lab: &Kubelets) -> (smartnat_tests::Process, smartnat_tests::Folder) {
    let (pod, files) = (
        Consumer::start(lab, "dns"),
        smartnat_tests::Folder::scratch(),
    );
    let corefile = format!("office.example.com:53 {{\n forward . {SERVICE}\n}}\n");
    std::fs::write(files.join("Corefile"), corefile).unwrap();
    let mut command = pod.netns.command("coredns");
    command.arg("-conf").arg(files.join("Corefile"));
    let process = smartnat_tests::Process::spawn(command, &files.join("coredns.log"));
    let value = json!({"nameservers": [pod.addresses[0]]});
    let patches = json!([{"path": "spec.template.spec.dnsConfig", "value": value}]);
    let overlay = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "smartnat-gateway-main", "patches": patches});
    set(
        &lab.cluster,
        OFFICE,
        json!({"proxy": {"kubeSpec": {"overlays": [overlay]}}}),
    );
    (process, files)
}

fn parse(address: &str) -> IpAddr {
    address.parse().unwrap()
}
