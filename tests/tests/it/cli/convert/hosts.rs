//! Hostnames: Domains, Ingresses, HTTP and TLS endpoints, and their policies.

use serde_json::{Value, json};

use super::{Converted, assert_valid, convert, edited, example, yaml};

const NGROK: &str = "ngrok-hosts";
const NGINX: &str = "ingress-nginx-hosts";
const TUNA: &str = "tuna-hosts";
const IP_POLICIES: &str = "smartnat.aureacentral.com/ip-policies";
const POLICIES: &str = "smartnat.aureacentral.com/traffic-policy";

impl Converted {
    #[track_caller]
    fn annotations(&self, ingress: &str) -> &Value {
        self.spec("Ingress", ingress);
        &self.find("Ingress", ingress).unwrap()["metadata"]["annotations"]
    }

    #[track_caller]
    fn assert_ingress_closed(&self, name: &str, note: &str) {
        self.assert_ends(1, note);
        let closed = format!("{name}-closed");
        let policies = self.annotations(name)[IP_POLICIES].as_str();
        assert!(policies.unwrap().ends_with(&closed), "{note}");
        assert_eq!(self.rules(&closed), ["deny 0.0.0.0/0", "deny ::/0"]);
    }
}

/// Each of the `specs` is that of an AgentEndpoint, named by its position.
fn endpoints<'a>(specs: impl IntoIterator<Item = &'a str>) -> Converted {
    let objects = specs.into_iter().enumerate().map(|(index, spec)| {
        json!({
            "apiVersion": "ngrok.k8s.ngrok.com/v1alpha1",
            "kind": "AgentEndpoint",
            "metadata": {"name": format!("e{index}")},
            "spec": yaml(&format!("{{{spec}}}")),
        })
    });
    convert(&Value::from_iter(objects).to_string(), &[])
}

#[test]
fn tunas_hosts_move_under_the_base_domain_and_its_skipped_rules_stay_unpublished() {
    let skipped = "  rules:\n  - {host: '*.example.com'}\n  - {http: {paths: []}}\n";
    let text = example(TUNA).replace("  rules:\n", skipped);
    let tuna = convert(&text, &["--base-domain=apps.example.com"]);
    tuna.assert_ends(0, "spec.rules[1]: left out");
    let domain = yaml("{subdomain: portal, reclaimPolicy: Retain}");
    assert_eq!(tuna.spec("Domain", "portal"), &domain);
    let tunnel =
        "{protocol: http, domain: invoices.example.com, upstream: {url: 'http://invoices:8080'}}";
    assert_eq!(tuna.spec("Tunnel", "invoices"), &yaml(tunnel));
    let ingress =
        "{ingressClassName: smartnat, rules: [{host: portal.apps.example.com, http: {paths: [
        {path: /, pathType: Prefix, backend: {service: {name: portal, port: {number: 8080}}}}]}}]}";
    assert_eq!(tuna.spec("Ingress", "portal"), &yaml(ingress));
    convert(&example(TUNA), &[]).assert_ends(0, "--base-domain");
}

#[test]
fn ngroks_hosts_keep_their_policies() {
    let ngrok = convert(&example(NGROK), &[]);
    assert_eq!((ngrok.code, &*ngrok.notes), (Some(0), ""));
    #[rustfmt::skip]
    let expected = [
        ("Domain", "store", "{domain: store.example.com}"),
        ("TrafficPolicy", "common", "modules: {compression: {enabled: true}, ipRestriction: {policies: [staff]}, tlsTermination: {minVersion: '1.3'}}"),
        ("Tunnel", "search", "{protocol: http, domain: search.internal, upstream: {url: 'http://search:80'}}"),
        ("Tunnel", "broker", "{protocol: tls, domain: mqtt.example.com, ipPolicies: [staff], tlsTermination: {minVersion: '1.2'}, upstream: {url: 'tls://broker:8883'}}"),
    ];
    for (kind, name, spec) in expected {
        assert_eq!(ngrok.spec(kind, name), &yaml(spec));
    }
    let sources: Vec<_> = example(NGROK).split("---\n").map(yaml).collect();
    assert_eq!(ngrok.spec("TrafficPolicy", "no-admin"), &sources[3]["spec"]);
    let api = ngrok.spec("Tunnel", "api");
    assert_eq!(api["trafficPolicy"], sources[5]["spec"]["trafficPolicy"]);
    let annotations = json!({
        POLICIES: "common,no-admin",
        "nginx.ingress.kubernetes.io/force-ssl-redirect": "true",
    });
    assert_eq!(ngrok.annotations("store"), &annotations);

    let later = "---\n{apiVersion: ingress.k8s.ngrok.com/v1alpha1, kind: NgrokModuleSet, \
                 metadata: {name: plain, namespace: web}, modules: {compression: {enabled: false}}}";
    let merged = convert(
        &(example(NGROK).replace("modules: common", "modules: common, plain") + later),
        &[],
    );
    assert_eq!(
        merged.annotations("store")[POLICIES],
        "store-modules,no-admin"
    );
    let modules = &merged.spec("TrafficPolicy", "store-modules")["modules"];
    assert_eq!(modules["compression"]["enabled"], false);
    assert_eq!(modules["ipRestriction"]["policies"], json!(["staff"]));
}

#[test]
fn every_form_of_an_agent_endpoint_is_converted_or_left_out_with_its_reason() {
    #[rustfmt::skip]
    let forms = [
        ("url: 'https://', upstream: {url: web}", "protocol: http, upstream: {url: 'http://web:80'}"),
        ("url: 'http://A.eu.ngrok.io:80/', upstream: {url: 'https://web'}, clientCertificateRefs: [{name: me}]",
         "protocol: http, subdomain: a, upstream: {url: 'https://web:443', tls: {caSecretName: me, verify: false}}"),
        ("url: b.test, bindings: [public], upstream: {url: 'web:81', proxyProtocolVersion: 2}",
         "protocol: http, domain: b.test, upstream: {url: 'http://web:81', proxyProtocolVersion: '2'}"),
        ("url: 'tls://c.test', upstream: {url: 'db:5432'}",
         "protocol: tls, domain: c.test, tlsTermination: {terminateAt: upstream}, upstream: {url: 'tcp://db:5432'}"),
        ("url: 'tls://d.test', upstream: {url: 'db:1'}, tlsTermination: {serverCertificateRef: {name: d}, mutualTLS: {clientCAsRef: {name: ca}}}",
         "protocol: tls, domain: d.test, tlsTermination: {secretName: d}, mutualTls: {caSecretName: ca}, upstream: {url: 'tcp://db:1'}"),
        ("url: 'tls://', upstream: {url: 'db:1'}, trafficPolicy: {inline: {inbound: [{actions: [{type: terminate-tls}]}]}}",
         "protocol: tls, trafficPolicy: {inline: {on_tcp_connect: [{actions: [{type: terminate-tls}]}]}}, upstream: {url: 'tcp://db:1'}"),
    ];
    let converted = endpoints(forms.map(|it| it.0));
    converted.assert_ends(0, "a.eu.ngrok.io belongs to the old provider");
    for (index, (_, spec)) in forms.iter().enumerate() {
        let spec = yaml(&format!("{{{spec}}}"));
        assert_eq!(converted.spec("Tunnel", &format!("e{index}")), &spec);
    }
    assert_valid(&json!(converted.items).to_string());

    let others = endpoints([
        "url: a.test, upstream: {url: 'https://example.org'}",
        "url: 'http://a.test', upstream: {url: web}",
        "url: b.test, upstream: {url: 8080}",
        "url: c.test, upstream: {url: 'https://'}",
        "url: 'ftp://d.test', upstream: {url: web}",
    ]);
    for note in [
        "--allow-external-upstreams",
        "serves plain HTTP too",
        "would be the node",
        "not an endpoint's URL",
    ] {
        others.assert_ends(1, note);
    }
    assert_eq!(others.items.len(), 1);
    assert_eq!(
        others.spec("Tunnel", "e0")["upstream"]["url"],
        "https://example.org:443"
    );
}

#[test]
fn an_ngrok_guard_that_cannot_be_carried_closes_its_host() {
    let modules = "    k8s.ngrok.com/modules";
    let bindings = format!("    ngrok.com/bindings: kubernetes\n{modules}");
    #[rustfmt::skip]
    let cases = [
        ("store", "  compression", "  oauth: {google: {}}\n  compression", "has no login"),
        ("store", "  compression", "  mutualTLS: {certificateAuthorities: [ca_1]}\n  compression", "terminate-tls action"),
        ("store", "modules: common", "modules: common,gone", "add that NgrokModuleSet"),
        ("store", "type: deny", "type: owasp-crs-request", ":30: NgrokTrafficPolicy web/no-admin: spec.policy.on_http_request[0].actions[0]"),
        ("store", "req.url.path.startsWith('/admin')", "req.host == 'a.ngrok.app'", "no longer match"),
        ("store", "traffic-policy", "trafic-policy", "may restrict"),
        ("store", modules, &bindings, "may restrict"),
        ("api", "ip_policies: [staff]", "ip_policies: [ipp_1]", "is an id"),
        ("api", "ip_policies: [staff]", "deny: [192.0.2.1]", "allows no source"),
        ("api", "https://api.example.com", "tls://api.example.com", "has rules for HTTP"),
        ("search", "url: search.internal", "url: search.example.com", "keeps the endpoint private"),
        ("broker", "  hostports", "  mutualTls: {certificateAuthorities: [ca_1]}\n  hostports", "ids of an ngrok account"),
    ];
    let mut all = Vec::new();
    for (index, (name, old, new, note)) in cases.into_iter().enumerate() {
        let ngrok = edited(NGROK, old, new);
        match name {
            "store" => ngrok.assert_ingress_closed(name, note),
            _ if new.starts_with("tls:") => {
                ngrok.assert_ends(1, note);
                assert_eq!(ngrok.find("Tunnel", name), None);
            }
            _ => ngrok.assert_closed("Tunnel", name, note),
        }
        let text = json!(ngrok.items)
            .to_string()
            .replace("\"web\"", &format!("\"n{index}\""));
        all.push(text.replace(".example.com", &format!(".n{index}.test")));
    }
    assert_valid(&all.join("\n---\n"));
}

#[test]
fn an_nginx_ingress_changes_its_class_and_takes_the_controllers_restrictions() {
    let nginx = convert(&example(NGINX), &[]);
    assert_eq!((nginx.code, &*nginx.notes), (Some(0), ""));
    let mut source = yaml(example(NGINX).split("---\n").next().unwrap());
    source["spec"]["ingressClassName"] = "smartnat".into();
    assert_eq!(nginx.spec("Ingress", "wiki"), &source["spec"]);
    let annotations = json!({
        "cert-manager.io/cluster-issuer": "production",
        "nginx.ingress.kubernetes.io/rewrite-target": "/$2",
        "nginx.ingress.kubernetes.io/configuration-snippet": "more_set_headers \"X-Frame-Options: DENY\";",
        "nginx.ingress.kubernetes.io/proxy-body-size": "20m",
        IP_POLICIES: "wiki-sources,wiki-denied",
    });
    assert_eq!(nginx.annotations("wiki"), &annotations);
    assert_eq!(nginx.rules("wiki-sources"), ["allow 198.51.100.0/24"]);
    assert_eq!(nginx.rules("wiki-denied"), ["deny 198.51.100.128/26"]);

    let snippet = edited(NGINX, "more_set_headers", "deny");
    snippet.assert_ends(0, ":10: Ingress docs/wiki: metadata.annotations.nginx.ingress.kubernetes.io/configuration-snippet: would close its routes");
    for (old, new, note) in [
        (
            "proxy-body-size: 20m",
            "global-auth-url: http://sso",
            "global-auth-url of",
        ),
        ("128/26", "128/66", "is not a prefix"),
        (
            "  type:",
            "  loadBalancerIP: 10.0.0.9\n  type:",
            "may restrict",
        ),
    ] {
        edited(NGINX, old, new).assert_ingress_closed("wiki", note);
    }
    for (old, new, note) in [
        ("rewrite-target: /$2", "canary: 'true'", "has no canaries"),
        (
            "ingressClassName: nginx",
            "ingressClassName: nginx-internal",
            "only the classes",
        ),
    ] {
        let left_out = edited(NGINX, old, new);
        left_out.assert_ends(1, note);
        assert!(left_out.items.is_empty());
    }
}

#[test]
fn damaged_hosts_convert_without_a_crash_and_never_lose_their_guard() {
    let mut rng = fastrand::Rng::with_seed(1);
    let words = ["~", "[]", "{}", "''", "0", "[[a]]", "[~]", "{a: b}", "é("];
    let text = example(NGROK);
    for _ in 0..60 {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        let index = rng.usize(..lines.len());
        let Some((key, _)) = lines[index].split_once(": ") else {
            continue;
        };
        lines[index] = format!("{key}: {}", words[rng.usize(..words.len())]);
        let result = convert(&lines.join("\n"), &[]);
        assert!(
            matches!(result.code, Some(0 | 1)),
            "{}: {}",
            lines[index],
            result.notes
        );
        for (kind, name, guard) in [
            ("Tunnel", "api", "staff"),
            ("Tunnel", "broker", "staff"),
            ("Ingress", "store", "common"),
        ] {
            let object = result.find(kind, name).map(Value::to_string);
            let is_guarded = object.is_none_or(|it| it.contains(guard) || it.contains("-closed"));
            assert!(is_guarded, "{name} with {}", lines[index]);
        }
    }
}
