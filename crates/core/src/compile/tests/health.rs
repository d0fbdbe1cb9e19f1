//! The results of probes in the plan.

use std::net::SocketAddr;

use super::*;
use crate::health::{Failure, Failures, MAX_PROBED};
use crate::index::Index;
use crate::report::NodeState;

const PODS: [&str; 3] = ["10.244.0.1", "10.244.0.2", "10.244.0.3"];

fn checked(name: &str, port: u16, check: Value) -> Value {
    let mut it = mapping(name, &[V4], &[port]);
    it["spec"]["healthCheck"] = check;
    it
}

fn pods(pods: &[&str]) -> Value {
    let endpoints: Vec<_> = pods.iter().map(|it| (*it, json!({}))).collect();
    slice("web-1", 8080, &endpoints)
}

/// A node that holds `V4`, and its first plan.
fn start(objects: &[Value]) -> (Index, Arc<Plan>) {
    let mut index = Index::new("nat-1".into(), snapshot(objects));
    let state = NodeState {
        address_grace: [floating::ip(V4)].into(),
        ..NodeState::empty()
    };
    index.set_local(state, floating::gateway(&[]));
    let mut plan = None;
    index.compile(|it| plan = Some(it));
    (index, plan.unwrap())
}

/// Fails these backends under the first check. Returns the plan if it changes.
fn fail(index: &mut Index, backends: &[&str]) -> Option<Arc<Plan>> {
    let failed = backends
        .iter()
        .map(|it| (it.parse().unwrap(), Failure::Refused));
    let check = index.probe_targets()[0].0.clone();
    index.take_changed();
    index.set_probe_failures(Failures::from([(check, failed.collect())]).into());
    let mut plan = None;
    assert!(index.is_stale());
    assert_eq!(
        index.compile(|it| plan = Some(it)),
        0,
        "objects were compiled"
    );
    plan
}

/// The last byte of each active and each draining backend, for each frontend.
fn lists(plan: &Plan, name: &str) -> Value {
    let byte = |it: &SocketAddr| it.ip().to_string().split_off(9).parse::<u8>().unwrap();
    let frontends = plan.objects[&object_ref(&key(name))].frontends.values();
    let lists = frontends.map(|frontend| match frontend {
        Frontend::Serve { backends, .. } => {
            json!(
                [&backends.active, &backends.draining]
                    .map(|it| Vec::from_iter(it.iter().map(byte)))
            )
        }
        Frontend::Withdrawn | Frontend::Edge { .. } => Value::Null,
    });
    lists.collect()
}

#[test]
fn a_failed_backend_drains_for_the_users_of_its_check_alone() {
    let (mut index, first) = start(&[
        web(),
        pods(&PODS),
        checked("a", 80, json!({})),
        checked("b", 81, json!({"type": "tcp", "interval": "10s"})),
        checked("c", 82, json!({"type": "http"})),
        mapping("d", &[V4], &[83]),
    ]);
    assert_eq!(index.probe_targets().len(), 2);
    let targets = index.probe_targets().clone();

    let plan = fail(&mut index, &["10.244.0.2:8080"]).unwrap();
    assert_eq!(index.take_changed(), [key("a"), key("b")].into());
    for name in ["a", "b"] {
        assert_eq!(lists(&plan, name), json!([[[1, 3], [2]]]));
    }
    for name in ["c", "d"].map(|it| object_ref(&key(it))) {
        assert!(Arc::ptr_eq(&plan.objects[&name], &first.objects[&name]));
    }
    assert!(Arc::ptr_eq(&targets, index.probe_targets()));

    // Neither a full compilation nor a new pod brings it back.
    index.edit(|_| true);
    index.compile(|_| panic!("the plan has changed"));
    let more = pods(&[&PODS[..], &["10.244.0.4"]].concat());
    let more = smartnat_api::field::read(&more, smartnat_api::endpoint_slice::EndpointSlice::read);
    index.set_slice(Key::new("default", "web-1"), Some(more.0));
    let mut plan = None;
    index.compile(|it| plan = Some(it));
    assert_eq!(lists(&plan.unwrap(), "a"), json!([[[1, 3, 4], [2]]]));

    let all = [1, 2, 3, 4].map(|it| format!("10.244.0.{it}:8080"));
    let plan = fail(&mut index, &all.each_ref().map(String::as_str)).unwrap();
    assert_eq!(lists(&plan, "a"), json!([[[1, 2, 3, 4], []]]));
    assert!(index.health.verdict(&key("a")).unwrap().fails_open);
    assert_eq!(fail(&mut index, &[]), None);
    assert!(index.take_changed().contains(&key("a")));
}

#[test]
fn udp_follows_tcp_without_draining_and_a_range_is_probed_on_its_first_port() {
    let ports = |port| json!([{"name": "http", "port": port}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let (mut it, mut slice) = (checked("a", 80, json!({})), pods(&PODS));
    it["spec"]["ports"] = json!([{"port": 80, "endPort": 89}, {"port": 53, "protocol": "udp"}]);
    slice["ports"] = ports(8080);
    let (mut index, _) = start(&[service(json!({"ports": ports(80)})), slice, it]);
    let probed = Vec::from_iter(index.probe_targets().iter().flat_map(|it| &it.1.active));
    assert_eq!(json!(probed), json!(PODS.map(|it| format!("{it}:8080"))));
    let plan = fail(&mut index, &["10.244.0.1:8080"]).unwrap();
    assert_eq!(lists(&plan, "a"), json!([[[2, 3], [1]], [[2, 3], []]]));
}

#[test]
fn only_backends_that_this_node_would_send_flows_to_are_probed() {
    let mut elsewhere = checked("b", 80, json!({"type": "http"}));
    elsewhere["spec"]["addresses"] = json!(["192.0.2.1"]);
    let mut slice = pods(&[
        "10.244.0.1",
        "10.244.0.2",
        "127.0.0.1",
        "169.254.0.1",
        "10.9.0.1",
    ]);
    slice["endpoints"][1]["conditions"] = json!({"ready": false});
    let (index, _) = start(&[web(), slice, checked("a", 80, json!({})), elsewhere]);
    let probed = Vec::from_iter(index.probe_targets().iter().flat_map(|it| &it.1.active));
    assert_eq!(json!(probed), json!(["10.244.0.1:8080"]));
}

#[test]
fn a_namespace_over_its_limit_is_told_so() {
    let many = (0..1024).map(|it| format!("10.244.{}.{}", it / 200, it % 200 + 1));
    let many: Vec<_> = many.collect();
    let mut objects = vec![web()];
    for (index, part) in many.chunks(512).enumerate() {
        objects.push(pods(&Vec::from_iter(part.iter().map(String::as_str))));
        objects[index + 1]["metadata"]["name"] = format!("web-{index}").into();
    }
    let fitting = MAX_PROBED / many.len();
    objects.extend((0..=fitting).map(|it| {
        checked(
            &format!("m{it:03}"),
            100 + it as u16,
            json!({"path": format!("/{it}")}),
        )
    }));
    let (index, _) = start(&objects);
    assert_eq!(index.probe_targets().len(), fitting);
    let last = index
        .health
        .verdict(&key(&format!("m{fitting:03}")))
        .unwrap();
    assert!(last.status.message.starts_with("no backend is probed"));
}
