//! The condition and the Events of a LoadBalancer Service.

use serde_json::{Value, json};
use smartnat_tests::{
    Agent, App, Cluster, Lab, Mode, Netns, Protocol, Run, V4, eventually, eventually_eq, object,
    to_yaml,
};

use super::{RBAC, join, start, start_agent, wait_for_log};

pub fn pool() -> Value {
    object("AddressPool", "shared", json!({"addresses": [V4.public]}))
}

/// The Service alone, and its EndpointSlices.
pub fn balancer(name: &str, port: u16) -> (Value, String) {
    let app = App::new(name).port(Protocol::Tcp, port, 80);
    let mut service = app.service();
    service["spec"]["type"] = "LoadBalancer".into();
    service["spec"]["loadBalancerClass"] = "smartnat.aureacentral.com/nat".into();
    (service, to_yaml(&app.slices()))
}

pub fn publish(cluster: &Cluster, name: &str, port: u16) {
    let (service, slices) = balancer(name, port);
    cluster.apply(&(slices + &to_yaml(&[service])));
    wait_for(cluster, name, "Assigned");
}

#[track_caller]
fn wait_for(cluster: &Cluster, name: &str, reason: &str) -> Value {
    eventually(&format!("Service {name} is {reason}"), || {
        let status = cluster.get(&format!("service {name}"))["status"].take();
        match status["conditions"][0]["reason"] == reason {
            true => Ok(status),
            false => Err(status.to_string()),
        }
    })
}

fn events(cluster: &Cluster, name: &str) -> Vec<String> {
    let events = cluster.get(&format!(
        "events --field-selector involvedObject.name={name}"
    ));
    let events = events["items"].as_array().unwrap().iter();
    // The API server has Events of its own about Services.
    let events = events.filter(|it| it["reportingComponent"].to_string().contains("smartnat"));
    let text = |it: &Value| {
        [&it["type"], &it["reason"]]
            .map(|it| it.as_str().unwrap())
            .join("/")
    };
    events.map(text).collect()
}

fn patch(cluster: &Cluster, name: &str, flags: &[&str], patch: Value) {
    let mut kubectl = cluster.command();
    kubectl.args(["patch", "service", name, "-p", &patch.to_string()]);
    kubectl.args(flags).run();
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_new_service_is_warned_only_of_what_lasts() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _agent = start_agent(&lab, &cluster);
    cluster.apply(&to_yaml(&[pool()]));
    // As in any cluster, the slices come after the Service.
    let (service, slices) = balancer("fresh", 443);
    cluster.apply(&to_yaml(&[service]));
    wait_for(&cluster, "fresh", "NoReadyEndpoints");
    cluster.apply(&slices);
    wait_for(&cluster, "fresh", "Assigned");

    cluster.apply(&to_yaml(&[balancer("crowded", 443).0]));
    eventually_eq("its Events", ["Warning/PoolExhausted"], || {
        events(&cluster, "crowded")
    });
    assert_eq!(events(&cluster, "fresh"), ["Normal/Assigned"]);

    cluster.kubectl("delete endpointslice fresh-ipv4");
    eventually_eq("its Events", 2, || events(&cluster, "fresh").len());
    assert!(events(&cluster, "fresh").contains(&"Warning/NoReadyEndpoints".into()));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_service_that_is_no_longer_ours_loses_what_we_wrote_and_nothing_else() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let mut agent = start_agent(&lab, &cluster);
    cluster.apply(&to_yaml(&[pool()]));
    for (name, port) in [("retyped", 1), ("moved", 2), ("unselected", 3)] {
        publish(&cluster, name, port);
    }
    let status = |name: &str| cluster.get(&format!("service {name}"))["status"].take();
    let internal = json!({"spec": {"type": "ClusterIP"}});
    patch(&cluster, "retyped", &[], internal.clone());
    eventually_eq("the status", json!({"loadBalancer": {}}), || {
        status("retyped")
    });

    // A class changes only by way of another type. No leader sees it happen.
    agent.terminate();
    patch(&cluster, "moved", &[], internal);
    let other = json!({"type": "LoadBalancer", "loadBalancerClass": "example.com/other"});
    patch(&cluster, "moved", &[], json!({"spec": other}));
    let theirs = |r#type| {
        let time = "2020-01-01T00:00:00Z";
        json!({
            "loadBalancer": {"ingress": [{"ip": "192.0.2.1", "ipMode": "VIP"}]},
            "conditions": [{
                "type": r#type, "status": "True", "reason": "Programmed", "message": "",
                "lastTransitionTime": time,
            }],
        })
    };
    patch(&cluster, "retyped", &[], json!({"spec": other}));
    let statuses = [("retyped", theirs("Ready")), ("moved", theirs("Other"))];
    for (name, status) in &statuses {
        patch(
            &cluster,
            name,
            &["--subresource=status"],
            json!({"status": status}),
        );
    }
    agent.restart();
    eventually_eq("the status", theirs("Other"), || status("moved"));

    let mut narrow = pool();
    narrow["spec"]["namespaceSelector"] = json!({"matchLabels": {"team": "other"}});
    cluster.apply(&to_yaml(&[narrow]));
    let refused = wait_for(&cluster, "unselected", "AddressNotAllowed");
    assert_eq!(refused["loadBalancer"], json!({}));
    assert_eq!(status("retyped"), theirs("Ready"));
    assert!(!agent.log().contains("changed nothing"), "{}", agent.log());
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_nodes_fault_reaches_a_service_and_outlasts_a_restart() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let controller = join(Agent::new(&Netns::new()), &cluster, "control", "controller").start();
    let mut agent = join(lab.agent(), &cluster, "nat-1", "agent");
    // The Lease must outlast a restart, which on a busy machine takes many seconds.
    agent.set_flag("--node-timeout", "40s");
    let mut agent = agent.flag("--max-backends", "1").start();
    wait_for_log(&controller, "became the leader");
    let (service, slices) = balancer("large", 443);
    cluster.apply(&(slices + &to_yaml(&[pool(), service])));
    let status = wait_for(&cluster, "large", "CapacityExceeded");
    let message = status["conditions"][0]["message"].as_str().unwrap();
    assert!(
        message.starts_with("on nat-1: ") && message.contains("--max-backends"),
        "{message}"
    );
    let series = r#"name="large",namespace="default",reason="CapacityExceeded"} 0"#;
    for process in [&controller, &agent] {
        eventually("the metric has the reason", || {
            let (_, page) = process.get("/metrics").unwrap();
            page.contains(series).then_some(()).ok_or(page)
        });
    }

    let version = || cluster.get("service large")["metadata"]["resourceVersion"].take();
    let renewed = || cluster.get("lease smartnat-node-nat-1 -n smartnat")["spec"].take();
    let before = version();
    agent.restart();
    let lease = renewed();
    eventually_eq("the Lease is renewed", true, || renewed() != lease);
    assert_eq!(version(), before);

    agent.set_flag("--max-backends", "16");
    agent.restart();
    wait_for(&cluster, "large", "Assigned");
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_service_is_not_ready_on_a_node_that_has_programmed_nothing() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let controller = join(Agent::new(&Netns::new()), &cluster, "control", "controller").start();
    wait_for_log(&controller, "became the leader");
    let (service, slices) = balancer("early", 443);
    cluster.apply(&(slices + &to_yaml(&[pool(), service])));
    // The controller's watch is open already, and the agent's is refused.
    cluster.apply(&RBAC.replace("[endpointslices]", "[nothing]"));
    let mut agent = join(lab.agent(), &cluster, "nat-1", "agent");
    agent.spawn();
    let status = wait_for(&cluster, "early", "NotProgrammed");
    assert_eq!(status["conditions"][0]["status"], "False");

    cluster.apply(RBAC);
    wait_for(&cluster, "early", "Assigned");

    // The Lease outlasts a restart, but its good report does not last for ever.
    agent.terminate();
    cluster.apply(&RBAC.replace("[endpointslices]", "[nothing]"));
    agent.spawn();
    wait_for(&cluster, "early", "NotProgrammed");
    cluster.apply(RBAC);
}
