//! The first task of docs/tunnel.md, step by step, and then the move to a second cluster.

use std::fs;

use serde_json::json;
use smartnat_tests::edge::{Ca, Edge, Patch, Upstream, Visitor, service};
use smartnat_tests::outbound::{Connector, Home, Key, Postgres};
use smartnat_tests::{
    App, Config, Folder, Kubelets, Lab, Mode, Process, Protocol, Run, V4, eventually,
    eventually_eq, to_yaml,
};

use super::common::Load;

const GATEWAY: &str = include_str!("../../../../examples/tunnel/gateway.yaml");
const HOME: &str = include_str!("../../../../examples/tunnel/home.yaml");
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/smartnat");
const HOST: &str = "shop.example.com";

#[test]
#[ignore = "needs root, Kubernetes, Helm, PostgreSQL, curl, dnsmasq and dig; run cargo xtask test"]
fn a_cluster_behind_a_router_publishes_a_site_a_database_and_dns() {
    let (net, ca, files) = (Lab::new(Mode::Auto), Ca::new(), Folder::scratch());
    let site = Kubelets::start(1);
    let (cluster, node) = (&site.cluster, &site.nodes[0]);
    Home::connect(&cluster.netns, &net.client, 1);
    node.netns.ip("route add default via 10.77.1.1");
    site.import(&Kubelets::smartnat("localhost/smartnat:1"));
    let pod = site.run_pod("apps", "apps", node);
    let _servers = (
        Upstream::start(&pod, "shop", 80),
        Postgres::start(&pod, "first"),
    );
    let mut dnsmasq = pod.command("dnsmasq");
    dnsmasq.args(["--no-daemon", "--conf-file=", "--no-resolv", "--no-hosts"]);
    dnsmasq.arg(format!("--host-record={HOST},192.0.2.80"));
    let _dnsmasq = Process::spawn(dnsmasq, &files.join("dnsmasq.log"));
    let ports = [
        ("web", Protocol::Tcp, 80),
        ("postgres", Protocol::Tcp, 5432),
        ("dns", Protocol::Udp, 53),
    ];
    let services = ports.map(|(name, protocol, port)| {
        let service = App::new(name).port(protocol, port, port).service();
        service.with("spec.selector", json!({"app": "apps"}))
    });
    cluster.apply(&to_yaml(&services));

    let config = Config::new(GATEWAY);
    let agent = net.agent().config(&config).start();
    let _edge = Edge::beside(&agent, &net.node).start();

    let configure = |key: &Key| {
        let account = key.account.clone().with("spec.domains", json!([HOST]));
        let account = account.with("spec.ports", json!([53, 5432]));
        config.replace(&(to_yaml(&[account]) + "---\n" + GATEWAY));
    };
    let key = Key::create(&agent, "home", (V4.public, 443), "--name first");
    configure(&key);

    fs::write(files.join("api-key"), format!("{}\n", key.text)).unwrap();
    let mut helm = cluster.helm();
    helm.args(["install", "smartnat", CHART, "--namespace", "smartnat"]);
    helm.args([
        "--create-namespace",
        "--wait",
        "--set-string",
        "image.tag=1",
    ]);
    let key_file = format!("credentials.apiKey={}", files.join("api-key").display());
    helm.arg("--set-file").arg(key_file).run();

    let certificate = ca.issue(&[HOST]).secret("shop-tls");
    cluster.apply(&to_yaml(&[certificate]));
    cluster.apply(HOME);
    cluster.kubectl("wait --for=condition=Ready tunnel/shop tunnel/postgres tunnel/dns");
    let table = cluster.kubectl("get tunnels");
    for url in [
        "https://shop.example.com",
        "tcp://203.0.113.10:5432",
        "udp://203.0.113.10:53",
    ] {
        assert!(table.contains(url), "{table}");
    }

    let mut curl = net.client.command("curl");
    curl.args(["-sSf", "--resolve", "shop.example.com:443:203.0.113.10"]);
    let page = curl
        .arg("--cacert")
        .arg(ca.file())
        .arg("https://shop.example.com/")
        .run();
    assert!(page.contains(&V4.router.to_string()), "{page}");
    // psql cannot choose its source address.
    let allowed = format!("route add {} dev eth0 src {}", V4.public, V4.allowed);
    net.client.ip(&allowed);
    let database = || {
        let mut psql = net.client.command("psql");
        psql.args(["--host", "203.0.113.10", "--username", "postgres", "-Atc"]);
        let output = psql.arg("show cluster_name").outcome();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(database(), "first\n");
    assert!(
        net.from(V4.denied)
            .is_ignored(Protocol::Tcp, (V4.public, 5432))
    );
    let answer = net.client.run("dig +short @203.0.113.10 shop.example.com");
    assert_eq!(answer, "192.0.2.80\n");

    let visitor = Visitor::new(&net.client, V4.allowed, V4.public).trusting(&ca.pem());
    Load::of_requests((visitor, "https://shop.example.com/"), |_| {
        let pods = || cluster.kubectl("-n smartnat get pods -o name");
        let old = pods();
        cluster.kubectl("-n smartnat rollout restart deployment/smartnat-connector");
        cluster.kubectl("-n smartnat rollout status deployment/smartnat-connector");
        eventually("the old pods are gone", || {
            let now = pods();
            (!old.lines().any(|it| now.contains(it)))
                .then_some(())
                .ok_or(now)
        });
    });

    // The second cluster has a real API server, and its connector runs beside it as a process.
    let (second, elsewhere) = (
        crate::cluster::start(),
        Home::behind(&net.client, 2, "second"),
    );
    let _database = Postgres::start(&elsewhere.host, "second");
    let key = Key::create(&agent, "home", (V4.public, 443), "--name second");
    configure(&key);
    second.connect(&elsewhere.host);
    let [postgres, v4, v6] = service("postgres", 5432, &[Home::HOST]);
    let port = json!([{"name": "tcp-80", "port": 5432}]);
    second.apply(&to_yaml(&[postgres.with("spec.ports", port), v4, v6]));
    second.apply(HOME);
    let connector = Connector::new(&elsewhere.host, &key.text);
    let _connector = connector.flag("--kubeconfig", second.kubeconfig()).start();
    eventually_eq("the second cluster's port", "5432 true", || {
        let status = second.get("tcpendpoint postgres")["status"].take();
        format!("{} {}", status["port"], status["adopted"])
    });
    assert_eq!(database(), "first\n");
    cluster.kubectl("delete tunnel postgres");
    second.kubectl("wait --for=condition=Ready tunnel/postgres");
    eventually_eq("the database", "second\n", database);
}
