//! Who creates, adopts and releases a port or a name.

use std::sync::Arc;

use super::lab::*;
use crate::plan::Protocol::{Tcp, Udp};
use crate::tunnel::{Memory, Session, Wish};

fn both() -> [Wish; 2] {
    [alias("db", None).held(), host("shop.apps.test").held()]
}

fn remembering(port: u16, is_adopted: bool) -> impl FnOnce(&mut Session) {
    move |session| {
        let port = Some(port);
        let wishes = Arc::make_mut(session.wishes.as_mut().unwrap());
        wishes.memories = [("00".into(), Memory { port, is_adopted })].into();
    }
}

#[test]
fn the_creator_releases_what_it_has_reserved() {
    let mut gateway = Gateway::new();
    let creator = gateway.connect("a/one/prod", &both());
    assert_eq!(gateway.verdicts(creator), ["held", "held"]);
    assert_eq!(gateway.admitted(Tcp, gateway.port(creator)), None);
    assert_eq!(gateway.host("shop.apps.test").unwrap().routes, []);

    gateway.wish(creator, &[]);
    assert_eq!(gateway.bindings().len(), 0);
    assert_eq!(gateway.index.snapshot.reservations().count(), 0);
    assert_eq!(gateway.host("shop.apps.test"), None);
}

#[test]
fn another_site_adopts_the_same_port_and_never_deletes_it() {
    let mut gateway = Gateway::new();
    let creator = gateway.connect("a/one/prod", &both());
    let port = gateway.port(creator);
    let adopter = gateway.connect("a/two/spare", &both());
    assert_eq!(gateway.verdicts(adopter), ["adopted", "adopted"]);
    assert_eq!(gateway.port(adopter), port);

    gateway.wish(adopter, &[]);
    assert_eq!(gateway.verdicts(creator), ["held", "held"]);

    gateway.wish(adopter, &both());
    gateway.wish(creator, &[]);
    assert_eq!(gateway.verdicts(adopter), ["adopted", "adopted"]);
    gateway.wish(adopter, &[]);
    assert_eq!(gateway.bindings().len(), 2);
    gateway.wish(adopter, &both());
    assert_eq!(gateway.port(adopter), port);
}

#[test]
fn a_retained_port_outlives_its_holder_and_can_still_be_served() {
    let mut gateway = Gateway::new();
    let creator = gateway.connect("a/one/prod", &[alias("db", None).retained()]);
    let port = gateway.port(creator);
    gateway.wish(creator, &[]);
    let user = gateway.connect("a/connect/laptop", &[alias("db", None).served()]);
    assert_eq!(gateway.verdicts(user), ["served"]);
    assert_eq!(gateway.port(user), port);
    gateway.wish(user, &[]);
    assert_eq!(gateway.bindings().len(), 1);
}

#[test]
fn an_alias_is_served_only_while_it_is_reserved() {
    let mut gateway = Gateway::new();
    let user = gateway.connect("a/two/laptop", &[alias("db", None).served()]);
    assert_eq!(gateway.verdicts(user), ["PortNotFound"]);
    let creator = gateway.connect("a/one/prod", &[alias("db", None).held()]);
    assert_eq!(gateway.verdicts(user), ["served"]);
    let port = gateway.port(user);

    gateway.wish(creator, &[]);
    assert_eq!(gateway.verdicts(user), ["PortNotFound"]);
    assert_eq!(gateway.admitted(Tcp, port), None);
}

#[test]
fn only_the_creator_moves_a_port() {
    let mut gateway = Gateway::new();
    let at = |port| [alias("db", Some(port)).held()];
    let creator = gateway.connect("a/one/prod", &at(5432));
    let adopter = gateway.connect("a/two/spare", &at(5433));
    assert_eq!(gateway.verdicts(adopter), ["PortConflict"]);
    assert_eq!(gateway.port(creator).port(), 5432);

    gateway.wish(creator, &at(5433));
    assert_eq!(gateway.verdicts(adopter), ["adopted"]);
    assert_eq!(gateway.port(adopter).port(), 5433);
}

#[test]
fn a_binding_that_the_gateway_has_lost_is_made_again_as_it_was() {
    let mut gateway = Gateway::new();
    let wishes = [alias("db", None).held()];
    let adopter = gateway.connect_with("a/one/prod", &wishes, remembering(20_123, true));
    assert_eq!(gateway.verdicts(adopter), ["adopted"]);
    assert_eq!(gateway.port(adopter).port(), 20_123);

    gateway.delete(gateway.bindings()[0].id());
    assert_eq!(gateway.port(adopter).port(), 20_123);

    for taken in [20_123, 5432] {
        let other = gateway.connect_with("b/one/prod", &wishes, remembering(taken, false));
        assert_ne!(gateway.port(other).port(), taken);
        gateway.wish(other, &[]);
    }
}

#[test]
fn a_tunnels_own_port_belongs_to_its_site_and_its_protocol() {
    let mut gateway = Gateway::new();
    let wishes = [own_port(Tcp).served(), own_port(Udp).served()];
    let [prod, replica, spare] =
        ["a/one/prod", "a/one/prod", "a/one/spare"].map(|it| gateway.connect(it, &wishes));
    assert_eq!(gateway.verdicts(prod), ["served", "served"]);
    assert_eq!(gateway.answers(prod), gateway.answers(replica));
    assert_ne!(gateway.port(prod), gateway.port(spare));
    assert_eq!(gateway.bindings().len(), 4);
    let udp = gateway.answers(prod)[1].port.unwrap();
    assert!(gateway.admitted(Udp, udp).is_some());
}
