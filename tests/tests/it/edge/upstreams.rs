//! The ways in which the edge speaks to a pod.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use smartnat_tests::edge::{
    Ca, EdgeLab, Grpc, Http1, Ingress, Nginx, Patch, Upstream, service, tls_tunnel,
};
use smartnat_tests::{FAMILIES, Folder, Run, V4, V6};

use super::common::{refusal, site, wildcard};

#[test]
#[ignore = "needs root and nginx; run cargo xtask test"]
fn nginx_is_reached_by_proxy_protocol_tls_and_http2() {
    let (lab, internal, files) = (EdgeLab::start(), Ca::new(), Folder::scratch());
    let [certificate, key] = internal.issue(&["nginx.test"]).write(&files, "nginx");
    let config = format!(
        r#"server {{
            listen 81 proxy_protocol; listen 82 ssl http2; listen 83 http2; listen [::]:84;
            ssl_certificate {}; ssl_certificate_key {};
            return 200 "$server_protocol $scheme $proxy_protocol_addr $proxy_protocol_server_port";
        }}"#,
        certificate.display(),
        key.display()
    );
    let _nginx = Nginx::start(&lab.net.pods[0], 81, &config);
    let proxied =
        |name, version| site(name, "proxied").with("spec.upstream.proxyProtocolVersion", version);
    let secure = |name, tls: Value| {
        site(name, "secure")
            .with("spec.upstream.url", "https://secure:80")
            .with("spec.upstream.tls", tls)
    };
    let verified =
        |name: &str, ca: &str| json!({"verify": true, "serverName": name, "caSecretName": ca});
    let mut objects = vec![
        wildcard(&lab),
        internal.secret("internal"),
        lab.ca.secret("unrelated"),
        proxied("v1", "1"),
        proxied("v2", "2"),
        tls_tunnel("bytes", "bytes.lab.test", "proxied", "edge")
            .with("spec.tlsTermination.secretName", "tls")
            .with("spec.upstream.proxyProtocolVersion", "2"),
        secure("unverified", json!({"verify": false})),
        secure("verified", verified("nginx.test", "internal")),
        secure("h2", verified("nginx.test", "internal")).with("spec.upstream.protocol", "http2"),
        secure("wrong-name", verified("other.test", "internal")),
        secure("wrong-ca", verified("nginx.test", "unrelated")),
        site("h2c", "h2c").with("spec.upstream.protocol", "http2"),
        site("six", "six"),
    ];
    for (name, port) in [("proxied", 81), ("secure", 82), ("h2c", 83)] {
        objects.extend(service(name, port, &V4.pods[..1]));
    }
    objects.extend(service("six", 84, &V6.pods[..1]));
    lab.apply(&objects);

    // The clients take turns, so a connection that was pooled for another would show.
    for source in FAMILIES.into_iter().flat_map(|it| [it.allowed, it.denied]) {
        let visitor = lab.from(source);
        let mut relayed = Http1::over(visitor.tls("bytes.lab.test").unwrap());
        for reply in [
            visitor.get("https://v1.lab.test/"),
            visitor.get("https://v2.lab.test/"),
            relayed.send("https://bytes.lab.test/").unwrap(),
        ] {
            assert_eq!(reply.text(), format!("HTTP/1.1 http {source} 443"));
        }
    }
    let get = |name| lab.visitor().get(&format!("https://{name}.lab.test/"));
    for (name, expected) in [
        ("unverified", "HTTP/1.1 https"),
        ("verified", "HTTP/1.1 https"),
        ("h2", "HTTP/2.0 https"),
        ("h2c", "HTTP/2.0 http"),
        ("six", "HTTP/1.1 http"),
    ] {
        assert_eq!(get(name).text().trim(), expected, "{name}");
    }
    assert_eq!(
        ["wrong-name", "wrong-ca"].map(|it| get(it).status),
        [502; 2]
    );
}

#[test]
#[ignore = "needs root, etcd and grpcurl; run cargo xtask test"]
fn grpc_calls_streams_and_errors_reach_a_real_server() {
    let lab = EdgeLab::start();
    let etcd = Grpc::start(&lab.net.pods[0], 2379);
    let ingress = Ingress::new("ingress").path("ingress.lab.test", "/", "etcd");
    let objects = [
        wildcard(&lab),
        site("tunnel", "etcd").with("spec.upstream.protocol", "http2"),
        ingress.nginx("backend-protocol", "GRPC").object(),
    ];
    lab.apply(&[&objects[..], &service("etcd", 2379, &V4.pods[..1])].concat());
    let call = |url, method: &str, request: Value| {
        let mut grpcurl = lab.grpcurl(&etcd, url, &format!("etcdserverpb.{method}"));
        grpcurl.input(&request.to_string());
        grpcurl
    };
    let (secure, plain) = ("https://tunnel.lab.test", "http://ingress.lab.test");
    let [key, value] = ["greeting", "hello"].map(|it| BASE64_STANDARD.encode(it));

    let mut watch = call(secure, "Watch/Watch", json!({"create": {"key": key}}));
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut shows = |text: &str| events.any(|line| line.unwrap().contains(text));
    assert!(shows("created"));
    call(plain, "KV/Put", json!({"key": key, "value": value})).run();
    assert!(shows(&value));
    assert!(watch.try_wait().unwrap().is_none(), "the stream is open");
    watch.kill().and_then(|()| watch.wait()).unwrap();

    assert!(
        call(secure, "KV/Range", json!({"key": key}))
            .run()
            .contains(&value)
    );
    for url in [secure, plain] {
        let refused = call(url, "KV/Put", json!({})).outcome().stderr;
        let refused = String::from_utf8_lossy(&refused);
        assert!(
            refused.contains("InvalidArgument") && refused.contains("key is not provided"),
            "{refused}"
        );
    }
}

#[test]
#[ignore = "needs root; run cargo xtask test"]
fn an_upstream_outside_the_namespace_needs_the_flag() {
    const FLAG: &str = "--allow-external-upstreams";
    let mut lab = EdgeLab::start();
    let on_node = Upstream::start(&lab.net.node, "node", 8181);
    let to = |name, url: String| site(name, "a").with("spec.upstream.url", url);
    let mut objects = vec![
        wildcard(&lab),
        to("address", format!("http://{}:80", V4.pods[1])),
        to("local", "http://127.0.0.1:8181".into()),
        to("foreign", "http://web.other.svc.cluster.local:80".into()),
        to("own", "http://a.default.svc.cluster.local:80".into()),
    ];
    objects.extend(service("web", 80, &V4.pods[1..]).map(|it| it.within("other")));
    lab.apply(&objects);
    let get = |lab: &EdgeLab, name| lab.visitor().get(&format!("https://{name}.lab.test/"));
    assert_eq!(get(&lab, "own").pod(), "a");
    for name in ["address", "local", "foreign"] {
        assert_eq!(get(&lab, name).status, 503, "{name}");
        assert!(refusal(&lab, name, "BackendNotAllowed").contains(FLAG));
    }
    assert_eq!(on_node.accepted() + lab.pods[1].accepted(), 0);

    lab.edge.args.push(FLAG.into());
    lab.edge.spawn();
    assert!(!lab.edge.process().wait().success());
    assert!(lab.edge.log().contains(FLAG), "{}", lab.edge.log());

    lab.agent.args.push(FLAG.into());
    lab.agent.restart();
    lab.edge.restart();
    for (name, pod) in [("address", "b"), ("local", "node"), ("foreign", "b")] {
        assert_eq!(get(&lab, name).pod(), pod, "{name}");
    }
}
