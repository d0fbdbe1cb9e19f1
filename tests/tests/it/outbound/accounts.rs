//! Keys, grants and quotas, and what one account can do to another.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use smartnat_tests::edge::{Patch, http_tunnel};
use smartnat_tests::outbound::{Connector, Home, Key, TunnelLab, endpoint, port_tunnel, site};
use smartnat_tests::{Agent, Protocol, Run, V4, V6, eventually, eventually_eq, scaled, to_yaml};

use super::common::{CARRIERS, Load, reaches};
use crate::operate::metrics::{documented_for_tunnel, names};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn each_refusal_gives_its_reason_at_the_connector() {
    let lab = TunnelLab::start();
    let unknown = lab.create_key("nobody", "");
    let mut expired = lab.create_key("late", "");
    expired.account["spec"]["keys"][0]["expires"] = "2020-01-01T00:00:00Z".into();
    let narrow = lab.create_key("narrow", "--scopes connect");
    let small = lab.create_key("small", "");
    let limits = json!({"ports": 1, "sessions": 1});
    let limited = small.account.with("spec.limits", limits);
    // Another gateway's key, which this one would accept if it were sent.
    let foreign = Agent::new(&lab.gateway.net.node);
    let foreign = Key::create(&foreign, "foreign", (V4.public, 443), "");
    lab.apply(&[expired.account, narrow.account, limited, foreign.account]);
    let start = |key: &str, objects: &[Value]| {
        let connector = Connector::new(&lab.home.host, key);
        connector.serving("home", objects).spawned()
    };

    let refused = [
        (&unknown.text, "KeyNotAccepted"),
        (&expired.text, "KeyExpired"),
        (&foreign.text, "FingerprintMismatch"),
        (&narrow.text[..40].to_owned(), "KeyNotAccepted"),
    ];
    for (key, reason) in refused {
        let connector = start(key, &[site("blog")]);
        let (_, message) = connector.wait_for("blog", reason);
        assert_eq!(connector.get("/healthz").0, 200, "{message}");
        assert_eq!(connector.get("/readyz").0, 503, "{message}");
        let told = connector.log() + &connector.status().to_string();
        assert!(told.contains(reason) && !told.contains(key), "{told}");
    }
    let edge = &lab.gateway.edge;
    let refusals = |reason| edge.metric("smartnat_tunnel_sessions_refused_total", &[reason]);
    assert!(refusals("KeyExpired") > 0.0 && refusals("KeyNotAccepted") > 0.0);
    assert_eq!(edge.metric("smartnat_tunnel_sessions", &[]), 0.0);

    let [port, _] = endpoint("db");
    let ungranted = http_tunnel("bank", "bank.test", "web");
    let connector = start(&narrow.text, &[port, ungranted, site("blog")]);
    let (_, message) = connector.wait_for("db-port", "ScopeMissing");
    assert!(message.contains("lacks the scope reserve"), "{message}");
    let (_, message) = connector.wait_for("bank", "DomainNotGranted");
    assert!(message.contains("spec.domains"), "{message}");
    connector.wait_for("blog", "Programmed");

    let first = port_tunnel("first", Protocol::Tcp);
    let [low, _] = endpoint("mail");
    let connector = start(&small.text, &[first.clone(), low.with("spec.port", 25)]);
    let (_, message) = connector.wait_for("mail-port", "AddressNotAllowed");
    assert!(message.contains("spec.ports"), "{message}");
    let port = connector.port_of("first");
    connector.write(&[first, port_tunnel("a-second", Protocol::Tcp)]);
    let (_, message) = connector.wait_for("a-second", "QuotaExceeded");
    assert!(message.contains("spec.limits.ports"), "{message}");
    let (_, message) = start(&small.text, &[site("more")]).wait_for("more", "QuotaExceeded");
    assert!(message.contains("sessions"), "{message}");
    reaches(&lab.gateway.net, port, "home");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn another_accounts_port_and_names_are_refused_and_their_holder_is_undisturbed() {
    let lab = TunnelLab::start();
    let rival = lab.create_key("rival", "");
    let account = rival.account.with("spec.domains", json!(["*.home.test"]));
    let local = http_tunnel("local", "local.home.test", "a");
    lab.apply(&[lab.key.account.clone(), account, local]);
    let shop = http_tunnel("shop", "shop.home.test", "web");
    let mut objects = vec![site("blog"), shop.clone()];
    objects.extend(endpoint("db"));
    let holder = lab.connector(&objects).start();
    let port = holder.port_of("db");
    for name in ["blog", "shop"] {
        holder.wait_for(name, "Programmed");
    }

    let elsewhere = Home::behind(&lab.gateway.net.client, 2, "rival");
    let [wanted, tunnel] = endpoint("db");
    let objects = [
        wanted.with("spec.port", port.port()),
        tunnel,
        site("blog"),
        shop,
        http_tunnel("local", "local.home.test", "web"),
        site("own"),
    ];
    let (visitor, client) = (lab.gateway.visitor(), lab.gateway.net.from(V4.allowed));
    let url = "https://blog.apps.test/";
    Load::during((visitor.clone(), url), (client, port), |load| {
        // The same site's name counts for nothing in another account.
        let connector = Connector::new(&elsewhere.host, &rival.text);
        let connector = connector.serving("home", &objects).start();
        // The pool has two addresses, and on the other one that number is free.
        assert_eq!(connector.port_of("db"), (V6.public, port.port()).into());
        let [again, _] = endpoint("again");
        connector.write(&[&objects[..], &[again.with("spec.port", port.port())]].concat());
        connector.wait_for("again-port", "PortConflict");
        for name in ["blog", "shop", "local"] {
            connector.wait_for(name, "HostConflict");
        }
        connector.wait_for("own", "Programmed");
        load.goes_on();
        assert_eq!(visitor.get("http://shop.home.test/").pod(), "home");
        assert_eq!(visitor.get("http://local.home.test/").pod(), "a");
        assert_eq!(
            (elsewhere.web.requests(), elsewhere.echo.peers()),
            (0, vec![])
        );

        // A browser reuses a connection for every name of its certificate.
        let shared = visitor.http2("https://own.apps.test/").unwrap();
        assert_eq!(
            shared.send("https://own.apps.test/").unwrap().pod(),
            "rival"
        );
        assert_ne!(shared.send(url).unwrap().pod(), "rival");
        assert_eq!(elsewhere.web.requests(), 1);
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_key_is_rotated_without_a_failure_and_removing_it_ends_its_sessions() {
    let lab = TunnelLab::start();
    let both = lab.create_key("home", "--name second");
    assert_eq!(both.account["spec"]["domains"], json!(["*.home.test"]));
    let only_second = json!([both.account["spec"]["keys"][1]]);
    let only_second = both.account.clone().with("spec.keys", only_second);
    let bystander = lab.create_key("other", "").account;

    for (carrier, without_key) in CARRIERS.into_iter().zip([&lab.key.account, &bystander]) {
        lab.apply(std::slice::from_ref(&both.account));
        let objects = [site("blog"), port_tunnel("db", Protocol::Tcp)];
        let connector = lab.connector(&objects).flag("--carriers", carrier).start();
        let (port, client) = (connector.port_of("db"), lab.gateway.net.from(V4.allowed));
        connector.wait_for("blog", "Programmed");
        let visitor = (lab.gateway.visitor(), "https://blog.apps.test/");
        Load::during(visitor, (client.clone(), port), |_| {
            connector.set_key(&both.text);
            eventually_eq("the keys in use", vec![json!("second")], || {
                let sessions = lab.gateway.agent.status()["sessions"].take();
                let sessions = sessions.as_array().into_iter().flatten();
                Vec::from_iter(sessions.map(|it| it["key"].clone()))
            });
            lab.apply(std::slice::from_ref(&only_second));
        });

        let mut held = client.tcp(port).unwrap().socket;
        let removed = Instant::now();
        (lab.gateway).write_yaml(&to_yaml(std::slice::from_ref(without_key)));
        connector.wait_for("db", "KeyNotAccepted");
        let took = removed.elapsed();
        assert!(took < scaled(Duration::from_secs(1)), "{took:?}");
        held.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let _ = held.write_all(b"anyone?");
        assert!(!held.read(&mut [0; 8]).is_ok_and(|count| count > 0));
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_session_ends_when_its_key_expires() {
    let lab = TunnelLab::start();
    let brief = lab.create_key("brief", "--expires 6s");
    lab.apply(&[brief.account]);
    let connector = Connector::new(&lab.home.host, &brief.text);
    let connector = connector.serving("home", &[site("blog")]).start();
    let expiry = "smartnat_tunnel_key_expiry_timestamp_seconds";
    assert!(lab.gateway.edge.metric(expiry, &["brief"]) > 1e9);
    connector.wait_for("blog", "KeyExpired");
    assert_eq!(
        lab.gateway.edge.metric("smartnat_tunnel_sessions", &[]),
        0.0
    );
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn only_the_creator_releases_a_port_and_silence_does_not() {
    let lab = TunnelLab::start();
    let ports = || lab.gateway.agent.status_of("home")["ports"].take();
    let mut creator = lab.connector(&endpoint("db")).start();
    let port = creator.port_of("db");
    creator.process().kill();

    let second = Home::behind(&lab.gateway.net.client, 2, "second");
    let adopter = Connector::new(&second.host, &lab.key.text);
    let adopter = adopter.serving("second", &endpoint("db")).start();
    assert_eq!(adopter.port_of("db"), port);
    assert_eq!(adopter.wait_for("db-port", "Reserved").0["adopted"], true);
    reaches(&lab.gateway.net, port, "second");
    adopter.write(&[site("later")]);
    adopter.wait_for("later", "Programmed");
    assert_eq!(ports(), 1);

    let creator = creator.start();
    assert_eq!(creator.port_of("db"), port);
    reaches(&lab.gateway.net, port, "home");
    creator.write(&[]);
    eventually("the port is free", || {
        (ports() == 0).then_some(()).ok_or_else(ports)
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_caller_that_speaks_nonsense_is_hung_up_on_and_disturbs_nobody() {
    let lab = TunnelLab::start();
    let connector = lab.connector(&[port_tunnel("db", Protocol::Tcp)]).start();
    let (port, visitor) = (
        connector.port_of("db"),
        lab.gateway.visitor().trusting_anything(),
    );
    let held = lab.gateway.net.from(V4.allowed).tcp(port).unwrap();
    let call = |seed| {
        let socket = visitor.tcp(443).unwrap();
        let mut tls = visitor
            .handshake(socket, "gateway.test", &["smartnat-tunnel"])
            .unwrap();
        // Small numbers often make a valid header.
        let mut random = fastrand::Rng::with_seed(seed);
        let bound = random.u8(1..) >> random.u8(..7);
        let nonsense = Vec::from_iter((0..1 << 17).map(|_| random.u8(..=bound)));
        let _ = tls.write_all(&nonsense);
        let end = tls.read_to_end(&mut Vec::new());
        assert!(
            !end.is_err_and(|it| it.kind() == ErrorKind::WouldBlock),
            "seed {seed}"
        );
    };
    std::thread::scope(|scope| {
        for seed in 0..20 {
            scope.spawn(move || call(seed));
        }
    });
    held.echo(b"still served").unwrap();
    assert_eq!(
        lab.gateway.edge.metric("smartnat_tunnel_sessions", &[]),
        1.0
    );
}

#[test]
#[ignore = "needs root and promtool; run cargo xtask test"]
fn both_ends_serve_the_metrics_of_the_manual() {
    let lab = TunnelLab::start();
    let key = lab.create_key("brief", "--expires 30d");
    let connector = Connector::new(&lab.home.host, &key.text);
    let connector = connector.serving("home", &[http_tunnel("bank", "bank.test", "web")]);
    let connector = connector.spawned();
    connector.wait_for("bank", "KeyNotAccepted");
    lab.apply(&[key.account]);
    connector.wait_for("bank", "DomainNotGranted");

    let pages = eventually("every metric has a value", || {
        let pages = [
            connector.get("/metrics").1,
            lab.gateway.edge.get("/metrics").unwrap().1,
        ];
        let mut served: BTreeSet<_> = pages.iter().flat_map(|it| names(it)).collect();
        served.retain(|it| it.starts_with("smartnat_tunnel_"));
        match served == documented_for_tunnel() {
            true => Ok(pages.clone()),
            false => Err(format!("{served:?}")),
        }
    });
    assert!(pages[0].contains("smartnat_tunnel_bindings_refused 1\n"));
    for page in pages {
        Command::new("promtool")
            .args(["check", "metrics"])
            .input(&page)
            .run();
    }
}
