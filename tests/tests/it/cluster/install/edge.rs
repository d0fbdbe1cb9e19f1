//! The edge on a real node: an install with ACME, and an upgrade under load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;
use smartnat_tests::edge::{
    Ca, Dns, Ingress, Load, Patch, Pebble, Upstream, Visitor, edge_pool, service,
};
use smartnat_tests::{Kubelets, Lab, Run, V4, eventually, eventually_eq, to_yaml};

use super::CHART;

const HOST: &str = "site.test";
/// Connections that each serve many requests, and a new HTTP/2 connection every 50 ms. h2load does
/// not connect again after a GOAWAY, so each of those sends all its requests at once. With
/// `--rps`, an HTTP/1 client of h2load can stop sending once it has had to reconnect.
const LOADS: [&str; 2] = [
    "--h1 --clients=2 --requests=2000",
    "--clients=40 --rate=1 --rate-period=50ms --max-concurrent-streams=2 --requests=80",
];

#[test]
#[ignore = "needs root, Kubernetes, pebble and h2load; run cargo xtask test"]
fn an_ingress_gets_a_certificate_and_an_upgrade_fails_no_request() {
    let site = Kubelets::start(1);
    let (cluster, node) = (&site.cluster, &site.nodes[0]);
    for tag in ["1", "2"] {
        site.import(&Kubelets::smartnat(&format!("localhost/smartnat:{tag}")));
    }
    let pod = site.run_pod("web", "web", node);
    let _server = Upstream::start(&pod, "web", 80);
    let lab = Lab::around(&node.netns, [pod.clone(), pod]);
    let (ca, dns) = (Ca::new(), Dns::start(&lab.client, V4.router));
    dns.set(HOST, &[V4.public]);
    let pebble = Pebble::start(&lab.client, V4.router, &ca, dns.address);

    cluster.kubectl("label node node1 smartnat.aureacentral.com/nat=true");
    cluster.kubectl("create namespace edge");
    cluster.apply(&ca.secret("pebble").within("edge").to_string());
    let helm = |verb: &str, tag: &str| {
        let acme = json!({"directory": pebble.directory, "caSecret": "pebble"});
        let edge = json!({"enabled": true, "acme": acme, "dnsResolver": V4.router});
        let values = json!({"image": {"tag": tag}, "edge": edge});
        let mut helm = cluster.helm();
        helm.args([verb, "smartnat", CHART, "-n", "edge", "--wait", "-f", "-"]);
        helm.input(&values.to_string()).run();
    };
    helm("install", "1");
    let [web, ..] = service("web", 80, &[]);
    let ingress = Ingress::new("site").path(HOST, "/", "web").object();
    cluster.apply(&to_yaml(&[
        edge_pool(),
        web.with("spec.selector", json!({"app": "web"})),
        ingress.with("spec.tls", json!([{"hosts": [HOST]}])),
    ]));
    let url = format!("https://{HOST}/");
    let visitor = Visitor::new(&lab.client, V4.allowed, V4.public).trusting(&pebble.root());
    eventually("the pod answers over HTTPS", || {
        let reply = visitor.try_send(&url).map_err(|it| it.to_string())?;
        (reply.status == 200).then_some(()).ok_or(reply.text())
    });
    let certificate = visitor.certificate(HOST).unwrap();
    eventually_eq("the address of the Ingress", json!(V4.public), || {
        cluster.get("ingress site")["status"]["loadBalancer"]["ingress"][0]["ip"].clone()
    });

    let is_upgraded = AtomicBool::new(false);
    let load = |flags: &str| {
        let mut h2load = lab.client.command("h2load");
        h2load.args(flags.split(' ')).arg(&url);
        h2load.arg(format!("--connect-to={}:443", V4.public));
        h2load.arg("--connection-inactivity-timeout=60");
        let mut is_last = false;
        while !is_last {
            is_last = is_upgraded.load(Ordering::Relaxed);
            let report = h2load.run();
            let load = Load::parse(&report);
            assert!(load.failed == 0 && load.classes[0] > 0, "{flags}: {report}");
            assert_eq!(visitor.certificate(HOST).unwrap(), certificate);
        }
    };
    let upgrade = || {
        helm("upgrade", "2");
        for component in ["agent", "edge"] {
            cluster.kubectl(&format!(
                "-n edge rollout status daemonset/smartnat-{component} --timeout=5m"
            ));
        }
        eventually("the old pods are gone", || {
            let images = cluster.kubectl("-n edge get pods -o jsonpath={..containers[*].image}");
            (!images.contains("smartnat:1")).then_some(()).ok_or(images)
        });
    };
    thread::scope(|scope| {
        for flags in LOADS {
            scope.spawn(|| load(flags));
        }
        let upgraded = scope.spawn(upgrade).join();
        is_upgraded.store(true, Ordering::Relaxed);
        upgraded.unwrap();
    });
    assert_eq!(pebble.orders(), 1);

    let path = "/api/v1/namespaces/edge/services/smartnat-edge:http/proxy/metrics";
    let page = eventually("the Service has an endpoint", || {
        cluster.try_kubectl(&format!("get --raw {path}"))
    });
    assert!(page.contains("smartnat_edge_certificate_expiry"), "{page}");
}
