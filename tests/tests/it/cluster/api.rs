//! What a user of kubectl sees: refusals, reasons, Events and columns.

use serde_json::{Value, json};
use smartnat_tests::{App, Lab, Mode, Protocol, Run, V4, eventually, eventually_eq, to_yaml};

use super::{start, start_agent, wait_for_reason, wait_for_status};

fn web() -> App {
    App::new("web").ports(8000, 80)
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn the_server_refuses_a_wrong_value_with_its_remedy() {
    let cluster = start();
    #[rustfmt::skip]
    let cases = [
        ("addresses", json!([]), "spec.addresses", "list at least one address"),
        ("addresses", json!(["203.0.113"]), "spec.addresses[0]", "\"203.0.113\" is not an IP address; write"),
        ("allowedSources", json!(["10.0.0.0/33"]), "spec.allowedSources[0]", "\"10.0.0.0/33\" is not a prefix; write"),
        ("ports", json!([]), "spec.ports", "list at least one port"),
        ("ports", json!([{"port": 70000}]), "spec.ports[0].port", "70000 is not a port; write"),
        ("ports", json!([{"port": 1, "protocol": "sctp"}]), "spec.ports[0].protocol", "write tcp or udp"),
        ("mode", json!("pod"), "spec.mode", "\"pod\" is not a mode; write service"),
        ("serviceName", json!("a/b"), "spec.serviceName", "give only the name"),
        ("timeouts", json!({"tcp": "1d"}), "spec.timeouts.tcp", "\"1d\" is not a duration from 1s to 720h"),
        ("timeouts", json!({"udp": "721h"}), "spec.timeouts.udp", "\"721h\" is not a duration"),
    ];
    for (field, value, path, remedy) in cases {
        let mapping = web().spec(field, value).mapping();
        let refusal = cluster.try_apply(&to_yaml(&[mapping])).unwrap_err();
        assert!(
            refusal.contains(path) && refusal.contains(remedy),
            "{refusal}"
        );
    }

    let longest = (0..9997).map(|n| format!("2001:db8:{n:x}:1111:2222:3333:4444:0/112"));
    let odd = ["10.1.2.3/8", " 192.0.2.1 ", "::/0"].map(String::from);
    let accepted = web()
        .allow(longest.chain(odd))
        .spec("ports", json!([{"port": 53, "protocol": "UDP"}]))
        .spec("timeouts", json!({"tcp": "2h4m", "udp": "1.5s"}));
    cluster.apply(&to_yaml(&[accepted.mapping()]));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn reasons_show_in_status_events_and_columns() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let _agent = start_agent(&lab, &cluster);
    let app = web().allow([V4.allowed_prefix]);
    cluster.apply(&to_yaml(&[app.mapping()]));
    wait_for_reason(&cluster, "web", "ServiceNotFound");
    cluster.apply(&to_yaml(&[app.service()]));
    wait_for_reason(&cluster, "web", "NoReadyEndpoints");
    cluster.apply(&app.yaml());
    wait_for_reason(&cluster, "web", "Programmed");

    let expected = [
        "Warning/ServiceNotFound",
        "Warning/NoReadyEndpoints",
        "Normal/Programmed",
    ];
    eventually_eq("the Events", expected.map(Value::from), || {
        let mut events = cluster.get("events --field-selector involvedObject.kind=Mapping");
        let events = events["items"].as_array_mut().unwrap();
        events.sort_by_key(|event| event["eventTime"].to_string());
        let text = |event: &Value, field| event[field].as_str().unwrap().to_owned();
        let names =
            (events.iter()).map(|it| format!("{}/{}", text(it, "type"), text(it, "reason")));
        names.map(Value::from).collect::<Vec<_>>()
    });

    let open = App::new("open").addresses([V4.denied]).ports(9000, 80);
    cluster.apply(&open.yaml());
    wait_for_reason(&cluster, "open", "AddressNotOnAnyNode");
    let table = cluster.kubectl("get mappings");
    let without_age = |line: &str| line.split_whitespace().collect::<Vec<_>>()[..8].join(" ");
    assert_eq!(
        table.lines().map(without_age).collect::<Vec<_>>(),
        [
            "NAME ADDRESS PORTS SERVICE BACKENDS SOURCES READY REASON",
            "open 192.0.2.66 9000/tcp,9000/udp open 2 OPEN False AddressNotOnAnyNode",
            "web 203.0.113.10+1 8000/tcp,8000/udp web 2 198.51.100.0/24 True Programmed",
        ]
    );

    let vip = cluster.get("service web")["spec"]["clusterIP"].take();
    let internal = App::new("internal").ports(80, 80);
    cluster.apply(&internal.spec("addresses", json!([vip])).yaml());
    wait_for_reason(&cluster, "internal", "AddressNotAllowed");
    cluster.apply(&App::new("ssh").addresses([V4.node]).ports(22, 80).yaml());
    wait_for_reason(&cluster, "ssh", "ProtectedPort");
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn a_misspelt_field_closes_the_port() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let servers = lab.serve(80);
    let _agent = start_agent(&lab, &cluster);
    cluster.apply(&web().allow([V4.allowed_prefix]).yaml());
    wait_for_reason(&cluster, "web", "Programmed");

    let mut outdented = web().mapping();
    outdented["allowedSources"] = json!([V4.allowed_prefix]);
    let with = |field, value| web().spec(field, value).mapping();
    #[rustfmt::skip]
    let cases = [
        (with("allowedSource", json!([V4.allowed_prefix])), "spec.allowedSource: unknown field; did you mean allowedSources?"),
        (with("ports", json!([{"port": 8000, "protocl": "udp"}])), "spec.ports[0].protocl: unknown field"),
        (with("timeouts", json!({"tpc": "1m"})), "spec.timeouts.tpc: unknown field"),
        (outdented, "allowedSources: unknown field"),
    ];
    for (mapping, expected) in cases {
        // Without validation, as Helm sends it.
        let mut apply = cluster.command();
        apply.args(["apply", "--server-side", "--validate=false", "-f", "-"]);
        apply.input(&to_yaml(&[mapping])).run();
        let status = wait_for_reason(&cluster, "web", "Invalid");
        let invalid = status["invalid"].as_str().unwrap();
        assert!(invalid.starts_with(expected), "{invalid}");
        assert_eq!(status["ports"].as_array().unwrap().len(), 4);
        let client = lab.from(V4.denied);
        assert!(client.is_ignored(Protocol::Udp, (V4.public, 8000)));
    }
    wait_for_status(&cluster, "web", |status| {
        status["counters"]["dropped"]["Withdrawn"] == 4
    });
    assert!(servers.iter().all(|server| server.peers().is_empty()));
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn objects_of_the_go_smartnat_are_taken_over() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let old = "mapping.finalizers.aureacentral.com";
    let (mut live, mut deleted) = (web().mapping(), App::new("gone").ports(1, 1).mapping());
    live["metadata"]["finalizers"] = json!(["example.com/other", old]);
    deleted["metadata"]["finalizers"] = json!([old]);
    cluster.apply(&web().yaml());
    cluster.apply(&to_yaml(&[live, deleted]));
    cluster.kubectl("delete mapping gone --wait=false");
    let stale = json!({"status": {"invalid": "x", "configuredAddresses": {"192.0.2.1": {}}}});
    cluster.kubectl(&format!(
        "patch mapping web --subresource=status --type=merge -p {stale}"
    ));

    let _agent = start_agent(&lab, &cluster);
    let status = wait_for_reason(&cluster, "web", "Programmed");
    assert_eq!(status["invalid"], "no");
    assert!(status["configuredAddresses"]["192.0.2.1"].is_null());
    let metadata = cluster.get("mapping web")["metadata"].take();
    assert_eq!(metadata["finalizers"], json!(["example.com/other"]));
    assert_eq!(metadata["generation"], 1);
    eventually_eq("the Mappings", 1, || {
        cluster.kubectl("get mappings -o name").lines().count()
    });
}

#[test]
#[ignore = "needs root and Kubernetes; run cargo xtask test"]
fn an_object_that_does_not_decode_is_reported_alone() {
    let (lab, cluster) = (Lab::new(Mode::Auto), start());
    let deep = |name| {
        let mapping = App::new(name).ports(7000, 80).spec("x", json!("DEEP"));
        let nested = "[".repeat(300) + &"]".repeat(300);
        mapping.mapping().to_string().replace("\"DEEP\"", &nested)
    };
    let wait_for_invalid = |name| {
        let reason = "jsonpath={.status.conditions[0].reason}=Invalid";
        cluster.kubectl(&format!("wait --timeout=60s --for={reason} mapping/{name}"));
    };
    // An object with wrong types gets in while the CRD has no schema for its spec.
    let schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let patch = json!([{"op": "replace", "path": schema, "value": anything}]);
    cluster.kubectl(&format!(
        "patch crd mappings.smartnat.aureacentral.com --type=json -p {patch}"
    ));
    let typeless = App::new("typeless").spec("ports", json!({"port": true}));
    eventually("the loose schema is served", || {
        cluster.try_apply(&to_yaml(&[typeless.mapping()]))
    });
    cluster.apply(&deep("listed"));

    // It never becomes ready with that CRD, but works.
    let mut agent = super::join(lab.agent(), &cluster, "nat-1", "all");
    agent.spawn();
    super::wait_for_log(&agent, "the first sync is done");
    cluster.apply(&deep("watched"));
    cluster.apply(&web().yaml());
    for name in ["typeless", "listed", "watched"] {
        wait_for_invalid(name);
    }
    wait_for_reason(&cluster, "web", "Programmed");
}
