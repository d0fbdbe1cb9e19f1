//! Each host's own source lists.

use std::io::ErrorKind;
use std::time::Duration;

use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Http1, Ingress, Patch, tls_tunnel};
use smartnat_tests::{FAMILIES, V4, V6, ip_policy};

use super::common::{guarded, on_request, site, wildcard};

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn a_revoked_source_loses_its_open_connections_to_that_host_only() {
    let lab = EdgeLab::start();
    let listed = |object: Value| object.with("spec.ipPolicies", json!(["office"]));
    let ingress = Ingress::new("ingress").path("ingress.lab.test", "/", "a");
    let ingress = ingress.annotation("smartnat.aureacentral.com/ip-policies", "office");
    let hosts = [
        wildcard(&lab),
        listed(site("tunnel", "a")),
        listed(tls_tunnel("bytes", "bytes.lab.test", "a", "edge"))
            .with("spec.tlsTermination.secretName", "tls"),
        ingress.tls("ingress.lab.test", "tls").object(),
        guarded(
            "action",
            on_request("restrict-ips", json!({"ip_policies": ["office"]})),
        ),
    ];
    let apply = |allowed: &[&str], more: &[Value]| {
        let office = ip_policy("office", allowed.iter().map(|it| ("allow", it)));
        lab.apply(&[&hosts[..], &[office], more].concat());
    };
    let urls = ["tunnel", "ingress", "action"].map(|it| format!("https://{it}.lab.test/"));
    let both = [V4.allowed_prefix, V6.allowed_prefix];

    // While no host admits a source, the kernel drops its packets.
    lab.apply(
        &[
            &hosts[..4],
            &[ip_policy("office", both.map(|it| ("allow", it)))],
        ]
        .concat(),
    );
    for family in FAMILIES {
        let denied = lab.from(family.denied).timeout(Duration::from_millis(300));
        assert_eq!(denied.tcp(443).unwrap_err().kind(), ErrorKind::TimedOut);
    }

    let open = [site("open", "a")];
    apply(&both, &open);
    for denied in FAMILIES.map(|it| lab.from(it.denied)) {
        assert_eq!(urls.each_ref().map(|url| denied.get(url).status), [403; 3]);
        let relayed = denied.tls("bytes.lab.test").map(Http1::over);
        assert!(relayed.and_then(|mut it| it.send(&urls[0])).is_err());
    }
    assert_eq!(lab.requests(), 0);

    let socket = |source, url: &str| {
        let mut socket = lab.from(source).http1(url).unwrap();
        assert_eq!(socket.upgrade(url).unwrap().status, 101, "{url}");
        socket
    };
    let all = urls
        .iter()
        .map(String::as_str)
        .chain(["https://bytes.lab.test/"]);
    let mut revoked: Vec<_> = all
        .clone()
        .map(|url| (url, socket(V4.allowed, url)))
        .collect();
    let mut kept: Vec<_> = all.map(|url| socket(V6.allowed, url)).collect();
    kept.push(socket(V4.allowed, "https://open.lab.test/"));
    let idle = lab.visitor().http2(&urls[0]).unwrap();
    assert_eq!(idle.send(&urls[0]).unwrap().status, 200);

    apply(&both[1..], &open);
    for (url, socket) in &mut revoked {
        assert!(socket.is_closed(), "{url}");
    }
    assert!(!idle.send(&urls[0]).is_ok_and(|it| it.status != 403));
    for socket in &mut kept {
        socket.echo("still here").unwrap();
    }
}
