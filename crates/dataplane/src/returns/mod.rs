//! A NAT node's side of the return path; see [`smartnat_common::return_path`].

mod hellos;
mod insiders;
mod preference;
mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::IpAddr;

use anyhow::{Context, Result};
use smartnat_common::address::Ip6;
use smartnat_common::maps;
use smartnat_common::return_path::{
    MAX_RETURN_PATHS, ReturnPath, ReturnSettings, obstacle, overhead,
};
use smartnat_core::floating::Method;
use smartnat_core::plan::{ObjectPlan, Plan};
use smartnat_core::report::WorkerState;
use tokio::time::sleep_until;

use self::hellos::{Hellos, Welcome, Worker};
use self::insiders::Insiders;
pub use self::preference::missing_pods;
use self::settle::Refusals;
use crate::host::{Host, WayToWorker};
use crate::options::ReturnTunnel;
use crate::pins::Pins;
use crate::pod_map::PodMap;

pub struct Returns {
    pub map: PodMap<ReturnPath>,
    floating: maps::handle::FLOATING,
    insiders: Insiders,
    /// `None` without a key.
    hellos: Option<Hellos>,
    tunnel: ReturnTunnel,
    /// For each worker: what to tell it.
    greetings: BTreeMap<IpAddr, Greeting>,
    /// The pods on known nodes that have no path, each with the cause and the remedy.
    closed: BTreeMap<IpAddr, String>,
    states: BTreeMap<IpAddr, WorkerState>,
    refusals: Refusals,
}

#[derive(Clone, Copy)]
struct Greeting {
    own: IpAddr,
    /// A public address whose floating source is on the worker's link. Replies then go to that source.
    public: Option<IpAddr>,
}

/// One public address of a pool, and one source address of the same family.
type Sourced = (IpAddr, IpAddr);

impl Returns {
    /// The workers that the last agent has written count as answering, so a restart moves no flow.
    pub fn open(
        pins: &Pins,
        settings: Option<ReturnSettings>,
        tunnel: ReturnTunnel,
    ) -> Result<Self> {
        let map = PodMap::adopt(pins.map(maps::RETURNS)?)?;
        let mut hellos = settings.map(Hellos::new).transpose()?;
        if let Some((hellos, settings)) = hellos.as_mut().zip(settings) {
            pins.map(maps::RETURN_KEY)?.set(0, settings, 0)?;
            for (pod, path) in map.desired.iter().filter(|(_, it)| it.ifindex != 0) {
                let welcome = Welcome {
                    returns_to: (path.returns_to != Ip6::default()).then(|| path.returns_to.into()),
                    mtu: (path.tunnel_mtu.saturating_add(overhead(pod.is_ipv6()))).max(path.mtu),
                    obstacle: obstacle::NONE,
                };
                (hellos.workers).insert(path.node.into(), Worker::known(welcome));
            }
        }
        Ok(Self {
            map,
            floating: pins.map(maps::FLOATING)?,
            insiders: Insiders::open(pins)?,
            hellos,
            tunnel,
            greetings: BTreeMap::new(),
            closed: BTreeMap::new(),
            states: BTreeMap::new(),
            refusals: Refusals::new(),
        })
    }

    /// Greets the workers, and resolves when the plan must be synced again. It is cancel-safe.
    pub async fn changed(&mut self) {
        let Some(hellos) = self.hellos.as_mut().filter(|_| !self.greetings.is_empty()) else {
            return pending().await;
        };
        loop {
            let returns_to = |node| Some(self.greetings.get(&node)?.returns_to(&self.floating));
            let has_changed = tokio::select! {
                () = sleep_until(hellos.next_round) => hellos.round(returns_to),
                () = hellos.readable() => hellos.read_all(),
            };
            if has_changed {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Finds the path of each pod that is to see its clients. `host` must know the routes to the pods.
    pub fn resolve(&mut self, plan: &Plan, host: &mut Host) -> Result<()> {
        let Some(hellos) = &mut self.hellos else {
            self.map.desired.clear();
            return Ok(());
        };
        let always_tunnels = self.tunnel == ReturnTunnel::Always
            || (plan.floating.pools.values()).any(|it| it.method == Method::Hook);
        let (mut desired, mut closed) = (BTreeMap::new(), BTreeMap::new());
        let (mut greetings, mut states) = (BTreeMap::new(), BTreeMap::new());
        for object in plan.objects.values().filter(|it| it.wants_client_ip()) {
            desired.extend((object.local_pods.iter()).map(|pod| (*pod, ReturnPath::default())));
            let sourced = sourced_addresses(plan, object);
            for (&pod, &node) in &object.pod_nodes {
                let sourced = sourced.iter().filter(|it| it.0.is_ipv4() == pod.is_ipv4());
                let sourced: Vec<_> = sourced.copied().collect();
                let way = usable_way(host, pod, node, &sourced);
                let way = match way.with_context(|| format!("cannot look up the node {node}"))? {
                    Ok(way) => way,
                    Err(why) => {
                        closed.insert(pod, why);
                        continue;
                    }
                };
                let is_on_link = |it: &&Sourced| host.links_with(it.1).any(|it| it == way.ifindex);
                let greeting = greetings.entry(node).or_insert(Greeting {
                    own: way.own,
                    public: None,
                });
                greeting.public =
                    (greeting.public).or(sourced.iter().find(is_on_link).map(|it| it.0));
                let mut welcome = match hellos.welcome_of(node) {
                    Ok(welcome) => welcome,
                    Err(why) => {
                        closed.insert(pod, why);
                        states.insert(node, WorkerState::Closed);
                        continue;
                    }
                };
                welcome.returns_to =
                    (welcome.returns_to).filter(|_| way.is_neighbour && !always_tunnels);
                let state = welcome
                    .returns_to
                    .map_or(WorkerState::Tunnel, |_| WorkerState::Direct);
                states.insert(node, state);
                desired.insert(pod, path(node, way, welcome, host.overlay_mtu(pod)));
            }
        }
        hellos
            .workers
            .retain(|node, _| greetings.contains_key(node));
        for (&node, greeting) in &greetings {
            hellos.workers.entry(node).or_default();
            if !self.greetings.contains_key(&node) {
                hellos.greet(node, greeting.returns_to(&self.floating));
            }
        }
        (self.map.desired, self.closed) = (desired, closed);
        (self.greetings, self.states) = (greetings, states);
        Ok(())
    }

    pub fn workers(&self) -> BTreeMap<IpAddr, WorkerState> {
        self.states.clone()
    }

    pub fn links(&self) -> impl Iterator<Item = u32> {
        (self.map.desired.values().map(|it| it.ifindex)).filter(|&it| it != 0)
    }

    pub fn write(&mut self, plan: &Plan) -> Result<()> {
        self.insiders.write(&plan.insiders)?;
        (self.map.write()).with_context(|| format!("{MAX_RETURN_PATHS} pods can see their clients"))
    }
}

impl Greeting {
    /// The election may change a node's floating source address at any time, so it is read anew.
    fn returns_to(&self, floating: &maps::handle::FLOATING) -> IpAddr {
        let entry = self.public.and_then(|it| floating.get(&it.into(), 0).ok());
        let source = entry.map(|it| it.source).filter(|it| *it != Ip6::default());
        source.map_or(self.own, IpAddr::from)
    }
}

fn sourced_addresses(plan: &Plan, object: &ObjectPlan) -> Vec<Sourced> {
    let addresses: BTreeSet<_> = object.frontends.keys().map(|it| it.address).collect();
    let sourced = addresses.into_iter().filter_map(|public| {
        let mut sources = plan.floating.pool_of(public)?.sources.iter();
        Some((
            public,
            *sources.find(|it| it.is_ipv4() == public.is_ipv4())?,
        ))
    });
    sourced.collect()
}

/// The way to the pod's node, or why the return path cannot take it.
fn usable_way(
    host: &mut Host,
    pod: IpAddr,
    node: IpAddr,
    sourced: &[Sourced],
) -> Result<Result<WayToWorker, String>> {
    if host.may_encrypt_toward(pod, node)? {
        return Ok(Err(format!(
            "the traffic to the node {node} may be encrypted, and the return path would send it in \
             the clear; run the pod on a NAT node"
        )));
    }
    let Some(way) = host.way_to_worker(node)? else {
        return Ok(Err(format!(
            "no route over Ethernet leads to the node {node}; add one, or run the pod on a NAT node"
        )));
    };
    // Replies would come in on that other link, where they are not taken for the pod's.
    let is_elsewhere = |(_, source): &Sourced| {
        let group = host.group(way.ifindex);
        let mut links = host.links_with(*source).peekable();
        links.peek().is_some() && links.all(|it| host.group(it) != group)
    };
    Ok(match sourced.iter().any(is_elsewhere) {
        true => Err(format!(
            "sourceAddresses are on another link than the one toward the node {node}; take them \
             from that link's subnet"
        )),
        false => Ok(way),
    })
}

fn path(node: IpAddr, way: WayToWorker, welcome: Welcome, pod_mtu: Option<u16>) -> ReturnPath {
    let (link_mtu, pod_mtu) = (way.mtu.min(welcome.mtu), pod_mtu.unwrap_or(u16::MAX));
    ReturnPath {
        node: node.into(),
        own: way.own.into(),
        returns_to: welcome.returns_to.map(Ip6::from).unwrap_or_default(),
        ifindex: way.ifindex,
        mtu: link_mtu.min(pod_mtu),
        tunnel_mtu: (link_mtu.saturating_sub(overhead(node.is_ipv6()))).min(pod_mtu),
    }
}
