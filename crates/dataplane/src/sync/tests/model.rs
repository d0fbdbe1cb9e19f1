//! A model of the kernel's maps, and of what a packet meets in them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use litemap::LiteMap;
use smartnat_common::clock;
use smartnat_common::lifecycle::DEFAULT_TCP;
use smartnat_common::policy::{self, FrontendKey};
use smartnat_core::plan::{Frontend, ObjectPlan, Plan, Protocol, Sources};
use smartnat_core::report::node_object;

use super::plans::client;
use crate::sync::actual::Actual;
use crate::sync::block::{PortBlock, Side};
use crate::sync::lower::place;
use crate::sync::tables::{Tables, Write};

/// What a packet meets at a frontend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Behaviour {
    pub object: Arc<str>,
    pub first_port: u16,
    /// Which of the clients 0..8 are listed, and the backends. `None` if it is withdrawn.
    pub service: Option<(Vec<u8>, Vec<SocketAddr>)>,
}

pub type Behaviours = BTreeMap<PortBlock, Behaviour>;

pub fn is_egress(block: &PortBlock) -> bool {
    block.key.family & FrontendKey::BY_SOURCE != 0
}

/// The public ports that match some frontend.
pub fn public_ports(frontends: &Behaviours) -> BTreeSet<u16> {
    let public = frontends.keys().filter(|block| !is_egress(block));
    let ports = |block: &PortBlock| {
        block.key.port..block.key.port + (1 << (PortBlock::ONE_PORT - block.port_bits))
    };
    public.flat_map(ports).collect()
}

/// Panics on deleting a missing entry, which the kernel would refuse.
pub fn apply(tables: &mut Tables, write: &Write) {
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
            let allows = rule.map(|rule| rule.admits != 0);
            put(tables.sources.entry(set).or_default(), prefix, allows)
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
        Write::SlotPage(key, value) => put_listed(
            &mut tables.backends.entry(key.set).or_default().pages,
            key.page,
            value,
        ),
        Write::SlotBitmap(set, value) => {
            let bitmap = &mut tables.backends.entry(set).or_default().bitmap;
            assert!(value.is_some() || bitmap.is_some());
            *bitmap = value;
        }
        Write::Name(id, value) => put(&mut tables.names, id, value),
        Write::Object(id, record) => drop(tables.objects.insert(id, record)),
        Write::ResetCounters(id) => assert!(!tables.names.contains_key(&id)),
    }
    tables.sources.retain(|_, set| !set.is_empty());
    tables.backends.retain(|_, set| *set != Default::default());
}

pub fn adopt(tables: &Tables) -> Actual {
    let mut read = tables.clone();
    read.objects.retain(|id, _| tables.names.contains_key(id));
    Actual::adopt(read)
}

/// Follows the maps as the programs do, and panics on a dangling reference.
pub fn in_maps(tables: &Tables) -> Behaviours {
    let behaviour = |block: &PortBlock, frontend: &policy::Frontend| {
        let (name, record) = (
            &tables.names[&frontend.object],
            tables.objects[&frontend.object],
        );
        let is_unmapped = frontend.has(policy::Frontend::UNMAPPED);
        assert_eq!(is_unmapped, *name == node_object());
        let timeout = if is_unmapped {
            0
        } else {
            clock::ticks(DEFAULT_TCP)
        };
        assert_eq!(record.tcp_timeout, timeout);

        let sources = tables.sources.get(&frontend.sources);
        let listed =
            |n: &u8| sources.is_some_and(|set| set.get(&(client(*n).into(), 128)) == Some(&true));
        let clients = (0..8).filter(|n| frontend.has(policy::Frontend::OPEN) || listed(n));
        let backends = (0..frontend.active).map(|index| {
            let set = &tables.backends[&frontend.backends];
            let backend = set.active[&index];
            let member = match is_egress(block) {
                true => (block.key.address, 0),
                false => (backend.address, backend.port),
            };
            assert!(set.members.contains_key(&member));
            SocketAddr::new(backend.address.into(), backend.port)
        });
        let mut backends: Vec<_> = backends.collect();
        backends.sort_unstable();
        if backends.len() > 1 {
            let set = &tables.backends[&frontend.backends];
            let mut pods: Vec<_> = set.active.values().copied().collect();
            pods.sort_unstable_by_key(|pod| (pod.address, pod.port));
            let whole = place(&pods);
            assert_eq!((&set.pages, &set.bitmap), (&whole.pages, &whole.bitmap));
        }
        let serves = !frontend.has(policy::Frontend::WITHDRAWN);
        Behaviour {
            object: name.name.clone(),
            first_port: frontend.first_port,
            service: serves.then(|| (clients.collect(), backends)),
        }
    };
    let frontends = tables.frontends.iter();
    frontends
        .map(|(block, frontend)| (*block, behaviour(block, frontend)))
        .collect()
}

/// What [`in_maps`] should find once the plan is written, if every pod has a route.
pub fn in_plan(plan: &Plan) -> Behaviours {
    let mut all = BTreeMap::new();
    let internal: Vec<_> = (0..8)
        .filter(|n| plan.internal.contains(&client(*n).into()))
        .collect();
    for (name, planned) in &plan.objects {
        let ObjectPlan {
            frontends, egress, ..
        } = &**planned;
        let mut add = |side, first: SocketAddr, protocol, last_port, service: Option<_>| {
            for block in PortBlock::cover(side, first.ip(), protocol, first.port()..=last_port) {
                all.entry(block).or_insert_with(|| Behaviour {
                    object: name.name.clone(),
                    first_port: first.port(),
                    service: service.clone(),
                });
            }
        };
        for (&pod, &public) in egress {
            for protocol in [Protocol::Tcp, Protocol::Udp] {
                let service = (internal.clone(), vec![(public, 0).into()]);
                add(
                    Side::Source,
                    (pod, 0).into(),
                    protocol,
                    u16::MAX,
                    Some(service),
                );
            }
        }
        for (listener, frontend) in frontends {
            let (public, protocol) = ((listener.address, listener.port).into(), listener.protocol);
            let Frontend::Serve {
                sources, backends, ..
            } = frontend
            else {
                add(
                    Side::Destination,
                    public,
                    protocol,
                    listener.last_port,
                    None,
                );
                continue;
            };
            let clients = (0..8).filter(|n| allows(sources, *n)).collect();
            let service = (clients, backends.active.iter().copied().collect());
            add(
                Side::Destination,
                public,
                protocol,
                listener.last_port,
                Some(service),
            );
            for &pod in &backends.active {
                if egress.get(&pod.ip()) == Some(&listener.address) {
                    let last_port = pod.port() + (listener.last_port - listener.port);
                    add(
                        Side::Source,
                        pod,
                        protocol,
                        last_port,
                        Some((internal.clone(), vec![public])),
                    );
                }
            }
        }
    }
    all
}

fn allows(sources: &Sources, number: u8) -> bool {
    match sources {
        Sources::Everyone => true,
        Sources::Rules(rules) => rules.get(&client(number).into()) == Some(&true),
        Sources::Only(list) => list.iter().any(|net| net.contains(&client(number))),
    }
}
