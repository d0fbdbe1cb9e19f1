//! The lab itself: a test that finds no traffic proves nothing unless the lab can carry some.

use std::io::ErrorKind;

use smartnat_tests::{
    App, Cluster, ClusterPool, FAMILIES, Folder, Lab, Mode, Netns, Protocol, Run,
};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn plain_routing_carries_both_families_and_protocols() {
    for mode in [Mode::Tc, Mode::Xdp] {
        let lab = Lab::new(mode);
        let [_a, b] = lab.serve(80);
        for family in FAMILIES {
            let pod = family.pods[1];
            lab.client
                .ip(&format!("route add {pod} via {}", family.node));
            for protocol in Protocol::ALL {
                assert_eq!(lab.ask(protocol, family.denied, (pod, 80)).unwrap(), "b");
                assert_eq!(b.peers().last().unwrap().ip(), family.denied);
            }
            let client = lab.from(family.allowed);
            client
                .tcp((pod, 80))
                .unwrap()
                .echo(&vec![7; 8 << 20])
                .unwrap();
            client.udp((pod, 80)).unwrap().echo(&[7; 1200]).unwrap();
        }
    }
}

/// The kernel refuses a route whose source address is tentative.
#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_new_ipv6_address_can_be_a_source_at_once() {
    let netns = Netns::new();
    // With detection on, the address would stay tentative for a second, not for a moment.
    netns.sysctl("net.ipv6.conf.default.accept_dad", "1");
    netns.ip("link add near up type veth peer name far
        link set far up
        address add fd00:1::1/64 dev near
        route add fd00:2::/64 dev near src fd00:1::1");
    assert!(netns.ip("route get fd00:2::1").contains("src fd00:1::1"));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_refusal_is_not_silence() {
    let lab = Lab::new(Mode::Tc);
    lab.node.nft(
        "table inet lab { chain in { type filter hook input priority 0; th dport 81 drop; }; }\n",
    );
    for family in FAMILIES {
        for protocol in Protocol::ALL {
            let client = lab.from(family.allowed);
            let refusal = client.ask(protocol, (family.public, 80)).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
            assert!(client.is_ignored(protocol, (family.public, 81)));
        }
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn pins_are_visible_to_children_and_go_with_their_folder() {
    let bpffs = Folder::bpffs();
    let pin = bpffs.join("map");
    let netns = Netns::new();
    let map = "type array key 4 value 4 entries 1 name lab";
    netns.run(&format!("bpftool map create {} {map}", pin.display()));
    let map = aya::maps::MapInfo::from_pin(&pin).unwrap();
    assert_eq!(map.name_as_str(), Some("lab"));
    drop(bpffs);
    assert!(!pin.parent().unwrap().exists());
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn cluster_keeps_objects_over_an_outage_and_serves_a_node() {
    let mut cluster = Cluster::start();
    let node = Netns::new();
    cluster.connect(&node);
    let app = App::new("web").ports(8000, 80);
    let [v4, v6] = app.slices();
    cluster.apply(&smartnat_tests::to_yaml(&[app.service(), v4, v6]));

    cluster.stop_api_server();
    assert!(cluster.try_kubectl("get service web").is_err());
    cluster.start_api_server();

    cluster.kubectl("create serviceaccount nobody");
    let get = |kubeconfig| {
        let mut kubectl = node.command("kubectl");
        kubectl.env("KUBECONFIG", kubeconfig);
        kubectl
            .args(["get", "--raw", "/api/v1/namespaces/default/services/web"])
            .outcome()
    };
    assert!(get(cluster.kubeconfig()).status.success());
    let refused = get(cluster.kubeconfig_of("default", "nobody"));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("Forbidden"));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_pooled_cluster_forgets_the_last_test_or_is_replaced() {
    static POOL: ClusterPool = ClusterPool::new(|cluster| {
        for name in ["edited", "deleted"] {
            cluster.kubectl(&format!("create configmap {name} --from-literal=a=1"));
        }
    });
    let objects = |cluster: &Cluster| {
        let columns = "custom-columns=NAME:.metadata.name,DATA:.data";
        cluster.kubectl(&format!("get configmaps,services,namespaces -o {columns}"))
    };
    let (cluster, node) = (POOL.get(), Netns::new());
    let (baseline, kubeconfig) = (objects(&cluster), cluster.kubeconfig());
    cluster.connect(&node);
    cluster.kubectl("create namespace added");
    cluster.apply(&App::new("added").ports(80, 80).service().to_string());
    cluster.kubectl(r#"patch configmap edited -p {"data":{"a":"2"}}"#);
    cluster.kubectl("delete configmap deleted");
    assert_ne!(objects(&cluster), baseline);
    drop(cluster);
    assert!(!node.ip("link show").contains(Cluster::DEVICE));

    let cluster = POOL.get();
    assert_eq!(cluster.kubeconfig(), kubeconfig, "it is another cluster");
    assert_eq!(objects(&cluster), baseline);

    cluster.install_crds();
    drop(cluster);
    assert!(!kubeconfig.exists(), "a cluster with other CRDs was kept");
}
