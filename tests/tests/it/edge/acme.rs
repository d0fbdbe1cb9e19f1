//! Certificates from pebble, a real ACME server.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use smartnat_tests::edge::{Dns, EdgeLab, Ingress, Patch, Pebble, Request, http_tunnel, secret};
use smartnat_tests::{
    Cluster, Folder, Lab, Mode, Protocol, Run, V4, eventually, smartnat, to_yaml,
};

use crate::cluster;

/// Of pebble and of its DNS server.
const AUTHORITY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 99, 0, 1));
const SITE: &str = "site.test";
/// Only the CA's DNS server lacks this name, so its validation fails.
const BROKEN: &str = "broken.test";
const LATE: &str = "late.test";

/// An edge on a node of its own, with its own view of DNS.
struct Replica {
    lab: EdgeLab,
    dns: Dns,
}

/// It is in the first replica's outside, and so validates only there, from a source that is denied.
struct Authority {
    pebble: Pebble,
    root: String,
    dns: Dns,
}

#[test]
#[ignore = "needs root and pebble; run cargo xtask test"]
fn three_replicas_with_one_folder_order_once_and_only_when_dns_is_right() {
    let folder = Folder::scratch();
    let mut labs = [(); 3].map(|()| EdgeLab::new(Lab::new(Mode::Auto)));
    for lab in &mut labs {
        lab.edge.set_flag("--acme-dir", &*folder);
    }
    let (mut replicas, authority) = prepare(labs, 3600);
    replicas = replicas.map(Replica::started);
    let apply = |replicas: &[Replica], objects: &[Value]| {
        replicas.iter().for_each(|it| it.lab.apply(objects));
    };
    let status = |replicas: &[Replica], name: &str| replicas[1].lab.agent.status_of(name);
    order_once(&mut replicas, &authority, apply, status);
}

#[test]
#[ignore = "needs root, Kubernetes and pebble; run cargo xtask test"]
fn three_replicas_of_a_cluster_order_once_and_only_when_dns_is_right() {
    let cluster = cluster::start();
    let kubeconfig = install_account(&cluster);
    let labs = [("nat-1", "agent"), ("nat-2", "all"), ("nat-3", "agent")].map(|(name, role)| {
        let net = Lab::new(Mode::Auto);
        let agent = cluster::join(net.agent(), &cluster, name, role);
        let mut lab = EdgeLab::with_agent(net, agent);
        lab.edge.set_flag("--kubeconfig", &kubeconfig);
        lab.edge.set_flag("--node-name", name);
        lab
    });
    let (mut replicas, authority) = prepare(labs, 3600);
    replicas = replicas.map(Replica::started);
    let apply = |replicas: &[Replica], objects: &[Value]| {
        replicas[0].lab.apply_to(&cluster, objects);
    };
    let status =
        |_: &[Replica], name: &str| cluster.get(&format!("tunnel {name}"))["status"].take();
    order_once(&mut replicas, &authority, apply, status);
    let names =
        cluster.kubectl("-n smartnat get secrets -l smartnat.aureacentral.com/acme -o name");
    assert!(names.contains("smartnat-acme-host-site-test-"), "{names}");
    for arguments in [
        "create secret generic other",
        "create secret generic smartnat-acme-other --type=example.com/other",
    ] {
        let mut kubectl = cluster.netns.command("kubectl");
        kubectl.arg("--kubeconfig").arg(&kubeconfig);
        kubectl
            .args(["-n", "smartnat", "--cache-dir="])
            .args(arguments.split(' '));
        let error = String::from_utf8(kubectl.outcome().stderr).unwrap();
        assert!(
            error.contains("the edge may write only"),
            "{arguments}: {error}"
        );
    }
}

#[test]
#[ignore = "needs root and pebble; run cargo xtask test"]
fn a_certificate_is_renewed_and_served_until_then() {
    let ([replica], authority) = prepare([EdgeLab::new(Lab::new(Mode::Auto))], 12);
    let replica = replica.started();
    replica.dns.set(SITE, &[V4.public]);
    replica.lab.apply(&[tunnel("site", SITE)]);
    let first = replica.issued(&authority, SITE);
    let visitor = replica.lab.visitor().trusting_anything();
    let second = eventually("another certificate is served", || {
        let served = visitor.certificate(SITE).unwrap();
        (served != first).then_some(served).ok_or("the first")
    });
    let issuer = b"Pebble Intermediate";
    assert!(second.windows(issuer.len()).any(|it| it == issuer));
    let p256 = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    assert!(second.windows(p256.len()).any(|it| it == p256));
    let stored = replica
        .lab
        .agent
        .state_dir()
        .join("edge/acme/replicas.json");
    assert!(stored.exists());
}

#[test]
#[ignore = "needs root, pebble and time; run cargo xtask test --long"]
fn orders_go_on_after_a_replica_has_died_and_the_ca_has_lost_the_account() {
    let ([replica], mut authority) = prepare([EdgeLab::new(Lab::new(Mode::Auto))], 3600);
    let mut replica = replica.started();
    for host in [SITE, LATE] {
        replica.dns.set(host, &[V4.public]);
    }
    replica.lab.apply(&[tunnel("site", SITE)]);
    replica.issued(&authority, SITE);

    replica.lab.edge.restart();
    authority.pebble.process.kill();
    let (outside, ca) = (&replica.lab.net.client, &replica.lab.ca);
    authority.pebble = Pebble::start(outside, AUTHORITY, ca, authority.dns.address);
    authority.root = authority.pebble.root();
    replica.lab.apply(&[tunnel("late", LATE)]);
    replica.issued(&authority, LATE);
    let log = replica.lab.edge.log();
    for expected in ["accountDoesNotExist", "no longer waiting for the replicas"] {
        assert!(log.contains(expected), "{log}");
    }
}

/// The first replica never sees DNS right. So another orders, and the CA asks the first.
fn order_once(
    replicas: &mut [Replica; 3],
    authority: &Authority,
    apply: impl Fn(&[Replica], &[Value]),
    status: impl Fn(&[Replica], &str) -> Value,
) {
    let wait_for_status = |replicas: &[Replica], name: &str, text: &str| {
        eventually(&format!("the status of {name} has {text}"), || {
            let status = status(replicas, name).to_string();
            status.contains(text).then_some(()).ok_or(status)
        });
    };
    let point = |replicas: &[Replica], host: &str| {
        for replica in &replicas[1..] {
            replica.dns.set("edge.test", &[V4.public]);
            replica.dns.alias(host, "edge.test");
        }
    };
    let site = Ingress::new("site")
        .path(SITE, "/", "web")
        .nginx("auth-type", "basic")
        .nginx("auth-secret", "users")
        .nginx("force-ssl-redirect", "true")
        .nginx("whitelist-source-range", V4.allowed_prefix);
    // The password is "password".
    let users = [("auth", "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=")];
    let mut objects = vec![
        secret("users", &users),
        site.object().with("spec.tls", json!([{"hosts": [SITE]}])),
        tunnel("broken", BROKEN),
    ];
    for replica in replicas.iter() {
        replica.dns.set(SITE, &[V4.public, V4.other_public]);
    }
    apply(replicas, &objects);
    wait_for_status(replicas, "broken", "broken.test has no A or AAAA record");
    eventually("each replica has judged the name, and asks again", || {
        let questions = replicas.each_ref().map(|it| it.dns.questions(SITE));
        (questions.iter().all(|&it| it > 2).then_some(())).ok_or(questions)
    });
    assert_eq!(authority.pebble.orders(), 0);
    eventually("the log names the wrong address", || {
        let log = replicas[0].lab.edge.log();
        let expected = format!("{SITE} resolves to {}", V4.other_public);
        log.contains(&expected).then_some(()).ok_or(log)
    });

    point(replicas, SITE);
    point(replicas, BROKEN);
    let certificate = replicas[0].issued(authority, SITE);
    for replica in replicas.iter() {
        assert_eq!(replica.issued(authority, SITE), certificate);
    }
    let visitor = replicas[0].lab.visitor().trusting(&authority.root);
    let request = || Request::get(&format!("https://{SITE}/"));
    assert_eq!(visitor.send(request()).status, 401);
    let signed_in = request().header("authorization", "Basic YW5uOnBhc3N3b3Jk");
    assert_eq!(visitor.send(signed_in).status, 200);
    wait_for_status(replicas, "broken", "the next order is due at");
    assert_eq!(authority.pebble.orders(), 2);
    let denied = replicas[0].lab.net.from(V4.denied);
    eventually("the HTTP port is closed again", || {
        let is_closed = denied.is_ignored(Protocol::Tcp, (V4.public, 80));
        is_closed.then_some(()).ok_or("open")
    });

    for replica in replicas.iter_mut() {
        assert!(replica.lab.edge.terminate().success());
        replica.lab.edge.restart();
        let visitor = replica.lab.visitor().trusting_anything();
        assert_eq!(visitor.certificate(SITE).unwrap(), certificate);
    }
    // An order that the restart had caused would come before this one.
    point(replicas, LATE);
    objects.push(tunnel("late", LATE));
    apply(replicas, &objects);
    replicas[0].issued(authority, LATE);
    assert_eq!(authority.pebble.orders(), 3);
}

fn tunnel(name: &str, host: &str) -> Value {
    http_tunnel(name, host, "web").with("spec.allowedSources", json!([V4.allowed_prefix]))
}

/// Starts the CA, whose certificates last `seconds`, and gives each edge a way to it.
fn prepare<const N: usize>(labs: [EdgeLab; N], seconds: u32) -> ([Replica; N], Authority) {
    let (outside, ca) = (labs[0].net.client.clone(), &labs[0].ca);
    outside.ip(&format!(
        "address add {AUTHORITY} dev lo\nroute add {} dev {} src {}",
        V4.public,
        Lab::PEER,
        V4.denied
    ));
    let dns = Dns::start(&outside, AUTHORITY);
    for host in [SITE, LATE] {
        dns.set(host, &[V4.public]);
    }
    let pebble = Pebble::start_with(&outside, AUTHORITY, ca, dns.address, |settings| {
        settings["certificateValidityPeriod"] = seconds.into();
    });
    let (ca_file, mut number) = (ca.file(), 0);
    let replicas = labs.map(|mut lab| {
        number += 1;
        let (node, device) = (&lab.net.node, format!("replica{number}"));
        outside.veth(&device, node, "ca0");
        outside.ip(&format!("address add 10.99.{number}.1/30 dev {device}"));
        node.ip(&format!(
            "address add 10.99.{number}.2/30 dev ca0\nroute add {AUTHORITY} via 10.99.{number}.1"
        ));
        let dns = Dns::start(&lab.net.pods[0], V4.pods[0]);
        lab.edge.set_flag("--dns-resolver", dns.address.to_string());
        lab.edge.set_flag("--acme-directory", &pebble.directory);
        lab.edge.set_flag("--acme-email", "ops@example.com");
        lab.edge.set_flag("--acme-ca-file", &ca_file);
        Replica { lab, dns }
    });
    let authority = Authority {
        root: pebble.root(),
        pebble,
        dns,
    };
    (replicas, authority)
}

/// Applies the edge's account and class as an install with ACME has them, and returns its kubeconfig.
fn install_account(cluster: &Cluster) -> PathBuf {
    let file =
        json!({"spec": {"edge": {"enabled": true, "acme": {"directory": "https://ca.test"}}}});
    let mut manifest = smartnat();
    let printed = manifest
        .args(["manifest", "-f", "-"])
        .input(&file.to_string());
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&printed.run()).unwrap();
    objects.retain(|it| {
        it["metadata"]["labels"]["app.kubernetes.io/component"] == "edge"
            && it["kind"] != "DaemonSet"
            && it["kind"] != "Service"
    });
    cluster.apply(&to_yaml(&objects));
    cluster.kubeconfig_of("smartnat", "smartnat-edge")
}

impl Replica {
    #[track_caller]
    fn started(self) -> Self {
        let lab = self.lab.started();
        Self { lab, ..self }
    }

    #[track_caller]
    fn issued(&self, authority: &Authority, host: &str) -> CertificateDer<'static> {
        let visitor = self.lab.visitor().trusting(&authority.root);
        eventually(&format!("{host} has a certificate from the CA"), || {
            visitor.certificate(host)
        })
    }
}
