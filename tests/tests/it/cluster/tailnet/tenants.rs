//! What tenants get from their TailnetIngresses, without any pod.

use smartnat_tests::edge::Ca;
use smartnat_tests::{Dialect, Owner};

use super::*;

/// Stands in for cert-manager, which cannot be installed. The test issues the certificate.
const CERTIFICATES: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.cert-manager.io}
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: Certificate, plural: certificates}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

fn start(cluster: &Cluster) -> (Headscale, Agent) {
    let headscale = Headscale::start(cluster, Dialect::Rpc);
    let controller = start_controller(cluster);
    add_applied_office(cluster, &headscale);
    cluster.kubectl("create namespace shop");
    cluster.apply(INGRESS);
    wait_for(cluster, ORDERS, "Granted", "Granted");
    (headscale, controller)
}

/// Adds an ingress in the namespace `rival`, and returns how to name it.
fn rival(cluster: &Cluster, name: &str, changes: Value) -> String {
    let mut spec = json!({
        "tailnetRef": {"name": "office"},
        "allowFrom": ["group:staff"],
        "exposes": [{"name": "db", "port": 1, "backend": {"service": "db", "port": 1}}],
    });
    (spec.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    cluster.apply(&object("TailnetIngress", Some("rival"), name, spec));
    format!("tning {name} -n rival")
}

fn destinations(headscale: &Headscale) -> Vec<String> {
    let policy = headscale.state().parsed_policy();
    let grants = policy["grants"].as_array().unwrap().iter();
    let mut all: Vec<_> = grants
        .map(|it| it["dst"][0].as_str().unwrap().into())
        .collect();
    all.sort();
    all
}

fn own_objects(cluster: &Cluster) -> String {
    let selector = "smartnat.aureacentral.com/owner-kind=TailnetIngress";
    cluster.kubectl(&format!(
        "-n smartnat get deployments,configmaps,secrets -l {selector} -o name"
    ))
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_tenant_takes_nothing_from_others_and_blocks_nobody() {
    let cluster = &crate::cluster::start();
    let (headscale, mut controller) = start(cluster);
    let grant = json!({
        "src": ["group:staff"],
        "dst": ["tag:ingress-orders"],
        "ip": ["tcp:443", "tcp:5432", "udp:8125"],
    });
    assert_eq!(headscale.state().parsed_policy()["grants"][1], grant);
    headscale
        .state()
        .add_node("db", Owner::Tags(&["tag:legacy"]), &[]);
    cluster.kubectl("create namespace rival");
    cluster.apply(EGRESS);
    wait_for(cluster, BILLING, "TagKnown", "Known");
    let alias = |label| {
        json!([{"name": "web", "port": 443, "mode": "http", "alias": true, "dnsLabel": label,
                "backend": {"service": "web", "port": 80}}])
    };
    let cases = [
        ("orders", json!({}), "TagConflict"),
        ("router", json!({"tag": "tag:router"}), "TagConflict"),
        (
            "egress",
            json!({"tag": "tag:egress-billing"}),
            "TagConflict",
        ),
        ("worn", json!({"tag": "tag:legacy"}), "TagConflict"),
        ("host", json!({"hostname": "db"}), "HostnameConflict"),
        ("image", json!({"image": "localhost/mine:1"}), "Invalid"),
        (
            "everyone",
            json!({"allowFrom": ["group:staff", "*"]}),
            "PolicyDenied",
        ),
        (
            "unknown",
            json!({"allowFrom": ["group:nobody"]}),
            "Rejected",
        ),
        (
            "quoted",
            json!({"allowFrom": [r#"group:staff"],"dst":["*"]},{"src":["*"#]}),
            "Rejected",
        ),
        (
            "alias",
            json!({"exposes": alias("orders")}),
            "DNSNameConflict",
        ),
        ("target", json!({"exposes": alias("db")}), "DNSNameConflict"),
        ("sound", json!({"tag": "tag:own"}), "PodNotReady"),
    ];
    let added = cases.map(|(name, changes, reason)| (rival(cluster, name, changes), reason));
    for (what, reason) in &added {
        wait_for(cluster, what, "Ready", reason);
    }
    wait_for(cluster, "tning sound -n rival", "Granted", "Granted");
    wait_for(cluster, OFFICE, "Ready", "Connected");
    let tagged =
        |all: Vec<String>| Vec::from_iter(all.into_iter().filter(|it| it.starts_with("tag:")));
    let granted = [
        "tag:ingress-alias",
        "tag:ingress-orders",
        "tag:ingress-target",
        "tag:own",
    ];
    assert_eq!(tagged(destinations(&headscale)), granted);
    assert_eq!(
        destinations(&headscale)
            .iter()
            .filter(|it| *it == "*")
            .count(),
        1
    );
    assert!(!own_objects(cluster).contains("smartnat-ingress-router"));

    // A status that a tenant forges holds no claim.
    let status = get(cluster, ORDERS)["status"].take();
    let mut kubectl = cluster.command();
    kubectl.args("-n rival patch tning orders --subresource=status --type=merge -p".split(' '));
    kubectl.arg(json!({"status": status}).to_string()).run();
    wait_for(cluster, "tning orders -n rival", "Ready", "TagConflict");
    assert_eq!(get(cluster, ORDERS)["status"]["tag"], "tag:ingress-orders");

    // A rejection stays with its object while others come and go.
    cluster.apply(GATEWAY);
    wait_for(cluster, MAIN, "Ready", "Suspended");
    wait_for_a_reconciliation(&headscale);
    assert_eq!(tagged(destinations(&headscale)), granted);
    wait_for(cluster, OFFICE, "Ready", "Connected");

    // An ingress that goes without its finalizer still loses its key.
    let key_of = |name: &str| {
        let keys = headscale.state().auth_keys.clone().into_iter();
        keys.rev()
            .find(|it| it.request["aclTags"][0] == format!("tag:ingress-{name}"))
            .unwrap()
    };
    assert!(key_of("target").is_alive());
    controller.terminate();
    patch(
        cluster,
        "tning target -n rival",
        json!({"metadata": {"finalizers": null}}),
    );
    cluster.kubectl("-n rival delete tning target");
    controller.restart();
    eventually("its key is deleted", || {
        Some(key_of("target"))
            .filter(|it| it.is_deleted)
            .ok_or("not yet")
    });

    // The base may name a tenant's tag, and the tenant cannot break it by leaving.
    let base = get(cluster, "configmap office-policy")["data"]["policy"].take();
    let rule = r#""grants": [{"src": ["admin@"], "dst": ["tag:own", "tag:ingress-absent"], "ip": ["22"]},"#;
    set_base(
        cluster,
        &base.as_str().unwrap().replace(r#""grants": ["#, rule),
    );
    wait_for_a_reconciliation(&headscale);
    wait_for(cluster, "tning sound -n rival", "Ready", "PodNotReady");
    cluster.kubectl("-n rival delete --timeout=60s tning --all");
    wait_for_a_reconciliation(&headscale);
    assert_eq!(
        tagged(destinations(&headscale)),
        ["tag:ingress-orders", "tag:own"]
    );
    assert_eq!(
        condition(&get(cluster, OFFICE), "Ready")["reason"],
        "Connected"
    );

    // An ingress gives way to a node that comes to have its tag.

    let has_key = || key_of("orders").is_alive();
    assert!(has_key());
    headscale
        .state()
        .add_node("other", Owner::Tags(&["tag:ingress-orders"]), &[]);
    wait_for(cluster, ORDERS, "Ready", "TagConflict");
    assert_eq!(tagged(destinations(&headscale)), ["tag:own"]);
    assert_eq!((own_objects(cluster), has_key()), (String::new(), false));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_issuer_is_asked_for_every_name_and_nothing_is_left_behind() {
    let cluster = &crate::cluster::start();
    let (headscale, _controller) = start(cluster);
    assert!(wait_for(cluster, ORDERS, "TLSReady", "SecretNotFound").contains("orders-tls"));
    set(cluster, ORDERS, json!({"tls": null}));
    wait_for(cluster, ORDERS, "TLSReady", "NoCertificate");
    let issuer = json!({"kind": "ClusterIssuer", "name": "private"});
    set(
        cluster,
        OFFICE,
        json!({"defaults": {"tls": {"issuerRef": issuer}}}),
    );
    assert!(
        wait_for(cluster, ORDERS, "TLSReady", "CertificateNotIssued").contains("not installed")
    );

    cluster.apply(CERTIFICATES);
    let certificate = "certificates.cert-manager.io orders-tailnet -n shop";
    let names = [
        "orders-shop.office.example.com",
        "orders.office.example.com",
    ];
    assert_eq!(
        wait_until(cluster, certificate, |_| true)["spec"],
        json!({
            "secretName": "orders-tailnet-tls",
            "dnsNames": names,
            "issuerRef": {"group": "cert-manager.io", "kind": "ClusterIssuer", "name": "private"},
        })
    );
    add_certificate(cluster, "orders-tailnet-tls", &Ca::new().issue(&names));
    wait_for(cluster, ORDERS, "TLSReady", "Pending");
    let status = get(cluster, ORDERS)["status"].take();
    assert_eq!(
        json!([status["tlsSecretName"], status["hosts"]]),
        json!(["orders-tailnet-tls", names])
    );
    set(
        cluster,
        ORDERS,
        json!({"tls": {"secretName": "orders-tls"}}),
    );
    wait_until_gone(cluster, certificate);

    // While the ingresses cannot be listed, their grants and their objects stay.
    let rights = get(cluster, "clusterrole smartnat-tailnet")["rules"].take();
    let mut blind = rights.clone();
    blind[0]["resources"] = json!(["tailnets", "tailnetegresses"]);
    patch(
        cluster,
        "clusterrole smartnat-tailnet",
        json!({"rules": blind}),
    );
    wait_for(cluster, OFFICE, "PolicyRendered", "NotListed");
    assert_eq!(destinations(&headscale), ["*", "tag:ingress-orders"]);
    assert_eq!(own_objects(cluster).lines().count(), 4);
    patch(
        cluster,
        "clusterrole smartnat-tailnet",
        json!({"rules": rights}),
    );

    // Its pod ends at once. Without its finalizer, the rest goes too.
    headscale.state().is_down = true;
    wait_for(cluster, OFFICE, "ApiReachable", "Unreachable");
    cluster.kubectl(&format!("delete --wait=false {ORDERS}"));
    wait_for(cluster, ORDERS, "Ready", "Deleting");
    assert!(!own_objects(cluster).contains("deployment"));
    patch(cluster, ORDERS, json!({"metadata": {"finalizers": null}}));
    smartnat_tests::eventually_eq("what is left", "", || own_objects(cluster));
}
