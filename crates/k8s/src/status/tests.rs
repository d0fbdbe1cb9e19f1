use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use smartnat_api::kind::{Id, Kind};
use smartnat_api::meta::Key;
use smartnat_api::status::Status;
use smartnat_config::files::Manifests;
use smartnat_core::compile::{Snapshot, object_ref};
use smartnat_core::index::Index;
use smartnat_core::node::Node;
use smartnat_core::plan::Plan;
use smartnat_core::report::{Counters, Fault, LocalAddress, NodeState, Programmed};

use super::update::Update;
use crate::stored;

const EXAMPLES: [&str; 2] = [
    "../../examples/backends.yaml",
    "../../examples/mapping.yaml",
];

fn key() -> Id {
    Kind::Mapping.id(Key::new("default", "web"))
}

fn report(index: &mut Index, programmed: Option<Programmed>, error: Option<&str>) {
    let address = "203.0.113.10".parse().unwrap();
    let local = LocalAddress {
        interface: "eth1".into(),
        primary: false,
    };
    let state = NodeState {
        placements: Default::default(),
        unkept: Default::default(),
        workers: Default::default(),
        address_grace: Default::default(),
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
        can_announce: true,
        peer_address: None,
        labels: Default::default(),
    };
    index.set_local(state, node);
}

fn programmed(plan: &Arc<Plan>, fault: Option<Fault>) -> Option<Programmed> {
    let faults = fault.map(|fault| (object_ref(&key()), fault));
    Some(Programmed {
        plan: plan.clone(),
        faults: faults.into_iter().collect(),
        ..Programmed::default()
    })
}

/// A node that has compiled the examples, and the plan that it has yet to program.
fn compiled() -> (Index, Arc<Plan>) {
    let mut snapshot = Snapshot::default();
    Manifests::read(&EXAMPLES.map(Into::into)).fill(&mut snapshot);
    let mut index = Index::new("nat-1".into(), snapshot);
    report(&mut index, None, None);
    let mut plan = None;
    index.compile(|new| plan = Some(new));
    (index, plan.unwrap())
}

fn status(index: &Index) -> Status {
    index
        .describe(&key(), &[], &[], Timestamp::now())
        .unwrap()
        .status
}

fn ready(index: &Index) -> Option<String> {
    let ready = status(index).conditions.pop()?;
    Some(format!("{}: {}", ready.reason, ready.message))
}

#[test]
fn ready_waits_for_the_dataplane_and_reports_its_faults() {
    let (mut index, plan) = compiled();
    assert_eq!(ready(&index), None);
    report(&mut index, programmed(&Arc::default(), None), None);
    assert_eq!(ready(&index), None);
    report(&mut index, None, Some("no memory"));
    assert_eq!(ready(&index).unwrap(), "NotProgrammed: on nat-1: no memory");

    #[rustfmt::skip]
    let cases = [
        (Some(Fault::CapacityExceeded("full".into())), "CapacityExceeded: on nat-1: full"),
        (Some(Fault::NoRoute("no route".into())), "NoReadyEndpoints: on nat-1: no route"),
        (None, "Programmed: served by nat-1; no NAT node holds 2001:db8::10"),
    ];
    for (fault, expected) in cases {
        index.take_changed();
        report(&mut index, programmed(&plan, fault), None);
        assert_eq!(index.take_changed(), [key()].into());
        assert_eq!(ready(&index).unwrap(), expected);
    }
}

#[test]
fn only_changes_are_written_and_counters_are_not_urgent() {
    let (mut index, plan) = compiled();
    report(&mut index, programmed(&plan, None), None);
    let decide = |index: &Index, status: &Value, is_leader| {
        let (_, stored) = stored::read(Kind::Mapping, &json!({"status": status}));
        let wanted = index.describe(&key(), &stored.nodes, &stored.conditions, Timestamp::now());
        let update = Update::new(index, &key(), &stored, wanted.unwrap().status, is_leader);
        (
            update.writes.len(),
            update.is_urgent,
            update.event.is_some(),
        )
    };
    assert_eq!(decide(&index, &Value::Null, true), (2, true, true));
    assert_eq!(decide(&index, &Value::Null, false), (1, true, false));

    let written = json!(status(&index));
    assert_eq!(decide(&index, &written, true), (0, false, false));

    let mut with_dead_node = written.clone();
    (with_dead_node["nodes"].as_array_mut().unwrap()).push(json!({"name": "gone"}));
    assert_eq!(decide(&index, &with_dead_node, true), (1, false, false));
    assert_eq!(decide(&index, &with_dead_node, false), (0, false, false));

    let counters = Counters {
        packets_in: 1,
        ..Counters::default()
    };
    index.set_counters([(object_ref(&key()), counters)].into());
    assert_eq!(decide(&index, &written, true), (2, false, false));
}

#[test]
fn a_slice_that_moves_to_another_service_takes_its_pods_along() {
    let (mut index, first) = compiled();
    let name = Key::new("default", "web-ipv4");
    let mut slice = index.snapshot().slice(&name).unwrap().clone();
    for (service, is_as_at_first) in [("other", false), ("web", true)] {
        index.take_changed();
        slice.service = service.into();
        index.set_slice(name.clone(), Some(slice.clone()));
        let mut plan = None;
        index.compile(|new| plan = Some(new));
        assert_eq!(plan.unwrap() == first, is_as_at_first);
        assert_eq!(index.take_changed(), [key()].into());
    }
}
