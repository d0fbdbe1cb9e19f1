//! Ending TLS, passing it through, and client certificates.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

use rustls::version::{TLS12, TLS13};
use rustls::{HandshakeKind, ProtocolVersion, StreamOwned};
use serde_json::json;
use smartnat_tests::edge::{
    Ca, EdgeLab, Http1, Identity, Patch, Request, Upstream, Visitor, http_tunnel, service,
    tls_tunnel,
};
use smartnat_tests::{FAMILIES, Run, V4, V6};

use super::common::{guarded, on_request, site, wildcard};

#[test]
#[ignore = "needs root and curl; run cargo xtask test"]
fn a_tunnel_ends_tls_with_its_own_certificate_and_versions() {
    let lab = EdgeLab::start();
    let own = lab.ca.issue(&["own.test"]);
    let objects = |own: &Identity| {
        [
            wildcard(&lab),
            own.secret("own"),
            site("web", "a"),
            site("modern", "a").with("spec.tlsTermination.minVersion", "1.3"),
            http_tunnel("own", "own.test", "b").with("spec.tlsTermination.secretName", "own"),
            http_tunnel("bare", "bare.test", "a"),
            tls_tunnel("bytes", "bytes.lab.test", "b", "edge")
                .with("spec.tlsTermination.secretName", "tls"),
        ]
    };
    lab.apply(&objects(&own));
    assert_eq!(lab.wait_for_ready("web")["url"], "https://web.lab.test");
    assert_eq!(
        lab.wait_for_ready("bytes")["url"],
        "tls://bytes.lab.test:443"
    );

    for (flag, scheme, version) in [
        ("--http1.1", "http", "1.1"),
        ("--http2-prior-knowledge", "http", "2"),
        ("--http1.1", "https", "1.1"),
        ("--http2", "https", "2"),
    ] {
        let mut curl = lab.curl();
        curl.args([flag, "-o/dev/null", "-w%{http_code} %{http_version}"]);
        let printed = curl.arg(format!("{scheme}://WEB.lab.test/")).run();
        assert_eq!(printed, format!("200 {version}"), "{flag} {scheme}");
    }

    let visitor = lab.visitor();
    let version = |only, host| {
        let tls = visitor.clone().only(only).tls(host);
        tls.ok().and_then(|it| it.conn.protocol_version())
    };
    assert_eq!(
        version(&TLS12, "web.lab.test"),
        Some(ProtocolVersion::TLSv1_2)
    );
    assert_eq!(version(&TLS12, "modern.lab.test"), None);
    assert_eq!(
        version(&TLS13, "modern.lab.test"),
        Some(ProtocolVersion::TLSv1_3)
    );

    assert!(visitor.tls("bare.test").is_err(), "it is self-signed");
    let anyone = visitor.clone().trusting_anything();
    assert_eq!(anyone.get("https://bare.test/").pod(), "a");

    // The edge relays these bytes without reading them as HTTP.
    let mut relayed = Http1::over(visitor.tls("bytes.lab.test").unwrap());
    let seen = relayed.send("https://anything.test/").unwrap().seen();
    assert_eq!(
        [&*seen.pod, &seen.host, &seen.header("x-forwarded-for")],
        ["b", "anything.test", ""]
    );

    let mut open = visitor.http1("https://own.test").unwrap();
    assert_eq!(visitor.certificate("own.test").unwrap(), own.der());
    let renewed = lab.ca.issue(&["own.test"]);
    lab.apply(&objects(&renewed));
    assert_eq!(visitor.certificate("own.test").unwrap(), renewed.der());
    assert_eq!(open.send("https://own.test/").unwrap().pod(), "b");
    assert_eq!(relayed.send("https://anything.test/").unwrap().pod(), "b");
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_silent_client_gets_its_ticket_and_a_last_response_ends_with_close_notify() {
    let lab = EdgeLab::start();
    lab.apply(&[wildcard(&lab), site("web", "a")]);
    let visitor = lab.visitor().only(&TLS13);
    let mut silent = visitor.tls("web.lab.test").unwrap();
    while silent.conn.tls13_tickets_received() == 0 {
        silent.conn.complete_io(&mut silent.sock).unwrap();
    }
    let reply = Http1::over(silent).send("https://web.lab.test/");
    assert_eq!(
        reply.unwrap().pod(),
        "a",
        "the ticket came before the close"
    );

    for version in [&TLS12, &TLS13] {
        let mut tls = lab.visitor().only(version).tls("web.lab.test").unwrap();
        let request = "GET / HTTP/1.1\r\nHost: web.lab.test\r\nConnection: close\r\n\r\n";
        tls.write_all(request.as_bytes()).unwrap();
        // Without close_notify, rustls would report an unexpected end.
        let response = io::read_to_string(&mut tls).unwrap();
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        assert_eq!(tls.sock.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_host_moves_to_a_new_secret_in_one_edit_and_fails_no_request() {
    let lab = EdgeLab::start();
    let objects = |name: &str| {
        let secret = lab.ca.issue(&["web.lab.test"]).secret(name);
        [
            secret,
            site("web", "a").with("spec.tlsTermination.secretName", name),
        ]
    };
    lab.apply(&objects("first"));
    let visitor = lab.visitor();
    thread::scope(|scope| {
        let edits =
            scope.spawn(|| (0..8).for_each(|it| lab.apply(&objects(&format!("next-{it}")))));
        while !edits.is_finished() {
            assert_eq!(visitor.get("https://web.lab.test/").status, 200);
        }
    });
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn passthrough_is_routed_by_a_split_hello_and_hides_no_clients_address() {
    let lab = EdgeLab::start();
    let identity = lab.ca.issue(&["direct.lab.test"]);
    let pod = Upstream::start_tls(&lab.net.pods[1], "direct", 443, identity.server_config());
    let allowed = json!([V4.allowed_prefix, V6.allowed_prefix]);
    let objects = [
        wildcard(&lab),
        site("open", "a"),
        site("listed", "a").with("spec.allowedSources", allowed.clone()),
        tls_tunnel("direct", "direct.lab.test", "direct", "upstream")
            .with("spec.allowedSources", allowed),
    ];
    lab.apply(&[&objects[..], &service("direct", 443, &V4.pods[1..])].concat());

    for family in FAMILIES {
        let (allowed, denied) = (lab.from(family.allowed), lab.from(family.denied));
        assert_eq!(
            allowed.certificate("direct.lab.test").unwrap(),
            identity.der()
        );
        assert_eq!(allowed.get("https://direct.lab.test/").pod(), "direct");
        let seen = allowed.get("https://listed.lab.test/").seen();
        assert_eq!(seen.header("x-forwarded-for"), family.allowed.to_string());

        let before = pod.accepted();
        assert!(denied.tls("direct.lab.test").is_err());
        assert_eq!(pod.accepted(), before);
        assert_eq!(denied.get("https://listed.lab.test/").status, 403);
        let seen = denied.get("https://open.lab.test/").seen();
        assert_eq!(seen.header("x-real-ip"), family.denied.to_string());
    }
    assert_eq!(lab.visitor().get("http://direct.lab.test/").status, 308);

    for (host, pod) in [("open.lab.test", "a"), ("direct.lab.test", "direct")] {
        for record_size in [usize::MAX, 20] {
            let mut connection = in_single_bytes(&lab.visitor(), host, record_size).unwrap();
            let reply = connection.send(&format!("https://{host}/")).unwrap();
            assert_eq!(reply.pod(), pod);
        }
    }
}

/// Cuts the ClientHello into records of this size, and sends each byte in a segment of its own.
fn in_single_bytes(visitor: &Visitor, host: &str, record_size: usize) -> io::Result<Http1> {
    let (mut socket, mut client) = (visitor.tcp(443)?, visitor.hello(host, &[]));
    let mut hello = Vec::new();
    client.write_tls(&mut hello)?;
    for part in hello[5..].chunks(record_size) {
        let length = (part.len() as u16).to_be_bytes();
        for byte in hello[..3].iter().chain(&length).chain(part) {
            socket.write_all(&[*byte])?;
            thread::sleep(Duration::from_micros(200));
        }
    }
    Ok(Http1::over(StreamOwned::new(client, socket)))
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_connection_serves_only_the_hosts_that_share_its_tls_settings() {
    let (lab, clients) = (EdgeLab::start(), Ca::new());
    let headers = json!({"headers": {"who": "${conn.tls.client.subject}"}});
    let private = |name| {
        guarded(name, on_request("add-headers", headers.clone()))
            .with("spec.mutualTls.caSecretName", name)
    };
    let objects = |trusted: &Ca| {
        [
            wildcard(&lab),
            site("first", "a"),
            site("second", "b"),
            site("modern", "b").with("spec.tlsTermination.minVersion", "1.3"),
            private("private"),
            trusted.secret("private"),
            private("foreign"),
            lab.ca.secret("foreign"),
        ]
    };
    lab.apply(&objects(&clients));
    let (visitor, url) = (lab.visitor(), "https://private.lab.test/");

    let shared = visitor
        .clone()
        .only(&TLS12)
        .http2("https://first.lab.test")
        .unwrap();
    let status = |name| {
        shared
            .send(&format!("https://{name}.lab.test/"))
            .unwrap()
            .status
    };
    assert_eq!(shared.send("https://second.lab.test/").unwrap().pod(), "b");
    assert_eq!(["modern", "private", "nobody"].map(status), [421, 421, 404]);
    let fronted = Request::get("https://first.lab.test/").header("Host", "private.lab.test");
    assert_eq!(visitor.send(fronted).status, 421);
    let unnamed =
        Request::get(&format!("https://{}/", V4.public)).header("Host", "private.lab.test");
    let unnamed = visitor.clone().trusting_anything().try_send(unnamed);
    assert!(!unnamed.is_ok_and(|it| it.status != 421));
    assert_ne!(visitor.get("http://private.lab.test/").status, 200);
    assert!(visitor.try_send(url).is_err());
    let stranger = lab.visitor().identity(&lab.ca.issue(&["stranger"]));
    assert!(stranger.try_send(url).is_err());
    assert_eq!(lab.pods[0].requests(), 0);

    let alice = clients.issue(&["alice"]);
    let visitors = [&TLS12, &TLS13].map(|it| lab.visitor().only(it).identity(&alice));
    for visitor in &visitors {
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            let tls = visitor.tls("private.lab.test").unwrap();
            assert_eq!(tls.conn.handshake_kind(), Some(kind));
            let mut connection = Http1::over(tls);
            let who = connection.send(url).unwrap().seen().header("who");
            assert!(who.contains("alice"), "{kind:?}: {who}");
            assert_eq!(
                connection.send("https://foreign.lab.test/").unwrap().status,
                421
            );
        }
    }

    // Neither a session nor an open connection outlives the trust in its CA.
    let mut open = visitors[1].http1(url).unwrap();
    assert_eq!(open.send(url).unwrap().status, 200);
    lab.apply(&objects(&Ca::new()));
    let before = lab.requests();
    assert!(visitors.iter().all(|it| it.try_send(url).is_err()));
    assert!(!open.send(url).is_ok_and(|it| it.status == 200));
    assert_eq!(lab.requests(), before);
}
