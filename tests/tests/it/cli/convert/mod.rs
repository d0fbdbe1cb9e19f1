//! `smartnat convert`.

mod cilium;
mod hosts;
mod kube_vip;
mod metallb;
mod metallb_bgp;
mod tsunaro;

use std::fs;

use serde_json::{Value, json};
use smartnat_tests::{Run, smartnat};

use super::EXAMPLES;

const ADDRESS: &str = "--address=203.0.113.10";
const ANNOUNCE: &str = "--announce=Layer2";
const PRODUCTS: [&str; 6] = [
    "tuna",
    "ngrok",
    "ingress-nginx",
    "metallb",
    "cilium",
    "kube-vip",
];

struct Converted {
    code: Option<i32>,
    items: Vec<Value>,
    notes: String,
}

impl Converted {
    fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        let mut items = self.items.iter();
        items.find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
    }

    #[track_caller]
    fn spec(&self, kind: &str, name: &str) -> &Value {
        let found = self.find(kind, name);
        &found.unwrap_or_else(|| panic!("no {kind} {name}:\n{}", self.notes))["spec"]
    }

    #[track_caller]
    fn rules(&self, policy: &str) -> Vec<String> {
        let rules = self.spec("IPPolicy", policy)["rules"].as_array().unwrap();
        let text = |rule: &Value| format!("{} {}", rule["action"], rule["cidr"]).replace('"', "");
        rules.iter().map(text).collect()
    }

    #[track_caller]
    fn assert_ends(&self, code: i32, note: &str) {
        assert_eq!(self.code, Some(code), "{note}:\n{}", self.notes);
        assert!(self.notes.contains(note), "{note}:\n{}", self.notes);
    }

    #[track_caller]
    fn assert_closed(&self, kind: &str, name: &str, note: &str) {
        self.assert_ends(1, note);
        let closed = format!("{name}-closed");
        let policies = self.spec(kind, name)["ipPolicies"].as_array();
        assert!(policies.unwrap().contains(&json!(closed)), "{note}");
        assert_eq!(self.rules(&closed), ["deny 0.0.0.0/0", "deny ::/0"]);
    }

    #[track_caller]
    fn assert_pool_closed(&self, name: &str, note: &str) {
        self.assert_ends(1, note);
        let pool = self.spec("AddressPool", name);
        assert_eq!(pool["namespaceSelector"], no_namespace(), "{note}");
        assert!(pool["announce"].is_null(), "{note}");
    }
}

fn no_namespace() -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "DoesNotExist"}]})
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn convert(text: &str, arguments: &[&str]) -> Converted {
    let mut command = smartnat();
    command.args(["convert", "-", "-o", "json"]).args(arguments);
    let output = command.input(text).outcome();
    let list: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Converted {
        code: output.status.code(),
        items: list["items"].as_array().cloned().unwrap_or_default(),
        notes: String::from_utf8(output.stderr).unwrap(),
    }
}

fn example(product: &str) -> String {
    fs::read_to_string(format!("{EXAMPLES}/convert/{product}.yaml")).unwrap()
}

/// Converts an example with the first `old` in it replaced.
#[track_caller]
fn edited(product: &str, old: &str, new: &str) -> Converted {
    let text = example(product);
    assert!(text.contains(old), "{old}");
    convert(&text.replacen(old, new, 1), &[ADDRESS])
}

#[track_caller]
fn assert_valid(text: &str) {
    let report = smartnat().args(["validate", "-"]).input(text).run();
    assert!(report.contains(" 0 errors"), "{report}");
}

#[test]
fn tuna_keeps_its_alias_and_names_what_is_lost() {
    let tuna = convert(&example("tuna"), &[]);
    assert_eq!(tuna.code, Some(0));
    assert_eq!(
        tuna.notes,
        "warning: /dev/stdin:18: Tunnel billing/ledger: spec.apiKeySecretRef: \
         not carried over: Tuna's keys do not work with smartnat\n"
    );
    let endpoint = json!({"alias": "ledger-db", "reclaimPolicy": "Retain"});
    assert_eq!(tuna.spec("TCPEndpoint", "ledger"), &endpoint);
    let tunnel = json!({
        "apiVersion": "smartnat.aureacentral.com/v1alpha1",
        "kind": "Tunnel",
        "metadata": {"name": "ledger", "namespace": "billing", "labels": {"team": "billing"}},
        "spec": {
            "protocol": "tcp",
            "portOrAlias": "ledger-db",
            "upstream": {"url": "tcp://ledger:5432"},
        },
    });
    assert_eq!(tuna.find("Tunnel", "ledger"), Some(&tunnel));
}

#[test]
fn a_tuna_port_number_becomes_an_alias() {
    let text = example("tuna").replace("portOrAlias: ledger-db", "portOrAlias: 31000");
    let known = convert(
        &text.replace("Retain", "Retain\nstatus: {port: 31000}"),
        &[],
    );
    known.assert_ends(0, "spec.portOrAlias: not carried over");
    assert_eq!(known.spec("Tunnel", "ledger")["portOrAlias"], "ledger-db");

    let unknown = convert(&text, &[]);
    unknown.assert_ends(0, "its TCPEndpoint is named ledger-2");
    assert_eq!(unknown.spec("TCPEndpoint", "ledger-2")["alias"], "ledger");
    assert_eq!(unknown.spec("Tunnel", "ledger")["portOrAlias"], "ledger");
}

#[test]
fn a_tunnel_that_cannot_be_one_of_ours_is_left_out() {
    #[rustfmt::skip]
    let cases = [
        ("protocol: tcp", "protocol: http", 1, "does not match protocol http"),
        ("protocol: tcp", "protocol: udp", 1, "write tcp"),
        ("ledger:5432", "10.0.0.5:5432", 1, "is not a Service;"),
        ("ledger:5432", "db.example.com:5432", 1, "is not a Service;"),
        ("ledger:5432", "ledger.other:5432", 1, "is not a Service of namespace billing"),
        ("ledger:5432", "ledger", 1, "is not a Service and a port"),
        ("tcp://", "tls://", 1, "is not plain TCP"),
    ];
    for (old, new, code, note) in cases {
        let tuna = edited("tuna", old, new);
        tuna.assert_ends(code, note);
        assert_eq!(tuna.find("Tunnel", "ledger"), None, "{new}");
    }
}

#[test]
fn ngrok_keeps_its_restrictions() {
    let ngrok = convert(&example("ngrok"), &[]);
    assert_eq!((ngrok.code, &*ngrok.notes), (Some(0), ""));
    let description = &ngrok.spec("IPPolicy", "office")["description"];
    assert_eq!(description, "The office, without its guest network");
    let office = ["allow 198.51.100.0/24", "deny 198.51.100.128/26"];
    assert_eq!(ngrok.rules("office"), office);
    assert_eq!(ngrok.spec("TCPEndpoint", "orders")["alias"], "orders");
    let orders = json!({
        "protocol": "tcp",
        "portOrAlias": "orders",
        "ipPolicies": ["office"],
        "upstream": {"url": "tcp://orders:3306"},
    });
    assert_eq!(ngrok.spec("Tunnel", "orders"), &orders);
    let cache = json!({
        "protocol": "tcp",
        "ipPolicies": ["cache-sources"],
        "upstream": {"url": "tcp://cache:6379"},
    });
    assert_eq!(ngrok.spec("Tunnel", "cache"), &cache);
    let rules = [
        "allow 192.0.2.0/24",
        "allow 2001:db8:1::/48",
        "deny 192.0.2.13/32",
    ];
    assert_eq!(ngrok.rules("cache-sources"), rules);

    let reserved = edited(
        "ngrok",
        "url: tcp://\n",
        "url: tcp://1.tcp.ngrok.io:20001\n",
    );
    reserved.assert_ends(0, "spec.url: not carried over");
    assert_eq!(reserved.spec("Tunnel", "cache")["portOrAlias"], "cache");
}

#[test]
fn a_long_description_is_cut_to_what_a_policy_holds() {
    let ngrok = edited("ngrok", "The office", &"é".repeat(300));
    ngrok.assert_ends(0, "only its first 255 characters");
    assert_eq!(
        ngrok.spec("IPPolicy", "office")["description"],
        "é".repeat(255)
    );
    assert_valid(&json!(ngrok.items).to_string());
}

#[test]
fn the_allow_lists_of_one_restriction_are_pooled() {
    let pooled = edited("ngrok", "deny: [192.0.2.13/32]", "ip_policies: [office]");
    pooled.assert_ends(0, "merged into one");
    let policies = &pooled.spec("Tunnel", "cache")["ipPolicies"];
    assert_eq!(policies, &json!(["cache-sources"]));
    let rules = [
        "allow 192.0.2.0/24",
        "allow 198.51.100.0/24",
        "allow 2001:db8:1::/48",
        "deny 198.51.100.128/26",
    ];
    assert_eq!(pooled.rules("cache-sources"), rules);
}

#[test]
fn a_new_policy_never_replaces_one_of_the_input() {
    let ngrok = convert(&example("ngrok").replace("office", "cache-sources"), &[]);
    assert_eq!(ngrok.rules("cache-sources")[0], "allow 198.51.100.0/24");
    assert_eq!(ngrok.rules("cache-sources-2")[0], "allow 192.0.2.0/24");
    let policies = &ngrok.spec("Tunnel", "cache")["ipPolicies"];
    assert_eq!(policies, &json!(["cache-sources-2"]));
}

#[test]
fn a_traffic_policy_is_followed_by_name() {
    let text = example("ngrok").replace(
        "    inline:\n",
        "    targetRef: {name: shared}
---
apiVersion: ngrok.k8s.ngrok.com/v1alpha1
kind: NgrokTrafficPolicy
metadata: {name: shared, namespace: shop}
spec:
    policy:\n",
    );
    let inline = convert(&example("ngrok"), &[]);
    assert_eq!(convert(&text, &[]).items, inline.items);
    convert(&text.replace("restrict-ips", "deny"), &[]).assert_closed("Tunnel", "cache", "errors");
    let absent = convert(&text.replace("{name: shared}", "{name: gone}"), &[]);
    absent.assert_closed("Tunnel", "cache", "add that NgrokTrafficPolicy");
}

#[test]
fn an_ngrok_restriction_that_cannot_be_carried_closes_its_tunnel() {
    let url = "url: tcp://\n";
    #[rustfmt::skip]
    let cases = [
        ("orders", "[office]", "[office, ipp_123]", ":18: TCPEdge shop/orders: spec.ipRestriction.policies[1]: \"ipp_123\" is an id"),
        ("orders", "[office]", "[branch]", "\"branch\" is not an IPPolicy of this namespace"),
        ("orders", "office, namespace: shop", "office, namespace: other", "is not an IPPolicy of this namespace"),
        ("orders", "[office]", "office", "is not a list"),
        ("orders", "[office]", "[]", "allows no source"),
        ("orders", "[office]", "[office]\n  ipRestriction:", "is given twice"),
        ("orders", "ipRestriction", "ipRestrictions", "did you mean ipRestriction?"),
        ("orders", "  ipRestriction", "ipRestriction", "ipRestriction: unknown field"),
        ("orders", "action: deny", "action: block", "\"office\" has errors"),
        ("orders", "protocol: TCP", "protocol: TLS", "does not speak TLS"),
        ("cache", "192.0.2.13/32", "192.0.2.13/33", "is not a prefix"),
        ("cache", "allow: [192.0.2.0/24, \"2001:db8:1::/48\"]", "", "allows no source"),
        ("cache", "restrict-ips", "rate-limit", "\"rate-limit\" cannot be expressed"),
        ("cache", "- actions:", "- expressions: [conn.client_port > 9]\n        actions:", "evaluates no expressions"),
        ("cache", "on_tcp_connect", "on_http_request", "only on_tcp_connect"),
        ("cache", url, "url: tcp://\n  bindings: [internal]\n", "keeps the endpoint private"),
        ("cache", url, "url: tcp://cache.internal:6379\n", "not one of ngrok's public addresses"),
        ("cache", ":6379", ":6379\n    proxyProtocolVersion: \"2\"", "no PROXY header"),
    ];
    for (tunnel, old, new, note) in cases {
        let ngrok = edited("ngrok", old, new);
        ngrok.assert_closed("Tunnel", tunnel, note);
        let other = if tunnel == "cache" { "orders" } else { "cache" };
        assert_eq!(ngrok.find("IPPolicy", &format!("{other}-closed")), None);
    }
    let broken = edited("ngrok", "action: deny", "action: block");
    assert_eq!(broken.rules("office"), ["deny 0.0.0.0/0", "deny ::/0"]);

    let alone = edited("ngrok", "{app: orders}", "{app: other}");
    alone.assert_ends(1, "no Tunnel in the input has these labels");
    assert_eq!(alone.find("Tunnel", "orders"), None);
}

#[test]
fn config_maps_become_a_mapping_for_each_service() {
    let nginx = convert(&example("ingress-nginx"), &[ADDRESS]);
    assert_eq!((nginx.code, &*nginx.notes), (Some(0), ""));
    let git = json!({
        "addresses": ["203.0.113.10"],
        "allowedSources": ["198.51.100.0/24"],
        "serviceName": "git",
        "ports": [
            {"port": 2222, "protocol": "tcp", "servicePort": 22},
            {"port": 9418, "protocol": "tcp", "servicePort": 9418},
        ],
    });
    assert_eq!(nginx.spec("Mapping", "git-tcp"), &git);
    let arena = nginx.find("Mapping", "arena-udp").unwrap();
    assert_eq!(arena["metadata"]["namespace"], "games");
    assert_eq!(arena["spec"]["ports"][0]["protocol"], "udp");

    let moved = edited("ingress-nginx", "port: 2222", "port: 22, targetPort: 2222");
    assert_eq!(moved.spec("Mapping", "git-tcp")["ports"][0]["port"], 22);
    for (old, new) in [
        ("ingress-nginx-controller", "front"),
        ("controller, namespace: ingress-nginx", "controller"),
        ("LoadBalancer", "Loadbalancer"),
        ("  type: LoadBalancer\n", ""),
        (
            "}\nspec:\n  type: LoadBalancer\n  loadBalancerSourceRanges: [198.51.100.0/24]",
            ", annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: \
             198.51.100.0/24}}\nspec:\n  type: LoadBalancer",
        ),
    ] {
        assert_eq!(
            edited("ingress-nginx", old, new).items,
            nginx.items,
            "{new}"
        );
    }
    let restricted = "LoadBalancer\n  loadBalancerSourceRanges: [198.51.100.0/24]";
    edited("ingress-nginx", restricted, "ClusterIP").assert_ends(0, "admit everyone");
}

#[test]
fn an_entry_on_one_of_the_controllers_own_ports_is_left_out() {
    let on = |port: &str, arguments: &[&str]| {
        let text = example("ingress-nginx")
            .replace("2222", port)
            .replace("27015", port);
        convert(&text, arguments)
    };
    for port in [
        "80", "442", "443", "8181", "10245", "10246", "10247", "10254",
    ] {
        let nginx = on(port, &[ADDRESS]);
        nginx.assert_ends(0, &format!("data.{port}: left out: ingress-nginx ignores"));
        let rest = json!([{"port": 9418, "protocol": "tcp", "servicePort": 9418}]);
        assert_eq!(nginx.spec("Mapping", "git-tcp")["ports"], rest);
        assert_eq!(nginx.find("Mapping", "arena-udp"), None);
    }
    let moved = on("443", &[ADDRESS, "--controller-ports=8080, 8443"]);
    assert_eq!(moved.spec("Mapping", "git-tcp")["ports"][0]["port"], 443);
}

#[test]
fn flags_supply_what_a_config_map_does_not_say() {
    let bare = convert(&example("ingress-nginx"), &[]);
    bare.assert_ends(1, "give one with --address IP");
    assert!(bare.items.is_empty());
    convert("", &["--address=127.0.0.1"]).assert_ends(2, "a loopback address");

    let text = example("ingress-nginx").replace("udp-services", "games");
    convert(&text, &[ADDRESS]).assert_ends(1, "--udp-configmap games");
    let told = convert(&text, &[ADDRESS, "--udp-configmap=games"]);
    assert_eq!(told.spec("Mapping", "arena-udp")["serviceName"], "arena");
}

#[test]
fn a_wrong_entry_loses_its_port_and_a_lost_restriction_all_of_them() {
    #[rustfmt::skip]
    let entries = [
        ("git:22", "git:22::PROXY", ":6: ConfigMap ingress-nginx/tcp-services: data.2222: "),
        ("git:22", "git:22:PROXY", "PROXY header"),
        ("git:22", "git:shell", "has a tcp port of that name"),
        ("forge/git:22", "git:22", "namespace/service:port"),
        ("\"2222\"", "\"70000\"", "is not a port"),
        ("port: 2222", "port: 2223", "is not a tcp port that Service"),
    ];
    for (old, new, note) in entries {
        let nginx = edited("ingress-nginx", old, new);
        nginx.assert_ends(1, note);
        let rest = json!([{"port": 9418, "protocol": "tcp", "servicePort": 9418}]);
        assert_eq!(nginx.spec("Mapping", "git-tcp")["ports"], rest, "{new}");
    }
    #[rustfmt::skip]
    let restrictions = [
        ("100.0/24", "100.0/42", "is not a prefix"),
        ("SourceRanges", "SourceRange", "did you mean"),
        ("controller, ", "controller, annotations: {example.com/lb-scheme: internal}, ", "may restrict"),
        ("---", "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: main, namespace: ingress-nginx}, data: {stream-snippet: deny all;}}\n---", "stream-snippet"),
        ("---", "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: main, namespace: ingress-nginx}, data: {bind-address: 10.0.0.9}}\n---", "bind-address"),
        ("---", "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a, annotations: {nginx.ingress.kubernetes.io/stream-snippet: deny all;}}}\n---", "stream-snippet"),
        ("---", "---\n{apiVersion: v1, kind: Service, metadata: {name: ingress-nginx-2, namespace: ingress-nginx}, spec: {type: NodePort}}\n---", "keep one"),
    ];
    for (old, new, note) in restrictions {
        edited("ingress-nginx", old, new).assert_closed("Mapping", "git-tcp", note);
    }
}

/// Converts the ingress-nginx example with fields of its controller's Service replaced.
fn with_controller(patch: &str, address: &str) -> Converted {
    let parse = |text| serde_saphyr::from_str::<Value>(text).unwrap();
    let text = example("ingress-nginx");
    let mut objects: Vec<_> = text.split("---\n").map(parse).collect();
    for (section, fields) in parse(patch).as_object().unwrap() {
        for (name, value) in fields.as_object().unwrap() {
            match &**section {
                "annotations" | "labels" => objects[2]["metadata"][section][name] = value.clone(),
                _ => objects[2][section][name] = value.clone(),
            }
        }
    }
    convert(&json!(objects).to_string(), &[address])
}

#[test]
fn a_controller_that_may_have_been_private_is_closed_until_that_is_ignored() {
    #[rustfmt::skip]
    let cases = [
        "annotations: {service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type: intranet}",
        "annotations: {service.beta.kubernetes.io/aws-load-balancer-type: external}",
        "annotations: {load-balancer.hetzner.cloud/disable-public-network: 'true'}",
        "annotations: {metallb.io/address-pool: office}",
        "annotations: {kube-vip.io/loadbalancerIPs: 192.168.1.9}",
        "{annotations: {tailscale.com/expose: 'true'}, spec: {type: ClusterIP}}",
        "labels: {svccontroller.k3s.cattle.io/lbpool: office}",
        "spec: {loadBalancerClass: tailscale}",
        "spec: {loadBalancerClass: service.k8s.aws/nlb}",
        "spec: {loadBalancerIP: 10.0.0.9}",
        "spec: {externalIPs: ['fd00::9']}",
        "status: {loadBalancer: {ingress: [{ip: 100.64.0.9}]}}",
        "status: {loadBalancer: {ingress: [{hostname: internal-a.elb.amazonaws.com}]}}",
    ];
    for patch in cases {
        let closed = with_controller(patch, ADDRESS);
        closed.assert_closed("Mapping", "git-tcp", "may restrict");
        let (_, advice) = closed.notes.split_once("or add \"").unwrap();
        let mut meant: Value = serde_saphyr::from_str(patch).unwrap();
        meant["annotations"]["smartnat.aureacentral.com/ignore-restrictions"] =
            advice.split('"').next().into();
        let open = with_controller(&meant.to_string(), ADDRESS);
        assert_eq!(open.code, Some(0), "{patch}: {}", open.notes);
        assert!(open.spec("Mapping", "git-tcp")["ipPolicies"].is_null());
    }
    let stays_private = with_controller("spec: {loadBalancerIP: 10.0.0.9}", "--address=10.0.0.9");
    assert_eq!(stays_private.code, Some(0), "{}", stays_private.notes);
}

#[test]
fn a_controllers_block_list_stays_one() {
    let patch = "annotations: {service.cilium.io/src-ranges-policy: deny}";
    let nginx = with_controller(patch, ADDRESS);
    assert_eq!((nginx.code, &*nginx.notes), (Some(0), ""));
    let git = nginx.spec("Mapping", "git-tcp");
    assert!(git["allowedSources"].is_null());
    assert_eq!(git["ipPolicies"], json!(["git-tcp-denied"]));
    assert_eq!(nginx.rules("git-tcp-denied"), ["deny 198.51.100.0/24"]);
}

#[test]
fn a_restriction_in_an_annotation_closes_a_tunnel() {
    let text = example("tuna");
    let mut objects: Vec<Value> = (text.split("---\n"))
        .map(|it| serde_saphyr::from_str(it).unwrap())
        .collect();
    let tunnel = objects
        .iter_mut()
        .find(|it| it["kind"] == "Tunnel")
        .unwrap();
    tunnel["metadata"]["annotations"] = json!({"example.com/allowed-sources": "10.0.0.0/8"});
    convert(&json!(objects).to_string(), &[]).assert_closed("Tunnel", "ledger", "may restrict");
}

#[test]
fn what_ngroks_operator_notes_on_its_objects_closes_nothing() {
    let notes = "metadata: {labels: {k8s.ngrok.com/controller-name: manager, ngrok.com/service-uid: a}, \
                 annotations: {ngrok.com/computed-url: 'tcp://1.tcp.ngrok.io:20000'}, ";
    let ngrok = convert(&example("ngrok").replace("metadata: {", notes), &[]);
    assert_eq!(ngrok.code, Some(0), "{}", ngrok.notes);
    assert_eq!(
        ngrok.spec("Tunnel", "orders")["ipPolicies"],
        json!(["office"])
    );
}

#[test]
fn input_that_cannot_be_read_in_full_converts_nothing() {
    let tuna = example("tuna");
    let deep = "[".repeat(100) + &"]".repeat(100);
    let other = tuna.replace("5432", "5433");
    for (rest, note) in [
        ("a: [", "not valid YAML"),
        ("a: b", "not a Kubernetes object"),
        (
            "{apiVersion: v1, kind: ConfigMap}",
            "give the object a name",
        ),
        (&deep, "nested more than"),
        (&other, "already defined differently"),
    ] {
        let result = convert(&format!("{tuna}---\n{rest}"), &[]);
        result.assert_ends(1, note);
        assert!(result.items.is_empty(), "{note}");
    }
    convert(&tuna, &["missing.yaml"]).assert_ends(1, "missing.yaml: cannot be read");
    convert("{apiVersion: v1, kind: Pod}", &[]).assert_ends(1, "nothing to convert");
}

#[test]
fn no_missing_line_opens_an_endpoint_that_still_has_a_restriction() {
    let text = example("ngrok");
    let lines: Vec<_> = text.lines().collect();
    for skipped in 0..lines.len() {
        let rest = [&lines[..skipped], &lines[skipped + 1..]].concat();
        let result = convert(&rest.join("\n"), &[]);
        assert!(matches!(result.code, Some(0 | 1)), "{}", result.notes);
        for tunnel in result.items.iter().filter(|it| it["kind"] == "Tunnel") {
            let is_open = tunnel["spec"]["ipPolicies"].is_null();
            assert!(!is_open, "without {:?}: {tunnel}", lines[skipped]);
        }
    }
}

#[test]
fn yaml_and_json_say_the_same_and_a_list_is_read() {
    let text = PRODUCTS.map(example).join("---\n");
    let text = text.replace("{team: billing}", "{a: \"no\", b: \"010\", c: \"1e3\"}");
    let yaml = smartnat()
        .args(["convert", ADDRESS, "-"])
        .input(&text)
        .run();
    let parse = |document| serde_saphyr::from_str::<Value>(document).unwrap();
    let items: Vec<_> = yaml.split("---\n").map(parse).collect();
    assert_eq!(items, convert(&text, &[ADDRESS]).items);

    let sources: Vec<_> = text.split("---\n").map(parse).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": sources});
    assert_eq!(items, convert(&list.to_string(), &[ADDRESS]).items);
}

#[test]
fn validate_accepts_the_output() {
    let hosts = ["tuna-hosts", "ngrok-hosts", "ingress-nginx-hosts"];
    for product in PRODUCTS.iter().chain(&hosts) {
        let path = format!("{EXAMPLES}/convert/{product}.yaml");
        assert_valid(&smartnat().args(["convert", ADDRESS, ANNOUNCE, &path]).run());
    }
}

/// Whatever is damaged, the command ends in order, and what it prints is valid.
#[test]
fn damaged_pools_convert_to_valid_resources_or_to_none() {
    let mut rng = fastrand::Rng::with_seed(1);
    let words = [
        "~",
        "[]",
        "{}",
        "''",
        "0",
        "-1",
        "4294967296",
        "[[a]]",
        "{a: b}",
        "'::/0'",
        "é(",
    ];
    for product in ["metallb", "cilium", "kube-vip"] {
        let text = example(product);
        for _ in 0..25 {
            let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
            let index = rng.usize(..lines.len());
            if let Some((key, _)) = lines[index].split_once(": ") {
                lines[index] = format!("{key}: {}", words[rng.usize(..words.len())]);
            } else {
                lines[index].clear();
            }
            let result = convert(&lines.join("\n"), &[ANNOUNCE]);
            assert!(
                matches!(result.code, Some(0 | 1)),
                "{}: {}",
                lines[index],
                result.notes
            );
            if !result.items.is_empty() {
                assert_valid(&json!(result.items).to_string());
            }
        }
    }
}
