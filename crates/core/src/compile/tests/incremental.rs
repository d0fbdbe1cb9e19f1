use std::collections::HashSet;

use fastrand::Rng;
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field;

use super::{floating, *};

const SERVICES: [&str; 3] = ["web", "api", "unused"];

fn random_objects(rng: &mut Rng) -> Vec<Value> {
    let mut api = web();
    api["metadata"]["name"] = "api".into();
    api["spec"]["clusterIP"] = "10.96.0.21".into();
    if rng.bool() {
        api["spec"]["type"] = "LoadBalancer".into();
        api["spec"]["loadBalancerClass"] = "smartnat.aureacentral.com/nat".into();
        api["spec"]["loadBalancerIP"] = V4.into();
    }
    let rules = json!({"rules": [{"cidr": "198.51.100.0/24", "action": "allow"}]});
    let mut objects = vec![web(), api, object("IPPolicy", "office", rules)];
    // An invalid pool suspends the recorded ports on its addresses.
    if rng.u8(..4) == 0 {
        objects.push(object("AddressPool", "broken", json!({"adresses": [V4]})));
    }
    if rng.bool() {
        let spec =
            json!({"addresses": [V4], "allowEgress": true, "sourceAddresses": ["10.0.0.240/29"]});
        let rest = json!({"addresses": [V6, "192.0.2.1"], "allowEgress": true});
        objects.extend([
            floating::pool("floating", spec),
            object("AddressPool", "rest", rest),
        ]);
    }
    objects.extend(
        [("nat-1", "10.0.0.1"), ("a", "10.0.0.2"), ("b", "10.0.0.3")]
            .map(|(name, address)| floating::member(name, json!({}), &[address])),
    );
    let reservation = json!({"address": V4, "port": 20_000, "namespace": "default", "alias": "db"});
    let tunnel =
        json!({"protocol": "tcp", "portOrAlias": "db", "upstream": {"url": "tcp://web:80"}});
    objects.extend([
        object("PortReservation", "tcp-203.0.113.10-20000", reservation),
        object("TCPEndpoint", "db", json!({"alias": "db"})),
        object("Tunnel", "db", tunnel),
    ]);
    for name in ["a", "b", "c", "d"] {
        let address = [V4, V6, "192.0.2.1"][rng.usize(..3)];
        let mut it = mapping(name, &[address], &[rng.u16(80..84), rng.u16(90..94) * 10]);
        let spec = &mut it["spec"];
        spec["serviceName"] = SERVICES[rng.usize(..2)].into();
        match rng.u8(..10) {
            0 => spec["egress"] = true.into(),
            1 => spec["ipPolicies"] = json!(["office"]),
            2 => spec["ipPolicies"] = json!(["absent"]),
            3 => spec["ports"][1]["endPort"] = 2000.into(),
            4 => spec["misspelt"] = true.into(),
            _ => {}
        }
        objects.push(it);
    }
    objects
}

fn random_slice(rng: &mut Rng, service: &str) -> EndpointSlice {
    let pods = ["10.244.0.1", "10.244.0.2", "10.244.0.3", "10.9.0.1"];
    let mut endpoints = Vec::from(pods.map(|pod| (pod, json!({"ready": rng.bool()}))));
    endpoints.retain(|_| rng.bool());
    let mut slice = slice("any", [8080, 65_000][rng.usize(..2)], &endpoints);
    slice["metadata"]["labels"]["kubernetes.io/service-name"] = service.into();
    for endpoint in slice["endpoints"].as_array_mut().unwrap() {
        endpoint["nodeName"] = ["nat-1", "a", "b", "unknown"][rng.usize(..4)].into();
    }
    field::read(&slice, EndpointSlice::read).0
}

#[test]
fn an_incremental_update_gives_what_a_full_compilation_gives() {
    let local = [V4, V6].map(|it| it.parse().unwrap()).into();
    let (mut updated, mut declined) = (0, 0);
    let [mut suspended, mut ranges, mut beside_egress, mut placed] = [0; 4];
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut snapshot = floating::site(&random_objects(&mut rng));
        for port in 80..84 {
            record(&mut snapshot, "a", port);
        }
        let mut cache = Cache::default();
        let mut compiled = compile_cached(&snapshot, &local, &mut cache);
        for _ in 0..10 {
            let service = SERVICES[rng.usize(..3)];
            let slice = (rng.u8(..4) > 0).then(|| random_slice(&mut rng, service));
            let before = run(&snapshot);
            let name = format!("{service}-{}", rng.u8(..2));
            snapshot.set_slice(Key::new("default", &name), slice);

            let services = HashSet::from([Key::new("default", service)]);
            let expected = run(&snapshot);
            let Some(users) = compiled.update_endpoints(&snapshot, &services, &mut cache) else {
                assert_eq!(compiled, before, "seed {seed}");
                compiled = compile_cached(&snapshot, &local, &mut cache);
                assert_eq!(compiled, expected, "seed {seed}");
                declined += 1;
                continue;
            };
            assert_eq!(compiled, expected, "seed {seed}");
            let mut changed = differing(&before.outcomes, &expected.outcomes);
            assert!(changed.all(|id| users.contains(id)), "seed {seed}");
            updated += usize::from(before != expected);
            let grants = || users.iter().flat_map(|id| &expected.outcomes[id].grants);
            suspended += usize::from(grants().any(|it| it.is_suspended));
            ranges += usize::from(grants().any(|it| it.port.end_port.is_some()));
            let pod_nodes = |it: &Compiled| {
                Vec::from_iter(it.plan.objects.values().map(|it| it.pod_nodes.clone()))
            };
            placed += usize::from(pod_nodes(&before) != pod_nodes(&expected));
            beside_egress += usize::from(before.plan.internal != expected.plan.internal);
        }
    }
    let reached = [declined, suspended, ranges, beside_egress, placed];
    assert!(
        updated > 300 && reached.iter().all(|it| *it > 30),
        "{updated}, {reached:?}"
    );
}

#[test]
fn a_slice_that_nothing_uses_leaves_the_plan_as_it_is() {
    let mut snapshot = snapshot(&[web(), pod("10.244.0.1"), mapping("a", &[V4], &[80])]);
    let mut compiled = run(&snapshot);
    let plan = compiled.plan.clone();
    let slice = random_slice(&mut Rng::with_seed(0), "unused");
    assert!(snapshot.set_slice(Key::new("default", "unused-1"), Some(slice)));
    let services = [Key::new("default", "unused")];
    let users = compiled.update_endpoints(&snapshot, &services.into(), &mut Cache::default());
    assert_eq!(users, Some(vec![]));
    assert!(Arc::ptr_eq(&plan, &compiled.plan));
}
