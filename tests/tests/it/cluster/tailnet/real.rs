//! The example against real Headscale and tailscaled, with Headscale's own DERP and no log upload.

use std::{env, fs};

use serde_json::json;
use smartnat_tests::{Echo, Folder, Image, Process, Protocol, Site};

use super::*;

const URL: &str = "http://10.77.0.1:8080";
/// The lab has no certificates.
const PLAIN_DERP: &str = "TS_DEBUG_USE_DERP_HTTP";

#[test]
#[ignore = "needs root, Kubernetes, Headscale and tailscaled; run cargo xtask test"]
fn the_example_works_with_headscale_and_tailscaled() {
    let [headscale, tailscaled] = ["SMARTNAT_TEST_HEADSCALE", "SMARTNAT_TEST_TAILSCALED"]
        .map(|name| fs::canonicalize(env::var_os(name).expect(name)).expect(name));
    let (lab, files) = (start_node(), Folder::scratch());
    let cluster = &lab.cluster;
    let image =
        Image::new(TAILSCALE_IMAGE, &[]).and_then(|it| it.program("tailscaled", &tailscaled));
    lab.import(&image.and_then(|it| it.file("/tmp/.keep", "")).unwrap());

    fs::write(files.join("config.yaml"), to_yaml(&[server_config(&files)])).unwrap();
    let command = |line: &str| {
        let mut command = cluster.netns.command(&headscale);
        command
            .arg("--config")
            .arg(files.join("config.yaml"))
            .args(line.split(' '));
        command
    };
    let mut server = Process::spawn(command("serve"), &files.join("headscale.log"));
    server.wait_until("Headscale listens", || {
        cluster
            .netns
            .enter(|| std::net::TcpStream::connect("10.77.0.1:8080"))
    });
    command("users create admin").run();
    let _controller = start_controller(cluster);
    add_tailnet(
        cluster,
        "office",
        URL,
        command("apikeys create").run().trim(),
    );
    let env = json!([{"name": PLAIN_DERP, "value": "1"}, {"name": "SMARTNAT_STATUS_INTERVAL", "value": "2s"}]);
    let proxy =
        json!({"tailscaleImage": TAILSCALE_IMAGE, "kubeSpec": {"deployment": {"env": env}}});
    patch(
        cluster,
        OFFICE,
        json!({"spec": {"policy": {"mode": "Apply"}, "proxy": proxy}}),
    );
    cluster.apply(EGRESS);
    wait_for(cluster, BILLING, "TagKnown", "Known");

    let (router, _) = outside(cluster);
    let host = Site::host_behind(&router);
    let _servers = [(&host, 5432), (&host, 514), (&router, 9100)]
        .map(|(at, port)| Echo::start(at, "far", port));
    let config = json!({
        "Version": "alpha0",
        "ServerURL": URL,
        "AuthKey": command("preauthkeys create --tags tag:router").run().trim(),
        "Hostname": "router",
        "acceptDNS": false,
        "NetfilterMode": "off",
        "AdvertiseRoutes": [format!("{}/32", Site::HOST[0]), format!("{}/128", Site::HOST[1])],
    });
    fs::write(files.join("router.json"), config.to_string()).unwrap();
    // With a /etc and a /run of its own, since it tidies up the DNS settings when it starts.
    let mut daemon = router.command("unshare");
    let script =
        r#"for it in /etc /run /var/lib; do mount -t tmpfs own "$it" || exit; done; exec "$@""#;
    daemon
        .args(["--mount", "sh", "-c", script, "sh"])
        .arg(&tailscaled);
    daemon
        .current_dir(&*files)
        .env(PLAIN_DERP, "1")
        .env("TS_LOGS_DIR", &*files);
    daemon.args([
        "--state=mem:",
        "--socket=router.sock",
        "--no-logs-no-support",
        "--config=router.json",
    ]);
    let _router = Process::spawn(daemon, &files.join("router.log"));

    let billing = Consumer::start(&lab, "billing");
    wait_for(cluster, BILLING, "Registered", "Registered");
    wait_for(cluster, BILLING, "Ready", "Programmed");
    for name in ["postgres", "ledger", "router-metrics"] {
        let server = service(cluster, name)[0];
        let stream = eventually(name, || billing.toward(server).tcp(server));
        stream.echo(&vec![5; 10 << 20]).unwrap();
    }
    let syslog = service(cluster, "syslog")[0];
    eventually("UDP is answered", || {
        billing.toward(syslog).ask(Protocol::Udp, syslog)
    });

    assert!(command("nodes list").run().contains("egress-billing"));
    cluster.kubectl("-n smartnat delete --timeout=60s tneg/billing tailnet/office");
    assert!(!command("nodes list").run().contains("egress-billing"));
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
        "dns": {"magic_dns": true, "base_domain": "tailnet.example.com", "override_local_dns": false},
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
