use std::sync::Arc;

use serde_json::{Value, json};

use super::update::Update;
use super::view::View;
use crate::api::kind::{Id, Kind};
use crate::api::meta::Key;
use crate::api::status::Status;
use crate::compile::node::Node;
use crate::compile::plan::Plan;
use crate::compile::{Snapshot, object_ref};
use crate::dataplane::report::{Counters, Fault, LocalAddress, NodeState, Programmed};
use crate::source::files::tests::load;
use crate::source::kubernetes::stored;

const OBJECTS: &str = concat!(
    include_str!("../../../examples/backends.yaml"),
    "---\n",
    include_str!("../../../examples/mapping.yaml"),
);

fn key() -> Id {
    Kind::Mapping.id(Key::new("default", "web"))
}

fn report(view: &mut View, programmed: Option<Programmed>, error: Option<&str>) {
    let address = "203.0.113.10".parse().unwrap();
    let local = LocalAddress {
        interface: "eth1".into(),
        primary: false,
    };
    let state = NodeState {
        lingering: Default::default(),
        addresses: [(address, local)].into(),
        ephemeral_ports: 32768..=60999,
        interfaces: Vec::new(),
        programmed,
        error: error.map(Into::into),
    };
    let node = Node {
        addresses: [address].into(),
        primary_addresses: [].into(),
        protected_ports: Vec::new(),
        ephemeral_ports: state.ephemeral_ports.clone(),
    };
    view.set_local(state, node);
}

fn programmed(plan: &Arc<Plan>, fault: Option<Fault>) -> Option<Programmed> {
    let faults = fault.map(|fault| (object_ref(&key()), fault));
    Some(Programmed {
        plan: plan.clone(),
        faults: faults.into_iter().collect(),
    })
}

/// A node that has compiled the examples, and the plan that it has yet to program.
fn compiled() -> (View, Arc<Plan>) {
    let (snapshot, _) = load(Snapshot::default(), OBJECTS.as_bytes());
    let mut view = View::new("nat-1".into(), snapshot);
    report(&mut view, None, None);
    let mut plan = None;
    view.compile(|new| plan = Some(new));
    (view, plan.unwrap())
}

fn status(view: &View) -> Status {
    view.describe(&key(), &[], None).unwrap().status
}

fn ready(view: &View) -> Option<String> {
    let ready = status(view).conditions.pop()?;
    Some(format!("{}: {}", ready.reason, ready.message))
}

#[test]
fn ready_waits_for_the_dataplane_and_reports_its_faults() {
    let (mut view, plan) = compiled();
    assert_eq!(ready(&view), None);
    report(&mut view, programmed(&Arc::default(), None), None);
    assert_eq!(ready(&view), None);
    report(&mut view, None, Some("no memory"));
    assert_eq!(ready(&view).unwrap(), "NotProgrammed: on nat-1: no memory");

    #[rustfmt::skip]
    let cases = [
        (Some(Fault::CapacityExceeded("full".into())), "CapacityExceeded: on nat-1: full"),
        (Some(Fault::NoRoute("no route".into())), "NoReadyEndpoints: on nat-1: no route"),
        (None, "Programmed: served by nat-1; no NAT node holds 2001:db8::10"),
    ];
    for (fault, expected) in cases {
        view.take_changed();
        report(&mut view, programmed(&plan, fault), None);
        assert_eq!(view.take_changed(), [key()].into());
        assert_eq!(ready(&view).unwrap(), expected);
    }
}

#[test]
fn only_changes_are_written_and_counters_are_not_urgent() {
    let (mut view, plan) = compiled();
    report(&mut view, programmed(&plan, None), None);
    let decide = |view: &View, status: &Value, is_leader| {
        let (_, stored) = stored::read(Kind::Mapping, &json!({"status": status}));
        let wanted = view.describe(&key(), &stored.nodes, stored.ready.as_ref());
        let update = Update::new(view, &key(), &stored, wanted.unwrap().status, is_leader);
        (
            update.writes.len(),
            update.is_urgent,
            update.event.is_some(),
        )
    };
    assert_eq!(decide(&view, &Value::Null, true), (2, true, true));
    assert_eq!(decide(&view, &Value::Null, false), (1, true, false));

    let written = json!(status(&view));
    assert_eq!(decide(&view, &written, true), (0, false, false));

    let mut with_dead_node = written.clone();
    (with_dead_node["nodes"].as_array_mut().unwrap()).push(json!({"name": "gone"}));
    assert_eq!(decide(&view, &with_dead_node, true), (1, false, false));
    assert_eq!(decide(&view, &with_dead_node, false), (0, false, false));

    let counters = Counters {
        packets_in: 1,
        ..Counters::default()
    };
    view.set_counters([(object_ref(&key()), counters)].into());
    assert_eq!(decide(&view, &written, true), (2, false, false));
}

#[test]
fn a_slice_that_moves_to_another_service_takes_its_pods_along() {
    let (mut view, first) = compiled();
    let name = Key::new("default", "web-ipv4");
    let mut slice = view.snapshot().slice(&name).unwrap().clone();
    for (service, is_as_at_first) in [("other", false), ("web", true)] {
        view.take_changed();
        slice.service = service.into();
        view.set_slice(name.clone(), Some(slice.clone()));
        let mut plan = None;
        view.compile(|new| plan = Some(new));
        assert_eq!(plan.unwrap() == first, is_as_at_first);
        assert_eq!(view.take_changed(), [key()].into());
    }
}
