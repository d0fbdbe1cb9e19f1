//! Objects that share a Service share its lists, and list a bounded number of its pods.

use std::net::Ipv4Addr;

use smartnat_api::Details;

use super::*;
use crate::index::Index;

fn crowd(mappings: u16, pods: u32, edit: impl Fn(&mut Value)) -> Snapshot {
    let pods = (1..=pods).map(|n| Ipv4Addr::from_bits(0x0af4_0000 + n).to_string());
    let pods: Vec<_> = pods.collect();
    let endpoints: Vec<_> = pods.iter().map(|it| (&**it, json!({}))).collect();
    let mut objects = vec![web(), slice("web-1", 8080, &endpoints)];
    objects.extend((0..mappings).map(|n| {
        let mut it = mapping(&format!("m{n}"), &[V4], &[1000 + 2 * n]);
        edit(&mut it["spec"]);
        it
    }));
    snapshot(&objects)
}

fn lists(compiled: &Compiled) -> BTreeSet<*const crate::plan::Backends> {
    let grants = compiled.outcomes.values().flat_map(|it| &it.grants);
    grants.map(|it| Arc::as_ptr(&it.backends)).collect()
}

#[test]
fn one_list_serves_all_mappings_and_outlives_a_reload() {
    let as_range = |spec: &mut Value| {
        spec["ports"][0]["endPort"] = (spec["ports"][0]["port"].as_u64().unwrap() + 1).into();
    };
    let (mut cache, local) = (Cache::default(), BTreeSet::new());
    let first = compile_cached(&crowd(20, 50, as_range), &local, &mut cache);
    let again = compile_cached(&crowd(20, 50, as_range), &local, &mut cache);
    let grown = compile_cached(&crowd(20, 51, as_range), &local, &mut cache);
    assert_eq!(lists(&first).len(), 1);
    assert_eq!(lists(&first), lists(&again));
    assert_ne!(first.outcomes, grown.outcomes);
}

#[test]
fn every_later_mapping_with_egress_names_the_first() {
    let compiled = run(&crowd(3, 5, |spec| spec["egress"] = true.into()));
    assert_eq!(
        compiled.plan.objects[&object_ref(&key("m0"))].egress.len(),
        5
    );
    for name in ["m1", "m2"] {
        let expected = "pod 10.244.0.1 already leaves through Mapping default/m0";
        assert!(problem(&compiled, name).contains(expected));
    }
}

#[test]
fn a_status_lists_its_share_of_the_pods_and_counts_them_all() {
    for (mappings, listed) in [(2, 2000), (200, 1024), (3000, 64)] {
        let mut index = Index::new("nat-1".into(), crowd(mappings, 2000, |_| {}));
        index.compile(drop);
        let (id, outcome) = index.outcomes().first_key_value().unwrap();
        let object = &index.snapshot().objects[id];
        let details =
            crate::status::details::details(id.kind, object, outcome, &Default::default(), |_| {
                true
            });
        let Details::Mapping(details) = details else {
            panic!("{details:?}");
        };
        assert_eq!(details.configured_addresses[V4].pod_ips.len(), listed);
        let (backends, has_more) = outcome.listed_backends();
        assert_eq!((backends.len(), has_more), (listed, listed < 2000));
        assert_eq!(details.summary.backends, 2000);
    }
}
