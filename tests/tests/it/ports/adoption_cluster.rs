//! `--default-load-balancer` on Services that another load balancer has served.

use std::net::IpAddr;

use serde_json::{Value, json};
use smartnat_tests::{
    App, Cluster, Lab, Mode, Protocol, Run, V4, V6, binary, eventually_eq, object, to_yaml,
};

use super::wait_for;
use crate::cluster::{join, start};

const FLAG: &str = "--default-load-balancer";

/// A Service without a class, whose status is written as MetalLB writes it.
fn publish(cluster: &Cluster, name: &str, port: u16, addresses: &[IpAddr]) {
    let app = App::new(name).port(Protocol::Tcp, port, 80);
    let app = app.pods([V4.pods[0], V6.pods[0]]);
    let mut service = app.service();
    let spec = &mut service["spec"];
    spec["type"] = "LoadBalancer".into();
    (spec["ipFamilyPolicy"], spec["ipFamilies"]) = match addresses.len() {
        2 => (json!("RequireDualStack"), json!(["IPv4", "IPv6"])),
        _ => (json!("SingleStack"), json!(["IPv4"])),
    };
    cluster.apply(&(to_yaml(&app.slices()) + &to_yaml(&[service])));
    let ingress: Value = addresses.iter().map(|it| json!({"ip": it})).collect();
    let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
    cluster.kubectl(&format!(
        "patch service {name} --subresource=status --field-manager=controller -p {status}"
    ));
}

fn pool(addresses: Value) -> String {
    to_yaml(&[object(
        "AddressPool",
        "lan",
        json!({"addresses": addresses}),
    )])
}

fn theirs(address: IpAddr) -> Value {
    json!({"ip": address, "ipMode": "VIP"})
}

fn left(address: IpAddr) -> Value {
    json!({"ip": address, "ipMode": "Proxy"})
}

fn ours(address: IpAddr, port: u16) -> Value {
    json!({"ip": address, "ipMode": "Proxy", "ports": [{"port": port, "protocol": "TCP"}]})
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_service_keeps_its_address_before_the_pools_through_adoption_and_after_an_uninstall() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _servers = lab.serve(80);
    let status = |name: &str| cluster.get(&format!("service {name}"))["status"].take();
    let shows = |name: &str, ingress: &[Value]| {
        eventually_eq(name, json!(ingress), || {
            status(name)["loadBalancer"]["ingress"].take()
        });
    };
    let says = |name: &str, reason| wait_for(&cluster, &format!("service {name}"), reason);
    publish(&cluster, "a-older", 443, &[]);
    publish(&cluster, "web", 443, &[V4.public, V6.public]);
    publish(&cluster, "shares", 25, &[V4.public]);
    let agent = join(lab.agent(), &cluster, "nat-1", "all");
    let mut agent = agent.flag(FLAG, "true").start();

    let waiting = says("web", "AddressNotAllowed");
    let message = waiting["conditions"][0]["message"].as_str().unwrap();
    assert!(message.contains("not adopted yet"), "{message}");
    shows("web", &[theirs(V4.public), theirs(V6.public)]);

    let range = format!("{}-{}", V4.public, V4.other_public);
    cluster.apply(&pool(json!([range])));
    shows("web", &[ours(V4.public, 443), theirs(V6.public)]);
    cluster.apply(&pool(json!([range, V6.public])));
    let is_served = || {
        says("web", "Assigned");
        shows("web", &[ours(V4.public, 443), ours(V6.public, 443)]);
        shows("shares", &[ours(V4.public, 25)]);
        shows("a-older", &[ours(V4.other_public, 443)]);
        for (family, port) in [(V4, 443), (V6, 443), (V4, 25)] {
            eventually_eq("the pod's answer", Some("a".to_owned()), || {
                lab.ask(Protocol::Tcp, family.allowed, (family.public, port))
                    .ok()
            });
        }
    };
    is_served();

    // Without the flag, the addresses are left for the next load balancer.
    agent.set_flag(FLAG, "false");
    agent.restart();
    let released = json!({"loadBalancer": {"ingress": [left(V4.public), left(V6.public)]}});
    eventually_eq("the status", released.clone(), || status("web"));
    shows("a-older", &[left(V4.other_public)]);
    agent.set_flag(FLAG, "true");
    agent.restart();
    is_served();

    agent.cleanup();
    publish(&cluster, "never-served", 80, &[V4.public]);
    let untouched = status("never-served");
    let mut cleanup = cluster.netns.command(binary());
    cleanup.args(["cleanup-status", "--namespace", "smartnat", "--kubeconfig"]);
    (cleanup.arg(cluster.kubeconfig_of("smartnat", "smartnat-controller"))).run();
    assert_eq!(
        says("web", "Uninstalled")["loadBalancer"],
        released["loadBalancer"]
    );
    assert_eq!(status("never-served"), untouched);
    agent.restart();
    is_served();
    assert!(!agent.log().contains("changed nothing"), "{}", agent.log());
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn the_api_server_takes_ranges_and_refuses_what_is_none() {
    let cluster = start();
    let full = "2001:0db8:0000:0000:0000:0000:0000";
    let ranges = json!([
        " 192.0.2.1 - 192.0.2.9 ",
        format!("{full}:0001-{full}:00FF")
    ]);
    cluster.apply(&pool(ranges));
    for wrong in [
        "192.0.2.1-9",
        "192.0.2.1-2001:db8::1",
        "192.0.2.0/28-192.0.2.20",
        "-",
    ] {
        let error = cluster.try_apply(&pool(json!([wrong]))).unwrap_err();
        assert!(
            error.contains("is not an address, a prefix or a range"),
            "{error}"
        );
    }
}
