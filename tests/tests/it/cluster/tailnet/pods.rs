//! Egress pods on a real kubelet, with real WireGuard to two sites that have the same addresses.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use smartnat_tests::Protocol::{Tcp, Udp};
use smartnat_tests::{Datagrams, Dialect, Echo, Site, Stream, eventually_eq, tailscale_image};
use socket2::SockRef;

use super::*;

/// The first holds the cluster's own networks too.
const ROUTES: [(&str, bool); 4] = [
    ("10.0.0.0/8", true),
    ("2001:db8:200::5/128", false),
    ("192.0.2.0/24", false),
    ("172.20.0.0/16", true),
];
const PATIENCE: Duration = Duration::from_secs(60);
const WATCH_FOR_LEAKS: &str = "table ip leaks {
    chain prerouting { type filter hook prerouting priority -300; ip daddr 10.200.0.5 counter; }
}";

struct Tailnet {
    headscale: Headscale,
    site: Arc<Site>,
    database: Echo,
    _others: [Echo; 2],
}

struct Scene<'a> {
    lab: &'a Kubelets,
    cluster: &'a Cluster,
    office: Tailnet,
    billing: Consumer,
    postgres: SocketAddr,
    /// Both are open through every trouble that must not cut them.
    stream: Stream,
    datagrams: Datagrams,
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn consumers_reach_their_targets_and_nobody_else_does() {
    let lab = start_node();
    let cluster = &lab.cluster;
    let double = env!("CARGO_BIN_EXE_lab-tailscaled");
    lab.import(&tailscale_image(TAILSCALE_IMAGE, double));
    lab.nodes[0].netns.nft(WATCH_FOR_LEAKS);
    let _controller = start_controller(cluster);
    let office = Tailnet::start(cluster, "office", Dialect::Rpc);
    let _branch = Tailnet::start(cluster, "branch", Dialect::Problem);
    cluster.apply(EGRESS);
    let stock = json!([{"name": "stock", "address": Site::HOST[0], "port": 5432}]);
    cluster.apply(&to_yaml(&[egress("shop", "branch", stock)]));
    let [billing, shop] = ["billing", "shop"].map(|name| Consumer::start(&lab, name));
    for egress in [BILLING, "tneg shop"] {
        wait_for(cluster, egress, "Registered", "Registered");
        wait_for(cluster, egress, "Ready", "Programmed");
    }

    let [postgres, syslog] = ["postgres", "syslog"].map(|name| service(cluster, name)[0]);
    for (server, protocol) in [(postgres, Tcp), (syslog, Udp)] {
        assert_eq!(ask(&billing, protocol, server), "office");
    }
    let client = billing.toward(postgres);
    let scene = Scene {
        stream: client.clone().timeout(PATIENCE).tcp(postgres).unwrap(),
        datagrams: client.udp(syslog).unwrap(),
        lab: &lab,
        cluster,
        office,
        billing,
        postgres,
    };
    scene.traffic_arrives_intact_and_is_counted();
    scene.others_are_kept_out(&shop);
    scene.peers_cannot_reach_the_cluster();
    scene.deleted_rules_come_back();
    scene.control_troubles_cut_nothing();
    scene.missing_routes_are_explained();
    scene.a_lost_tunnel_leaks_nothing_and_comes_back();
    scene.a_removed_node_is_replaced();

    cluster.kubectl("-n smartnat delete tneg billing");
    assert_eq!(scene.office.headscale.state().nodes.len(), 1);
    let label = "smartnat.aureacentral.com/tailnet-egress=billing";
    wait_until_gone(cluster, &format!("deployments,services -l {label}"));
    assert_eq!(ask(&shop, Tcp, service(cluster, "stock")[0]), "branch");
}

impl Tailnet {
    fn start(cluster: &Cluster, name: &str, dialect: Dialect) -> Self {
        let (headscale, (netns, address)) = (Headscale::start(cluster, dialect), outside(cluster));
        let site = Arc::new(Site::start(&netns));
        headscale.state().add_router(&site, address, &ROUTES);
        let key = headscale.state().create_api_key();
        add_tailnet(cluster, name, &headscale.url, &key);
        let env = json!([{"name": "SMARTNAT_STATUS_INTERVAL", "value": "2s"}]);
        let proxy =
            json!({"tailscaleImage": TAILSCALE_IMAGE, "kubeSpec": {"deployment": {"env": env}}});
        let spec = json!({"policy": {"mode": "Apply"}, "proxy": proxy});
        patch(cluster, &format!("tailnet {name}"), json!({"spec": spec}));
        Self {
            database: Echo::start(&site.host, name, 5432),
            _others: [
                Echo::start(&site.host, name, 514),
                Echo::start(&netns, "router", 9100),
            ],
            headscale,
            site,
        }
    }
}

impl Scene<'_> {
    fn traffic_arrives_intact_and_is_counted(&self) {
        let mut payload = vec![0; 100_000_000];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        self.stream.echo(&payload).unwrap();
        let segment = SockRef::from(&self.stream.socket).tcp_mss().unwrap();
        assert_eq!(segment, 1200 - 52);
        for size in [1, 1100, 4000] {
            eventually("a datagram returns", || {
                self.datagrams.echo(&payload[..size])
            });
        }
        assert_eq!(self.last_source(), self.identity()[0]);
        assert_eq!(
            ask(&self.billing, Tcp, service(self.cluster, "ledger")[0]),
            "office"
        );
        assert_eq!(self.last_source(), self.identity()[1]);
        let exec = format!("-n smartnat exec {} -- smartnat flows", self.pod_name());
        assert!(self.cluster.kubectl(&exec).contains("10.200.0.5:5432"));
        let by_name = service(self.cluster, "router-metrics");
        assert_eq!(
            [0, 1].map(|i| ask(&self.billing, Tcp, by_name[i])),
            ["router"; 2]
        );

        self.wait_for_target("postgres", |it| {
            let bytes = ["bytesIn", "bytesOut"].map(|name| it["counters"][name].as_u64());
            bytes.iter().all(|&count| count > Some(100_000_000)) && it["reachable"] == true
        });
        let (is_ok, status) = in_pod(self.cluster, BILLING, "status");
        assert!(is_ok && status.contains("10.200.0.5 port 5432"), "{status}");
        let metrics = scrape(self.cluster, BILLING, 9003);
        let is_counted =
            |it: &str| it.starts_with("smartnat_bytes_total") && it.contains("postgres");
        assert!(metrics.lines().any(is_counted), "{metrics}");
        self.wait_for_target("syslog", |it| {
            it["counters"]["packetsOut"].as_u64() > Some(3)
        });
    }

    /// The lab's CNI has no NetworkPolicy.
    fn others_are_kept_out(&self, shop: &Consumer) {
        let stock = service(self.cluster, "stock")[0];
        assert_eq!(ask(shop, Tcp, stock), "branch");
        assert!(self.billing.toward(stock).is_ignored(Tcp, stock));
        let seen = self.office.database.peers().len();
        assert!(shop.toward(self.postgres).is_ignored(Tcp, self.postgres));
        self.wait_for_target("postgres", |it| {
            it["counters"]["dropped"]["SourceDenied"].is_u64()
        });

        let run = format!(
            "-n billing run --image {} --restart Never",
            Kubelets::BUSYBOX
        );
        self.cluster
            .kubectl(&format!("{run} finished --command -- true"));
        self.cluster.kubectl(&format!(
            r#"{run} host --overrides {{"spec":{{"hostNetwork":true}}}}"#
        ));
        wait_until(self.cluster, "pod finished -n billing", |it| {
            it["status"]["phase"] == "Succeeded"
        });
        self.lab.ready_pod("host -n billing");
        // The new namespace is listed after those two, so its pod shows that they have been seen.
        let consumers = |names: &[&str], addresses: u32| {
            patch(
                self.cluster,
                BILLING,
                json!({"spec": {"consumerNamespaces": names}}),
            );
            wait_until(self.cluster, BILLING, |it| {
                let report = &it["status"]["pod"];
                report["consumers"] == addresses
                    && report["observedGeneration"] == it["metadata"]["generation"]
            });
        };
        consumers(&["billing", "shop"], 4);
        assert_eq!(self.office.database.peers().len(), seen);
        assert_eq!(ask(shop, Tcp, self.postgres), "office");
        consumers(&["billing"], 2);
        assert!(shop.toward(self.postgres).is_ignored(Tcp, self.postgres));

        patch(
            self.cluster,
            "tneg shop",
            json!({"spec": {"consumerNamespaces": ["empty"]}}),
        );
        wait_until(self.cluster, "tneg shop", |it| {
            it["status"]["pod"]["consumers"] == 0
        });
        assert!(shop.toward(stock).is_ignored(Tcp, stock));
        patch(
            self.cluster,
            "tneg shop",
            json!({"spec": {"consumerNamespaces": ["shop"]}}),
        );
    }

    /// Even in a pod that forwards, and with no packet filter: the router has none.
    fn peers_cannot_reach_the_cluster(&self) {
        let (pod, router) = (self.pod(), &self.office.site.router);
        let (inside, server) = (
            self.billing.addresses[0],
            Echo::start(&self.billing.netns, "inside", 80),
        );
        pod.forward();
        let [v4, v6] = self.identity();
        router.set(&format!(
            "peer {} allowed-ips {v4},{v6},{inside}",
            self.public_key()
        ));
        router
            .netns
            .ip(&format!("route add {inside} dev tailscale0"));
        let peer = Client::new(&router.netns, Site::ROUTER[0].parse().unwrap());
        pod.nft(&WATCH_FOR_LEAKS.replace("10.200.0.5", &inside.to_string()));
        eventually("the peer's packets enter the pod", || {
            assert!(peer.is_ignored(Udp, (inside, 80)));
            (leaks(&pod) > 0).then_some(()).ok_or("none")
        });
        self.assert_running();
        assert_eq!(server.peers(), []);
    }

    fn deleted_rules_come_back(&self) {
        let pod = self.pod();
        let rules = || ["-4", "-6"].map(|family| pod.run(&format!("ip {family} rule show")));
        let before = rules();
        pod.run("ip -4 rule del priority 10");
        pod.run("ip -6 rule del priority 10");
        eventually_eq("the rules", before, rules);
        self.assert_running();
    }

    fn control_troubles_cut_nothing(&self) {
        let (cluster, headscale) = (self.cluster, &self.office.headscale);
        let trouble = |kind, reason| {
            wait_for(cluster, OFFICE, kind, reason);
            self.assert_running();
            assert_eq!(
                self.billing
                    .toward(self.postgres)
                    .ask(Tcp, self.postgres)
                    .unwrap(),
                "office"
            );
        };
        headscale.state().is_down = true;
        trouble("ApiReachable", "Unreachable");
        headscale
            .state()
            .api_keys
            .iter_mut()
            .for_each(|key| key.expire());
        headscale.state().is_down = false;
        trouble("ApiKeyValid", "Unauthorized");
        let key = headscale.state().create_api_key();
        set_key(cluster, "office", &key);
        let base = get(cluster, "configmap office-policy")["data"]["policy"].take();
        set_base(cluster, "{broken");
        trouble("PolicyRendered", "BaseInvalid");
        set_base(cluster, base.as_str().unwrap());
        headscale
            .state()
            .auth_keys
            .iter_mut()
            .for_each(|key| key.expire());
        wait_for_a_reconciliation(headscale);
        trouble("Ready", "Connected");
    }

    fn missing_routes_are_explained(&self) {
        patch(
            self.cluster,
            OFFICE,
            json!({"spec": {"policy": {"mode": "DryRun"}}}),
        );
        wait_for(self.cluster, OFFICE, "Ready", "Connected");
        self.grant_the_closed_port();
        let targets = get(self.cluster, BILLING)["spec"]["targets"].take();
        let cases = [
            ("unknown", "198.51.100.5", "NotAdvertised"),
            ("nameless", "nobody", "NotAdvertised"),
            ("waiting", "192.0.2.5", "NotApproved"),
            ("forbidden", "172.20.0.5", "NoGrant"),
        ];
        let more =
            cases.map(|(name, address, _)| json!({"name": name, "address": address, "port": 80}));
        let closed = [json!({"name": "closed", "address": Site::HOST[0], "port": 1})];
        let all = [&more[..], &closed, targets.as_array().unwrap()].concat();
        patch(self.cluster, BILLING, json!({"spec": {"targets": all}}));
        for (name, _, reason) in cases {
            self.wait_for_target(name, |it| it["reason"] == reason && it["present"] == false);
        }
        self.wait_for_target("closed", |it| {
            it["present"] == true && it.to_string().contains("refused")
        });
        wait_for(self.cluster, BILLING, "Ready", "NotAdvertised");
        self.assert_running();
        patch(self.cluster, BILLING, json!({"spec": {"targets": targets}}));
        wait_for(self.cluster, BILLING, "Ready", "Programmed");
        assert!(!self.pod().ip("rule show").contains("172.20.0.5"));
    }

    /// Otherwise the packet filter drops the probe, and the host cannot refuse it.
    fn grant_the_closed_port(&self) {
        let (pod, headscale) = (self.pod(), &self.office.headscale);
        let mut policy = headscale.state().parsed_policy();
        let grant = json!({"src": ["tag:egress-billing"], "dst": [Site::HOST[0]], "ip": ["tcp:1"]});
        policy["grants"].as_array_mut().unwrap().push(grant);
        headscale.state().set_policy(&policy.to_string()).unwrap();
        eventually("the filter has the grant", || {
            let rules = pod.run("nft list table netdev tailscale");
            rules.contains("tcp dport 1 ").then_some(()).ok_or(rules)
        });
    }

    fn a_lost_tunnel_leaks_nothing_and_comes_back(&self) {
        let (pod, headscale, before) = (self.pod(), &self.office.headscale, self.identity());
        headscale.state().is_down = true;
        pod.ip("link delete tailscale0");
        wait_for(self.cluster, BILLING, "Registered", "NotLoggedIn");
        self.datagrams.socket.send(b"lost").unwrap();
        let refused = |it: &Value| it["counters"]["dropped"]["NoBackend"].is_u64();
        wait_until(self.cluster, BILLING, |it| {
            assert!(
                self.billing
                    .toward(self.postgres)
                    .ask(Tcp, self.postgres)
                    .is_err()
            );
            refused(entry(&it["status"]["targets"], "name", "postgres"))
        });
        let node = &self.lab.nodes[0].netns;
        assert_eq!(leaks(node), 0);
        // The counter does see such packets.
        let direct = self
            .billing
            .toward(self.postgres)
            .udp((Site::HOST[0].parse::<IpAddr>().unwrap(), 9));
        direct.unwrap().socket.send(b"astray").unwrap();
        eventually_eq("the count", 1, || leaks(node));

        // The pod's copy of the Secret may still hold the key that was revoked above.
        headscale.state().auth_keys[0].expires = jiff::Timestamp::MAX;
        headscale.state().is_down = false;
        wait_for(self.cluster, BILLING, "Ready", "Programmed");
        assert_ne!(self.identity(), before);
        assert_eq!(ask(&self.billing, Tcp, self.postgres), "office");
        eventually("the old UDP flow goes on", || self.datagrams.echo(b"again"));
        self.wait_for_target("postgres", |it| {
            it["counters"]["bytesIn"].as_u64() > Some(100_000_000)
        });
        eventually_eq("the number of nodes", 2, || headscale.state().nodes.len());
    }

    fn a_removed_node_is_replaced(&self) {
        let name = self.pod_name();
        self.office.headscale.state().nodes.truncate(1);
        let events = "events --field-selector reason=NodeRemoved";
        wait_until(self.cluster, events, |it| it["items"][0].is_object());
        wait_until_gone(self.cluster, &format!("pod {name}"));
        wait_for(self.cluster, BILLING, "Ready", "Programmed");
        assert_eq!(ask(&self.billing, Tcp, self.postgres), "office");
    }

    #[track_caller]
    fn assert_running(&self) {
        self.stream.echo(&[7; 100_000]).unwrap();
        eventually("a datagram returns", || self.datagrams.echo(b"still here"));
    }

    #[track_caller]
    fn wait_for_target(&self, name: &str, holds: impl Fn(&Value) -> bool) {
        wait_until(self.cluster, BILLING, |it| {
            holds(entry(&it["status"]["targets"], "name", name))
        });
    }

    fn identity(&self) -> [IpAddr; 2] {
        serde_json::from_value(get(self.cluster, BILLING)["status"]["tailnetIps"].take()).unwrap()
    }

    fn last_source(&self) -> IpAddr {
        self.office.database.peers().last().unwrap().ip()
    }

    fn pod_name(&self) -> String {
        pod_name(self.cluster, BILLING)
    }

    fn pod(&self) -> Netns {
        self.lab
            .network_of(&format!("{} -n smartnat", self.pod_name()))
    }

    fn public_key(&self) -> String {
        let pod = self.pod_name();
        (self.cluster).kubectl(&format!(
            "-n smartnat exec {pod} -c tailscaled -- wg show tailscale0 public-key"
        ))
    }
}

/// kube-proxy learns of a Service a moment after the status is written.
#[track_caller]
fn ask(consumer: &Consumer, protocol: smartnat_tests::Protocol, server: SocketAddr) -> String {
    eventually("the target answers", || {
        consumer.toward(server).ask(protocol, server)
    })
}

fn leaks(netns: &Netns) -> u64 {
    let table = netns.run("nft list table ip leaks");
    let count = table
        .split_whitespace()
        .skip_while(|it| *it != "packets")
        .nth(1);
    count.unwrap().parse().unwrap()
}
