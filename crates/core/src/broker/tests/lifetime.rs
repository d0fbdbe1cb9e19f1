//! What silence, draining and mistakes free.

use std::sync::Arc;

use serde_json::json;

use super::lab::*;
use crate::plan::Protocol::Tcp;
use crate::tunnel::{Wish, Wishes};

fn three() -> [Wish; 3] {
    [
        alias("db", None).held().served(),
        own_port(Tcp).served(),
        host("shop.apps.test").served(),
    ]
}

#[test]
fn silence_frees_nothing() {
    let mut gateway = Gateway::new();
    let first = gateway.connect("a/one/prod", &three());
    let answers = gateway.answers(first);
    gateway.disconnect(first);
    gateway.pass_minutes(30);
    let second = gateway.connect_with("a/one/prod", &[], |it| it.wishes = None);
    assert_eq!(gateway.bindings().len(), 3);
    gateway.wish(second, &three());
    assert_eq!(gateway.answers(second), answers);
}

#[test]
fn a_transient_site_stays_while_it_is_connected_and_goes_within_ten_minutes() {
    let mut gateway = Gateway::new();
    let laptop = gateway.connect_with("a/one/laptop", &three()[1..], |it| it.is_transient = true);
    let answers = gateway.answers(laptop);
    gateway.pass_minutes(33);
    assert_eq!(gateway.answers(laptop), answers);

    gateway.disconnect(laptop);
    gateway.pass_minutes(4);
    assert_eq!(gateway.bindings().len(), 2);
    gateway.pass_minutes(6);
    assert_eq!(gateway.bindings().len(), 0);
}

#[test]
fn only_a_transient_site_gives_up_anything_as_it_drains() {
    for (is_transient, left) in [(false, 2), (true, 0)] {
        let mut gateway = Gateway::new();
        let wishes = &three()[1..];
        let session = gateway.connect_with("a/one/x", wishes, |it| it.is_transient = is_transient);
        gateway.edit(session, |it| it.is_draining = true);
        gateway.wish(session, &wishes[1..]);
        assert_eq!(gateway.bindings().len(), 2);
        gateway.wish(session, &[]);
        assert_eq!(gateway.bindings().len(), left);
    }
}

#[test]
fn a_site_keeps_what_any_of_its_replicas_wants() {
    let mut gateway = Gateway::new();
    let [ahead, behind] = [(); 2].map(|()| gateway.connect("a/one/prod", &three()));
    gateway.wish(ahead, &[]);
    assert_eq!(gateway.bindings().len(), 3);
    gateway.wish(behind, &[]);
    assert_eq!(gateway.bindings().len(), 0);
}

#[test]
fn an_object_with_a_mistake_keeps_what_it_has_closed() {
    let mut gateway = Gateway::new();
    let session = gateway.connect("a/one/prod", &three());
    let answers = gateway.answers(session);
    let wishes = Wishes {
        in_doubt: [ENDPOINT.into(), TUNNEL.into()].into(),
        ..Wishes::default()
    };
    gateway.edit(session, |it| it.wishes = Some(Arc::new(wishes)));
    assert_eq!(gateway.bindings().len(), 3);
    for port in answers.iter().filter_map(|it| it.port) {
        assert_eq!(gateway.admitted(Tcp, port), None);
    }
    assert_eq!(gateway.host("shop.apps.test").unwrap().routes, []);

    gateway.wish(session, &three());
    assert_eq!(gateway.answers(session), answers);
}

#[test]
fn an_invalid_account_keeps_its_bindings_closed_and_a_missing_one_does_for_ten_minutes() {
    let mut gateway = Gateway::new();
    let session = gateway.connect("a/one/prod", &three());
    let (answers, port) = (gateway.answers(session), gateway.port(session));
    let wanted = [
        alias("db", Some(port.port())).held(),
        host("shop.apps.test").held(),
    ];
    let rival = gateway.connect("b/one/prod", &wanted);

    gateway.account("a", json!({"limit": {}}));
    assert_eq!(gateway.admitted(Tcp, port), None);
    assert_eq!(gateway.host("shop.apps.test").unwrap().routes, []);
    assert_eq!(gateway.verdicts(rival), ["PortConflict", "HostConflict"]);
    gateway.account("a", json!({}));
    assert_eq!(gateway.answers(session), answers);

    // Each absence has the whole grace.
    for _ in 0..2 {
        gateway.delete(id("TunnelAccount", "a"));
        assert_eq!(gateway.admitted(Tcp, port), None);
        assert_eq!(gateway.host("shop.apps.test").unwrap().routes, []);
        gateway.pass_minutes(9);
        assert_eq!(gateway.verdicts(rival), ["PortConflict", "HostConflict"]);
        gateway.account("a", json!({}));
        assert_eq!(gateway.answers(session), answers);
    }

    gateway.delete(id("TunnelAccount", "a"));
    gateway.pass_minutes(10);
    assert!(gateway.bindings().iter().all(|it| &*it.account == "b"));
    assert_eq!(gateway.verdicts(rival), ["held", "held"]);
}
