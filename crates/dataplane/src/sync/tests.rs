//! Seeded histories of plans, with every prefix of their writes checked and some of them cut short.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use fastrand::Rng;
use ipnet::IpNet;
use litemap::LiteMap;
use smartnat_common::policy;

use super::admit::{Limits, admit};
use super::amend::amend;
use super::installed::Installed;
use super::lower::{Routes, Wanted, lower};
use super::place::{Place, Side};
use super::tables::{Tables, Write};
use crate::host::Route;
use smartnat_core::plan::{
    Backends, Frontend, Listener, ObjectPlan, ObjectRef, Plan, Protocol, Sources,
};
use smartnat_core::report::{Fault, Programmed};

const ROOMY: Limits = Limits {
    objects: 100,
    frontends: 100,
    backends: 100,
    prefixes: 100,
};

/// What a client meets at a frontend: its object, the clients of 0..8 that it admits, its pods.
type Behaviour = (Arc<str>, Option<(Vec<u8>, Vec<SocketAddr>)>);

fn client(number: u8) -> IpAddr {
    Ipv4Addr::new(198, 51, 100, number).into()
}

fn pod(number: u8) -> SocketAddr {
    (Ipv4Addr::new(10, 244, 0, number), 80).into()
}

fn name(number: u16) -> ObjectRef {
    ObjectRef {
        kind: "Mapping".into(),
        namespace: "default".into(),
        name: format!("m{number}").into(),
    }
}

fn listener(port: u16) -> Listener {
    Listener {
        address: Ipv4Addr::new(203, 0, 113, 10).into(),
        protocol: Protocol::Tcp,
        port,
        last_port: port,
    }
}

fn serve(clients: impl IntoIterator<Item = u8>, pods: impl IntoIterator<Item = u8>) -> Frontend {
    Frontend::Serve {
        sources: Sources::Only(Arc::new(
            clients
                .into_iter()
                .map(|n| IpNet::from(client(n)))
                .collect(),
        )),
        backends: Arc::new(Backends {
            active: pods.into_iter().map(pod).collect(),
            draining: BTreeSet::new(),
        }),
        affinity: false,
        preserve_client_ip: false,
    }
}

fn plan(frontends: impl IntoIterator<Item = (u16, u16, Frontend)>) -> Plan {
    let mut objects: BTreeMap<_, Arc<ObjectPlan>> = BTreeMap::new();
    for (object, port, frontend) in frontends {
        Arc::make_mut(objects.entry(name(object)).or_default())
            .frontends
            .insert(listener(port), frontend);
    }
    Plan {
        objects,
        ..Plan::default()
    }
}

/// Ports that are not drawn anew stay as they are in `old`.
fn random_plan(rng: &mut Rng, old: &Plan) -> Plan {
    let mut frontends = Vec::new();
    let is_edit = rng.bool();
    for port in 1..=6 {
        if is_edit && rng.u8(..4) > 0 {
            frontends.extend((0..4).filter_map(|object| {
                let planned = old.objects.get(&name(object))?;
                Some((
                    object,
                    port,
                    planned.frontends.get(&listener(port))?.clone(),
                ))
            }));
            continue;
        }
        let mut some = |count: u8| (0..count).filter(|_| rng.bool()).collect::<Vec<_>>();
        let mut frontend = serve(some(3), some(3));
        match (rng.u8(..8), &mut frontend) {
            (0 | 1, _) => continue,
            (2, _) => frontend = Frontend::Withdrawn,
            (3, Frontend::Serve { sources, .. }) => *sources = Sources::Everyone,
            (4, Frontend::Serve { sources, .. }) => {
                *sources = Sources::Rules(Arc::new(
                    (0..3).map(|n| (client(n).into(), rng.bool())).collect(),
                ));
            }
            _ => {}
        }
        frontends.push((rng.u16(..4), port, frontend));
    }
    plan(frontends)
}

fn writes(
    installed: &mut Installed,
    plan: &Plan,
    limits: &Limits,
) -> (Vec<Write>, BTreeMap<ObjectRef, Fault>) {
    let wanted = whole(installed, plan, &routes(0), limits);
    (installed.update(&wanted), wanted.faults)
}

fn whole(installed: &Installed, plan: &Plan, routes: &Routes, limits: &Limits) -> Wanted {
    let mut wanted = lower(plan, routes);
    admit(&mut wanted, installed, limits);
    wanted
}

fn routes(first_reachable: u8) -> Routes {
    let route = Some(Route {
        ifindex: 2,
        source: pod(254).ip(),
    });
    (first_reachable..200)
        .map(|number| (pod(number).ip(), route))
        .collect()
}

/// As the kernel would, which refuses to remove what is not there.
fn apply(tables: &mut Tables, write: &Write) {
    fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
        match value {
            Some(value) => drop(map.insert(key, value)),
            None => assert!(map.remove(&key).is_some()),
        }
    }
    fn put_listed<K: Ord, V>(map: &mut LiteMap<K, V>, key: K, value: Option<V>) {
        match value {
            Some(value) => drop(map.insert(key, value)),
            None => assert!(map.remove(&key).is_some()),
        }
    }
    match write.clone() {
        Write::Frontend(key, value) => put(&mut tables.frontends, key, value),
        Write::Source(set, prefix, rule) => {
            let admits = rule.map(|rule| rule.admits != 0);
            put(tables.sources.entry(set).or_default(), prefix, admits)
        }
        Write::Backend(key, value) => put_listed(
            &mut tables.backends.entry(key.set).or_default().active,
            key.index,
            value,
        ),
        Write::Member(key, value) => {
            put_listed(
                &mut tables.backends.entry(key.set).or_default().members,
                (key.address, key.port),
                value,
            );
        }
        Write::Name(id, value) => put(&mut tables.names, id, value),
        Write::Object(id, record) => drop(tables.objects.insert(id, record)),
        Write::ResetCounters(id) => assert!(!tables.names.contains_key(&id)),
    }
    tables.sources.retain(|_, set| !set.is_empty());
    tables.backends.retain(|_, set| *set != Default::default());
}

fn adopt(tables: &Tables) -> Installed {
    let mut read = tables.clone();
    read.objects.retain(|id, _| tables.names.contains_key(id));
    Installed::adopt(read)
}

/// Follows the maps as the program does, and panics on a reference to nothing.
fn in_maps(tables: &Tables) -> BTreeMap<Place, Behaviour> {
    let behaviour = |frontend: &policy::Frontend| {
        let is_unmapped = frontend.flags & policy::Frontend::UNMAPPED != 0;
        assert!(tables.objects[&frontend.object].tcp_timeout > 0 || is_unmapped);
        let listed = |n: &u8| {
            tables
                .sources
                .get(&frontend.sources)
                .is_some_and(|set| set.get(&(client(*n).into(), 128)) == Some(&true))
        };
        let clients = (0..8).filter(|n| frontend.flags & policy::Frontend::OPEN != 0 || listed(n));
        let pods = (0..frontend.active).map(|index| {
            let set = &tables.backends[&frontend.backends];
            let backend = set.active[&index];
            assert!(set.members.contains_key(&(backend.address, backend.port)));
            SocketAddr::new(backend.address.into(), backend.port)
        });
        let serves = frontend.flags & policy::Frontend::WITHDRAWN == 0;
        (
            tables.names[&frontend.object].name.clone(),
            serves.then(|| (clients.collect(), pods.collect())),
        )
    };
    tables
        .frontends
        .iter()
        .map(|(key, frontend)| (*key, behaviour(frontend)))
        .collect()
}

fn in_plan(plan: &Plan) -> BTreeMap<Place, Behaviour> {
    let mut all = BTreeMap::new();
    for (object, planned) in &plan.objects {
        for (listener, frontend) in &planned.frontends {
            let service = match frontend {
                Frontend::Withdrawn => None,
                Frontend::Serve {
                    sources, backends, ..
                } => {
                    let admits = |n: &u8| match sources {
                        Sources::Everyone => true,
                        Sources::Rules(rules) => rules.get(&client(*n).into()) == Some(&true),
                        Sources::Only(list) => list.iter().any(|net| net.contains(&client(*n))),
                    };
                    Some((
                        (0..8).filter(admits).collect(),
                        backends.active.iter().copied().collect(),
                    ))
                }
            };
            let ports = listener.port..=listener.last_port;
            for place in Place::cover(
                Side::Destination,
                listener.address,
                listener.protocol,
                ports,
            ) {
                all.insert(place, (object.name.clone(), service.clone()));
            }
        }
    }
    all
}

#[test]
fn every_prefix_of_an_update_is_safe_and_any_failure_converges() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut tables = Tables::default();
        let mut installed = adopt(&tables);
        // What each object's flows were last told: its epoch, and its frontends then.
        let mut told: BTreeMap<u16, (u32, Vec<_>)> = BTreeMap::new();
        let mut earlier = Programmed {
            plan: Arc::default(),
            faults: BTreeMap::new(),
        };
        for _ in 0..12 {
            let plan = random_plan(&mut rng, &earlier.plan);
            let (before, after) = (in_maps(&tables), in_plan(&plan));
            loop {
                let mut all = match amend(&plan, &earlier, &routes(0), &installed, &ROOMY) {
                    Some(wanted) if rng.bool() => installed.update(&wanted),
                    _ => writes(&mut installed, &plan, &ROOMY).0,
                };
                if rng.bool() {
                    all.extend(installed.collect(|id| told.contains_key(&id) && id % 2 == 0));
                }
                let done = if rng.u8(..3) == 0 {
                    rng.usize(..=all.len())
                } else {
                    all.len()
                };
                for write in &all[..done] {
                    apply(&mut tables, write);
                    let now = in_maps(&tables);
                    for key in before.keys().chain(after.keys()) {
                        assert!(
                            [before.get(key), after.get(key)].contains(&now.get(key)),
                            "seed {seed}: {write:?}"
                        );
                    }
                }
                if done == all.len() {
                    break;
                }
                installed = adopt(&tables);
            }
            assert_eq!(in_maps(&tables), after, "seed {seed}");
            earlier.plan = Arc::new(plan);

            for (id, object) in &tables.names {
                let own: Vec<_> = after
                    .clone()
                    .into_iter()
                    .filter(|(_, (name, _))| *name == object.name)
                    .collect();
                let epoch = tables.objects[id].epoch;
                if let Some((old_epoch, old)) = told.insert(*id, (epoch, own.clone()))
                    && id % 2 == 0
                    && !old.iter().all(|frontend| own.contains(frontend))
                {
                    assert!(
                        epoch > old_epoch,
                        "seed {seed}: the flows of {object} would not notice"
                    );
                }
            }
        }

        let mut last = writes(&mut installed, &Plan::default(), &ROOMY).0;
        last.extend(installed.collect(|_| false));
        last.iter().for_each(|write| apply(&mut tables, write));
        tables.objects.clear();
        assert_eq!(tables, Tables::default(), "seed {seed}: something leaked");
    }
}

#[test]
fn an_amendment_ends_where_the_whole_plan_would_even_near_the_limits() {
    let (mut amended, mut declined) = (0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let limits = Limits {
            frontends: rng.usize(4..10),
            backends: rng.usize(4..16),
            prefixes: rng.usize(4..24),
            ..ROOMY
        };
        let (routes, mut tables) = (routes(1), Tables::default());
        let mut installed = adopt(&tables);
        let mut earlier = Programmed {
            plan: Arc::default(),
            faults: BTreeMap::new(),
        };
        for _ in 0..12 {
            let mut plan = random_plan(&mut rng, &earlier.plan);
            plan.dedicated
                .extend((rng.u8(..8) == 0).then_some(listener(1).address));
            let (mut expected, mut twin) = (tables.clone(), adopt(&tables));
            let all = whole(&twin, &plan, &routes, &limits);
            (twin.update(&all).iter()).for_each(|write| apply(&mut expected, write));

            let amendment = amend(&plan, &earlier, &routes, &installed, &limits);
            amended += usize::from(amendment.is_some());
            declined += usize::from(amendment.is_none());
            let wanted = amendment.unwrap_or_else(|| whole(&installed, &plan, &routes, &limits));
            let mut writes = installed.update(&wanted);
            writes.extend(installed.collect(|_| false));
            writes.iter().for_each(|write| apply(&mut tables, write));
            assert_eq!(in_maps(&tables), in_maps(&expected), "seed {seed}");
            assert_eq!(wanted.faults, all.faults, "seed {seed}");
            (earlier.plan, earlier.faults) = (Arc::new(plan), wanted.faults);
        }
    }
    assert!(amended > 500 && declined > 500, "{amended}, {declined}");
}

#[test]
fn an_unchanged_plan_writes_nothing_and_equal_sets_are_written_once() {
    let plan = plan([(0, 1, serve(0..2, 0..3)), (1, 2, serve(0..2, 0..3))]);
    let mut installed = adopt(&Tables::default());
    let first = writes(&mut installed, &plan, &ROOMY).0;
    let count = |map: &str| first.iter().filter(|write| write.map() == map).count();
    assert_eq!(
        [
            count("sn_sources"),
            count("sn_backends"),
            count("sn_frontends")
        ],
        [2, 3, 2]
    );
    assert_eq!(writes(&mut installed, &plan, &ROOMY).0, []);
}

#[test]
fn an_object_that_outgrows_a_limit_is_withdrawn_alone() {
    let limits = Limits {
        backends: 10,
        prefixes: 4,
        frontends: 3,
        ..ROOMY
    };
    let neighbour = (9, 9, serve(6..8, 100..105));
    let cases = [
        (vec![(0, 1, serve(0..1, 0..6))], "--max-backends"),
        (vec![(0, 1, serve(0..3, 0..1))], "--max-prefixes"),
        (
            (1..4).map(|port| (0, port, serve(0..1, 0..1))).collect(),
            "--max-frontends",
        ),
    ];
    for (mut grown, flag) in cases {
        let mut tables = Tables::default();
        let mut installed = adopt(&tables);
        let small = plan([(0, 1, serve(0..1, 0..1)), neighbour.clone()]);
        let (mut all, faults) = writes(&mut installed, &small, &limits);
        assert_eq!(faults, BTreeMap::new());

        grown.push(neighbour.clone());
        let (more, faults) = writes(&mut installed, &plan(grown), &limits);
        all.extend(more);
        all.iter().for_each(|write| apply(&mut tables, write));
        assert_eq!(faults.len(), 1);
        assert!(
            matches!(&faults[&name(0)], Fault::CapacityExceeded(message) if message.contains(flag)),
            "{faults:?}"
        );
        let mut serving = in_maps(&tables);
        assert!(
            in_plan(&small)
                .keys()
                .all(|place| serving.contains_key(place)),
            "a port fell to the host"
        );
        serving.retain(|_, (_, service)| service.is_some());
        assert_eq!(serving, in_plan(&plan([neighbour.clone()])));
    }
}
