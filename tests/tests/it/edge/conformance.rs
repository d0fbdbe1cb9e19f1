//! What Kubernetes asks of an Ingress controller, on a real API server. The 30 cases are those of
//! kubernetes-sigs/ingress-controller-conformance.

use std::collections::HashSet;
use std::net::IpAddr;

use http::Response;
use serde_json::{Value, json};
use smartnat_tests::edge::{EdgeLab, Ingress, Patch, Request, Upstream, service};
use smartnat_tests::{Cluster, V4, V6, eventually, eventually_eq};

use super::common::join;
use crate::cluster::start;

/// Each is a host, a path, and the Service that must answer. Without one the answer is 404.
const PATHS: [(&str, &str, Option<&str>); 16] = [
    ("exact", "/foo", Some("foo-exact")),
    ("exact", "/foo/", None),
    ("exact", "/FOO", None),
    ("exact", "/bar", None),
    ("prefix", "/foo", Some("foo-prefix")),
    ("prefix", "/foo/", Some("foo-prefix")),
    ("prefix", "/FOO", None),
    ("prefix", "/aaa/bbb", Some("deep")),
    ("prefix", "/aaa/bbb/ccc", Some("deep")),
    ("prefix", "/aaa/ccc", Some("shallow")),
    ("prefix", "/aaaccc", None),
    // The suite asks for `/foo/` twice, so this asks for what lies under it.
    ("prefix", "/foo/bar", Some("foo-prefix")),
    ("mixed", "/foo", Some("foo-exact")),
    ("slashes", "/aaa/bbb", Some("deep")),
    ("slashes", "/aaa/bbb/", Some("deep")),
    ("slashes", "/foo", None),
];
const HOSTS: [(&str, &str, Option<&str>); 6] = [
    ("https", "foo.bar.com", Some("named")),
    ("http", "foo.bar.com", Some("named")),
    ("http", "subdomain.bar.com", None),
    ("http", "bar.foo.com", Some("wildcard")),
    ("http", "baz.bar.foo.com", None),
    ("http", "foo.com", None),
];
/// An empty host is the edge's address.
const FALLBACKS: [(&str, &str, &str); 6] = [
    ("GET", "my-host", "/"),
    ("GET", "my-host", "/sub-path"),
    ("POST", "some-host", "/"),
    ("PUT", "", "/resource"),
    ("DELETE", "some-host", "/resource"),
    ("PATCH", "my-host", "/resource"),
];
const SERVICES: [&str; 6] = [
    "foo-exact",
    "foo-prefix",
    "deep",
    "shallow",
    "named",
    "wildcard",
];

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_ingress_is_served_as_kubernetes_specifies() {
    let cluster = start();
    let lab = join(&cluster);
    let (mut objects, mut pods) = (Vec::new(), Vec::new());
    for (name, port) in SERVICES.into_iter().zip(8000..) {
        pods.push(Upstream::start(&lab.net.pods[0], name, port));
        objects.extend(service(name, port, &V4.pods[..1]));
    }
    let paths = Ingress::new("paths")
        .typed_path("exact", "Exact", "/foo", "foo-exact")
        .path("prefix", "/foo", "foo-prefix")
        .path("prefix", "/aaa/bbb", "deep")
        .path("prefix", "/aaa", "shallow")
        .path("mixed", "/foo", "foo-prefix")
        .typed_path("mixed", "Exact", "/foo", "foo-exact")
        .path("slashes", "/aaa/bbb/", "deep")
        .typed_path("slashes", "Exact", "/foo/", "foo-exact");
    let mut hosts = Ingress::new("hosts")
        .path("*.foo.com", "/", "wildcard")
        .path("foo.bar.com", "/", "named")
        .tls("foo.bar.com", "tls")
        .object();
    hosts["spec"]["rules"][1]["http"]["paths"][0]["backend"]["service"]["port"] =
        json!({"name": "tcp-80"});
    let foreign = Ingress::new("foreign").path("foreign", "/", "web").object();
    objects.extend([
        foreign.with("spec.ingressClassName", "another"),
        lab.ca.issue(&["foo.bar.com"]).secret("tls"),
        paths.object(),
        hosts,
    ]);
    lab.apply_to(&cluster, &objects);
    for name in ["paths", "hosts"] {
        is_published(&cluster, name);
    }

    let visitor = lab.visitor();
    let paths = PATHS.map(|(host, path, to)| (format!("http://{host}{path}"), host, to));
    let hosts = HOSTS.map(|(scheme, host, to)| (format!("{scheme}://{host}/"), host, to));
    let mut failures = Vec::new();
    for (url, host, service) in paths.into_iter().chain(hosts) {
        let reply = match service {
            // Services and their slices are watched apart from Ingresses, and may come later.
            Some(_) => eventually(&url, || {
                Some(visitor.get(&url))
                    .filter(|it| it.status != 503)
                    .ok_or(503)
            }),
            None => visitor.get(&url),
        };
        // The suite follows redirects, and a host in `spec.tls` redirects plain HTTP.
        let reply = match reply.status {
            308 => visitor.get(reply.header("location")),
            _ => reply,
        };
        let expected = service.map_or((404, ""), |name| (200, name));
        if (reply.status, reply.pod()) != expected || service.is_some() && reply.seen().host != host
        {
            failures.push(format!("{url}: {reply:?}"));
        }
    }
    assert_eq!(visitor.get("http://foreign/").status, 404);
    assert_eq!(addresses(&cluster, "foreign"), [] as [IpAddr; 0]);

    let fallback = Upstream::start(&lab.net.pods[0], "fallback", 8100);
    a_default_backend_takes_the_rest_on_all_its_pods(&lab, &cluster, &fallback);
    events_tell_what_became_of_an_ingress(&lab, &cluster);
    assert!(failures.is_empty(), "{failures:#?}");
}

fn a_default_backend_takes_the_rest_on_all_its_pods(
    lab: &EdgeLab,
    cluster: &Cluster,
    pod: &Upstream,
) {
    let replicas: Vec<IpAddr> = (10..20).map(|host| [10, 244, 1, host].into()).collect();
    for address in &replicas {
        lab.net.pods[0].add_address("eth0", *address, 24);
    }
    let fallback = Ingress::new("fallback")
        .default_backend("fallback")
        .object();
    lab.apply_to(
        cluster,
        &[&service("fallback", 8100, &replicas)[..], &[fallback]].concat(),
    );
    is_published(cluster, "fallback");
    let visitor = lab.visitor();
    eventually_eq("the fallback", 200, || {
        visitor.get("http://my-host/").status
    });

    for (_, _, path) in FALLBACKS {
        pod.on(path, |_| {
            let response = Response::builder().header("content-type", "text/plain");
            response
                .header("server", "pod")
                .body("text".into())
                .unwrap()
        });
    }
    for (method, host, path) in FALLBACKS {
        let host = if host.is_empty() {
            &V4.public.to_string()
        } else {
            host
        };
        let request = Request::new(method, &format!("http://{host}{path}"));
        let reply = visitor.send(request.header("user-agent", "client/1.1"));
        assert_eq!(
            (reply.status, reply.pod()),
            (200, "fallback"),
            "{method} {host}"
        );
        for name in ["content-length", "content-type", "date", "server"] {
            assert_ne!(reply.header(name), "", "{name} in {reply:?}");
        }
        let seen = pod.seen().pop().unwrap();
        assert_eq!(
            [
                &*seen.method,
                &seen.target,
                &seen.version,
                &seen.header("user-agent")
            ],
            [method, path, "HTTP/1.1", "client/1.1"]
        );
    }
    let answering = (0..100).map(|_| visitor.get("http://balanced/echo").seen().local);
    assert_eq!(answering.collect::<HashSet<_>>().len(), replicas.len());
}

fn events_tell_what_became_of_an_ingress(lab: &EdgeLab, cluster: &Cluster) {
    let wrong = Ingress::new("wrong").path("wrong.test", "/", "web");
    lab.apply_to(cluster, &[wrong.tls("wrong.test", "absent").object()]);
    for (name, kind, reason) in [
        ("paths", "Normal", "TunnelConnected"),
        ("wrong", "Warning", "SecretNotFound"),
    ] {
        eventually(&format!("{name} has the event {reason}"), || {
            let events = cluster.get(&format!(
                "events --field-selector involvedObject.name={name}"
            ));
            let mut items = events["items"].as_array().unwrap().iter();
            let found = items.any(|it| it["type"] == kind && it["reason"] == reason);
            found.then_some(()).ok_or(events.to_string())
        });
    }

    cluster.kubectl(r#"patch ingress hosts -p {"spec":{"ingressClassName":"another"}}"#);
    eventually_eq("the addresses", 0, || addresses(cluster, "hosts").len());
    eventually_eq("the host's pod", "fallback", || {
        lab.visitor().get("http://bar.foo.com/").pod().to_owned()
    });
}

#[track_caller]
fn is_published(cluster: &Cluster, name: &str) {
    eventually_eq(name, [V4.public, V6.public], || addresses(cluster, name));
}

fn addresses(cluster: &Cluster, name: &str) -> Vec<IpAddr> {
    let ingress = cluster.get(&format!("ingress {name}"));
    let entries = ingress["status"]["loadBalancer"]["ingress"].as_array();
    let address = |entry: &Value| entry["ip"].as_str().unwrap().parse().unwrap();
    entries.into_iter().flatten().map(address).collect()
}
