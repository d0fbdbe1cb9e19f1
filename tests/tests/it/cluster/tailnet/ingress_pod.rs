//! The pod of a TailnetIngress on a real kubelet, with peers over real WireGuard.

use std::net::IpAddr;
use std::time::Duration;

use http::Response;
use smartnat_tests::Protocol::{Tcp, Udp};
use smartnat_tests::edge::{Body, Ca, RawServer, Upstream, Visitor};
use smartnat_tests::{Dialect, Echo, Owner, Peer, Stream, eventually_eq, tailscale_image};

use super::*;

const NAMES: [&str; 2] = [
    "orders-shop.office.example.com",
    "orders.office.example.com",
];
const ALIAS: &str = "https://orders.office.example.com";
const PATIENCE: Duration = Duration::from_secs(60);

struct Scene<'a> {
    lab: &'a Kubelets,
    cluster: &'a Cluster,
    headscale: Headscale,
    ca: Ca,
    app: Consumer,
    web: Upstream,
    database: Echo,
    staff: Peer,
    /// The ingress's.
    addresses: [IpAddr; 2],
    /// It is open through every trouble that must not cut it.
    stream: Stream,
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn allowed_peers_reach_the_exposes_and_nobody_else_does() {
    let lab = start_node();
    let cluster = &lab.cluster;
    lab.import(&tailscale_image(
        TAILSCALE_IMAGE,
        env!("CARGO_BIN_EXE_lab-tailscaled"),
    ));
    let headscale = Headscale::start(cluster, Dialect::Problem);
    let _controller = start_controller(cluster);
    add_applied_office(cluster, &headscale);
    let (app, ca) = (Consumer::start(&lab, "shop"), Ca::new());
    add_service(
        cluster,
        "shop",
        "web",
        &[(80, "TCP", 8080), (443, "TCP", 8443), (81, "TCP", 8081)],
    );
    add_service(
        cluster,
        "shop",
        "db",
        &[(5432, "TCP", 15432), (8125, "UDP", 15432)],
    );
    let (web, database) = (
        Upstream::start(&app.netns, "web", 8080),
        Echo::start(&app.netns, "db", 15432),
    );
    cluster.apply(INGRESS);
    // The pod starts before it has a certificate, as it does with an issuer.
    wait_for(cluster, ORDERS, "Registered", "Registered");
    wait_for(cluster, ORDERS, "Ready", "SecretNotFound");
    add_certificate(cluster, "orders-tls", &ca.issue(&NAMES));
    wait_for(cluster, ORDERS, "Ready", "Programmed");

    let staff = Peer::join(cluster, &headscale, "laptop", Owner::User("staff"));
    let addresses = resolve(cluster, NAMES[1]);
    assert_eq!(
        json!(addresses),
        get(cluster, ORDERS)["status"]["tailnetIps"]
    );
    for (address, (protocol, port)) in addresses
        .map(|it| [(it, (Tcp, 5432)), (it, (Udp, 8125))])
        .concat()
    {
        let answer = eventually("the Service answers", || {
            staff.toward((address, port)).ask(protocol, (address, port))
        });
        assert_eq!(answer, "db");
    }
    let postgres = (addresses[0], 5432);
    let scene = Scene {
        stream: staff
            .toward(postgres)
            .timeout(PATIENCE)
            .tcp(postgres)
            .unwrap(),
        lab: &lab,
        cluster,
        headscale,
        ca,
        app,
        web,
        database,
        staff,
        addresses,
    };
    scene.traffic_arrives_intact_and_is_shown();
    scene.others_get_nothing();
    scene.the_pod_has_no_more_privilege_than_it_needs();
    scene.backends_are_verified_and_timed();
    scene.another_namespace_must_consent();
    scene.an_outage_cuts_nothing();
    scene.a_mistake_closes();

    // The garbage collector takes no Secret before its key is revoked.
    cluster.apply(EGRESS);
    wait_for(cluster, BILLING, "TagKnown", "Known");
    scene.headscale.state().api_keys[0].expire();
    cluster.kubectl(
        "-n smartnat delete --cascade=foreground --wait=false tailnet/office tneg/billing",
    );
    cluster.kubectl(&format!(
        "delete --timeout=60s --cascade=foreground {ORDERS}"
    ));
    wait_until_gone(
        cluster,
        "tailnets,deployments,secrets --field-selector metadata.name!=office",
    );
    wait_until_gone(cluster, OFFICE);
    let state = scene.headscale.state();
    let mut keys = state.api_keys.iter().chain(&state.auth_keys);
    assert!(keys.all(|it| !it.is_alive() || it.is_used && it.request["ephemeral"] != true));
    assert!(state.nodes.iter().all(|it| it.tags.is_empty()));
}

/// By the hosts file.
fn resolve(cluster: &Cluster, name: &str) -> [IpAddr; 2] {
    eventually("the name is in the hosts file", || {
        let hosts = get(cluster, "configmap office-hosts")["data"]["hosts"].take();
        let lines = hosts.as_str().unwrap_or_default().lines();
        let own = lines.filter_map(|it| it.strip_suffix(&format!(" {name}"))?.parse().ok());
        own.collect::<Vec<IpAddr>>().try_into()
    })
}

impl Scene<'_> {
    fn traffic_arrives_intact_and_is_shown(&self) {
        let mut payload = vec![0; 100_000_000];
        fastrand::Rng::with_seed(1).fill(&mut payload);
        self.stream.echo(&payload).unwrap();
        let postgres = (self.addresses[1], 5432);
        let over_ipv6 = self.staff.toward(postgres).timeout(PATIENCE).tcp(postgres);
        over_ipv6.unwrap().echo(&payload[..5_000_000]).unwrap();
        for family in [0, 1] {
            let seen = self.visitor(family).get(&format!("{ALIAS}/hello")).seen();
            assert_eq!(
                seen.header("x-forwarded-for"),
                self.staff.addresses[family].to_string()
            );
        }
        assert_eq!(
            self.visitor(0).get(&format!("https://{}/", NAMES[0])).pod(),
            "web"
        );

        self.wait_for_expose("postgres", |it| {
            ["bytesIn", "bytesOut"]
                .iter()
                .all(|name| it["counters"][name].as_u64() > Some(100_000_000))
        });
        self.wait_for_expose("web", |it| {
            it["counters"]["requests"] == 3 && it["tlsReady"] == true
        });
        assert!(get(self.cluster, ORDERS)["status"]["tlsNotAfter"].is_string());
        let (from, to) = (self.staff.addresses[0], self.addresses[0]);
        for (command, succeeds, words) in [
            ("status".into(), true, "shop/db:5432"),
            ("doctor".into(), true, "TailnetIngress shop/orders is node"),
            (
                format!("explain --from {from} tcp://{to}:5432"),
                true,
                "FORWARD",
            ),
            (format!("explain --from {from} {ALIAS}/"), true, ":8080"),
            (
                format!("explain --from {from} tcp://{to}:9003"),
                false,
                "UnmappedPort",
            ),
            (
                format!("explain --from 10.244.1.1 tcp://{to}:5432"),
                false,
                "SourceDenied",
            ),
        ] {
            let (is_ok, text) = in_pod(self.cluster, ORDERS, &command);
            assert!(
                is_ok == succeeds && text.contains(words),
                "{command}: {text}"
            );
        }
        assert!(
            scrape(self.cluster, ORDERS, 9003)
                .contains(r#"kind="Expose",name="postgres",namespace="shop""#)
        );
        assert!(scrape(self.cluster, ORDERS, 9004).contains(NAMES[1]));
    }

    fn others_get_nothing(&self) {
        let guest = Peer::join(self.cluster, &self.headscale, "guest", Owner::User("guest"));
        // The guest is granted another port, whose answer shows that its tunnel carries traffic.
        let base = get(self.cluster, "configmap office-policy")["data"]["policy"].take();
        let rule =
            r#""grants": [{"src": ["guest@"], "dst": ["tag:ingress-orders"], "ip": ["tcp:7"]},"#;
        set_base(
            self.cluster,
            &base.as_str().unwrap().replace(r#""grants": ["#, rule),
        );
        self.add_exposes(
            json!([{"name": "open", "port": 7, "backend": {"service": "db", "port": 5432}}]),
        );
        wait_for(self.cluster, ORDERS, "Ready", "Programmed");
        for server in self.addresses.map(|it| (it, 7)) {
            eventually("the guest is served", || {
                guest.toward(server).ask(Tcp, server)
            });
        }
        let seen = (self.database.peers().len(), self.web.requests());
        for address in self.addresses {
            for (protocol, port) in [(Tcp, 5432), (Udp, 8125), (Tcp, 443)] {
                let client = guest
                    .toward((address, port))
                    .timeout(Duration::from_millis(300));
                assert!(client.ask(protocol, (address, port)).is_err());
            }
        }
        assert_eq!((self.database.peers().len(), self.web.requests()), seen);

        // The admins may dial any port, and find none of the pod's own.
        let admin = Peer::join(self.cluster, &self.headscale, "admin", Owner::User("admin"));
        let [postgres, closed] = [5432, 9003].map(|port| (self.addresses[0], port));
        eventually("an admin is served", || {
            admin.toward(postgres).ask(Tcp, postgres)
        });
        assert!(admin.toward(closed).is_ignored(Tcp, closed));

        set(self.cluster, ORDERS, json!({"allowFrom": ["group:admins"]}));
        wait_for(self.cluster, ORDERS, "Granted", "Granted");
        self.staff.sync();
        assert!(
            self.staff
                .toward(postgres)
                .timeout(Duration::from_millis(300))
                .ask(Tcp, postgres)
                .is_err()
        );
        set(self.cluster, ORDERS, json!({"allowFrom": ["group:staff"]}));
        eventually("staff is served again", || {
            self.staff.toward(postgres).ask(Tcp, postgres)
        });
    }

    fn the_pod_has_no_more_privilege_than_it_needs(&self) {
        let mut shell = self.lab.nodes[0].command("sh");
        let script = r#"for it in /proc/[0-9]*; do
            tr '\0' ' ' <$it/cmdline; grep -h CapPrm $it/task/*/status | sort -u; done 2>&1; true"#;
        let processes = shell.args(["-c", script]).run();
        let capabilities = |command: &str| {
            let mut lines = processes.lines().skip_while(|it| !it.contains(command));
            let first = lines.next().unwrap_or_else(|| panic!("{processes}"));
            assert!(
                lines.next().is_none_or(|it| !it.starts_with("CapPrm")),
                "{processes}"
            );
            u64::from_str_radix(first.rsplit('\t').next().unwrap(), 16).unwrap()
        };
        let script = "grep -s NoNewPrivs $(grep -ls tailnet-ingres[s] /proc/[0-9]*/cmdline | sed s/cmdline/status/)";
        let flags = self.lab.nodes[0].command("sh").args(["-c", script]).run();
        assert_eq!(flags.trim(), "NoNewPrivs:\t1");
        let [net_admin, perfmon, bpf] = [12, 38, 39].map(|bit| 1 << bit);
        assert_eq!(
            capabilities("smartnat tailnet-ingress"),
            net_admin | perfmon | bpf
        );
        assert_eq!(capabilities("smartnat edge"), 0);
    }

    fn backends_are_verified_and_timed(&self) {
        let inner = Ca::new();
        let certificate = inner.issue(&["web.shop.svc"]).server_config();
        let _secure = Upstream::start_tls(&self.app.netns, "secure", 8443, certificate);
        let _mute = RawServer::start(&self.app.netns, 8081, |mut socket| {
            let _ = std::io::copy(&mut socket, &mut std::io::sink());
        });
        let bodies = std::sync::Mutex::new(Vec::new());
        self.web.on("/endless", move |_| {
            let (sender, body) = Body::channel();
            bodies.lock().unwrap().push(sender);
            Response::new(body)
        });
        let tls = json!({"serverName": "web.shop.svc", "caConfigMapRef": {"name": "inner", "key": "ca.crt"}});
        let expose = |name, port, backend: Value, timeouts: Value| json!({"name": name, "port": port, "mode": "http", "backend": backend, "timeouts": timeouts});
        self.add_exposes(json!([
            expose(
                "secure",
                8443,
                json!({"service": "web", "port": 443, "tls": tls}),
                json!({})
            ),
            expose(
                "mute",
                8444,
                json!({"service": "web", "port": 81}),
                json!({"backendRequest": "200ms"})
            ),
            expose(
                "brief",
                8445,
                json!({"service": "web", "port": 80}),
                json!({"request": "5s"})
            ),
        ]));
        wait_for(
            self.cluster,
            ORDERS,
            "BackendsReachable",
            "AuthorityNotFound",
        );
        let trust = |ca: &Ca| {
            self.cluster.apply(&to_yaml(&[json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "inner", "namespace": "shop"},
                "data": {"ca.crt": ca.pem()},
            })]));
        };
        let url = |port, path| format!("https://{}:{port}{path}", NAMES[0]);
        let status = |port| {
            self.visitor(0)
                .try_send(&*url(port, "/"))
                .ok()
                .map(|it| it.status)
        };
        trust(&self.ca);
        self.wait_for_expose("secure", |it| {
            it["tlsReady"] == true
                && it["message"]
                    .as_str()
                    .is_some_and(|it| it.contains("invalid peer certificate"))
        });
        eventually_eq("the status", Some(502), || status(8443));
        trust(&inner);
        wait_for(self.cluster, ORDERS, "Ready", "Programmed");
        eventually_eq("the status", Some(200), || status(8443));
        assert_eq!(self.visitor(0).get(&url(8443, "/")).pod(), "secure");
        // Either would outlast the visitor's patience without its timeout.
        assert_eq!(status(8444), Some(504));
        let cut = self
            .visitor(0)
            .try_send(&*url(8445, "/endless"))
            .unwrap_err();
        assert_ne!(cut.kind(), std::io::ErrorKind::WouldBlock);
        self.wait_for_expose("brief", |it| {
            it["counters"]["dropped"]["UpstreamTimeout"] == 1
        });
        self.assert_running();
    }

    fn another_namespace_must_consent(&self) {
        let shared = Consumer::start(self.lab, "shared");
        let server = Echo::start(&shared.netns, "shared", 6379);
        add_service(self.cluster, "shared", "cache", &[(6379, "TCP", 6379)]);
        let backend = json!({"namespace": "shared", "service": "cache", "port": 6379});
        self.add_exposes(json!([{"name": "cache", "port": 6379, "backend": backend}]));
        wait_for(self.cluster, ORDERS, "Ready", "BackendNotAllowed");
        let cache = (self.addresses[0], 6379);
        self.staff.sync();
        assert!(self.staff.toward(cache).ask(Tcp, cache).is_err());
        assert_eq!(server.peers(), []);
        let consent = |to| {
            let annotation = format!("smartnat.aureacentral.com/tailnet-ingress-namespaces={to}");
            self.cluster.kubectl(&format!(
                "-n shared annotate --overwrite service cache {annotation}"
            ));
        };
        consent("other,shop");
        wait_for(self.cluster, ORDERS, "Ready", "Programmed");
        let stream = self.staff.toward(cache).tcp(cache).unwrap();
        assert_eq!(stream.pod, "shared");
        consent("other");
        wait_for(self.cluster, ORDERS, "Ready", "BackendNotAllowed");
        assert!(stream.echo(b"more").is_err());
        self.add_exposes(json!([]));
        wait_for(self.cluster, ORDERS, "Ready", "Programmed");
    }

    fn an_outage_cuts_nothing(&self) {
        self.headscale.state().is_down = true;
        wait_for(self.cluster, ORDERS, "Granted", "NotChecked");
        self.assert_running();
        assert_eq!(resolve(self.cluster, NAMES[1]), self.addresses);
        assert_eq!(
            condition(&get(self.cluster, ORDERS), "Ready")["status"],
            "True"
        );
        // A renewed certificate needs no Headscale.
        let renewed = self.ca.issue(&NAMES);
        add_certificate(self.cluster, "orders-tls", &renewed);
        eventually_eq("the certificate", Some(renewed.der()), || {
            self.visitor(0).certificate(NAMES[1]).ok()
        });
        self.headscale.state().is_down = false;
        add_certificate(self.cluster, "orders-tls", &self.ca.issue(&NAMES[..1]));
        assert!(
            wait_for(self.cluster, ORDERS, "TLSReady", "InvalidCertificate").contains(NAMES[1])
        );
        add_certificate(self.cluster, "orders-tls", &renewed);
        wait_for(self.cluster, ORDERS, "Ready", "Programmed");
        self.assert_running();
    }

    /// The admins' grant is the base's, so only the pod can close.
    fn a_mistake_closes(&self) {
        let admin = Peer::join(self.cluster, &self.headscale, "other", Owner::User("admin"));
        let postgres = (self.addresses[0], 5432);
        eventually("an admin is served", || {
            admin.toward(postgres).ask(Tcp, postgres)
        });
        set(self.cluster, ORDERS, json!({"alowFrom": ["group:admins"]}));
        wait_for(self.cluster, ORDERS, "Ready", "Invalid");
        wait_until(self.cluster, ORDERS, |it| {
            it["status"]["pod"]["exposes"] == json!([])
        });
        assert!(admin.toward(postgres).is_ignored(Tcp, postgres));
    }

    /// To those of the example.
    fn add_exposes(&self, more: Value) {
        let mut exposes = get(self.cluster, ORDERS)["spec"]["exposes"].take();
        let list = exposes.as_array_mut().unwrap();
        list.truncate(3);
        list.extend(more.as_array().unwrap().clone());
        set(self.cluster, ORDERS, json!({"exposes": exposes}));
    }

    fn visitor(&self, family: usize) -> Visitor {
        Visitor::new(
            &self.staff.netns,
            self.staff.addresses[family],
            self.addresses[family],
        )
        .trusting(&self.ca.pem())
    }

    #[track_caller]
    fn assert_running(&self) {
        self.stream.echo(&[7; 100_000]).unwrap();
        assert_eq!(self.visitor(0).get(ALIAS).pod(), "web");
    }

    #[track_caller]
    fn wait_for_expose(&self, name: &str, holds: impl Fn(&Value) -> bool) {
        wait_until(self.cluster, ORDERS, |it| {
            holds(entry(&it["status"]["exposes"], "name", name))
        });
    }
}
