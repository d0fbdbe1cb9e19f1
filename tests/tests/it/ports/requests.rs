//! Services that ask for an address, a pool, a shared address or one to themselves, from files.

use serde_json::{Value, json};
use smartnat_tests::{
    App, Config, Echo, Gateway, Lab, Mode, Protocol, Run, V4, V6, eventually_eq, object, smartnat,
    to_yaml,
};

const EXAMPLE: &str = include_str!("../../../../examples/load-balancer/services.yaml");
const POOL: &str = "smartnat.aureacentral.com/pool";

/// On [`Gateway::PUBLIC`], with the first pod behind it in both families.
fn balancer(name: &str, annotations: Value, more: Value) -> String {
    let app = App::new(name).ports(Gateway::PUBLIC, Gateway::POD);
    let app = app.pods([V4.pods[0], V6.pods[0]]);
    let mut service = app.service();
    service["metadata"]["annotations"] = annotations;
    let spec = service["spec"].as_object_mut().unwrap();
    spec.remove("ipFamilyPolicy");
    spec.insert("type".into(), "LoadBalancer".into());
    spec.insert("ipFamilies".into(), json!(["IPv4"]));
    let class = "smartnat.aureacentral.com/nat";
    spec.insert("loadBalancerClass".into(), class.into());
    spec.extend(more.as_object().unwrap().clone());
    to_yaml(&[service]) + &to_yaml(&app.slices())
}

fn pools() -> String {
    let office = json!({"addresses": [V4.other_public], "autoAssign": false});
    let world = json!({"addresses": [V4.public, V6.public]});
    to_yaml(&[
        object("AddressPool", "office", office),
        object("AddressPool", "world", world),
    ])
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_request_is_met_or_the_service_says_what_it_lacks() {
    let gateway = Gateway::start(Lab::new(Mode::Auto), &Gateway::web(&[0]), &[]);
    let client = gateway.lab.from(V4.allowed);
    let answers_on = |address| {
        client
            .ask(Protocol::Tcp, (address, Gateway::PUBLIC))
            .is_ok()
    };
    let ready = |name| gateway.agent.status_of(name)["conditions"][0].to_string();
    for annotations in [
        json!({"metallb.io/loadBalancerIPs": V4.other_public}),
        json!({"metallb.universe.tf/address-pool": "office"}),
    ] {
        gateway.apply(&pools());
        gateway.apply(&(pools() + &balancer("web", annotations, json!({}))));
        assert!(answers_on(V4.other_public) && !answers_on(V4.public));
    }

    let outside = json!({"loadBalancerIP": V4.public});
    gateway.apply(&(pools() + &balancer("web", json!({POOL: "office"}), outside)));
    assert!(
        ready("web").contains("office does not have"),
        "{}",
        ready("web")
    );
    assert!(!answers_on(V4.public));

    let both = |more: Value| {
        let mut spec = json!({"ipFamilyPolicy": "RequireDualStack"});
        spec["loadBalancerIP"] = more;
        spec
    };
    let first = pools() + &balancer("old", json!({}), both(Value::Null));
    gateway.apply(&first);
    gateway.apply(&(first + &balancer("new", json!({}), both(json!(V4.other_public)))));
    assert!(ready("old").contains("Assigned"), "{}", ready("old"));
    assert!(ready("new").contains("no IPv6 address"), "{}", ready("new"));
    assert!(answers_on(V4.other_public));
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn the_example_is_served_only_by_the_default_load_balancer() {
    let lab = Lab::new(Mode::Auto);
    let services = [
        ("app", "http", Protocol::Tcp, 80, V4.public),
        ("dns-tcp", "dns", Protocol::Tcp, 53, V4.other_public),
        ("dns-udp", "dns", Protocol::Udp, 53, V4.other_public),
    ];
    let slices = services.map(|(name, port_name, protocol, port, _)| {
        let [mut slice, _] =
            (App::new(name).port(protocol, port, port).pods([V4.pods[0]])).slices();
        slice["ports"][0]["name"] = port_name.into();
        slice
    });
    let _servers = [80, 53].map(|port| Echo::start(&lab.pods[0], "pod", port));
    let config = Config::new(&(to_yaml(&slices) + "---\n" + EXAMPLE));
    let mut agent = lab.agent().config(&config).start();
    assert!(!agent.status().to_string().contains("dns-udp"));

    agent.set_env("SMARTNAT_DEFAULT_LOAD_BALANCER", "true");
    agent.restart();
    for (name, _, protocol, port, address) in services {
        eventually_eq(name, Some("pod".to_owned()), || {
            lab.ask(protocol, V4.allowed, (address, port)).ok()
        });
    }
}

#[test]
fn validate_checks_services_without_a_class_only_when_asked() {
    let service = |name: &str, annotations: Value| {
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7", "ipMode": "VIP"}]}},
        })
    };
    let wrong = service("wrong", json!({"kube-vip.io/loadbalancerIPs": "0.0.0.0"}));
    let text = pools() + &to_yaml(&[service("stray", json!({})), wrong]);
    let validate = |flags: &[&str]| {
        let mut command = smartnat();
        let output = (command.arg("validate").args(flags).arg("-").input(&text)).outcome();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (code, report) = validate(&[]);
    assert!(
        code == Some(0) && report.ends_with("0 errors, 0 warnings\n"),
        "{report}"
    );
    let (code, report) = validate(&["--default-load-balancer"]);
    assert_eq!(code, Some(1));
    for expected in [
        "stray: status.loadBalancer: shows 192.0.2.7",
        "wrong: metadata.annotations",
    ] {
        assert!(report.contains(expected), "{report}");
    }
}
