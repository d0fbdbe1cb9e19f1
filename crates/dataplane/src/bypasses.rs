//! Tells the programs how flows from floating source addresses reach pods behind a tunnel.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use smartnat_common::bypass::{Bypass, MAX_BYPASSES};
use smartnat_common::maps;
use smartnat_core::plan::{Frontend, Plan};
use tracing::warn;

use crate::host::{FloatingPod, Host};
use crate::pins::Pins;
use crate::pod_map::PodMap;

pub struct Bypasses {
    pub map: PodMap<Bypass>,
    /// By pool: why the connections to one of its pods would not outlive this node.
    pub unkept: BTreeMap<String, String>,
}

impl Bypasses {
    pub fn open(pins: &Pins) -> Result<Self> {
        Ok(Self {
            map: PodMap::adopt(pins.map(maps::BYPASSES)?)?,
            unkept: BTreeMap::new(),
        })
    }

    /// `host` must know the routes to the plan's pods. A pod that the `settled` plan serves without
    /// source NAT keeps its entry, for the flows that it had before.
    pub fn resolve(&mut self, plan: &Plan, settled: &Plan, host: &mut Host) -> Result<()> {
        let (mut desired, mut unkept) = (BTreeMap::new(), BTreeMap::new());
        let translated = (!std::ptr::eq(plan, settled)).then(|| pods_behind_tunnels(settled, host));
        for (pod, (floating, mut pools)) in pods_behind_tunnels(plan, host) {
            if let Some(translated) = &translated {
                pools.retain(|pool| translated.get(&pod).is_some_and(|it| it.1.contains(pool)));
            }
            let bypass = host.bypass(pod, &floating);
            let bypass = bypass.with_context(|| format!("cannot look up the node of {pod}"))?;
            let Some(bypass) = bypass else {
                continue;
            };
            desired.insert(pod, bypass);
            for pool in pools {
                if !unkept.contains_key(pool)
                    && let Some(why) = Host::why_no_bypass(pod, &bypass)
                {
                    unkept.insert(pool.to_owned(), why);
                }
            }
        }
        for (pool, why) in &unkept {
            if !self.unkept.contains_key(pool) {
                warn!("some connections of the pool {pool} would not survive a failover: {why}");
            }
        }
        (self.map.desired, self.unkept) = (desired, unkept);
        Ok(())
    }

    pub fn links(&self) -> impl Iterator<Item = u32> {
        (self.map.desired.values().map(|it| it.ifindex)).filter(|&it| it != 0)
    }

    pub fn write(&mut self) -> Result<()> {
        self.map.write().with_context(|| {
            format!("pools with sourceAddresses can have {MAX_BYPASSES} pods behind tunnels")
        })
    }
}

/// Those that get flows from floating source addresses, each with the names of those pools.
fn pods_behind_tunnels<'a>(
    plan: &'a Plan,
    host: &Host,
) -> BTreeMap<IpAddr, (FloatingPod, BTreeSet<&'a str>)> {
    let mut pods = BTreeMap::<_, (FloatingPod, BTreeSet<_>)>::new();
    for (name, pool) in (plan.floating.pools.iter()).filter(|(_, it)| !it.sources.is_empty()) {
        let sources = [false, true].map(|v6| pool.sources.iter().find(|it| it.is_ipv6() == v6));
        let mut seen = HashSet::new();
        for object in plan.objects.values() {
            for (listener, frontend) in &object.frontends {
                if let Frontend::Serve {
                    backends,
                    preserve_client_ip: false,
                    ..
                } = frontend
                    && pool.addresses.contains(&listener.address)
                    && let Some(&source) = sources[usize::from(listener.address.is_ipv6())]
                    && seen.insert(Arc::as_ptr(backends))
                {
                    let all = backends.active.iter().chain(&backends.draining);
                    for pod in all.filter(|it| host.tunnel_to(it.ip()).is_some()) {
                        let (floating, pools) = pods.entry(pod.ip()).or_default();
                        floating.node = floating.node.or(object.pod_nodes.get(&pod.ip()).copied());
                        floating.sources.insert(source);
                        pools.insert(name.as_str());
                    }
                }
            }
        }
    }
    pods
}
