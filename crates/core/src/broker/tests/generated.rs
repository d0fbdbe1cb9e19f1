//! Seeded wishes of one account, beside another that must not notice them.

use fastrand::Rng;
use serde_json::json;
use smartnat_api::kind::Kind;
use smartnat_api::object::Object;

use super::lab::*;
use crate::plan::Protocol::{Tcp, Udp};
use crate::tunnel::Wish;

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn any_wish(random: &mut Rng) -> Wish {
    let labels = ["shop", "x", "y", "Shop", "*", "", " x", "-", "a/b", "é"];
    let ports = [None, None, Some(0), Some(443), Some(5432), Some(5433)];
    let label = pick(random, &labels);
    let mut wish = match random.u8(..6) {
        0 | 1 => host(&format!("{label}.apps.test")),
        2 | 3 => alias(pick(random, &["db", "_", label]), pick(random, &ports)),
        4 => udp_port(pick(random, &[0, 53, 443, 5432])),
        _ => own_port(pick(random, &[Tcp, Udp])),
    };
    wish = match random.u8(..4) {
        0 => wish.retained(),
        1 | 2 => wish.held(),
        _ => wish,
    };
    if random.u8(..4) > 0 {
        let prefix = pick(random, &["0.0.0.0/0", "!10.0.0.0/8", "::ffff:10.0.0.0/104"]);
        wish = wish.served_to(rules(&[prefix]));
    }
    if let Some(serve) = wish.serve.as_mut().filter(|_| random.u8(..4) == 0) {
        serve.object = label.into();
    }
    let pools = [None, None, None, Some("public"), Some("none"), Some("A/")];
    wish.pool = pick(random, &pools).map(Into::into);
    wish
}

#[test]
fn any_wishes_are_answered_stay_within_the_quota_and_leave_another_account_alone() {
    for seed in 0..25 {
        let (mut random, mut gateway) = (Rng::with_seed(seed), Gateway::new());
        gateway.account("a", json!({"limits": {"ports": 4, "domains": 2}}));
        let office = rules(&["192.0.2.0/24"]);
        let own = [alias("db", Some(5432)), host("shop.apps.test")];
        let own = own.map(|it| it.held().served_to(office.clone()));
        let other = gateway.connect("b/one/prod", &own);
        let view = |it: &Gateway| {
            let host = it.host("shop.apps.test").cloned();
            (it.answers(other), it.admitted(Tcp, it.port(other)), host)
        };
        let (before, mut sessions) = (view(&gateway), Vec::new());

        for _ in 0..25 {
            let wishes = Vec::from_iter((0..random.usize(..4)).map(|_| any_wish(&mut random)));
            let key = pick(&mut random, &["one", "two", "reserve", "connect"]);
            let who = format!("a/{key}/{}", pick(&mut random, &["prod", "spare"]));
            let chosen = random.usize(..4);
            match sessions.get(chosen) {
                None => sessions.push((gateway.connect(&who, &wishes), key)),
                Some((id, _)) if random.bool() => gateway.wish(*id, &wishes),
                Some(_) => gateway.disconnect(sessions.remove(chosen).0),
            }

            assert_eq!(view(&gateway), before, "seed {seed}");
            for (id, key) in &sessions {
                for answer in gateway.answers(*id) {
                    let served_as = answer.served_as.as_deref();
                    let is_allowed = |it: &str| it.starts_with("a.") && *key != "reserve";
                    assert!(served_as.is_none_or(is_allowed), "seed {seed}");
                    assert!(!answer.is_held || *key != "connect", "seed {seed}");
                }
            }
            let mut bindings = gateway.bindings();
            bindings.retain(|it| &*it.account == "a");
            let ports = bindings.iter().filter(|it| it.protocol.is_some()).count();
            assert!(ports <= 4 && bindings.len() - ports <= 2, "seed {seed}");
            for binding in bindings {
                let stored = json!({"metadata": {"name": *binding.id().key.name}, "spec": binding});
                let read = Object::read(Kind::TunnelBinding, &stored);
                assert_eq!(
                    read.binding(),
                    Some(binding),
                    "seed {seed}: {:?}",
                    read.spec
                );
            }
        }
    }
}
