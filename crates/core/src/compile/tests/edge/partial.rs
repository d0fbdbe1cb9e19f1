//! A partial compilation gives what a whole one gives.

use fastrand::Rng;
use smartnat_api::endpoint_slice::EndpointSlice;
use smartnat_api::field;
use smartnat_api::service::Service;

use super::*;

const NAMESPACES: [&str; 2] = ["default", "other"];
const SERVICES: [&str; 3] = ["api", "shop", "db"];

fn pick<'a>(rng: &mut Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

/// Each namespace mostly keeps to names of its own, since a conflict ends in a whole compilation.
fn random_host(rng: &mut Rng, namespace: &str) -> String {
    let zone = match rng.u8(..16) {
        0 => pick(rng, &NAMESPACES),
        _ => namespace,
    };
    let label = pick(rng, &["a", "b", "c", "d", "login"]);
    match rng.u8(..20) {
        0 => format!("*.{zone}.test"),
        1 | 2 => "inner.internal".into(),
        3 => format!("{label}.apps.test"),
        _ => format!("{label}.{zone}.test"),
    }
}

fn random_object(rng: &mut Rng, namespace: &str) -> Value {
    let name = pick(rng, &["a", "b", "c", "d", "e", "f"]);
    let (host, service) = (random_host(rng, namespace), pick(rng, &SERVICES));
    let mut it = match rng.u8(..20) {
        0 => object("Domain", name, json!({"domain": host})),
        1 => {
            let spec = json!({"domain": host, "pool": pick(rng, &["private", "absent"])});
            with(object("Domain", name, spec), "spec/reclaimPolicy", "Retain")
        }
        2 => tunnel(
            name,
            json!({"protocol": "tcp", "upstream": {"url": "db:80"}}),
        ),
        3 => tunnel(name, json!({"subdomain": name})),
        4..=7 => tunnel(name, json!({"domain": host, "upstream": {"url": service}})),
        _ => {
            let path = format!("/{}", pick(rng, &[name, name, name, name, name, "a"]));
            let mut it = ingress(name, &host, &[&path]);
            it["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] =
                service.into();
            if rng.u8(..3) == 0 {
                let second = with(
                    it["spec"]["rules"][0].clone(),
                    "host",
                    random_host(rng, namespace),
                );
                it["spec"]["rules"].as_array_mut().unwrap().push(second);
            }
            match rng.u8(..14) {
                0 => annotated(it, "traffic-policy", "forward"),
                1 => annotated(it, "traffic-policy", "absent"),
                2 | 3 => annotated(
                    it,
                    "nginx:auth-url",
                    &format!("http://login.{namespace}.test/"),
                ),
                4 => with(
                    it,
                    "spec/tls",
                    json!([{"hosts": [host], "secretName": name}]),
                ),
                _ => it,
            }
        }
    };
    if it["kind"] == "Ingress" && rng.u8(..8) > 0 {
        it = annotated(it, "ip-policies", pick(rng, &["office", "home"]));
    } else if it["kind"] == "Tunnel" {
        it["spec"]["allowedSources"] = json!([format!("192.0.2.{}", rng.u8(..4))]);
    }
    if rng.u8(..40) == 0 {
        it["spec"]["misspelt"] = true.into();
    }
    created(rng.u8(1..4), within(namespace, it))
}

fn random_edit(rng: &mut Rng, labs: &mut [Lab; 2]) {
    let namespace = pick(rng, &NAMESPACES);
    let name = pick(rng, &SERVICES);
    let key = Key::new(namespace, name);
    let is_there = rng.u8(..3) > 0;
    match rng.u8(..8) {
        0 => {
            let address = pick(
                rng,
                &["10.96.0.1", "10.96.0.2", "10.96.0.3", "192.0.2.9", V4],
            );
            let ports = json!([{"name": "http", "port": ([80, 81][rng.usize(..2)])}]);
            let spec = match rng.u8(..10) {
                0 => json!({"type": "ExternalName", "externalName": "a.example", "ports": ports}),
                _ => json!({"clusterIP": address, "ports": ports}),
            };
            let new = is_there.then(|| field::read(&service(spec), Service::read).0);
            (labs.iter_mut()).for_each(|it| it.0.set_service(key.clone(), new.clone()));
        }
        1 => {
            let slice = pod(pick(rng, &["10.244.0.1", "10.244.0.2"]));
            let slice = with(slice, "metadata/labels/kubernetes.io~1service-name", name);
            let new = is_there.then(|| field::read(&slice, EndpointSlice::read).0);
            (labs.iter_mut()).for_each(|it| it.0.set_slice(key.clone(), new.clone()));
        }
        _ => {
            let value = random_object(rng, namespace);
            let id = id_of(&value);
            for Lab(index) in labs {
                let old = index.snapshot.objects.get(&id);
                let new = is_there.then(|| Object {
                    recorded: old.map(|it| it.recorded.clone()).unwrap_or_default(),
                    ..Object::read(id.kind, &value)
                });
                index.set_object(id.clone(), new);
            }
        }
    }
}

fn random_labs(rng: &mut Rng) -> [Lab; 2] {
    let private = json!({"addresses": [PRIMARY], "autoAssign": false, "edge": {}});
    let public = json!({"addresses": [V4, V6], "edge": {"baseDomain": "apps.test"}});
    let mut objects = vec![
        object("AddressPool", "private", private),
        object("AddressPool", "public", public),
    ];
    objects.extend(
        rng.bool()
            .then(|| mapping("refused", &["192.0.2.9"], &[80])),
    );
    let named = with(
        mapping("named", &[V4], &[8000]),
        "spec/ports/0/servicePort",
        "http",
    );
    objects.push(with(named, "spec/serviceName", "db"));
    let action = json!({"type": "forward-internal", "config": {"url": "https://inner.internal"}});
    let policy = json!({"policy": {"on_http_request": [{"actions": [action]}]}});
    let require_domain = rng.u8(..4) == 0;
    for namespace in NAMESPACES {
        let mut own = vec![object("TrafficPolicy", "forward", policy.clone())];
        for (name, cidr) in [("office", "198.51.100.0/24"), ("home", "192.0.2.128/25")] {
            let rules = json!({"rules": [{"cidr": cidr, "action": "allow"}]});
            own.push(object("IPPolicy", name, rules));
        }
        let all = json!({"domain": format!("*.{namespace}.test")});
        own.extend(require_domain.then(|| object("Domain", "all", all)));
        objects.extend(own.into_iter().map(|it| within(namespace, it)));
    }
    let settings = Settings {
        require_domain,
        allow_external_upstreams: rng.u8(..4) == 0,
        ..Settings::default()
    };
    [(); 2].map(|()| Lab::with(settings.clone(), &objects))
}

#[test]
fn random_edits_give_the_same_table_outcomes_and_news() {
    let [mut partial, mut whole, mut linked, mut new_sources] = [0; 4];
    for seed in 0..80 {
        let mut rng = Rng::with_seed(seed);
        let mut labs = random_labs(&mut rng);
        for step in 0..30 {
            (0..rng.usize(1..3)).for_each(|_| random_edit(&mut rng, &mut labs));
            let [Lab(ours), Lab(reference)] = &mut labs;
            let before = ours.compiled.plan.clone();
            reference.is_stale = true;
            let [count, all] = [&mut *ours, &mut *reference].map(|it| it.compile(drop));
            assert_eq!(
                ours.compiled, reference.compiled,
                "seed {seed}, step {step}"
            );
            let [news, expected] = [&mut *ours, &mut *reference].map(|it| it.take_changed());
            // A whole compilation marks every pool, whether it has changed or not.
            let mut expected = expected.iter().filter(|id| {
                let plans =
                    [&before, &ours.compiled.plan].map(|it| it.objects.get(&object_ref(id)));
                id.kind != Kind::AddressPool || plans[0] != plans[1]
            });
            assert!(
                expected.all(|it| news.contains(it)),
                "seed {seed}, step {step}"
            );
            let is_partial = count < all && before != ours.compiled.plan;
            partial += usize::from(is_partial);
            whole += usize::from(count == all);
            linked += usize::from(is_partial && count > 2);
            new_sources += usize::from(is_partial && before.objects != ours.compiled.plan.objects);
            for Lab(index) in &mut labs {
                // The next whole compilation also reads this one's table, for the invalid objects.
                index.keep_record();
                index.is_stale |= count == all;
                while index.is_stale() {
                    index.compile(drop);
                    index.keep_record();
                }
                index.take_changed();
            }
        }
    }
    let reached = [partial, whole, linked, new_sources];
    assert!(reached.iter().all(|it| *it > 50), "{reached:?}");
}

#[test]
fn a_new_site_among_many_is_compiled_alone() {
    let site = |n: usize| ingress(&format!("site-{n}"), &format!("site-{n}.test"), &["/"]);
    let mut lab = Lab::new(&Vec::from_iter((1..200).map(site)));
    let untouched = lab.host("site-1.test");
    lab.0.take_changed();

    let new = with(
        site(0),
        "spec/rules/0/http/paths/0/backend/service/name",
        "new",
    );
    let spec = json!({"clusterIP": "10.96.0.21", "ports": [{"name": "http", "port": 80}]});
    let service = field::read(&service(spec), Service::read).0;
    lab.0.set_service(Key::new("default", "new"), Some(service));
    (lab.0).set_object(id_of(&new), Some(Object::read(Kind::Ingress, &new)));
    assert!(lab.0.compile(drop) <= 2);
    assert_eq!(lab.0.take_changed(), [id_of(&new)].into());
    assert_eq!(
        lab.routes("site-0.test"),
        ["Prefix(\"\") site-0 default/new:80"]
    );
    assert!(Arc::ptr_eq(&untouched, &lab.host("site-1.test")));
}
