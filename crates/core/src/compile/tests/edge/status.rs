//! What statuses make of the edge's reports.

use smartnat_api::status::Condition;

use super::*;
use crate::edge::{EdgeCounters, EdgeFault, EdgeState, HostReport};

fn reason(status: &Value, kind: &str) -> Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|it| it["type"] == kind);
    found.map_or(Value::Null, |it| it["reason"].clone())
}

fn loaded(lab: &Lab) -> EdgeState {
    EdgeState {
        table: lab.plan().edge.clone(),
        ..EdgeState::default()
    }
}

#[test]
fn a_host_is_ready_once_the_edge_has_loaded_it_and_a_controller_learns_that_from_the_lease() {
    let site = ingress("a", "a.test", &["/"]);
    let objects = [site.clone(), tunnel("b", json!({"domain": "b.test"}))];
    let edge = pool("edge", json!({}));
    let mut lab = Lab::new(&objects);
    let mut controller = Index::new("control".into(), Snapshot::default());
    controller.snapshot.objects = lab.0.snapshot.objects.clone();
    controller.snapshot = load::objects(controller.snapshot, &[web(), pod("10.244.0.1")]);
    controller.set_node("nat-1", Some(gateway(&[PRIMARY, V4, V6])));
    controller.compile(drop);
    let mut controller = Lab(controller);
    let mut expect = |lab: &Lab, expected: Value| {
        for object in &objects {
            assert_eq!(reason(&lab.status(object), "Ready"), expected);
        }
        (controller.0).set_service_faults("nat-1", lab.0.service_faults().unwrap_or_default());
        assert_eq!(reason(&controller.status(&site), "Ready"), expected);
    };
    expect(&lab, Value::Null);
    lab.0.set_edge(None);
    expect(&lab, "EdgeNotRunning".into());
    assert_eq!(reason(&lab.status(&edge), "EdgeRunning"), "EdgeNotRunning");
    lab.0.set_edge(Some(loaded(&lab).into()));
    expect(&lab, "Programmed".into());
    assert_eq!(reason(&lab.status(&edge), "EdgeRunning"), "Running");
    assert_eq!(
        lab.status(&site)["loadBalancer"]["ingress"],
        json!([{"ip": V4}, {"ip": V6}])
    );

    let faults = objects.iter().map(|it| {
        let (reason, message) = ("SecretNotFound".into(), "create it".into());
        (object_ref(&id_of(it)), EdgeFault { reason, message })
    });
    let faults = faults.collect();
    lab.0.take_changed();
    lab.0.set_edge(Some(Arc::new(EdgeState {
        faults,
        ..loaded(&lab)
    })));
    assert_eq!(lab.0.take_changed().len(), 2);
    expect(&lab, "SecretNotFound".into());

    lab.apply(&ingress("a", "a.test", &["/new"]));
    assert_eq!(reason(&lab.status(&site), "Ready"), Value::Null);
    assert_eq!(reason(&lab.status(&objects[1]), "Ready"), "SecretNotFound");
}

#[test]
fn counters_dns_and_certificates_show_in_status() {
    let domain = object("Domain", "a", json!({"domain": "a.test"}));
    let host = tunnel("a", json!({"domain": "a.test"}));
    let mut lab = Lab::new(&[domain.clone(), host.clone()]);
    let report = |lab: &mut Lab, report| {
        let hosts = [("a.test".into(), report)].into();
        lab.0.set_edge(Some(Arc::new(EdgeState {
            hosts,
            ..loaded(lab)
        })));
        let status = lab.status(&domain);
        json!(["Ready", "DNSReady", "CertificateReady"].map(|it| reason(&status, it)))
    };
    let waiting = HostReport {
        not_after: None,
        acme: Some("waits for DNS".into()),
        dns: Some(Err("has no address".into())),
    };
    assert_eq!(
        report(&mut lab, waiting),
        json!(["Reserved", "WrongRecords", "NotIssued"])
    );
    let message = lab.status(&host)["conditions"][0]["message"].take();
    assert_eq!(message, "served by nat-1; certificate: waits for DNS");
    let issued = HostReport {
        not_after: "2030-01-01T00:00:00Z".parse().ok(),
        acme: None,
        dns: Some(Ok(())),
    };
    assert_eq!(
        report(&mut lab, issued),
        json!(["Reserved", "Resolves", "Issued"])
    );
    let status = lab.status(&domain);
    assert_eq!(status["certificate"]["notAfter"], "2030-01-01T00:00:00Z");
    assert_eq!(
        status["dnsRecords"][1],
        json!({"type": "AAAA", "name": "a.test", "value": V6})
    );

    let counters = EdgeCounters {
        responses: [0, 5, 0, 2, 0],
        refused: [("SourceDenied".into(), 2)].into(),
        ..EdgeCounters::default()
    };
    lab.0
        .set_edge_counters([(object_ref(&id_of(&host)), counters)].into());
    let counters = lab.status(&host)["counters"].take();
    let shown = ["requests", "responses", "dropped"].map(|it| &counters[it]);
    assert_eq!(
        json!(shown),
        json!([7, {"2xx": 5, "4xx": 2}, {"SourceDenied": 2}])
    );
}

#[test]
fn an_ingress_with_one_bad_backend_is_connected_and_says_what_it_skips() {
    let site = ingress("a", "a.test", &["/", "/gone"]);
    let site = with(
        site,
        "spec/rules/0/http/paths/1/backend/service/name",
        "gone",
    );
    let mut lab = Lab::new(std::slice::from_ref(&site));
    lab.0.set_edge(Some(loaded(&lab).into()));
    let ready: Condition =
        serde_json::from_value(lab.status(&site)["conditions"][0].take()).unwrap();
    let state = lab.0.ingress_state(&id_of(&site), &ready).unwrap();
    assert_eq!(state.served.as_deref(), Some("a.test"));
    let reasons: Vec<_> = state.warnings.iter().map(|it| &it.0).collect();
    assert_eq!(reasons, ["BackendSkipped", "ServiceNotFound"]);
}

#[test]
fn an_ingress_says_what_its_certificate_waits_for_also_at_a_controller() {
    let sites = ["a", "b"].map(|it| ingress(it, &format!("{it}.test"), &["/"]));
    let (mut node, mut controller) = (Lab::new(&sites), Lab::new(&sites));
    let waiting = HostReport {
        acme: Some("waits for DNS".into()),
        ..HostReport::default()
    };
    let hosts = [("a.test".into(), waiting)].into();
    node.0.set_edge(Some(loaded(&node).into()));
    let ready = node.status(&sites[0])["conditions"][0].take();
    let ready: Condition = serde_json::from_value(ready).unwrap();
    (controller.0).set_service_faults("nat-2", node.0.service_faults().unwrap());
    controller.0.take_changed();

    node.0.set_edge(Some(Arc::new(EdgeState {
        hosts,
        ..loaded(&node)
    })));
    (controller.0).set_service_faults("nat-2", node.0.service_faults().unwrap());
    assert_eq!(controller.0.take_changed(), [id_of(&sites[0])].into());
    for Lab(index) in [node, controller] {
        let [a, b] = (sites.each_ref()).map(|it| index.ingress_state(&id_of(it), &ready).unwrap());
        let expected = ("CertificatePending".into(), "a.test: waits for DNS".into());
        assert_eq!([a.warnings, b.warnings], [[expected].into(), [].into()]);
    }
}
