//! The examples against real Headscale and tailscaled, with Headscale's own DERP and no log upload.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use serde_json::json;
use smartnat_tests::Protocol::{Tcp, Udp};
use smartnat_tests::edge::{Ca, Upstream, Visitor};
use smartnat_tests::{Echo, Folder, Image, Process, Site, coredns_image, eventually_eq};

use super::gateway_pod::{BALANCER, NAS, add_lan, assign_address, dig, runnable_gateway};
use super::*;

const URL: &str = "http://10.77.0.1:8080";
/// The lab has no certificates.
const PLAIN_DERP: &str = "TS_DEBUG_USE_DERP_HTTP";
/// Headscale numbers them from 1.
const USERS: [&str; 3] = ["admin", "staff", "guest"];

struct Real {
    lab: Kubelets,
    files: Folder,
    headscale: PathBuf,
    tailscaled: PathBuf,
}

/// A tailscaled outside the cluster.
struct Device {
    netns: Netns,
    address: IpAddr,
    _daemon: Process,
}

#[test]
#[ignore = "needs root, Kubernetes, CoreDNS, dig, Headscale and tailscaled; run cargo xtask test"]
fn the_examples_work_with_headscale_and_tailscaled() {
    let [headscale, tailscaled] = ["SMARTNAT_TEST_HEADSCALE", "SMARTNAT_TEST_TAILSCALED"]
        .map(|name| fs::canonicalize(env::var_os(name).expect(name)).expect(name));
    let real = Real {
        lab: start_node(),
        files: Folder::scratch(),
        headscale,
        tailscaled,
    };
    let (lab, files, cluster) = (&real.lab, &real.files, &real.lab.cluster);
    let image =
        Image::new(TAILSCALE_IMAGE, &[]).and_then(|it| it.program("tailscaled", &real.tailscaled));
    lab.import(&image.and_then(|it| it.file("/tmp/.keep", "")).unwrap());
    lab.import(&coredns_image(COREDNS_IMAGE));

    fs::write(files.join("config.yaml"), to_yaml(&[server_config(files)])).unwrap();
    let mut server = Process::spawn(real.command("serve"), &files.join("headscale.log"));
    server.wait_until("Headscale listens", || {
        (cluster.netns).enter(|| std::net::TcpStream::connect("10.77.0.1:8080"))
    });
    for user in USERS {
        real.command(&format!("users create {user}")).run();
    }
    let _controller = start_controller(cluster);
    add_tailnet(
        cluster,
        "office",
        URL,
        real.command("apikeys create").run().trim(),
    );
    apply_office(cluster, vec![json!({"name": PLAIN_DERP, "value": "1"})]);
    wait_for(cluster, OFFICE, "PolicyApplied", "Applied");

    let _router = real.egress_and_site();
    let [admin, staff, guest] =
        [0, 1, 2].map(|it| real.join(USERS[it], &format!("--user {}", it + 1), &[]));
    real.ingress(&staff, &guest);
    real.gateway(&admin);

    let own = ["egress-billing", "ingress-orders", "gateway"];
    let present = || {
        let nodes = real.command("nodes list").run();
        own.map(|it| nodes.contains(it))
    };
    assert_eq!(present(), [true; 3]);
    set(cluster, MAIN, json!({"deletionPolicy": "Delete"}));
    wait_for(cluster, MAIN, "Registered", "Registered");
    for object in [ORDERS, MAIN, BILLING, OFFICE] {
        cluster.kubectl(&format!("-n smartnat delete --timeout=60s {object}"));
    }
    assert_eq!(present(), [false; 3]);
}

impl Real {
    fn egress_and_site(&self) -> Device {
        let cluster = &self.lab.cluster;
        cluster.apply(EGRESS);
        wait_for(cluster, BILLING, "TagKnown", "Known");
        let hosts = [
            format!("{}/32", Site::HOST[0]),
            format!("{}/128", Site::HOST[1]),
        ];
        let routes = [&hosts[0], &hosts[1], "10.201.0.0/24", "2001:db8:201::/64"];
        let router = self.join("router", "--tags tag:router", &routes);
        let host = Site::host_behind(&router.netns);
        let _servers = [(&host, 5432), (&host, 514), (&router.netns, 9100)]
            .map(|(at, port)| Echo::start(at, "far", port));
        let billing = Consumer::start(&self.lab, "billing");
        wait_for(cluster, BILLING, "Registered", "Registered");
        wait_for(cluster, BILLING, "Ready", "Programmed");
        for name in ["postgres", "ledger", "router-metrics"] {
            let server = service(cluster, name)[0];
            let stream = eventually(name, || billing.toward(server).tcp(server));
            stream.echo(&vec![5; 10 << 20]).unwrap();
        }
        let syslog = service(cluster, "syslog")[0];
        eventually("UDP is answered", || {
            billing.toward(syslog).ask(Udp, syslog)
        });

        cluster.apply(SITE);
        wait_for(cluster, "tns warehouse", "Ready", "Programmed");
        router
    }

    fn ingress(&self, staff: &Device, guest: &Device) {
        let (cluster, ca) = (&self.lab.cluster, Ca::new());
        let app = Consumer::start(&self.lab, "shop");
        add_service(cluster, "shop", "web", &[(80, "TCP", 8080)]);
        add_service(
            cluster,
            "shop",
            "db",
            &[(5432, "TCP", 5432), (8125, "UDP", 5432)],
        );
        let _servers = (
            Upstream::start(&app.netns, "web", 8080),
            Echo::start(&app.netns, "db", 5432),
        );
        let names = [
            "orders-shop.office.example.com",
            "orders.office.example.com",
        ];
        add_certificate(cluster, "orders-tls", &ca.issue(&names));
        cluster.apply(INGRESS);
        wait_for(cluster, ORDERS, "Registered", "Registered");
        wait_for(cluster, ORDERS, "Ready", "Programmed");
        let address = get(cluster, ORDERS)["status"]["tailnetIps"][0].take();
        let address: IpAddr = serde_json::from_value(address).unwrap();
        let stream = eventually("TCP is answered", || staff.client().tcp((address, 5432)));
        stream.echo(&vec![5; 10 << 20]).unwrap();
        eventually("UDP is answered", || {
            staff.client().ask(Udp, (address, 8125))
        });
        let visitor = Visitor::new(&staff.netns, staff.address, address).trusting(&ca.pem());
        assert_eq!(visitor.get(&format!("https://{}/", names[1])).pod(), "web");
        let stranger = guest.client().timeout(Duration::from_secs(2));
        assert!(stranger.ask(Tcp, (address, 5432)).is_err());
    }

    fn gateway(&self, admin: &Device) {
        let cluster = &self.lab.cluster;
        let nas = add_lan(&self.lab.nodes[0].netns);
        let _ssh = Echo::start(&nas, "nas", 22);
        cluster.apply(&runnable_gateway());
        wait_for(cluster, MAIN, "Registered", "Registered");
        assign_address(cluster);
        let serve = || {
            wait_for(cluster, MAIN, "Ready", "Programmed");
            let look_up = || dig(&admin.netns, BALANCER, "nas.office.example.com");
            eventually_eq("the answer", NAS[0], look_up);
            for (address, port) in [(NAS[0], 22), (BALANCER, 2222)] {
                let server = (address.parse::<IpAddr>().unwrap(), port);
                eventually("the NAS answers", || admin.client().ask(Tcp, server));
            }
            let status = get(cluster, MAIN)["status"].take();
            json!([status["nodeId"], status["ipv4"], status["ipv6"]])
        };
        let (before, pod) = (serve(), pod_name(cluster, MAIN));
        wait_for(cluster, OFFICE, "SplitDNS", "Configured");
        cluster.kubectl(&format!("-n smartnat delete pod {pod}"));
        wait_until(cluster, MAIN, |it| it["status"]["pod"]["name"] != *pod);
        assert_eq!(serve(), before);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.lab.cluster.netns.command(&self.headscale);
        command.arg("--config").arg(self.files.join("config.yaml"));
        command.args(line.split(' '));
        command
    }

    /// `owner` holds the flags of its pre-auth key.
    fn join(&self, name: &str, owner: &str, routes: &[&str]) -> Device {
        let (netns, _) = outside(&self.lab.cluster);
        let config = json!({
            "Version": "alpha0",
            "ServerURL": URL,
            "AuthKey": self.command(&format!("preauthkeys create {owner}")).run().trim(),
            "Hostname": name,
            "acceptDNS": false,
            "acceptRoutes": routes.is_empty(),
            "NetfilterMode": "off",
            "AdvertiseRoutes": routes,
        });
        fs::write(self.files.join(format!("{name}.json")), config.to_string()).unwrap();
        // With a /etc and a /run of its own, since it tidies up the DNS settings when it starts.
        let mut daemon = netns.command("unshare");
        let script =
            r#"for it in /etc /run /var/lib; do mount -t tmpfs own "$it" || exit; done; exec "$@""#;
        (daemon.args(["--mount", "sh", "-c", script, "sh"])).arg(&self.tailscaled);
        daemon.current_dir(&*self.files).env(PLAIN_DERP, "1");
        daemon.env("TS_LOGS_DIR", &*self.files);
        daemon.args(["--state=mem:", "--no-logs-no-support"]);
        daemon.args([
            format!("--socket={name}.sock"),
            format!("--config={name}.json"),
        ]);
        let mut daemon = Process::spawn(daemon, &self.files.join(format!("{name}.log")));
        let address = daemon.wait_until("it has an address", || {
            let shown = netns.ip("-4 -brief address show");
            let own = shown.lines().find(|it| it.starts_with("tailscale0"));
            let own = own.and_then(|it| {
                it.split_whitespace()
                    .nth(2)?
                    .split('/')
                    .next()?
                    .parse()
                    .ok()
            });
            own.ok_or(shown)
        });
        Device {
            netns,
            address,
            _daemon: daemon,
        }
    }
}

impl Device {
    fn client(&self) -> Client {
        Client::new(&self.netns, self.address)
    }
}

fn server_config(files: &Folder) -> Value {
    json!({
        "server_url": URL,
        "listen_addr": "10.77.0.1:8080",
        "metrics_listen_addr": "127.0.0.1:9090",
        "unix_socket": files.join("headscale.sock"),
        "noise": {"private_key_path": files.join("noise.key")},
        "prefixes": {"v4": "100.64.0.0/10", "v6": "fd7a:115c:a1e0::/48"},
        "database": {"type": "sqlite", "sqlite": {"path": files.join("db.sqlite")}},
        "policy": {"mode": "database"},
        "dns": {
            "magic_dns": true,
            "base_domain": "tailnet.example.com",
            "override_local_dns": false,
            "nameservers": {"split": {"office.example.com": [BALANCER]}},
        },
        "derp": {
            "urls": [],
            "auto_update_enabled": false,
            "server": {
                "enabled": true,
                "region_id": 999,
                "region_code": "lab",
                "region_name": "Lab",
                "stun_listen_addr": "10.77.0.1:3478",
                "private_key_path": files.join("derp.key"),
                "automatically_add_embedded_derp_region": true,
                "ipv4": "10.77.0.1",
            },
        },
        "disable_check_updates": true,
        "logtail": {"enabled": false},
    })
}
