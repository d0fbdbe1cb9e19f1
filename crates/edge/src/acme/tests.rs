//! The decisions, with a made-up clock.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use smartnat_core::edge::{self, Host, HostReport, Mode, Site, Table};

use super::record::{self, Certificate, Challenge, Cost, Order, Record};
use super::state::{Outcome, State};
use super::{Change, Data, Folder, Stored, wanted};

const CA: &str = "https://ca.test/directory";
const HOST: &str = "a.test";
const OURS: &str = "192.0.2.1";
const DAY: i64 = 86_400;

/// Seconds from the start of 2030.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_893_456_000 + seconds).unwrap()
}

/// Each host has a name, its certificate, and whether a Domain holds it.
fn table(hosts: &[(&str, edge::Certificate, bool)]) -> Table {
    let host = |(name, certificate, has_domain): &(&str, edge::Certificate, bool)| {
        let host = Host {
            namespace: "default".into(),
            pools: vec!["pool".into()],
            mode: Mode::Http,
            certificate: certificate.clone(),
            tls: None,
            routes: Vec::new(),
            has_domain: *has_domain,
        };
        ((*name).into(), Arc::new(host))
    };
    Table {
        site: Arc::new(Site {
            public_addresses: [("pool".into(), vec![OURS.parse().unwrap()])].into(),
            ..Site::default()
        }),
        hosts: hosts.iter().map(host).collect(),
        ..Table::default()
    }
}

fn new_state() -> State {
    let mut state = State::new();
    let table = table(&[(HOST, edge::Certificate::Automatic, false)]);
    state.set_hosts(wanted::hosts(&table, Some(CA)));
    state.apply(Change::Listed(Vec::new()));
    state
}

fn resolve(state: &mut State, addresses: &[&str], now: i64) {
    let addresses = addresses.iter().map(|it| it.parse::<IpAddr>().unwrap());
    state.dns.finish(HOST, Ok(addresses.collect()), at(now));
}

/// Valid for the first 90 days.
fn certificate() -> Certificate {
    let mut params = rcgen::CertificateParams::new([HOST.to_owned()]).unwrap();
    params.not_before = rcgen::date_time_ymd(2030, 1, 1);
    params.not_after = rcgen::date_time_ymd(2030, 4, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let chain = params.self_signed(&key).unwrap().pem();
    assert!(
        Certificate::read(&chain, &rcgen::KeyPair::generate().unwrap().serialize_pem()).is_none()
    );
    Certificate::read(&chain, &key.serialize_pem()).unwrap()
}

fn issued(now: i64) -> Record {
    let mut record = Record::default();
    record.succeed(certificate(), at(now));
    record
}

fn put(state: &mut State, directory: &str, record: &Record) {
    let host = HOST.to_owned();
    put_data(
        state,
        directory,
        Record {
            host,
            ..record.clone()
        }
        .encode(),
    );
}

fn put_data(state: &mut State, directory: &str, data: Data) {
    let version = "1".to_owned();
    state.apply(Change::Set(
        record::key(directory, HOST),
        Some(Stored { version, data }),
    ));
}

fn outcome(state: &mut State, now: i64) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    state.outcome(Some(&Folder::open(folder.path()).unwrap()), at(now))
}

fn report(state: &mut State, now: i64) -> HostReport {
    outcome(state, now).hosts.remove(HOST).unwrap_or_default()
}

fn orders(state: &mut State, now: i64) -> bool {
    let started = state.start_orders(at(now));
    for (host, _) in &started {
        assert!(state.start_orders(at(now + 1)).is_empty());
        state.finish_order(host.clone(), None, at(-DAY));
    }
    !started.is_empty()
}

#[test]
fn only_domains_and_hosts_that_need_acme_are_looked_up() {
    use edge::Certificate::{Automatic, None};
    let table = table(&[
        ("*", Automatic, false),
        ("*.held.test", Automatic, true),
        ("*.wild.test", Automatic, false),
        ("auto.test", Automatic, false),
        ("held.test", None, true),
        ("other.test", None, false),
    ]);
    for (directory, looked_up, ordered) in [
        (Option::None, "*.held.test held.test", 0),
        (Some(CA), "*.held.test auto.test held.test", 1),
    ] {
        let (mut state, hosts) = (State::new(), wanted::hosts(&table, directory));
        assert_eq!(hosts.values().filter_map(|it| it.key()).count(), ordered);
        state.set_hosts(hosts);
        assert_eq!(state.dns.start(at(0)).join(" "), looked_up);
        assert!(state.dns.start(at(0)).is_empty());
    }
    let longest = record::key(CA, &"a.".repeat(126));
    assert!(longest.len() <= 200 && longest != record::key(CA, &"a.".repeat(125)));
}

#[test]
fn no_order_starts_until_every_address_is_ours_and_a_failed_lookup_changes_no_verdict() {
    let state = &mut new_state();
    state.dns.finish(HOST, Err("it is down".into()), at(0));
    let failed = report(state, 0);
    assert!(failed.dns.is_none() && failed.acme.unwrap().contains("it is down"));
    for (addresses, expected) in [
        (
            &[][..],
            "a.test has no A or AAAA record; point it to 192.0.2.1",
        ),
        (
            &[OURS, "2001:db8::1"],
            "a.test resolves to 2001:db8::1; point it only to 192.0.2.1",
        ),
    ] {
        assert!(!orders(state, 0));
        resolve(state, addresses, 0);
        assert_eq!(report(state, 0).dns, Some(Err(expected.into())));
    }
    let mut lookups = Vec::new();
    for now in 0..3600 {
        if !state.dns.start(at(now)).is_empty() {
            lookups.push(now);
            resolve(state, &[], now);
        }
    }
    assert_eq!(lookups[..3], [2, 4, 6]);
    assert!(matches!(lookups[..], [.., before, last] if last - before == 300));
    assert!(!orders(state, 3600));

    resolve(state, &[OURS], 3600);
    assert!(state.dns.start(at(3899)).is_empty() && orders(state, 3600));
    state.dns.finish(HOST, Err("it is down".into()), at(3900));
    assert_eq!(report(state, 3900).dns, Some(Ok(())));
}

#[test]
fn another_replicas_challenge_is_served_then_confirmed_and_ends_with_its_lock() {
    let state = &mut new_state();
    resolve(state, &[OURS], 0);
    let challenge = Challenge {
        token: "token".into(),
        answer: "answer".into(),
        served_by: ["other".to_owned()].into(),
    };
    let order = Some(Order {
        replica: "other".into(),
        expires_at: at(180),
        challenge: Some(challenge),
    });
    put(
        state,
        CA,
        &Record {
            order,
            ..Record::default()
        },
    );
    let served = outcome(state, 0);
    assert!(!served.issued.challenges.is_empty() && !orders(state, 179));
    assert_eq!(
        served.issued.challenges[&(HOST.into(), "token".into())],
        "answer"
    );
    let confirmed = [0, 1, 2, 3, 4].map(|now| state.confirmations("this", at(now)).len());
    assert_eq!(confirmed, [0, 0, 1, 0, 1]);
    assert!(state.confirmations("other", at(9)).is_empty());
    assert!(outcome(state, 180).issued.challenges.is_empty() && orders(state, 180));
}

#[test]
fn renewal_starts_at_two_thirds_backs_off_and_keeps_the_old_certificate() {
    let (state, mut record) = (&mut new_state(), issued(0));
    resolve(state, &[OURS], 0);
    put(state, CA, &record);
    let first = outcome(state, 0).issued;
    assert!(!orders(state, 58 * DAY) && orders(state, 62 * DAY));
    assert_eq!(report(state, 62 * DAY).acme, None);
    let days = (0..8)
        .map(|_| issued(0))
        .map(|it| (0..90 * 24).find(|hour| it.needs_certificate(at(hour * 3600))));
    assert!(std::collections::BTreeSet::from_iter(days).len() > 1);
    assert!(!issued(89 * DAY).needs_certificate(at(89 * DAY + DAY / 2)));

    let mut now = 62 * DAY;
    for minutes in [5, 10, 20, 40, 80, 160, 320, 360, 360] {
        record.fail(Cost::Validation, "no luck", at(now));
        put(state, CA, &record);
        now += minutes * 60;
        assert!(!orders(state, now - 1) && orders(state, now), "{minutes}");
    }
    assert!(
        report(state, now)
            .acme
            .unwrap()
            .starts_with("no luck; the next order is due at 2030-")
    );
    assert!(Arc::ptr_eq(&outcome(state, now).issued, &first));
}

#[test]
fn another_directorys_certificate_serves_until_it_is_replaced_and_goes_after_it_expires() {
    let (state, old, new) = (&mut new_state(), issued(9), issued(0));
    resolve(state, &[OURS], 0);
    for (directory, record, now) in [("https://old.test", &old, 10), (CA, &new, 20)] {
        put(state, directory, record);
        let served = outcome(state, 10).issued.certificates[HOST].clone();
        assert!(served == record.certificate.as_ref().unwrap().pair);
        assert_eq!(orders(state, now), directory != CA);
    }
    let abandoned = |state: &State, day| state.abandoned(at(day * DAY)).len();
    assert_eq!([abandoned(state, 96), abandoned(state, 98)], [0, 1]);
    state.set_hosts(wanted::Hosts::new());
    assert_eq!([abandoned(state, 96), abandoned(state, 98)], [0, 2]);
}

#[test]
fn a_store_that_fails_or_cannot_be_decoded_removes_nothing_and_orders_nothing() {
    let state = &mut new_state();
    resolve(state, &[OURS], 0);
    put(state, CA, &issued(0));
    assert_eq!(
        state.apply(Change::Failed("it is down".into())),
        Some("it is down")
    );
    assert_eq!(state.apply(Change::Failed("it is down".into())), None);
    assert_eq!(outcome(state, 0).issued.certificates.len(), 1);
    put_data(state, CA, Data::new());
    assert!(!orders(state, 0) && state.abandoned(at(999 * DAY)).is_empty());
    assert!(
        report(state, 0)
            .acme
            .unwrap()
            .ends_with(".json cannot be read; mend or delete it")
    );
}

#[test]
fn an_order_that_died_in_validation_counts_as_failed() {
    let mut record = Record::default();
    assert!(record.lock("dead", at(180), at(0)) && record.lock("next", at(360), at(180)));
    record.order.as_mut().unwrap().challenge = Some(Challenge {
        token: "token".into(),
        answer: "answer".into(),
        served_by: [].into(),
    });
    assert!(record.is_due(at(360)) && !record.lock("last", at(540), at(360)));
    assert!(!record.is_due(at(659)) && record.is_due(at(660)));
}

#[test]
fn a_rate_limit_pauses_only_the_first_orders_of_its_namespace() {
    let names = [HOST, "other.test", "same.test"];
    let table = table(&names.map(|it| (it, edge::Certificate::Automatic, false)));
    let (state, mut hosts) = (&mut new_state(), wanted::hosts(&table, Some(CA)));
    hosts.get_mut("other.test").unwrap().namespace = "other".into();
    state.set_hosts(hosts);
    for name in names {
        state
            .dns
            .finish(name, Ok([OURS.parse().unwrap()].into()), at(0));
    }
    let mut record = Record::default();
    record.fail(Cost::RateLimited, "too many", at(0));
    put(state, CA, &record);
    for (now, expected) in [(599, "other.test"), (600, "same.test"), (3600, HOST)] {
        let started = state.start_orders(at(now));
        assert!(
            matches!(&started[..], [(host, _)] if &**host == expected),
            "{started:?}"
        );
    }
}
